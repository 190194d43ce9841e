"""A one-time wake-up between two tasks.

Each miss needs two, and the loop's own primitive costs a fraction of anyio's Event.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from anyio.lowlevel import current_token


class Signal(Protocol):
    def set(self) -> None: ...

    def wait(self) -> Awaitable[None]:
        """For one task, once."""


class _FutureSignal:
    __slots__ = ("_future",)

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._future: asyncio.Future[None] = loop.create_future()

    def set(self) -> None:
        if not self._future.done():
            self._future.set_result(None)

    def wait(self) -> Awaitable[None]:
        return self._future


def signals() -> Callable[[], Signal]:
    """A maker of signals for the running loop."""
    if isinstance(loop := current_token().native_token, asyncio.AbstractEventLoop):
        return partial(_FutureSignal, loop)
    import trio

    return trio.Event
