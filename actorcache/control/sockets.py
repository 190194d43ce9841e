"""The folder in which each running proxy has a socket."""

import os
import platform
import re
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from actorcache.control.protocol import Gone, Unreachable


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


def dial(path: Path) -> socket.socket:
    """Connect without waiting. A socket that nobody listens on is a leftover, and is removed."""
    with ExitStack() as stack:
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.setblocking(False)
        try:
            connection.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError) as error:
            if _may_be_frozen(path, error):
                raise Unreachable("does not answer") from None
            with suppress(OSError):
                path.unlink()
            raise Gone from None
        except OSError as error:
            raise Unreachable(f"can't be reached: {error.strerror or error}") from None
        stack.pop_all()
        return connection


def _may_be_frozen(path: Path, error: OSError) -> bool:
    """macOS also refuses a connection to a live socket whose backlog is full."""
    if platform.system() != "Darwin" or not isinstance(error, ConnectionRefusedError):
        return False
    import psutil

    return psutil.pid_exists(pid_of(path))


@contextmanager
def listening() -> Iterator[socket.socket]:
    """A socket for this process, which is removed at the end. Leftovers are removed first."""
    folder = _folder()
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    for other in find():
        with suppress(Gone, Unreachable):
            dial(other).close()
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
