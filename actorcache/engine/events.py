"""The one event of each call. Logs, `--observe`, `--auto` and prefetch listen to these."""

from typing import Any, Literal

from msgspec import Struct

from actorcache.engine.call import Call
from actorcache.engine.endings import Ending
from actorcache.log import log


class CallEvent(Struct, frozen=True):
    """A hit has its event at once, and any other call at its first ending.

    A run of the tool that follows a hit has an event of its own, as a refresh.
    """

    call: Call
    key: bytes  # Empty for a bypass.
    outcome: Literal["hit", "joined", "miss", "bypass", "refresh", "prefetch"]
    reason: str = ""  # Why it bypassed, or why its result was not stored.
    age: float | None = None  # Of the entry that answered it, in seconds.
    duration: float = 0.0
    ending: Ending | None = None
    result: Any = None  # The caller has this same object.


def log_event(event: CallEvent) -> None:
    fields = {
        "tool": event.call.rule.tool,
        "why": event.reason or None,
        "ending": event.ending and type(event.ending).__name__,
        "age": None if event.age is None else round(event.age, 3),
        "seconds": round(event.duration, 6),
    }
    log("info", event.outcome, **{name: v for name, v in fields.items() if v is not None})
