"""The library's front end."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, Self, TypeVar

from actorcache.blocking import BlockingToolCache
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
    checked,
    complete,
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


class ToolCache(Decorators):
    """A cache for tool calls, from any thread and any event loop.

    It runs inside `async with`, on that loop, or inside `with`, on a thread of its own. Outside,
    calls pass through. `clock` returns seconds and never goes back; pass your own to test expiry.
    `run_tool(tool, arguments, caller)` runs any tool, so that `call` and `lookup` can prefetch.
    """

    _takes_async = True

    async def __aenter__(self) -> Self:
        self._engine.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Cancels background refreshes, and lets each waiting call run its tool.

        The task that leaves the block need not be the one that entered it.
        """
        await self._engine.stop()

    @cached_property
    def blocking(self) -> BlockingToolCache:
        """This same cache, with methods that plain functions can call."""
        view = BlockingToolCache.__new__(BlockingToolCache)
        vars(view).update(vars(self))
        return view

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        run: Callable[[], Awaitable[T]],
        *,
        caller: Caller | None = None,
        refresh: bool = False,
        read_only_hint: bool | None = None,
    ) -> T:
        """Return a stored result, or else `await run()`. Send writes this way too.

        If a read is cancelled, one that waits for it takes over. If a write is, what it may
        change is dropped and not stored again for `ticket_timeout`.
        """
        engine = self._engine
        rule = engine.rules[tool if read_only_hint is None else (tool, read_only_hint)]
        key = rule.key(arguments, caller)
        if not refresh and (entry := fresh(engine, key)) is not None:
            return entry.thaw(entry.data)  # type: ignore[no-any-return]
        runner = self._runner(rule, caller)
        found = await begin(
            engine, Call(rule, arguments, caller, refresh=refresh, runner=runner, key=key)
        )
        return await complete(engine, found, run)  # type: ignore[no-any-return]

    async def lookup(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        caller: Caller | None = None,
        wait: bool = True,
        refresh: bool = False,
        read_only_hint: bool | None = None,
    ) -> Hit | Ticket:
        """Return a hit, or a ticket to run the tool and then pass to `store` or `abandon`.

        It waits for an equal read in flight, unless `wait` is false. `refresh` skips the entry.
        `read_only_hint` is the tool's MCP annotation. A cancelled lookup leaves no ticket open.
        """
        engine = self._engine
        rule = engine.rules[tool if read_only_hint is None else (tool, read_only_hint)]
        key = rule.key(arguments, caller)
        if not refresh and (entry := fresh(engine, key)) is not None:
            return hit_of(engine, entry)
        join, runner = Join.WAIT if wait else Join.RUN, self._runner(rule, caller)
        return await begin(
            engine, Call(rule, arguments, caller, join, refresh, runner=runner, key=key)
        )

    async def store(self, ticket: Ticket, result: Any) -> None:
        """Settle a ticket with the tool's result. It takes effect even if it is cancelled."""
        await finish(self._engine, checked(ticket), Answered(result), stale=False)

    async def abandon(self, ticket: Ticket, *, unknown: bool | None = None) -> Hit | None:
        """Settle a ticket whose tool gave no result. It takes effect even if it is cancelled.

        Returns a stale hit where `stale_if_error` allows one. `unknown` says that a write may yet
        land; by default the exception that is being handled decides that.
        Such a ticket can still be given to `store` when the real answer comes.
        """
        return await finish(
            self._engine, ticket, ending_of(checked(ticket), sys.exception(), unknown)
        )

    async def invalidate(
        self,
        *,
        tool: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        tags: Iterable[str] | None = None,
        user: str | None = None,
    ) -> int:
        """Drop the entries that match all that is given, and return how many were in memory.

        An entry matches `tags` if it carries any of them. With nothing given, everything goes.
        It takes effect even if it is cancelled.
        """
        return await invalidate(self._engine, self._select(tool, arguments, tags, user))

    async def erase(self, *, user: str | None = None, tenant: str | None = None) -> int:
        """Remove the entries of a user, of a tenant, or of one user in one tenant.

        It returns how many were in memory, once their bytes have left the storage. If the storage
        does not confirm that, it raises StorageError. An empty name is a ValueError.
        """
        return await erase(self._engine, Person(user, tenant))

    async def reconfigure(self, config: Config) -> None:
        """Go on under another config. Entries stay if their rules are the same.

        Raises ConfigError, and changes nothing, if it differs in a key that needs a restart.
        """
        await reconfigure(self._engine, config)

    async def snapshot(self) -> Snapshot:
        """The metrics, with every call so far counted."""
        await self._engine.caught_up()
        return self._engine.metrics()

    @asynccontextmanager
    async def subscribe(self) -> AsyncIterator[AsyncIterator[Snapshot]]:
        """A snapshot now and at each tick, until the cache closes. A slow reader skips some."""
        await self._engine.caught_up()
        with self._engine.subscribe() as snapshots:
            yield snapshots
