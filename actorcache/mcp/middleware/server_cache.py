"""One server's cache, and a tool call's way through it in either framework."""

import threading
import weakref
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
from mcp.server.context import ServerRequestContext
from msgspec import Raw, Struct

from actorcache.caller import Origin
from actorcache.clock import Clock
from actorcache.config import Config
from actorcache.core.drops import Drop
from actorcache.core.ticket import Join, Ticket
from actorcache.engine import Engine, Hit, loading
from actorcache.mcp.catalog import Catalog, Definition
from actorcache.mcp.middleware.callers import Callers, meta_of
from actorcache.mcp.recent import Recent
from actorcache.mcp.upstream import INPUT_METHODS, ONE_OFF, REFRESH, one_server
from actorcache.metrics import Snapshot
from actorcache.rules.results import Outcome
from actorcache.rules.rule import Rule
from actorcache.rules.selection import select
from actorcache.rules.tags import tag
from actorcache.threaded import Threaded

UNDEFINED = Definition(None, b"")
_CALL = frozenset({"name", "arguments", "_meta"})
_INPUT = frozenset({*INPUT_METHODS, "roots/list"})
_decode = msgspec.json.Decoder().decode


class Form(Struct, frozen=True):
    """How a framework's results become JSON in MCP's shape, and come back."""

    dump: Callable[[Any], Any]  # None for a result that would not come back the same.
    load: Callable[[Any], Any]
    refusals: tuple[type[Exception], ...] = ()  # No stale answer stands in for these.


class ServerCache:
    """What `add_cache` returns.

    Neither framework gives middleware a lifespan, so the owner has a thread of its own, from the
    first call until the server is gone. A hit never leaves the server's loop.
    """

    def __init__(self, config: Config, clock: Clock) -> None:
        self._engine = Engine(one_server(config), clock)
        self._threaded = Threaded(self._engine)
        self._unstarted = [self._threaded]
        self._callers = Callers(self._engine)
        self._admitted: Recent[Hashable, float] = Recent()
        weakref.finalize(self, _stop, self._threaded)

    async def invalidate(
        self,
        *,
        tool: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        tags: Iterable[str] | None = None,
        user: str | None = None,
    ) -> int:
        """See `ToolCache.invalidate`. A `user` is a token's subject."""
        calls = None if arguments is None else [(self._engine.rules[tool or "", True], arguments)]
        drop = select(tool, tags, user, calls)
        return await self._thread().acall(self._engine.invalidate(drop)) or 0

    async def snapshot(self) -> Snapshot:
        """See `ToolCache.snapshot`."""
        return await self._thread().acall(self._engine.snapshot()) or self._engine.metrics()

    def _thread(self) -> Threaded:
        """Started late, so that each worker of a server that forks gets its own."""
        if self._unstarted:
            try:
                unstarted = self._unstarted.pop()
            except IndexError:  # Another thread's loop got there first.
                return self._threaded
            unstarted.start()
        return self._threaded

    async def _redefined(self, tool: str) -> None:
        await self._thread().acall(self._engine.invalidate(Drop(frozenset({tag("tool", tool)}))))

    async def _call(
        self,
        ctx: ServerRequestContext[Any, Any] | None,
        tool: str,
        arguments: dict[str, Any],
        definition: Definition,
        run: Callable[[], Awaitable[Any]],
        form: Form,
        bypass: str = "",
    ) -> Any:
        """With a reason to `bypass` the cache, a read just runs. A write is a write even so."""
        engine, thread = self._engine, self._thread()
        rule = engine.rules[tool, definition.read_only]
        more: Any = definition.digest
        if ctx is not None and ctx.params and not ctx.params.keys() <= _CALL:
            extras = {name: value for name, value in ctx.params.items() if name not in _CALL}
            if any(extras.get(name) is not None for name in ONE_OFF):
                bypass = "one-off"
            more = [more, extras]
        try:
            origin = self._callers.origin(ctx, more)
        except Exception:  # A token's claims can be any object.
            origin, bypass = Origin(), "unkeyable"
        key = rule.key(arguments, origin)
        # What comes after the cache may refuse this caller, so it must have answered them once.
        shared = rule.keys is not None and not rule.keys.by_user
        caller = origin.credentials, tool
        stranger = shared and engine.clock() >= self._admitted.get(caller, 0)
        refresh = stranger or meta_of(ctx).get(REFRESH) is True
        if not (bypass or refresh) and (entry := thread.fresh(key)) is not None:
            return form.load(_decode(entry.data))

        ticket = rule.ticket(arguments, origin, key)
        if bypass and not ticket.bypass:
            ticket = Ticket(tool, bypass=bypass)
        ticket.refresh, ticket.join = refresh, Join.RUN if stranger else Join.WAIT
        if isinstance(found := await thread.aask(ticket), Hit):
            if found.refresh is None:
                return form.load(_decode(found.result))
            found = found.refresh  # A request's context ends with it, so this one waits.
        elif not (found.bypass or refresh or shared):
            self._callers.missed(ctx, tool, arguments)
        result, outcome = await self._run(ctx, found, run, form, stale=not stranger)
        if stranger and outcome is Outcome.ANSWER:
            self._admitted[caller] = engine.clock() + _longest_life(rule)
        return result

    async def _run(
        self,
        ctx: ServerRequestContext[Any, Any] | None,
        ticket: Ticket,
        run: Callable[[], Awaitable[Any]],
        form: Form,
        stale: bool,
    ) -> tuple[Any, Outcome | None]:
        engine, thread = self._engine, self._threaded
        token = loading.set((*ticket.parents, ticket))
        try:
            with sent_to_client(ctx) as sent:
                result = await run()
        except BaseException as error:
            if not isinstance(error, Exception):  # Cancelled, so it can't wait.
                thread.submit(engine.abandon(ticket, None, error))
                raise
            hit = await thread.acall(engine.abandon(ticket, None, error))
            if hit is None or not stale or isinstance(error, form.refusals):
                raise
            return form.load(_decode(hit.result)), None
        finally:
            loading.reset(token)
        data = _encode(form, result)
        unfit = "needed input" if _INPUT & sent else "" if data else "unencodable"
        if unfit and not ticket.bypass:
            await thread.acall(_reject(engine, ticket, unfit))
            return result, None
        outcome = await thread.acall(engine.store(ticket, data))
        if outcome is Outcome.FAILURE and stale and not ticket.bypass:
            hit = await thread.acall(engine.fallback(ticket))
            return (result if hit is None else form.load(_decode(hit.result))), None
        return result, outcome


