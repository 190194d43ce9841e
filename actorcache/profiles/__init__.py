"""What the cache knows of well-known servers. Each profile is written from its server's source."""

from collections.abc import Callable, Sequence

from actorcache.profiles import fetch, filesystem, git, memory, sqlite
from actorcache.profiles.whereabouts import Whereabouts
from actorcache.rules.profile import Profile

_BY_SERVER: dict[str, Callable[[Whereabouts], Profile]] = {
    "mcp-git": git.profile,
    "secure-filesystem-server": filesystem.profile,
    "memory-server": memory.profile,
    "sqlite": sqlite.profile,
    "mcp-fetch": fetch.profile,
    # Even its conversion of a time depends on today's date.
    "mcp-time": lambda _: Profile("time"),
    # Its one tool is marked read-only, but each call adds to the history of thoughts.
    "sequential-thinking-server": lambda _: Profile("sequential-thinking"),
    # A page changes by itself, and several tools that are marked read-only wait, record or save.
    "Playwright": lambda _: Profile("playwright"),
}


def profile_for(name: object, pid: int | None, command: Sequence[str] = ()) -> Profile | None:
    """For the name that a server reports. `pid` is its process, unless it is reached over HTTP."""
    if not isinstance(name, str) or name not in _BY_SERVER:
        return None
    server = Whereabouts.of(pid, command)
    return _BY_SERVER[name](server)._replace(is_here=bool(server.processes))
