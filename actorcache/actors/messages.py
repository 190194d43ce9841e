"""Everything that the owner can be asked."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from actorcache.core.drops import Drop
from actorcache.core.ticket import Loaded, Ticket


class Lookup(Struct, frozen=True):
    """Answer this call, or let it run. The reply is the ticket's `wake`."""

    ticket: Ticket


class Fallback(Struct, frozen=True):
    """Find a stale answer for a read that failed. The reply is the ticket's `wake`."""

    ticket: Ticket


class Store(Struct, frozen=True):
    ticket: Ticket
    loaded: Loaded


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


class Invalidate(Struct, frozen=True):
    """The reply is the number of entries dropped."""

    drop: Drop
    reply: Callable[[int], None] | None = None


class Sweep(Struct, frozen=True):
    """Free the entries that have ended."""


class Drain(Struct, frozen=True):
    """Count the batch of hits. The reply says that all earlier messages were handled."""

    reply: Callable[[], None] | None = None


Message: TypeAlias = (
    Lookup | Fallback | Store | Reject | Withdraw | Commit | Doubt | Invalidate | Sweep | Drain
)
