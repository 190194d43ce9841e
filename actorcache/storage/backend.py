"""What a storage must do: one atomic exchange, within one realm.

A realm is all that one upstream's workers share. It has records, a journal of invalidations, the
intents of writes that have not ended, and leases on reads that are running. Its generation changes
whenever it may have lost any of that; its head counts the journal's events.
"""

from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from msgspec import Struct

DEADLINE = 0.5  # Seconds for one exchange, and for the first connection.
JOURNAL = 1024  # Events kept. A worker that is further behind forgets its memory.
OVERHEAD = 200  # Bytes counted for each record, and a third of that for each of its tags.


class Put(Struct):
    key: str
    tags: list[str]
    age: float
    life: float  # Seconds that it has left. With none, this only erases.
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data) + OVERHEAD + len(self.tags) * (OVERHEAD // 3)


class Change(Struct):
    """Delete the records that match, and add `event` to the journal.

    A record matches if it has all of `within`, and one of `tags` or a tag that fits one of
    `patterns`. If `spare` is set, so does each record with a `rules:` tag other than that.
    A record with the tag `unless` matches no tag or pattern.
    """

    event: str
    tags: list[str] = []
    patterns: list[list[str]] = []  # Literal parts, with anything between them.
    within: list[str] = []
    spare: str = ""
    everything: bool = False
    unless: str = ""


class Get(Struct):
    """With a `lease`, take it for that long, unless there is a record younger than `fresh`."""

    key: str
    fresh: float
    lease: float = 0.0


class Request(Struct):
    """Carried out in the order of its fields."""

    worker: str
    generation: str = ""
    head: int = 0
    max_bytes: int = 0
    puts: list[Put] = []  # Refused unless generation and head are still the realm's.
    changes: list[Change] = []
    intents: list[tuple[str, float, str]] = []  # Id, seconds, event.
    withdrawn: list[str] = []  # Intents' ids.
    leases: list[tuple[str, float]] = []  # This worker's, to renew or, with 0, to give up.
    gets: list[Get] = []
    sweep: bool = False  # Free what has ended. This fails if the storage can't be written.


class Found(NamedTuple):
    data: bytes | None
    age: float
    leased_at: int | None  # The head at which another worker took the lease that it still has.


class Reply(NamedTuple):
    generation: str
    head: int
    events: list[str] | None  # Those after the request's head; None if some are lost.
    accepted: bool
    dropped: int
    intents: list[tuple[str, bool, str]]  # Id, whether its time is over, event.
    found: list[Found]


class Connection(Protocol):
    async def exchange(self, realm: str, request: Request) -> Reply: ...

    async def realms(self) -> list[str]: ...

    async def scrub(self) -> None:
        """Leave no trace of the records that have been deleted."""


class Backend(Protocol):
    name: str  # For messages: it holds no password.

    def connect(self) -> AbstractAsyncContextManager[Connection]: ...


def backend_for(location: str) -> Backend:
    """Raises MissingExtra for a Redis URL without coredis."""
    if location.startswith(("redis://", "rediss://")):
        from actorcache.storage.redis import Redis

        return Redis(location)
    from actorcache.storage.sqlite import Sqlite

    return Sqlite(location)


def describe(error: BaseException) -> str:
    """Why a storage could not be used, in one line."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"[:300]
