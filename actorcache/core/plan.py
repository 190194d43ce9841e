"""What a call asks of the state, and the answers that are offered to it. Only a tally changes."""

from enum import Enum, auto
from math import inf
from typing import Any

from msgspec import Struct

from actorcache.core.drops import NOTHING, Drop, Tags
from actorcache.core.entry import Terms, Value, size_of

NO_TERMS = Terms(0.0)


class Join(Enum):
    """What a read does when an equal one is in flight."""

    WAIT = auto()
    RUN = auto()
    REPORT = auto()  # Come back unanswered and uncounted, to ask again from a task that can wait.


class Plan(Struct, frozen=True):
    """What the rules make of one call. A read has a key; any other call has a reason to bypass."""

    tool: str
    key: bytes = b""
    tags: Tags = ()
    terms: Terms = NO_TERMS
    call_tag: int = 0  # The tag of this tool and these arguments, whoever calls.
    bypass: str = ""
    drop: Drop = NOTHING  # The most that a write can change.
    late_tags: Any = None  # Tags that only the result can fill.
    marks: Tags = ()  # A read's late tags' families, whose every change concerns it meanwhile.

    @property
    def all_tags(self) -> Tags:
        """All by which a running read can be outdated."""
        return (*self.tags, self.call_tag, *self.marks)


class Tally(Struct):
    """How many reads one prefetch rule has made lately, and how many the agent then used."""

    made: int = 0
    used: int = 0


class Manner(Struct, frozen=True):
    """How a read is to be looked up."""

    join: Join = Join.WAIT
    refresh: bool = False  # Skip the entry.
    verify: bool = False  # If it hits, it is to check that entry against the tool.
    fetch: bool = True  # Its caller can wait for the storage.
    tentative: bool = False  # It may turn out not to be cacheable, so it counts only if stored.
    # The reads whose tools made this call. To wait for one of them would be a deadlock.
    parents: tuple[object, ...] = ()
    max_age: float = inf  # No older entry may answer it.
    prefetch: Tally | None = None  # Nobody has asked for it yet. It is counted here.


class Loaded(Struct, frozen=True):
    """A read's result, and how to keep it."""

    value: Value
    key: bytes
    tags: Tags
    terms: Terms
    differs: bool = False  # From the entry that its read checked.

    @property
    def size(self) -> int:
        return size_of(self.key, self.value, self.tags)


class Fetched(Struct, frozen=True):
    """An answer from the storage."""

    value: Value
    tags: Tags
    born: float
    ttl: float
    cost: float
