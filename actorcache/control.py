"""How `stats` and `clear` reach this user's proxies: lines of JSON over a Unix socket each."""

import os
import re
import socket
import stat
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anyio
from msgspec import DecodeError, Struct, json

from actorcache.engine import Engine
from actorcache.selection import select

VERSION = 1
PATIENCE = 2.0  # Seconds after which a silent proxy counts as frozen.
MAX_LINE = 2**22

_T = TypeVar("_T")


class Request(Struct):
    version: int
    command: str = ""
    tool: str | None = None
    tags: list[str] | None = None


class Reply(Struct, omit_defaults=True):
    version: int
    label: str = ""
    error: str = ""
    stats: dict[str, Any] = {}
    interval: float = 0.0
    dropped: int = 0


class Gone(Exception):
    """The proxy has ended."""


class Unreachable(Exception):
    """The proxy runs, but gave no usable answer."""


def find() -> list[Path]:
    """The sockets of the proxies, by pid. Raises `OSError` unless only we can use their folder."""
    folder = _folder()
    try:
        status = folder.lstat()
    except FileNotFoundError:
        return []
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o77:
        raise OSError(f"{folder} must be a folder of yours with mode 0700, and no symlink")
    names = [name for name in os.listdir(folder) if re.fullmatch(r"[0-9]+-\w+\.sock", name)]
    return sorted((folder / name for name in names), key=pid_of)


def pid_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _folder() -> Path:
    if sys.platform == "win32":
        raise OSError("this system has no Unix sockets")
    # Desktop clients strip XDG_RUNTIME_DIR and TMPDIR, so those would hide their proxies.
    return Path(os.environ.get("ACTORCACHE_RUNTIME_DIR") or f"/tmp/actorcache-{os.geteuid()}")


def _dial(path: Path) -> socket.socket:
    """Connect without waiting. A socket that nobody listens on is a leftover, and is removed."""
    with ExitStack() as stack:
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.setblocking(False)
        try:
            connection.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError):
            with suppress(OSError):
                path.unlink()
            raise Gone from None
        except OSError as error:
            raise Unreachable(f"can't be reached: {error.strerror or error}") from None
        stack.pop_all()
        return connection


class _Lines:
    # On asyncio, anyio's Unix stream logs an InvalidStateError if it is cancelled as it wakes.
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket, self._unread = connection, b""

    async def send(self, message: Request | Reply) -> None:
        unsent = memoryview(json.encode(message) + b"\n")
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except BlockingIOError:
                await anyio.wait_writable(self._socket)

    async def receive(self, kind: type[_T]) -> _T:
        while b"\n" not in self._unread:
            if len(self._unread) > MAX_LINE:
                raise ValueError("the line is too long")
            await anyio.wait_readable(self._socket)
            with suppress(BlockingIOError):
                if not (part := self._socket.recv(2**16)):
                    raise ConnectionResetError
                self._unread += part
        line, _, self._unread = self._unread.partition(b"\n")
        return json.decode(line, type=kind)


# The command's side


class Connection(_Lines):
    async def reply(self, within: float = PATIENCE) -> Reply:
        """After `TimeoutError` this may be called again."""
        try:
            with anyio.fail_after(within):
                reply = await self.receive(Reply)
        except (ValueError, DecodeError):
            raise Unreachable("gave an answer that can't be read") from None
        if reply.version != VERSION:
            raise Unreachable("is another version of actorcache; restart it")
        if reply.error:
            raise Unreachable(f"refused: {reply.error}")
        return reply


@asynccontextmanager
async def connect(path: Path, request: Request) -> AsyncIterator[Connection]:
    try:
        with _dial(path) as stream:
            connection = Connection(stream)
            await connection.send(request)
            yield connection
    except TimeoutError:
        raise Unreachable("does not answer") from None
    except OSError:
        raise Gone from None


