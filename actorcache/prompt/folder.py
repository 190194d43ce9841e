"""Read the files of a skill's folder. The paths come from a model, so none may lead outside."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PureWindowsPath

from actorcache.prompt.content import SkillError, check_size


def _check_path(path: str) -> None:
    either = PureWindowsPath(path)  # This class knows both separators and drive letters.
    if "\0" in path:
        raise SkillError("a path can't hold a NUL character")
    if either.anchor:
        raise SkillError(f"{path!r} is absolute; give a path relative to the skill's folder")
    if ".." in either.parts:
        raise SkillError(f"{path!r} has '..'; give a path inside the skill's folder")


def status(folder: Path, path: str) -> os.stat_result:
    with _explained(path):
        return _locate(folder, path)[1]


def read(folder: Path, path: str, max_bytes: int) -> bytes:
    with _explained(path):
        parts, found = _locate(folder, path)
        check_size(found.st_size, max_bytes)
        with open(folder, "rb", opener=lambda _, flags: _open(folder, parts, flags)) as file:
            _check_regular(os.fstat(file.fileno()), path)
            data = file.read(max_bytes + 1)
            check_size(len(data), max_bytes)
            return data


def listing(folder: Path) -> list[str]:
    """The path of each file that `read` would open, except the hidden ones."""
    paths = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            path = Path(parent, name).relative_to(folder).as_posix()
            try:
                path.encode()  # JSON can't carry a name that is not Unicode.
                status(folder, path)
            except (SkillError, UnicodeError):
                continue
            if not name.startswith("."):
                paths.append(path)
    return paths


def _locate(folder: Path, path: str) -> tuple[tuple[str, ...], os.stat_result]:
    _check_path(path)
    root, real = Path(os.path.realpath(folder)), Path(os.path.realpath(folder / path))
    if not real.is_relative_to(root):
        raise SkillError(f"{path!r} leads out of the skill's folder")
    _check_regular(found := real.stat(), path)
    return real.relative_to(root).parts, found


def _open(folder: Path, parts: tuple[str, ...], flags: int) -> int:
    """Open without following a link or waiting on a pipe, which may be new since the check."""
    if os.open not in os.supports_dir_fd:
        return os.open(folder.joinpath(*parts), flags)
    with ExitStack() as opened:
        parent = os.open(folder, os.O_DIRECTORY)
        for part in parts:
            opened.callback(os.close, parent)
            parent = os.open(part, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        return parent


def _check_regular(found: os.stat_result, path: str) -> None:
    if not stat.S_ISREG(found.st_mode):
        kind = "a directory" if stat.S_ISDIR(found.st_mode) else "not a regular file"
        raise SkillError(f"{path!r} is {kind}")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    """Raise `SkillError`, since an `OSError`'s own text tells the model where the folder is."""
    try:
        yield
    except OSError as error:
        raise SkillError(f"can't read {path!r}: {error.strerror}") from error
    except UnicodeError as error:
        raise SkillError(f"{path!r} is not a valid file name") from error
