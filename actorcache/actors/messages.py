"""Everything that the owner can be asked."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from actorcache.core.drops import Drop
from actorcache.core.entry import Entry
from actorcache.core.ticket import Fetched, Loaded, Ticket

Reply: TypeAlias = Callable[[], None]


class Hits(Struct, frozen=True):
    """These entries were served straight from the index."""

    entries: list[Entry]


class Lookup(Struct, frozen=True):
    """Answer this call, or let it run. The reply is the ticket's `wake`."""

    ticket: Ticket


class Fallback(Struct, frozen=True):
    """Find a stale answer for a read that failed. The reply is the ticket's `wake`."""

    ticket: Ticket


class Store(Struct, frozen=True):
    ticket: Ticket
    loaded: Loaded
    at: float  # The owner may hear of it much later, if the event loop is blocked.


class Reject(Struct, frozen=True):
    """A read ended with nothing to keep or share."""

    ticket: Ticket
    reason: str
    supersedes: bool = False


class Withdraw(Struct, frozen=True):
    """A read was cancelled, or a call never ran."""

    ticket: Ticket


class Commit(Struct, frozen=True):
    """A write ended."""

    ticket: Ticket
    drop: Drop


class Doubt(Struct, frozen=True):
    """A write's outcome is unknown."""

    ticket: Ticket
    at: float


class Invalidate(Struct, frozen=True):
    """The reply is the number of entries dropped."""

    drop: Drop
    reply: Callable[[int], None] | None = None


class Sweep(Struct, frozen=True):
    """Free the entries that have ended."""


class Drain(Struct, frozen=True):
    """The reply says that all earlier hits and messages have been handled.

    With `deliver`, the storage has them too, unless it is down.
    """

    reply: Reply | None = None
    deliver: bool = False


class Synced(Struct, frozen=True):
    """What other workers did, from the storage. `held` is None if it is as it was."""

    drops: list[Drop]
    held: Drop | None
    trusted_until: float
    position: int


class Fetch(Struct, frozen=True):
    """What the storage has for a read. `elsewhere`, it is running in another worker."""

    ticket: Ticket
    found: Fetched | None
    elsewhere: bool = False


Settlement: TypeAlias = Store | Reject | Withdraw | Commit | Doubt | Invalidate
Message: TypeAlias = Hits | Lookup | Fallback | Settlement | Sweep | Drain | Synced | Fetch