async def ask_all(paths: Sequence[Path], request: Request) -> list[tuple[int, Reply]]:
    """The pid and the reply of each proxy that lives; `error` says why one gave none."""
    replies: dict[Path, Reply] = {}

    async def ask(path: Path) -> None:
        try:
            with suppress(Gone):
                async with connect(path, request) as connection:
                    replies[path] = await connection.reply()
        except Unreachable as error:
            replies[path] = Reply(VERSION, error=str(error))

    async with anyio.create_task_group() as tasks:
        for path in paths:
            tasks.start_soon(ask, path)
    return [(pid_of(path), replies[path]) for path in paths if path in replies]


# The proxy's side


@asynccontextmanager
async def offered(
    engine: Engine, server: Sequence[str] | str, warn: Callable[[str], None]
) -> AsyncIterator[None]:
    """Answer `stats` and `clear` during the block, or `warn` of why not."""
    with ExitStack() as stack:
        async with anyio.create_task_group() as tasks:
            try:
                listener = stack.enter_context(_listening())
            except OSError as error:
                warn(f"warning: `stats` and `clear` can't reach this proxy: {error}")
            else:
                tasks.start_soon(_accept, listener, engine, label(server))
            yield
            tasks.cancel_scope.cancel()


@contextmanager
def _listening() -> Iterator[socket.socket]:
    folder = _folder()
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    for other in find():
        with suppress(Gone, Unreachable):
            _dial(other).close()
    # Containers that share the folder may share a pid too.
    path = folder / f"{os.getpid()}-{os.urandom(4).hex()}.sock"
    unready = path.with_suffix(".new")  # Until it listens, it would be taken for a leftover.
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.setblocking(False)
            listener.bind(str(unready))
            listener.listen()
            unready.rename(path)
            yield listener
    finally:
        for name in unready, path:
            with suppress(OSError):
                name.unlink()


async def _accept(listener: socket.socket, engine: Engine, label: str) -> None:
    async with anyio.create_task_group() as tasks:
        while True:
            await anyio.wait_readable(listener)
            try:
                tasks.start_soon(_serve, listener.accept()[0], engine, label)
            except OSError:  # Out of descriptors, most likely.
                await anyio.sleep(0.1)


async def _serve(connection: socket.socket, engine: Engine, label: str) -> None:
    # Nothing that happens on this connection may end the proxy.
    with connection, suppress(Exception):
        lines = _Lines(connection)
        try:
            await _answer(lines, engine, label)
        except (ValueError, DecodeError, TypeError) as error:
            await lines.send(Reply(VERSION, label, error=str(error)))


async def _answer(lines: _Lines, engine: Engine, label: str) -> None:
    request = await lines.receive(Request)
    if request.version != VERSION:
        raise ValueError(f"this proxy speaks version {VERSION}")
    if request.command == "clear":
        drop = select(request.tool, request.tags)
        await lines.send(Reply(VERSION, label, dropped=await engine.invalidate(drop)))
    elif request.command in ("stats", "watch"):
        interval = engine.config.metrics.interval
        with engine.ticker.subscribe(await engine.snapshot()) as snapshots:
            async for snapshot in snapshots:
                stats = snapshot.model_dump()
                await lines.send(Reply(VERSION, label, stats=stats, interval=interval))
                if request.command == "stats":
                    break
    else:
        raise ValueError(f"there is no command {request.command!r}")


def label(server: Sequence[str] | str) -> str:
    """A name for a server's command or URL, without the parts that may be secret."""
    if isinstance(server, str):
        url = urlsplit(server)
        path = re.sub(r"[^/]{20,}", "...", url.path)  # Some hosts put the key in the path.
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}"
    program, words = PurePath(server[0]).name, iter(server[1:])
    if re.fullmatch(r"npx|bunx|uvx|node|python[\d.]*", program):
        for word in words:
            if word in ("--from", "--with", "--python", "--package", "-p"):
                next(words, None)
            elif word not in ("-m", "-u", "-y", "--yes", "-q") and not re.match(r"--[\w-]+=", word):
                # What follows an unknown option may be its value, so the search ends there.
                if re.fullmatch(r"[\w./][\w./ -]*\.(py|[cm]?js)", word):
                    program += f" {PurePath(word).name}"
                elif package := re.fullmatch(r"((@[\w.-]+/)?\w[\w.-]*)((@|==)[\w.]+)?", word):
                    program += f" {package[1]}"
                break
    return program.encode(errors="replace").decode()
