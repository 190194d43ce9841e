"""`mcp-server-git`.

History is made of objects that never change, so it depends only on the references that lead to
them. The status and the diffs depend on every file in the working tree, and `git_branch` on the
state of every worktree. None of those can be checked cheaply, so none is cached.
"""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from actorcache.profiles.whereabouts import Whereabouts
from actorcache.rules.profile import Known, Profile
from actorcache.rules.validators import Dependency, Unsure, spellings

# With any of these, a repository's parts are not where its path says.
_REDIRECTS = ("DIR", "COMMON_DIR", "WORK_TREE", "NAMESPACE", "REPLACE_REF_BASE", "GRAFT_FILE")
_SHARED = ("packed-refs", "shallow", "info/grafts", "info/attributes", "config")


def profile(server: Whereabouts) -> Profile:
    words = "the repository's references"
    return Profile(
        "git",
        reads={
            "git_log": Known(partial(_log, server), words, is_slow=True),
            "git_show": Known(partial(_show, server), words, is_slow=True),
        },
        # The other writes run hooks, or move references, so they drop everything.
        writes={"git_add": (), "git_reset": ()},
        context=server.context("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG*"),
    )


def _log(server: Whereabouts, arguments: Mapping[str, Any]) -> list[Dependency]:
    # Git completes even "2024-01-15" with the time of day, and "2 weeks ago" moves too.
    if arguments.get("start_timestamp") or arguments.get("end_timestamp"):
        raise Unsure("changes by itself")
    return _references(*_repository(server, arguments)[1:])


def _show(server: Whereabouts, arguments: Mapping[str, Any]) -> list[Dependency]:
    revision = arguments.get("revision")
    # ":file" is the staged file, and "@{...}" a reflog's entry or a date.
    if not isinstance(revision, str) or revision.startswith(":") or "@{" in revision:
        raise Unsure("changes by itself")
    root, own, common = _repository(server, arguments)
    name = re.split("[~^:]", revision)[0]  # It may be a file of its own, such as FETCH_HEAD.
    home = Path(server.variable("HOME") or "/")
    settings = Path(server.variable("XDG_CONFIG_HOME") or home / ".config", "git")
    # A patch also follows the settings, and the attributes that say which files are binary.
    more = [root / ".gitattributes", settings / "attributes"]
    more += _with_includes([common / "config", home / ".gitconfig", settings / "config"])
    more += [own / name, common / name] if name else []
    return _references(own, common) + [Dependency(str(path)) for path in more]


def _with_includes(files: list[Path]) -> list[Path]:
    """These files of settings, and all that they may include, on whatever condition."""
    for file in files:
        if file.is_file() and len(files) < 100:
            for path in re.findall(r'(?im)^\s*path\s*=\s*"?([^"\r\n]*?)"?\s*$', _text(file)):
                if (included := file.parent / os.path.expanduser(path)) not in files:
                    files.append(included)
    return files


def _repository(server: Whereabouts, arguments: Mapping[str, Any]) -> tuple[Path, Path, Path]:
    """The working tree, its own git folder, and the one that it shares with other worktrees."""
    if any(server.variable(f"GIT_{name}") for name in _REDIRECTS):
        raise Unsure("server elsewhere")
    if not isinstance(path := arguments.get("repo_path"), str) or path.startswith("~"):
        raise Unsure("no such file")
    spellings(path, server.folder)  # This refuses a relative path with no known start.
    root = Path(server.folder or "", path).resolve()
    own = root / ".git"
    if own.is_file():  # A worktree or a submodule.
        own = root / _text(own).removeprefix("gitdir: ")
    elif not own.exists():
        own = root  # A bare repository.
    if not (own / "HEAD").is_file():
        raise Unsure("no such file")
    common = own / _text(own / "commondir") if (own / "commondir").is_file() else own
    return root, own.resolve(), common.resolve()


def _references(own: Path, common: Path) -> list[Dependency]:
    files = [own / "HEAD", *(common / name for name in _SHARED)]
    trees = sorted({folder / name for folder in (own, common) for name in ("refs", "reftable")})
    return [Dependency(str(file)) for file in files] + [Dependency(str(t), True) for t in trees]


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")
