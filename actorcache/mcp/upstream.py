"""What MCP's messages mean for the cache, whichever transport carries them."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
import msgspec
from msgspec import Raw, Struct

from actorcache.advice.observations import Recorder
from actorcache.caller import Origin
from actorcache.config import Config, ReadConfig
from actorcache.core.drops import EVERYTHING, Drop
from actorcache.core.entry import Terms
from actorcache.core.ticket import Join, Ticket
from actorcache.engine import Engine, Hit
from actorcache.mcp import wire
from actorcache.mcp.catalog import MAX_TOOLS, Catalog
from actorcache.mcp.recent import Recent
from actorcache.rules.keys import encode
from actorcache.rules.results import Outcome
from actorcache.rules.rule import Rule
from actorcache.rules.tags import call_tag, tag

REFRESH = "actorcache/refresh"  # In a request's `_meta`: skip the stored answer.
REVISION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
USER_KEYS = ("user", "openai/subject", "openai/organization")
LIST_TIMEOUT = 5.0
LIST_AGAIN = 60.0
MAX_PAGES = 1000

# The methods whose results say for how long they may be reused.
ADVERTISED = (
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
)
_OUTDATES = {
    "notifications/tools/list_changed": ["tools/list"],
    "notifications/prompts/list_changed": ["prompts/list"],
    "notifications/resources/list_changed": ["resources/list", "resources/templates/list"],
}
ONE_OFF = ("inputResponses", "requestState", "task")
_TASK_METHODS = ("tasks/get", "tasks/result", "tasks/cancel", "tasks/list")
NOTIFY_ME = ("progressToken", "io.modelcontextprotocol/logLevel")
_WATCHED = frozenset({"tools/call", "initialize", *ADVERTISED, *_TASK_METHODS})
INPUT_METHODS = ("sampling/createMessage", "elicitation/create")


class Call(Struct, eq=False):
    """A client's request that concerns the cache."""

    method: str
    tool: str
    arguments: dict[str, Any]
    meta: dict[str, Any]
    extras: dict[str, Any]  # The other members of `params`.
    generation: int
    readable: bool = True
    refresh: bool = False
    no_store: bool = False
    stranger: bool = False  # The server has not accepted its credentials: it gets nothing shared.
    ticket: Ticket | None = None
    may_be_stale: bool = True
    public_key: bytes = b""
    record: Callable[..., None] | None = None

    def again(self) -> dict[str, Any]:
        """The params of this request, for when the cache makes it on its own account."""
        meta = {name: value for name, value in self.meta.items() if name not in NOTIFY_ME}
        params = {**self.extras, **({"_meta": meta} if meta else {})}
        if self.method == "tools/call":
            params |= {"name": self.tool, "arguments": self.arguments}
        return params


class _Meta(Struct):
    server: Any = msgspec.field(default=None, name="io.modelcontextprotocol/serverInfo")


class _About(Struct):
    """What a result says beyond its answer."""

    ttlMs: Any = None
    cacheScope: Any = None
    serverInfo: Any = None
    meta: _Meta | None = msgspec.field(default=None, name="_meta")


_decode_about = msgspec.json.Decoder(_About).decode


def one_server(config: Config) -> Config:
    """Where all tools are one server's, a tool that no rule names may have changed anything."""
    return config.model_copy(update={"unlisted_tools": config.unlisted_tools or "flush"})


