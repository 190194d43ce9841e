"""The library's front end."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import wraps
from typing import Any, Self, TypeVar

from actorcache.caller import Caller
from actorcache.core.ticket import Join, Ticket
from actorcache.decorator import Declared, Decorators
from actorcache.engine import BATCH, Hit, checked
from actorcache.metrics import Snapshot

T = TypeVar("T")


class ToolCache(Decorators):
    """A cache for tool calls. It runs inside `async with`; outside, calls pass through.

    `clock` returns seconds and never goes back. Pass your own to test expiry without sleeping.
    """

    _is_async = True

    async def __aenter__(self) -> Self:
        await self._engine.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Cancels background refreshes, and lets each waiting call run its tool."""
        await self._engine.stop()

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
        if not refresh and (entry := engine.fresh(key)) is not None:
            if len(engine.owner.hits) >= BATCH:
                await engine.owner.drained()
            return entry.thaw(entry.data)  # type: ignore[no-any-return]
        ticket = rule.ticket(arguments, caller, key)
        ticket.refresh = refresh
        return await engine.complete(await engine.ask(ticket), run)  # type: ignore[no-any-return]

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
        return await engine.lookup(
            rule, arguments, caller, Join.WAIT if wait else Join.RUN, refresh
        )

    async def store(self, ticket: Ticket, result: Any) -> None:
        """Settle a ticket with the tool's result. It takes effect even if it is cancelled."""
        await self._engine.store(checked(ticket), result)

    async def abandon(self, ticket: Ticket, *, unknown: bool | None = None) -> Hit | None:
        """Settle a ticket whose tool gave no result. It takes effect even if it is cancelled.

        Returns a stale hit where `stale_if_error` allows one. `unknown` says that a write may yet
        land; by default that is so while a cancellation, a timeout or a lost connection is being
        handled. Such a ticket can still be given to `store` when the real answer comes.
        """
        return await self._engine.abandon(checked(ticket), unknown, sys.exception())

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
        return await self._engine.invalidate(self._select(tool, arguments, tags, user))

    async def snapshot(self) -> Snapshot:
        """The metrics, with every call so far counted."""
        return await self._engine.snapshot()

    @asynccontextmanager
    async def subscribe(self) -> AsyncIterator[AsyncIterator[Snapshot]]:
        """A snapshot now and at each tick, until the cache closes. A slow reader skips some."""
        with self._engine.ticker.subscribe(await self.snapshot()) as snapshots:
            yield snapshots

    def _wrap(self, declared: Declared) -> Any:
        engine, function, rule, bind = self._engine, declared.function, declared.rule, declared.bind
        fresh, hits, fixed = engine.fresh, engine.owner.hits, declared.fixed
        call_key = rule.keys.call if rule.keys and fixed and not rule.when else None

        @wraps(function)
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            arguments = bind(*args, **kwargs)
            if call_key is not None:
                caller = declared.origin
                try:
                    key = call_key(arguments, None) + fixed
                except Exception:  # `rule.ticket` says why.
                    key = b""
            else:
                caller = declared.who(args)
                key = rule.key(arguments, caller)
            if (entry := fresh(key)) is not None:
                if len(hits) >= BATCH:
                    await engine.owner.drained()
                return entry.thaw(entry.data)
            found = await engine.ask(rule.ticket(arguments, caller, key))
            return await engine.complete(found, declared.run(found, args, kwargs))

        return wrapper
