"""The cache as its front ends see it: calls go in as rules and arguments, and become messages."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from random import random
from typing import Any

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from actorcache.actors import messages as m
from actorcache.actors.owner import Owner
from actorcache.actors.storage import StorageActor
from actorcache.actors.ticker import Ticker
from actorcache.caller import Caller
from actorcache.clock import Clock, system_clock
from actorcache.config import Config
from actorcache.core.counters import ToolCounters
from actorcache.core.drops import Drop
from actorcache.core.entry import Entry, Terms
from actorcache.core.state import State
from actorcache.core.ticket import Join, Loaded, Stage, Ticket
from actorcache.log import log
from actorcache.metrics import Snapshot, snapshot
from actorcache.rules import results
from actorcache.rules import rule as rules
from actorcache.rules.results import Outcome, essence
from actorcache.rules.rule import Rule
from actorcache.rules.values import freeze
from actorcache.storage.backend import backend_for
from actorcache.storage.place import LIBRARY, Place

BATCH = 1024  # Hits after which a caller lets the owner count them.

# The reads whose loaders are running here. A call that waited for one of them would deadlock.
loading: ContextVar[tuple[Ticket, ...]] = ContextVar("actorcache.loading", default=())


class Hit(Struct, frozen=True):
    """An answer from the cache. `result` is the caller's own copy; `age` is in seconds.

    If `refresh` is a ticket, run the tool in the background and settle that ticket.
    """

    result: Any
    age: float = 0.0
    stale: bool = False
    refresh: Ticket | None = None


class Engine:
    def __init__(self, config: Config, clock: Clock = system_clock, place: Place = LIBRARY) -> None:
        self.config, self.clock = config, clock
        self._backend = None if config.storage is None else backend_for(config.storage)
        self.place = place
        self._storage: StorageActor | None = None
        self.rules = rules.Rules(config)
        self.owner = Owner(self._new_state(), clock)
        self.ticker = Ticker(self.owner, self.snapshot)
        self.saves_time = True  # Not so in a host that runs the tool even after a hit.
        self._logs = config.metrics.log_cache_operations
        self._tasks: TaskGroup | None = None
        self._warned = False
        self._sampled: dict[bytes, bool] = {}

    async def start(self) -> None:
        if self._tasks is not None:
            raise RuntimeError("this cache is already running")
        self.owner.state = self._new_state()
        self._tasks = await anyio.create_task_group().__aenter__()
        self.owner.start()
        self._tasks.start_soon(self.owner.run, name="actorcache owner")
        if self._backend is not None:
            storage = StorageActor(self._backend, self.place, self.config, self.owner, self.clock)
            self._storage, self.owner.post = storage, storage.accept
            self._tasks.start_soon(storage.run, name="actorcache storage")
        interval = min(self.config.metrics.interval, self.config.ticket_timeout / 2)
        self._tasks.start_soon(self.ticker.run, interval, name="actorcache ticker")

    async def stop(self) -> None:
        """End every task. An exception of the caller's is not seen here, so it is not wrapped."""
        tasks, self._tasks = self._tasks, None
        if tasks is None:
            return
        try:
            if self._storage is not None:
                await self._storage.close()
        finally:
            self.owner.stop()
            self.ticker.close()
            tasks.cancel_scope.cancel()
            await tasks.__aexit__(None, None, None)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.start()
        try:
            yield
        finally:
            await self.stop()

    @property
    def counters(self) -> ToolCounters:
        return self.owner.state.counters

    def _new_state(self) -> State:
        config = self.config
        return State(
            config.max_entries,
            config.max_bytes,
            config.ticket_timeout,
            bool(config.storage),
            config.eviction,
        )

    # Lookups

    def fresh(self, key: bytes) -> Entry | None:
        """A hit that needs no reply from the owner. Any thread may call this.

        Once `BATCH` hits are in `owner.hits`, the caller must await `owner.drained()`.
        """
        owner = self.owner
        if not owner.open:  # This comes before the index is read: another thread may be dropping.
            return None
        state = owner.state
        trusted_until = state.trusted_until
        entry = state.entries.index.get(key)
        if (
            entry is None
            or (now := self.clock()) >= entry.deadline
            or now >= trusted_until
            or (state.holds.count and state.holds.covers(entry.tags))
            or self._logs
        ):
            return None
        if entry.terms.verify and random() < entry.terms.verify:
            self._sampled[key] = True  # The owner hands out the ticket for the check.
            return None
        owner.hits.append(entry)
        return entry

    def hit(self, entry: Entry, refresh: Ticket | None = None) -> Hit:
        left = entry.deadline - self.clock()
        return Hit(entry.thaw(entry.data), entry.terms.ttl - left, left <= 0, refresh)

    async def lookup(
        self,
        rule: Rule,
        arguments: Mapping[str, Any],
        caller: Caller | None,
        join: Join = Join.WAIT,
        refresh: bool = False,
    ) -> Hit | Ticket:
        key = rule.key(arguments, caller)
        if not refresh and (entry := self.fresh(key)) is not None:
            if len(self.owner.hits) >= BATCH:
                await self.owner.drained()
            return self.hit(entry)
        ticket = rule.ticket(arguments, caller, key)
        ticket.join, ticket.refresh = join, refresh
        return await self.ask(ticket)

    async def ask(self, ticket: Ticket) -> Hit | Ticket:
        """Look up through the owner. If this is cancelled, the ticket is taken back."""
        if self.owner.running:
            ticket.issuer = self.owner.state
        else:
            self.warn_stopped()
        if share := ticket.terms.verify:
            ticket.verify = self._sampled.pop(ticket.key, False) or random() < share
        ticket.parents = ticket.parents or loading.get()
        try:
            await self._request(m.Lookup(ticket))
            if ticket.drop:
                await self._delivered()
        except BaseException:
            self.owner.send(m.Withdraw(ticket))
            raise
        entry, ticket.entry = ticket.entry, None
        if self._logs and ticket.stage is not Stage.NEW:
            kind = "hit" if entry else "bypass" if ticket.bypass else "miss"
            log("info", kind, tool=ticket.tool, **({"why": ticket.bypass} if ticket.bypass else {}))
        if entry is None:
            return ticket
        return self.hit(entry, None if ticket.stage is Stage.CLOSED else ticket)

    async def _delivered(self) -> None:
        """A write's intent is in storage before it runs, and its invalidation before it returns."""
        if self._storage is not None:
            await self.owner.drained(deliver=True)

    def warn_stopped(self) -> None:
        if not self._warned:
            self._warned = True
            log("warning", "the cache is not running in this process, so calls pass through")

    def _request(self, message: m.Lookup | m.Fallback) -> Awaitable[None]:
        answered = self.owner.signal()
        message.ticket.wake = answered.set
        self.owner.send(message)
        return answered.wait()

    # Settling. Each of these sends its message before its first await, so it can't be interrupted.

    async def store(
        self, ticket: Ticket, result: Any, *, terms: Terms | None = None, key: bytes = b""
    ) -> Outcome:
        """Settle a ticket with what the tool returned, under other `terms` or `key` if given."""
        outcome = Outcome.FAILURE
        message: m.Message = m.Reject(ticket, "unencodable", supersedes=True)
        if ticket.bypass:
            message = m.Commit(ticket, ticket.drop)
        try:
            outcome = results.outcome(result)
            if ticket.bypass:
                task = outcome is Outcome.TASK
                message = (
                    m.Doubt(ticket, self.clock())
                    if task
                    else m.Commit(ticket, rules.changed(ticket, result))
                )
            elif outcome is not Outcome.ANSWER:
                message = m.Reject(ticket, outcome.value)
            elif not (tags := rules.read_tags(ticket, result) if ticket.late_tags else ticket.tags):
                message = m.Reject(ticket, "unfilled tag", supersedes=True)
            elif (value := freeze(result)) is not None:
                old = ticket.checked
                differs = old is not None and essence(old.thaw(old.data)) != essence(result)
                loaded = Loaded(value, key or ticket.key, tags, terms or ticket.terms, differs)
                message = m.Store(ticket, loaded, self.clock())
        except Exception:  # A result that can't even be read gets the cautious message above.
            pass
        self._settle(ticket, message)
        if type(message) is m.Store and self.owner.will_evict:
            await self.owner.drained()  # Or this caller's next hit could come from the victim.
        elif ticket.drop:
            await self._delivered()
        return outcome

    async def abandon(
        self, ticket: Ticket, unknown: bool | None, error: BaseException | None = None
    ) -> Hit | None:
        """Settle a ticket whose tool gave no result, and find the stale answer if one is allowed.

        Unless `unknown` says whether the call may yet land, the `error` that ended it does.
        """
        error = error if unknown is None else None
        cancelled = results.is_cancellation(error)
        if ticket.bypass:
            unknown = unknown or cancelled or results.is_silence(error)
            self._settle(
                ticket, m.Doubt(ticket, self.clock()) if unknown else m.Commit(ticket, ticket.drop)
            )
            if ticket.drop and not cancelled:
                await self._delivered()
            return None
        if cancelled:
            self.withdraw(ticket)
            return None
        self.reject(ticket, Outcome.FAILURE.value)
        return await self.fallback(ticket)

    def reject(self, ticket: Ticket, reason: str, *, supersedes: bool = False) -> None:
        """Settle a read whose result must be neither kept nor shared."""
        self._settle(ticket, m.Reject(ticket, reason, supersedes))

    def withdraw(self, ticket: Ticket) -> None:
        """Settle a call that never ran, or a cancelled read, whose waiter takes over."""
        self._settle(ticket, m.Withdraw(ticket))

    async def fallback(self, ticket: Ticket) -> Hit | None:
        if not ticket.terms.stale_if_error:
            return None
        if self.clock() >= self.owner.state.trusted_until:
            await self._delivered()
        await self._request(m.Fallback(ticket))
        entry, ticket.entry = ticket.entry, None
        return None if entry is None else self.hit(entry)

    def _settle(self, ticket: Ticket, message: m.Message) -> None:
        if ticket.bypass and not ticket.drop:
            return
        if ticket.issuer is not self.owner.state:  # From another cache, or before a restart.
            message = m.Invalidate(ticket.drop)
        outdates = bool(ticket.bypass) or ticket.key in self.owner.state.entries.index
        self.owner.send(message, outdates=outdates)
        if self._logs:
            log("info", type(message).__name__.lower(), tool=ticket.tool)

    async def invalidate(self, drop: Drop) -> int:
        done, counts = anyio.Event(), list[int]()

        def reply(count: int) -> None:
            counts.append(count)
            done.set()

        self.owner.send(m.Invalidate(drop, reply), outdates=True)
        await done.wait()
        await self._delivered()
        if self._logs:
            log("info", "invalidate", entries=counts[0])
        return counts[0]

    # Whole calls

    async def complete(self, found: Hit | Ticket, run: Callable[[], Awaitable[Any]]) -> Any:
        """The result of a call that has been looked up, running the tool if it must."""
        if isinstance(found, Hit):
            if found.refresh is not None:
                self.in_background(self._refresh, found.refresh, run)
            return found.result
        token = loading.set((*found.parents, found))
        try:
            result = await run()
        except BaseException as error:
            if (stale := await self.abandon(found, None, error)) is None:
                raise
            return stale.result
        finally:
            loading.reset(token)
        if await self.store(found, result) is Outcome.FAILURE and (
            stale := await self.fallback(found)
        ):
            return stale.result
        return result

    def in_background(self, function: Callable[..., Any], *arguments: Any) -> None:
        if self._tasks is not None:
            self._tasks.start_soon(function, *arguments)

    async def _refresh(self, ticket: Ticket, run: Callable[[], Awaitable[Any]]) -> None:
        try:
            with anyio.fail_after(self.config.ticket_timeout):
                result = await run()
        except Exception as error:
            self.reject(ticket, Outcome.FAILURE.value)
            log("warning", "a refresh failed", tool=ticket.tool, error=type(error).__name__)
        else:
            await self.store(ticket, result)

    async def snapshot(self) -> Snapshot:
        await self.owner.drained()
        return self.metrics()

    def metrics(self) -> Snapshot:
        return snapshot(self.counters, self.config, self.saves_time)


def checked(ticket: Ticket) -> Ticket:
    if not isinstance(ticket, Ticket):
        raise TypeError(f"expected a Ticket from lookup(), not a {type(ticket).__name__}")
    return ticket
