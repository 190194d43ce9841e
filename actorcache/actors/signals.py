"""A one-time wake-up, which any thread may set, for one task or one thread that waits.

Each miss needs two, and a loop's own primitive costs a fraction of anyio's Event.
"""

import asyncio
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import get_ident
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Loop: TypeAlias = Any  # An asyncio loop, or the token of a trio run.


def running_loop() -> Loop | None:
    # While another thread is importing trio, the module is there but its names are not.
    trio = getattr(sys.modules.get("trio"), "lowlevel", None)
    if trio is not None and trio.in_trio_task():
        return trio.current_trio_token()
    return asyncio._get_running_loop()


def call_on(loop: Loop, function: Callable[[], object]) -> None:
    """Have a loop call a function soon. Unlike anyio's way, this never waits for that loop."""
    with suppress(RuntimeError):  # The loop has closed.
        (getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon)(function)


class Signal(ABC):
    __slots__ = ("_loop", "_thread", "is_set", "value")

    def __init__(self, loop: Loop | None) -> None:
        self._loop, self._thread = loop, get_ident()
        self.is_set = False
        self.value: Any = None

    def set(self, value: Any = None) -> None:
        """Only the first call counts."""
        if not self.is_set:
            self.value, self.is_set = value, True
            if self._loop is None or self._thread == get_ident():
                self._wake()
            else:
                call_on(self._loop, self._wake)

    @abstractmethod
    def _wake(self) -> None: ...

    @abstractmethod
    def wait(self) -> Awaitable[object]: ...

    @abstractmethod
    async def wait_at_most(self, seconds: float) -> None: ...


class _AsyncioSignal(Signal):
    __slots__ = ("_future",)

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self._future: asyncio.Future[None] = loop.create_future()

    def _wake(self) -> None:
        if not (self._future.done() or self._future.get_loop().is_closed()):
            self._future.set_result(None)

    def wait(self) -> Awaitable[object]:
        return self._future

    async def wait_at_most(self, seconds: float) -> None:
        await asyncio.wait([self._future], timeout=seconds)


class _TrioSignal(Signal):
    __slots__ = ("_event",)

    def __init__(self, token: Loop) -> None:
        super().__init__(token)
        self._event = sys.modules["trio"].Event()

    def _wake(self) -> None:
        self._event.set()

    async def wait(self) -> None:
        await self._event.wait()

    async def wait_at_most(self, seconds: float) -> None:
        with sys.modules["trio"].move_on_after(seconds):
            await self._event.wait()


class _ThreadSignal(Signal):
    """Its coroutines block the thread instead of suspending, so `block` can run them."""

    __slots__ = ("_queue",)

    def __init__(self) -> None:
        super().__init__(None)
        self._queue: SimpleQueue[None] = SimpleQueue()

    def _wake(self) -> None:
        self._queue.put(None)

    async def wait(self) -> None:
        self._queue.get()

    async def wait_at_most(self, seconds: float) -> None:
        with suppress(Empty):
            self._queue.get(timeout=seconds)


def signal_on(loop: Loop | None) -> Signal:
    """A signal for a task of this thread's loop; with no loop, for this thread itself."""
    if loop is None:
        return _ThreadSignal()
    if isinstance(loop, asyncio.AbstractEventLoop):
        return _AsyncioSignal(loop)
    return _TrioSignal(loop)


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that waits for nothing but this thread's signals."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise RuntimeError("a plain call tried to wait on an event loop")
