"""An engine on a thread of its own, for callers on any other thread or event loop."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import current_token

from actorcache.core.entry import Entry
from actorcache.core.ticket import Ticket
from actorcache.engine import Engine, Hit, loading

T = TypeVar("T")
BATCH = 4096  # Hits after which a thread asks the owner to count them.
_running: "weakref.WeakSet[Threaded]" = weakref.WeakSet()


class Threaded:
    """Each coroutine runs on the engine's thread. While that is stopped, its result is None."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._loop: asyncio.AbstractEventLoop | None = None
        self._futures: set[Future[Any]] = set()

    @property
    def running(self) -> bool:
        return self._loop is not None

    def start(self) -> None:
        if self.running:
            raise RuntimeError("this cache is already running")
        started: Future[None] = Future()
        # anyio's blocking portal would do, but a fork's child hangs when it finalises one.
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._run(started)], name="actorcache", daemon=True
        )
        self._thread.start()
        started.result()
        _running.add(self)

    def stop(self) -> None:
        if (loop := self._loop) is not None:
            self._loop = None
            loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()
            for future in self._futures.copy():
                future.cancel()

    async def _run(self, started: Future[None]) -> None:
        try:
            async with self.engine.running():
                self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
                started.set_result(None)
                await self._stop.wait()
        except Exception as error:
            started.set_exception(error)

    def fresh(self, key: bytes) -> Entry | None:
        """A hit, on the caller's own thread."""
        entry = self.engine.fresh(key)
        if entry is not None and not len(self.engine.owner.hits) % BATCH:
            self.submit(self.engine.owner.drained())
        return entry

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start a coroutine, after all that this thread submitted before. It never blocks."""
        future: Future[T] = Future()
        try:
            if (loop := self._loop) is None:
                raise RuntimeError
            # The caller's context may say that the running library is trio.
            future = Context().run(asyncio.run_coroutine_threadsafe, coroutine, loop)
        except RuntimeError:
            coroutine.close()
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        if not self.running:  # The loop may have ended before it saw the coroutine.
            future.cancel()
        return future

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T | None:
        return _result(self.submit(coroutine))

    async def acall(self, coroutine: Coroutine[Any, Any, T]) -> T | None:
        """From asyncio or trio. If the caller is cancelled, the coroutine still runs."""
        return await _wait(self.submit(coroutine))

    def ask(self, ticket: Ticket) -> Hit | Ticket:
        future = self._ask(ticket)
        try:
            return _result(future) or ticket
        except BaseException:
            self._withdraw(ticket, future)
            raise

    async def aask(self, ticket: Ticket) -> Hit | Ticket:
        """If the caller is cancelled, the ticket is taken back."""
        future = self._ask(ticket)
        try:
            return await _wait(future) or ticket
        except BaseException:
            self._withdraw(ticket, future)
            raise

    def _ask(self, ticket: Ticket) -> Future[Hit | Ticket]:
        if not self.running:
            self.engine.warn_stopped()
        ticket.parents = loading.get()
        return self.submit(self.engine.ask(ticket))

    def _withdraw(self, ticket: Ticket, asked: Future[Any]) -> None:
        async def withdraw() -> None:
            self.engine.withdraw(ticket)

        asked.cancel()
        self.submit(withdraw())

    def _orphan(self) -> None:
        """A fork's child has the memory but not the thread, and hears of no more writes."""
        self._loop = None
        self.engine.owner.running = self.engine.owner.open = False


def _result(future: Future[T]) -> T | None:
    try:
        return future.result()
    except CancelledError:
        return None


async def _wait(future: Future[T]) -> T | None:
    done, loop = anyio.Event(), current_token().native_token
    # anyio's own way to reach a loop would block the engine's thread until that loop had time.
    schedule = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon  # type: ignore[attr-defined]
    future.add_done_callback(partial(_notify, schedule, done))
    await done.wait()
    return _result(future)


def _notify(schedule: Callable[[Callable[[], None]], Any], done: anyio.Event, _: object) -> None:
    with suppress(RuntimeError):  # The caller's loop has closed.
        schedule(done.set)


def _after_fork() -> None:
    for threaded in _running:
        threaded._orphan()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
