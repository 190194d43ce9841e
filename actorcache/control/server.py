"""The side of a proxy, which answers `stats`, `clear` and `erase`."""

import re
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import PurePath
from urllib.parse import urlsplit

import anyio
from msgspec import DecodeError

from actorcache.control.protocol import VERSION, Lines, Reply, Request
from actorcache.control.sockets import listening
from actorcache.engine import Engine, erase, invalidate
from actorcache.rules.selection import Person, select
from actorcache.storage.clearing import StorageError


@asynccontextmanager
async def offered(
    engine: Engine, server: Sequence[str] | str, warn: Callable[[str], None]
) -> AsyncIterator[None]:
    """Answer `stats` and `clear` during the block, or `warn` of why not."""
    with ExitStack() as stack:
        async with anyio.create_task_group() as tasks:
            try:
                listener = stack.enter_context(listening())
            except OSError as error:
                if sys.platform != "win32":  # Windows never has the socket, so that is no news.
                    warn(f"warning: `stats` and `clear` can't reach this proxy: {error}")
            else:
                tasks.start_soon(_accept, listener, engine, label(server))
            yield
            tasks.cancel_scope.cancel()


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
        lines = Lines(connection)
        try:
            await _answer(lines, engine, label)
        except (ValueError, DecodeError, TypeError, StorageError) as error:
            await lines.send(Reply(VERSION, label, error=str(error)))


async def _answer(lines: Lines, engine: Engine, label: str) -> None:
    request = await lines.receive(Request)
    if request.version != VERSION:
        raise ValueError(f"this proxy speaks version {VERSION}")
    if request.command == "clear":
        drop = select(request.tool, request.tags)
        await lines.send(Reply(VERSION, label, dropped=await invalidate(engine, drop)))
    elif request.command == "erase":
        person = Person(request.user, request.tenant)
        await lines.send(Reply(VERSION, label, dropped=await erase(engine, person)))
    elif request.command in ("stats", "watch"):
        interval = engine.config.metrics.interval
        await engine.caught_up()
        with engine.subscribe() as snapshots:
            async for snapshot in snapshots:
                stats = snapshot.model_dump()
                profile = engine.rules.profile_name
                await lines.send(
                    Reply(VERSION, label, stats=stats, interval=interval, profile=profile)
                )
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
