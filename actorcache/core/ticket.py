"""One call, from its lookup until it is settled."""

from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from actorcache.core.drops import NOTHING, Drop, Tags
from actorcache.core.entry import Entry, Terms, Value


class Stage(Enum):
    NEW = auto()
    WAITING = auto()  # For an equal read in flight.
    FETCHING = auto()  # The storage is being asked.
    OPEN = auto()  # The tool is running.
    DOUBTED = auto()  # A write that may yet land.
    LAPSED = auto()  # Not settled in time. It holds nothing up, but may still be settled.
    CLOSED = auto()


class Join(Enum):
    """What a read does when an equal one is in flight."""

    WAIT = auto()
    RUN = auto()
    REPORT = auto()  # Come back unanswered and uncounted, to ask again from a task that can wait.


NO_TERMS = Terms(0.0)


class Ticket(Struct, eq=False):
    """Leave to run a tool. Give it back to `store` or `abandon`; its fields are not public."""

    # What the call is. A read has a key; any other call has the reason why it has none.
    tool: str
    key: bytes = b""
    tags: Tags = ()
    terms: Terms = NO_TERMS
    call: int = 0
    bypass: str = ""
    drop: Drop = NOTHING  # The most that a write can change.
    late_tags: Any = None  # Tags that only the result can fill.
    advertised: bool = False  # Only the result says whether, and for how long, it may be kept.

    # How it asks.
    join: Join = Join.WAIT
    refresh: bool = False
    verify: bool = False  # If it hits, it is to check that entry against the tool.
    parents: tuple["Ticket", ...] = ()  # The reads whose loaders made this call.
    wake: Callable[[], None] | None = None

    # What the owner has decided.
    issuer: object = None
    stage: Stage = Stage.NEW
    entry: Entry | None = None  # Its answer. If it is also open, it is that entry's refresh.
    checked: Entry | None = None  # The fresh entry that it is checking.
    began: int = 0
    started: float = 0.0
    deadline: float = 0.0
    waiters: "OrderedDict[Ticket, None] | None" = None  # A leader and its waiters share this.
    stored: bool = False

    @property
    def all_tags(self) -> Tags | None:
        """A read's, or None while some of them await its result."""
        return None if self.late_tags else (*self.tags, self.call)

    def __repr__(self) -> str:
        return f"<Ticket for {self.tool!r}>"


class Loaded(Struct, frozen=True):
    """A read's result, and how to keep it."""

    value: Value
    key: bytes
    tags: Tags
    terms: Terms
    differs: bool = False  # From the entry that its ticket checked.

    @property
    def size(self) -> int:
        return len(self.key) + self.value.size


class Fetched(Struct, frozen=True):
    """An answer from the storage."""

    value: Value
    tags: Tags
    born: float
    ttl: float
    cost: float
