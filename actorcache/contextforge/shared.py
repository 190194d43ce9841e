"""The caches of this process, one per config. They outlive the gateway's plugin instances."""

import atexit
import os
from contextlib import suppress
from uuid import uuid4

from actorcache.clock import system_clock
from actorcache.config import Config, WriteConfig
from actorcache.config.templates import is_glob
from actorcache.core.drops import Tags
from actorcache.core.ticket import Ticket
from actorcache.engine import Engine
from actorcache.threaded import Threaded

MAX_OPEN = 10_000  # The post hook of a call may never come.
Call = tuple[str, str, str | None]  # A request's id, its tool and its user.


class Shared:
    """A running cache, and the tickets of the calls that are between their two hooks.

    A hook's context holds only a token for its ticket, since hosts may serialise contexts.
    """

    def __init__(self, config: Config) -> None:
        writes = tuple(map(_by_either_name, config.writing_tools))
        self.engine = Engine(config.model_copy(update={"writing_tools": writes}), system_clock)
        self.engine.saves_time = False
        self.thread = Threaded(self.engine)
        self._open: dict[str, tuple[Call, Ticket]] = {}

    def keep(self, call: Call, ticket: Ticket) -> str:
        if len(self._open) >= MAX_OPEN:
            for old in list(self._open)[: MAX_OPEN // 2]:
                self._open.pop(old, None)
        self._open[token := uuid4().hex] = call, ticket
        return token

    def take(self, token: str) -> Ticket | None:
        with suppress(KeyError):
            return self._open.pop(token)[1]
        return None

    def recover(self, call: Call) -> Ticket | None:
        """Find a ticket whose token is lost. Clients choose request ids, so several may fit."""
        tokens = [token for token, (other, _) in self._open.copy().items() if other == call]
        return self.take(tokens[0]) if len(tokens) == 1 else None


_caches: dict[tuple[int, str], Shared] = {}


def cache_for(config: Config, fingerprint: str) -> Shared:
    key = os.getpid(), fingerprint  # A fork's child has none of its parent's threads.
    if (shared := _caches.get(key)) is None:
        new = Shared(config)
        new.thread.start()
        if (shared := _caches.setdefault(key, new)) is new:
            atexit.register(new.thread.stop)
        else:
            new.thread.stop()
    return shared


# A tool has the gateway's name and its server's, but globs are matched against an entry's first
# tag alone. So that tag holds both names, and each glob is tried on either half.


def with_both_names(tags: Tags, name: str, original: str) -> Tags:
    return f"tool:{name} {original}", f"tool:{original}", *tags


def _by_either_name(write: WriteConfig) -> WriteConfig:
    halves = [
        half
        for tag in write.invalidates or ()
        if tag.startswith("tool:") and is_glob(tag)
        for half in (f"{tag} *", f"tool:* {tag.removeprefix('tool:')}")
    ]
    if not halves:
        return write
    return write.model_copy(update={"invalidates": (*(write.invalidates or ()), *halves)})
