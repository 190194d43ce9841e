"""The library's front end for plain threads."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial, wraps
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from anyio import to_thread

from actorcache.caller import Caller
from actorcache.clock import Clock, system_clock
from actorcache.config import Config
from actorcache.core.ticket import Join, Ticket
from actorcache.decorator import Declared, Decorators
from actorcache.engine import Hit, checked, loading
from actorcache.metrics import Snapshot
from actorcache.rules.results import Outcome
from actorcache.rules.rule import Rule
from actorcache.threaded import Threaded

T = TypeVar("T")


class BlockingToolCache(Decorators):
    """`ToolCache` without `await`, for any number of threads. It runs inside `with`.

    The owner has a thread of its own. Tools run on the caller's, and a hit never leaves it.
    """

    _is_async = False

    def __init__(self, config: Config | None = None, *, clock: Clock = system_clock) -> None:
        super().__init__(config, clock=clock)
        self._thread = Threaded(self._engine)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._thread.stop()

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        run: Callable[[], T],
        *,
        caller: Caller | None = None,
        refresh: bool = False,
        read_only_hint: bool | None = None,
    ) -> T:
        """See `ToolCache.call`."""
        rule = self._engine.rules[tool, read_only_hint]
        result: T = self._complete(self._lookup(rule, arguments, caller, Join.WAIT, refresh), run)
        return result

    def lookup(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        caller: Caller | None = None,
        wait: bool = True,
        refresh: bool = False,
        read_only_hint: bool | None = None,
    ) -> Hit | Ticket:
        """See `ToolCache.lookup`."""
        rule = self._engine.rules[tool, read_only_hint]
        return self._lookup(rule, arguments, caller, Join.WAIT if wait else Join.RUN, refresh)

    def store(self, ticket: Ticket, result: Any) -> None:
        """See `ToolCache.store`."""
        self._thread.call(self._engine.store(checked(ticket), result))

    def abandon(self, ticket: Ticket, *, unknown: bool | None = None) -> Hit | None:
        """See `ToolCache.abandon`."""
        return self._thread.call(self._engine.abandon(checked(ticket), unknown, sys.exception()))

    def invalidate(
        self,
        *,
        tool: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        tags: Iterable[str] | None = None,
        user: str | None = None,
    ) -> int:
        """See `ToolCache.invalidate`."""
        drop = self._select(tool, arguments, tags, user)
        return self._thread.call(self._engine.invalidate(drop)) or 0

    def snapshot(self) -> Snapshot:
        """See `ToolCache.snapshot`."""
        return self._thread.call(self._engine.snapshot()) or self._engine.metrics()

    @contextmanager
    def subscribe(self) -> Iterator[Iterator[Snapshot]]:
        """See `ToolCache.subscribe`."""
        latest: deque[Snapshot] = deque(maxlen=1)
        signals: SimpleQueue[bool] = SimpleQueue()

        async def follow() -> None:
            with self._engine.ticker.subscribe(await self._engine.snapshot()) as snapshots:
                async for snapshot in snapshots:
                    latest.append(snapshot)
                    if signals.empty():
                        signals.put(True)

        def read() -> Iterator[Snapshot]:
            while signals.get():
                if latest:
                    yield latest.pop()

        following = self._thread.submit(follow())
        following.add_done_callback(lambda _: signals.put(False))
        try:
            yield read()
        finally:
            following.cancel()

    def _wrap(self, declared: Declared) -> Any:
        @wraps(declared.function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            found = self._lookup(declared.rule, declared.bind(*args, **kwargs), declared.who(args))
            return self._complete(found, declared.run(found, args, kwargs))

        return wrapper

    def _lookup(
        self,
        rule: Rule,
        arguments: Mapping[str, Any],
        caller: Caller | None,
        join: Join = Join.WAIT,
        refresh: bool = False,
    ) -> Hit | Ticket:
        key = rule.key(arguments, caller)
        if not refresh and (entry := self._thread.fresh(key)) is not None:
            return self._engine.hit(entry)
        ticket = rule.ticket(arguments, caller, key)
        ticket.join, ticket.refresh = join, refresh
        return self._thread.ask(ticket)

    def _complete(self, found: Hit | Ticket, run: Callable[[], Any]) -> Any:
        engine, thread = self._engine, self._thread
        if isinstance(found, Hit):
            if found.refresh is not None:
                in_worker = partial(
                    to_thread.run_sync, copy_context().run, run, abandon_on_cancel=True
                )
                thread.submit(engine.complete(found, in_worker))
            return found.result
        token = loading.set((*found.parents, found))
        try:
            result = run()
        except BaseException:
            if (stale := self.abandon(found)) is None:
                raise
            return stale.result
        finally:
            loading.reset(token)
        if thread.call(engine.store(found, result)) is Outcome.FAILURE and (
            stale := thread.call(engine.fallback(found))
        ):
            return stale.result
        return result