class Upstream:
    """One server, as the cache knows it.

    A transport calls `read` on each request, then `list_tools` if `needs_tools`, then `lookup`.
    It relays what that does not answer, and reports the end with `answered` or `lost`.
    """

    def __init__(self, engine: Engine, recorder: Recorder | None = None) -> None:
        """With a `recorder`, calls are recorded and none is answered from the cache."""
        self.engine, self._recorder = engine, recorder
        config = engine.config
        # With a storage, even a proxy that caches nothing has writes to tell the others of.
        self.active = bool(config.cacheable_tools or config.read_only or config.storage or recorder)
        self._stored = config.storage is not None
        self._catalog = Catalog()
        self._listed: Recent[bytes, float] = Recent()
        self._server: Any = None
        self._tasks: Recent[str, Ticket] = Recent()
        plain = Config(max_entries=config.max_entries, max_bytes=config.max_bytes)
        self._advertised = {
            (method, scope): Rule(method, plain, read, None)
            for method in ADVERTISED
            for scope in ("user", "shared")
            for tags in [("resource:{uri}",) if method == "resources/read" else ()]
            for read in [ReadConfig(name=method, scope=scope, tags=tags)]
        }

    # From the client

    def read(self, message: wire.Message, *, alone: bool = True) -> Call | None:
        """None for a message that only needs relaying. One not `alone` is never answered."""
        method, garbled = message.method, type(message) is wire.Garbled
        if not self.active or not (method in _WATCHED or garbled):
            return None
        params = None if garbled else wire.fields(message.params)
        if params is not None and (alone or method != "tools/call"):
            call = self.call(method, params)
            if call.readable:
                return call if alone or method not in ADVERTISED else None
        return Call(method, "(unreadable)", {}, {}, {}, 0, readable=False)

    def call(self, method: str, params: dict[str, Any]) -> Call:
        """Takes `params` apart."""
        meta, tool, arguments = params.pop("_meta", None) or {}, method, {}
        if method == "tools/call":
            tool, arguments = params.pop("name", None), params.pop("arguments", None)
            arguments = {} if arguments is None else arguments
        readable = type(meta) is dict and type(tool) is str and type(arguments) is dict
        return Call(method, tool, arguments, meta, params, self._catalog.generation, readable)

    def needs_tools(self, call: Call, origin: Origin) -> bool:
        catalog = self._catalog
        if call.tool in catalog.current or call.method != "tools/call" or not call.readable:
            return False
        return (
            self._stored
            or self._recorder is not None
            or call.tool in catalog.unconfirmed
            or self.engine.rules.needs_hint(call.tool)
        ) and self.engine.clock() >= self._listed.get(origin.credentials, 0)

    async def list_tools(
        self, call: Call, origin: Origin, send: Callable[[Call], Awaitable[Raw | None]]
    ) -> None:
        """Ask for the tools on the cache's own account. `send` also reports to `answered`."""
        extras: dict[str, Any] = {}
        generation, again = self._catalog.generation, LIST_AGAIN
        with anyio.move_on_after(LIST_TIMEOUT):
            for _ in range(MAX_PAGES):
                page = await send(Call("tools/list", "", {}, call.meta, extras, generation))
                again = again if page else LIST_TIMEOUT  # The server may be back by then.
                cursor = page and (wire.fields(page) or {}).get("nextCursor")
                if not cursor or cursor == extras.get("cursor"):
                    break
                extras = {"cursor": cursor}
        if generation == self._catalog.generation:
            self._listed[origin.credentials] = self.engine.clock() + again
        await self._drop_tools(self._catalog.settle())

    async def lookup(self, call: Call, origin: Origin, join: Join = Join.WAIT) -> Hit | None:
        """A hit's result is JSON. Without one, relay the request, unless `call.ticket` is new."""
        engine, tool = self.engine, call.tool
        refresh = call.refresh or call.meta.get(REFRESH) is True
        call.no_store |= self._recorder is not None
        one_off = call.no_store or (call.extras and any(name in call.extras for name in ONE_OFF))
        found: Hit | Ticket
        if not call.readable:
            found = await engine.ask(Ticket(tool, bypass="unreadable", drop=EVERYTHING))
        elif call.method == "tools/call":
            definition = self._catalog.current.get(tool)
            rule = engine.rules[tool, definition and definition.read_only]
            if definition is None and rule.keys and len(self._catalog.unseen) < MAX_TOOLS:
                self._catalog.unseen.add(tool)
            if (recorder := self._recorder) is not None:
                hint = definition.read_only if definition else None
                chosen = rule.read is not None and not rule.when
                who = [engine.place, origin.credentials, origin.variant]
                call.record = partial(
                    recorder.record, tool, hint, chosen, recorder.clock(), who, call.arguments
                )
            if self._stored:  # No notification tells of a change between two runs.
                origin = _varied(origin, encode((definition and definition.digest, self._server)))
            if call.extras:
                origin = _varied(origin, call.extras)
            if one_off:
                ticket = rule.ticket(call.arguments, origin, rule.key(call.arguments, origin))
                found = await engine.ask(
                    ticket if ticket.bypass else Ticket(tool, bypass="one-off")
                )
            elif call.stranger and rule.keys and not rule.keys.by_user:
                found = await engine.lookup(rule, call.arguments, origin, join, refresh=True)
                call.may_be_stale = False
            else:
                found = await engine.lookup(rule, call.arguments, origin, join, refresh)
        elif call.method in ADVERTISED and not one_off:
            found = await self._lookup_advertised(call, origin, join, refresh)
        else:
            return None
        if isinstance(found, Hit):
            call.ticket, call.may_be_stale = found.refresh, False
            return found
        call.ticket = found
        return None

    async def _lookup_advertised(
        self, call: Call, origin: Origin, join: Join, refresh: bool
    ) -> Hit | Ticket:
        engine, rule = self.engine, self._advertised[call.method, "user"]
        origin = _varied(origin, call.method)  # A tool may have a method's name.
        # Without the mark, what is private to a caller with no credentials would have this key.
        shared, anyone = self._advertised[call.method, "shared"], _varied(origin, "public")
        call.public_key = shared.key(call.extras, anyone)
        public = shared.ticket(call.extras, anyone, call.public_key)
        found: Hit | Ticket = public
        if public.bypass or call.stranger:
            pass
        elif refresh:  # The new answer's scope may not be the old one's.
            await engine.invalidate(Drop(frozenset({call_tag(rule.key(call.extras, None))})))
        else:
            public.join, public.advertised = Join.RUN, True
            if isinstance(found := await engine.ask(public), Ticket):
                engine.withdraw(public)
        if isinstance(found, Ticket):
            ticket = rule.ticket(call.extras, origin, rule.key(call.extras, origin))
            ticket.join, ticket.refresh, ticket.advertised = join, refresh, True
            found = await engine.ask(ticket)
        if isinstance(found, Ticket):
            return found
        ttl = _decode_about(found.result).ttlMs
        left = max(0, int(ttl - found.age * 1000))
        return Hit(wire.with_member(found.result, "ttlMs", left), found.age)

    async def roots_changed(self) -> None:
        await self.engine.invalidate(EVERYTHING)

    # From the server

    async def answered(self, call: Call, result: Raw | None) -> Hit | None:
        """Take a request's result, or None for an error. Returns a stale answer to send instead."""
        engine, ticket = self.engine, call.ticket
        if call.record is not None:
            call.record(result or None)
        if not result:
            if call.method in ADVERTISED and "cursor" in call.extras:
                # The client starts over, and a stored page would give it the same dead cursor.
                await self._drop_tools([call.method])
            if call.method == "tasks/result":
                await self._task_ended(call.extras.get("taskId"))
            return None if ticket is None else await self._abandon(call, ticket, unknown=False)
        try:
            about = _decode_about(result)
        except wire.UNREADABLE:
            about = _About()
        outcome = None
        if ticket is None:
            pass
        elif ticket.advertised and not ticket.bypass:
            await self._store_advertised(call, ticket, result, about)
        elif (outcome := await engine.store(ticket, result)) is Outcome.TASK and ticket.drop:
            handle = wire.fields(result) or {}
            task = handle["task"] if isinstance(handle.get("task"), dict) else handle
            self._tasks[str(task.get("taskId"))] = ticket
            await self._task_reported(task)
        server = about.serverInfo or (about.meta and about.meta.server)
        if server and not wire.too_deep(server):
            await self._identified(server)
        if call.method == "tools/list":
            await self._listed_tools(call, wire.fields(result) or {})
        elif call.method == "tasks/result":
            await self._task_ended(call.extras.get("taskId"))
        elif call.method in _TASK_METHODS:
            report = wire.fields(result) or {}
            for task in report["tasks"] if isinstance(report.get("tasks"), list) else [report]:
                await self._task_reported(task)
        failed = outcome is Outcome.FAILURE and call.may_be_stale
        return await engine.fallback(ticket) if ticket and failed else None

    async def lost(self, call: Call, *, cancelled: bool = False) -> Hit | None:
        """No answer will be waited for. If a write's comes after all, still report it."""
        ticket = call.ticket
        if call.record is not None:
            call.record(None, unknown=True)
            call.record = None
        if ticket is None:
            return None
        if not ticket.bypass:
            call.ticket = None
            if cancelled:
                self.engine.withdraw(ticket)
                return None
        return await self._abandon(call, ticket, unknown=True)

    async def _abandon(self, call: Call, ticket: Ticket, *, unknown: bool) -> Hit | None:
        if ticket.bypass or call.may_be_stale:
            return await self.engine.abandon(ticket, unknown)
        self.engine.reject(ticket, Outcome.FAILURE.value)
        return None

    def keep_out(self, call: Call, reason: str, *, supersedes: bool = False) -> None:
        """A read's answer can't be read, or depends on more than its key: don't keep or share."""
        if call.ticket is not None and not call.ticket.bypass:
            self.engine.reject(call.ticket, reason, supersedes=supersedes)
            call.ticket = None

    async def notified(self, message: wire.Message) -> None:
        """Call this before a server's notification is relayed."""
        method = message.method
        if not self.active:
            return
        if method in _OUTDATES:
            names = _OUTDATES[method]
            if method == "notifications/tools/list_changed":
                self._listed.clear()
                names = names + self._catalog.doubt()
            await self._drop_tools(names)
        elif method == "notifications/resources/updated":
            uri = (wire.fields(message.params) or {}).get("uri")
            await self.engine.invalidate(_resource(uri))
        elif method.startswith("notifications/tasks"):
            await self._task_reported(wire.fields(message.params) or {})

    async def _store_advertised(
        self, call: Call, ticket: Ticket, result: Raw, about: _About
    ) -> None:
        if type(about.ttlMs) not in (int, float) or not 0 < about.ttlMs < 2**53:
            self.engine.reject(ticket, "no ttlMs", supersedes=True)
            return
        key = call.public_key if about.cacheScope == "public" else ticket.key
        await self.engine.store(ticket, result, terms=Terms(about.ttlMs / 1000), key=key)

    async def _identified(self, server: Any) -> None:
        if isinstance(server, dict):
            server = repr([server.get("name"), server.get("version")])
        known, self._server = self._server, server
        if known is not None and known != server:
            self._listed.clear()
            self._catalog.doubt()
            await self.engine.invalidate(EVERYTHING)

    async def _listed_tools(self, call: Call, page: dict[str, Any]) -> None:
        # A page that was asked for before a change was announced may be from before it.
        if call.generation == self._catalog.generation and isinstance(page.get("tools"), list):
            changed = self._catalog.learn(page["tools"])
            if changed and call.ticket is None:  # This page did not replace the stored one.
                changed.append("tools/list")
            await self._drop_tools(changed)

    async def _task_reported(self, task: Any) -> None:
        # A cancelled one may still be running.
        if isinstance(task, dict) and task.get("status") in ("completed", "failed"):
            await self._task_ended(task.get("taskId"))

    async def _task_ended(self, id: Any) -> None:
        if (ticket := self._tasks.pop(str(id), None)) is not None:
            await self.engine.abandon(ticket, unknown=False)

    async def _drop_tools(self, names: list[str]) -> None:
        if names:
            await self.engine.invalidate(Drop(frozenset(tag("tool", name) for name in names)))


def _varied(origin: Origin, more: Any) -> Origin:
    return msgspec.structs.replace(origin, variant=origin.variant + encode((more,)))


def _resource(uri: Any) -> Drop:
    """A resource, and each one that it may be a part of."""
    if not isinstance(uri, str) or len(uri) > 4096:
        return Drop(frozenset({"resource:*"}))
    ends = [n + extra for n, char in enumerate(uri) if char in "/?#" for extra in (0, 1)]
    return Drop(frozenset(tag("resource", uri[:end]) for end in [*ends, len(uri)]))