def define(tool: Mapping[str, Any]) -> Definition:
    """The definition of a tool, as `tools/list` would give it."""
    catalog = Catalog()
    catalog.learn([tool])
    return catalog.current.get(tool["name"], UNDEFINED)


@contextmanager
def sent_to_client(ctx: ServerRequestContext[Any, Any] | None) -> Iterator[set[str]]:
    """The methods of what the server sends meanwhile through this request's session."""
    methods: set[str] = set()
    if ctx is None:
        yield methods
        return

    async def note(message: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
        methods.add(message.method)
        return await send(message)

    # In place, since FastMCP has bound the session before its middleware runs.
    session = ctx.session
    session._layers = ((note, None), *session._layers)
    try:
        yield methods
    finally:
        session._layers = tuple(layer for layer in session._layers if layer[0] is not note)


def _encode(form: Form, result: Any) -> Raw | None:
    try:
        value = form.dump(result)
        data = msgspec.json.encode(value)
        return Raw(data) if value is not None and _decode(data) == value else None
    except Exception:  # Dumping runs the result's own code.
        return None


async def _reject(engine: Engine, ticket: Ticket, reason: str) -> None:
    engine.reject(ticket, reason, supersedes=True)


def _stop(threaded: Threaded) -> None:
    if not threading.main_thread().is_alive():
        threaded.stop()  # The interpreter is exiting.
    elif threaded.running:  # The collector may be running on the very thread that is to end.
        threading.Thread(target=threaded.stop).start()


def _longest_life(rule: Rule) -> float:
    terms = rule.terms
    return terms.ttl + max(terms.stale_while_revalidate, terms.stale_if_error)
