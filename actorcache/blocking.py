"""The library's front end for plain threads."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from actorcache.caller import Caller
from actorcache.config import Config
from actorcache.decorator import Decorators
from actorcache.engine import (
    Answered,
    Call,
    Hit,
    Join,
    Ticket,
    begin,
    block,
    checked,
    complete_plainly,
    ending_of,
    erase,
    finish,
    fresh,
    hit_of,
    invalidate,
    reconfigure,
)
from actorcache.metrics import Snapshot
from actorcache.rules.selection import Person

T = TypeVar("T")


class BlockingToolCache(Decorators):
    """`ToolCache` without `await`, for any number of threads. It runs inside `with`.

    The owner has a thread of its own. Tools run on the caller's, and a hit never leaves it.
    """

    _takes_async = False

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
        found = self.lookup(
            tool, arguments, caller=caller, refresh=refresh, read_only_hint=read_only_hint
        )
        return complete_plainly(self._engine, found, run)  # type: ignore[no-any-return]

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
        engine = self._engine
        rule = engine.rules[tool, read_only_hint]
        key = rule.key(arguments, caller)
        if not refresh and (entry := fresh(engine, key)) is not None:
            return hit_of(engine, entry)
        join, runner = Join.WAIT if wait else Join.RUN, self._runner(rule, caller)
        call = Call(rule, arguments, caller, join, refresh, runner=runner, key=key)
        return block(begin(engine, call, plain=True))

    def store(self, ticket: Ticket, result: Any) -> None:
        """See `ToolCache.store`."""
        block(finish(self._engine, checked(ticket), Answered(result), plain=True, stale=False))

    def abandon(self, ticket: Ticket, *, unknown: bool | None = None) -> Hit | None:
        """See `ToolCache.abandon`."""
        ending = ending_of(checked(ticket), sys.exception(), unknown)
        return block(finish(self._engine, ticket, ending, plain=True))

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
        return block(invalidate(self._engine, drop, plain=True))

    def erase(self, *, user: str | None = None, tenant: str | None = None) -> int:
        """See `ToolCache.erase`."""
        return block(erase(self._engine, Person(user, tenant), plain=True))

    def reconfigure(self, config: Config) -> None:
        """See `ToolCache.reconfigure`."""
        block(reconfigure(self._engine, config, plain=True))

    def snapshot(self) -> Snapshot:
        """See `ToolCache.snapshot`."""
        block(self._engine.caught_up(plain=True))
        return self._engine.metrics()

    @contextmanager
    def subscribe(self) -> Iterator[Iterator[Snapshot]]:
        """See `ToolCache.subscribe`."""
        block(self._engine.caught_up(plain=True))
        with self._engine.subscribe() as snapshots:
            yield snapshots
