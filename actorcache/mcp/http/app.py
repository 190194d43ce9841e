"""The ASGI application: its routes, its guards, and which requests the cache answers."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from math import inf
from os import urandom
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import anyio
from msgspec import Raw

from actorcache.caller import Origin
from actorcache.engine import CannotPrefetch, Hit, Join, Prefetch, WouldWait, status
from actorcache.extras import MissingExtra
from actorcache.mcp import dispatch, wire
from actorcache.mcp.callers import Headers
from actorcache.mcp.culprits import Culprits
from actorcache.mcp.http import sign_in
from actorcache.mcp.http.exchange import MAX_BUFFERED, Exchange
from actorcache.mcp.http.ledger import Ledger
from actorcache.mcp.http.reply import SMALL, Send, Stalled, impatient, refuse, respond
from actorcache.mcp.http.semantics import max_age
from actorcache.mcp.http.server import Server
from actorcache.mcp.rpc import OWN_ID, Rpc
from actorcache.mcp.upstream import Upstream

Scope: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[dict[str, Any]]]
Handler: TypeAlias = Callable[[Scope, bytes, Receive, Send], Awaitable[None]]

MAX_OPEN = 10_000  # Requests that wait for the server.
MAX_BATCH = 1000
VERDICT_TIMEOUT = (
    5.0  # For the server to refuse a stranger who has left. After it, it may not have.
)


class App:
    def __init__(self, upstream: Upstream, url: str, *, local: bool) -> None:
        """With `local`, only requests whose `Host` and `Origin` name this machine are served."""
        self._engine, self._upstream = upstream.engine, upstream
        self.server = Server(url, self._upstream)
        self._culprits = Culprits(self.server.callers)
        self._sign_in = sign_in.SignIn(self.server)
        self._path = self.server.url.path.rstrip("/")
        self._local = local
        self._open = self._buffered = 0
        self._listings: dict[bytes, anyio.Event] = {}
        self._endless: set[anyio.CancelScope] = set()
        self._draining = False
        self.times_bodies = True  # Unless the HTTP server sees to that, which costs a hit less.

    def drain(self) -> None:
        """End the streams that would otherwise never end."""
        self._draining = True
        for scope in self._endless:
            scope.cancel()

    @property
    def idle_timeout(self) -> float:
        return self._engine.config.idle_timeout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                await self._route(scope, receive, impatient(send, self.idle_timeout))
            except* Stalled:  # Its connection ends, since its response has not.
                self._engine.warn("a client has stalled for idle_timeout, and is disconnected")

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, allowed = scope["path"].rstrip("/"), self._engine.config.allowed_origins
        foreign = self._local and not _is_local(scope["headers"], allowed)
        if path == self._path and not foreign:
            return await self._receive(scope, receive, send, self._request)
        if sign_in.is_route(path) and not foreign:
            return await self._receive(scope, receive, send, self._pass)
        await self._skip_body(receive)
        if foreign:
            why = "Host and Origin must name this machine, or Origin be in allowed_origins"
            await refuse(send, 403, why)
        elif path == "/health":
            await respond(send, 200, [(b"content-type", b"application/json")], b'{"status":"ok"}')
        elif path == "/metrics":
            await self._metrics(send)
        else:
            await refuse(send, 404, f"MCP is served at {self._path or '/'}")

    async def _metrics(self, send: Send) -> None:
        try:  # A proxy that nobody scrapes does not pay for these imports.
            from actorcache.prometheus import Collector
        except MissingExtra as error:
            return await refuse(send, 501, str(error))
        from prometheus_client import generate_latest

        await self._engine.caught_up()
        body = await anyio.to_thread.run_sync(generate_latest, Collector(self))
        kind = b"text/plain; version=0.0.4; charset=utf-8"
        await respond(send, 200, [(b"content-type", kind)], body)

    async def _next(self, receive: Receive) -> dict[str, Any]:
        with anyio.move_on_after(self.idle_timeout):
            return await receive()
        raise Stalled

    async def _skip_body(self, receive: Receive) -> None:
        """hypercorn hangs if a response ends while much of its request is unread."""
        while (await self._next(receive)).get("more_body"):
            pass

    async def _pass(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        await self._sign_in.relay(scope, body, send)

    async def _receive(self, scope: Scope, receive: Receive, send: Send, handle: Handler) -> None:
        parts, size = [], 0
        try:
            while True:
                message = await (self._next(receive) if self.times_bodies else receive())
                if message["type"] != "http.request":
                    return
                parts.append(part := message.get("body", b""))
                size += len(part)
                self._buffered += len(part)
                if size > wire.MAX_MESSAGE or (size > SMALL and self._buffered > MAX_BUFFERED):
                    break
                if not message.get("more_body"):
                    body = b"".join(parts)
                    parts.clear()
                    return await handle(scope, body, receive, send)
        finally:
            self._buffered -= size
        parts.clear()
        if message.get("more_body"):
            await self._skip_body(receive)
        if size > wire.MAX_MESSAGE:
            await refuse(send, 413, wire.TOO_LARGE)
        else:
            await refuse(send, 503, "too many bytes of requests are open")

    async def _request(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        upstream, callers = self._upstream, self.server.callers
        seen = callers.see(scope["headers"], scope["query_string"])
        parsed = wire.parse(body) if scope["method"] == "POST" else []
        if isinstance(parsed, list) and len(parsed) > MAX_BATCH:
            return await refuse(send, 413, f"a batch may have at most {MAX_BATCH} messages")
        request = None if isinstance(parsed, list) or not (parsed.id and parsed.method) else parsed
        rpc = None if request is None else upstream.read(request)
        origin = callers.of_headers(seen, rpc.meta if rpc and rpc.readable else _meta(request))
        exchange = Exchange(ledger := Ledger(self.server, seen, origin), send)
        ledger.id = request.id if request else None
        if rpc is not None:
            control = seen.headers.get("cache-control", "").lower()
            rpc.refresh = "no-cache" in control or max_age(control) == 0
            rpc.max_age = max_age(control)
            rpc.no_store = "no-store" in control
            rpc.stranger = self.server.admissions.is_stranger(origin)
            if self._engine.rules.has_forecasts:
                rpc.runner = partial(self._runner, scope, rpc)
            if not (upstream.needs_tools(rpc, origin) or self._is_deferred(rpc, origin)):
                with suppress(WouldWait):  # It waits below, where a disconnect can end that.
                    if (hit := await upstream.look_up(rpc, origin, Join.REPORT)) is not None:
                        return await self._hit(exchange, scope, rpc, hit)
        if request is not None:
            ledger.open[wire.id_key(request.id)] = rpc
        if self._open >= MAX_OPEN:
            return await exchange.turn_away(503, "too many requests are open")
        endless = scope["method"] == "GET" or (request and request.method == "subscriptions/listen")
        self._open += 1
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_disconnect, receive, exchange, tasks.cancel_scope)
                if request is None:
                    await self._dispatch(ledger, wire.each(parsed))
                if rpc is None or not await self._look_up(exchange, scope, rpc):
                    await self._forward(exchange, scope, body, endless=bool(endless))
                tasks.cancel_scope.cancel()
        finally:
            self._open -= 1
            await ledger.abandon()
        if exchange.status == 401:
            self._engine.in_background(partial(self._sign_in.check, seen.headers.get("host", "")))

    def _is_deferred(self, rpc: Rpc, origin: Origin) -> bool:
        """Or anyone who can reach the proxy could empty the cache, and keep it empty."""
        return rpc.stranger and self._upstream.is_write(rpc, origin)

    async def _dispatch(self, ledger: Ledger, messages: list[wire.Message]) -> None:
        async def each() -> None:
            for message in messages:
                await dispatch.from_client(self._upstream, ledger, message)

        if self.server.admissions.is_stranger(ledger.origin) and any(
            map(dispatch.flushes, messages)
        ):
            return ledger.defer(each)
        await each()

    async def _look_up(self, exchange: Exchange, scope: Scope, rpc: Rpc) -> bool:
        """Wait for the tools' list or an equal read, if need be. Returns whether that answered."""
        upstream, origin = self._upstream, exchange.ledger.origin
        if rpc.ticket is None:
            if upstream.needs_tools(rpc, origin):
                await self._list_tools(exchange, scope, rpc)
            if self._is_deferred(rpc, origin) and self.server.admissions.is_stranger(origin):
                exchange.ledger.defer(partial(upstream.look_up, rpc, origin))
                return False
            if (hit := await upstream.look_up(rpc, origin)) is not None:
                exchange.ledger.open.clear()
                await self._hit(exchange, scope, rpc, hit)
                return True
        if rpc.ticket is not None and status(rpc.ticket).key:
            found = status(rpc.ticket).passed_over
            is_asked = rpc.refresh or (found == "fresh" and rpc.max_age < inf)
            exchange.forwarded = (
                b"request" if is_asked else b"stale" if found == "stale" else b"miss"
            )
            if rpc.method == "tools/call":
                self._culprits.missed(rpc.tool, rpc.arguments, rpc.meta, exchange.ledger.seen)
        return False

    async def _forward(self, exchange: Exchange, scope: Scope, body: bytes, endless: bool) -> None:
        with anyio.CancelScope() as stream:
            if endless:
                self._endless.add(stream)
                if self._draining:
                    stream.cancel()
            try:
                await exchange.run(scope["method"], scope["query_string"], scope["headers"], body)
            finally:
                self._endless.discard(stream)
        if stream.cancelled_caught and not exchange.reply.finished:
            await exchange.hang_up()

    async def _hit(self, exchange: Exchange, scope: Scope, rpc: Rpc, hit: Hit) -> None:
        if hit.refresh is not None:
            self._engine.in_background(partial(self._ask, exchange, scope, rpc))
        await exchange.answer(hit)

    def _runner(
        self, scope: Scope, trigger: Rpc, prefetch: Prefetch
    ) -> tuple[Callable[[], Any], bool]:
        """The request has the headers of its cause, so it is that caller's and nobody else's."""
        rpc, callers, headers = trigger.ahead(prefetch), self.server.callers, []
        for name, value in scope["headers"]:
            if name == b"mcp-name" and not re.fullmatch(r"[\w./-]+", rpc.tool, re.ASCII):
                raise CannotPrefetch("that tool's name can't stand in an HTTP header as it is")
            if not name.startswith(b"mcp-param-"):
                headers.append((name, rpc.tool.encode() if name == b"mcp-name" else value))
        seen = callers.see(headers, scope["query_string"])
        ledger = Ledger(self.server, seen, origin := callers.of_headers(seen, rpc.meta))
        rpc.stranger = self.server.admissions.is_stranger(origin)
        send = partial(self._ask, Exchange(ledger, _discard), {**scope, "headers": headers})
        return partial(self._upstream.prefetch, rpc, origin, send, http=True), True

    async def _list_tools(self, exchange: Exchange, scope: Scope, rpc: Rpc) -> None:
        key = exchange.ledger.origin.credentials
        if (listing := self._listings.get(key)) is None:
            listing = self._listings[key] = anyio.Event()

            async def list_tools() -> None:
                try:
                    ask = partial(self._ask, exchange, scope)
                    await self._upstream.list_tools(rpc, exchange.ledger.origin, ask)
                finally:
                    self._listings.pop(key).set()

            self._engine.in_background(list_tools)
        await listing.wait()

    async def _ask(self, cause: Exchange, scope: Scope, rpc: Rpc) -> Raw | None:
        """Make a request on the cache's own account, with the credentials of its cause."""
        headers: Headers = scope["headers"]
        if rpc.method != "tools/call":
            headers = [
                (name, rpc.method.encode() if name == b"mcp-method" else value)
                for name, value in headers
                if not name.startswith((b"mcp-name", b"mcp-param-"))
            ]
        id = f"{OWN_ID}{urandom(8).hex()}"
        ledger = Ledger(self.server, cause.ledger.seen, cause.ledger.origin)
        exchange = Exchange(ledger, _discard)
        ledger.open[id], exchange.own = rpc, True
        with anyio.move_on_after(self._engine.config.ticket_timeout):
            body = wire.request(id, rpc.method, rpc.again())
            await exchange.run("POST", scope["query_string"], headers, body)
            if ledger.question is not None:
                body = wire.error(ledger.question, wire.INVALID_REQUEST, dispatch.NOBODY_TO_ASK)
                headers = [item for item in headers if item[0] not in (b"mcp-method", b"mcp-name")]
                await exchange.run("POST", scope["query_string"], headers, body)
        return ledger.result


async def _discard(_: dict[str, Any]) -> None:
    pass


async def _cancel_on_disconnect(
    receive: Receive, exchange: Exchange, scope: anyio.CancelScope
) -> None:
    await receive()  # The body has been read, so only the end can come.
    if (judged := exchange.ledger.judged) is not None:
        with anyio.move_on_after(VERDICT_TIMEOUT):
            await judged.wait()
    if not exchange.reply.finished:  # hypercorn reports the end from inside the last send.
        scope.cancel()


def _meta(request: wire.Message | None) -> dict[str, Any]:
    params = wire.fields(request.params) if request else {}
    meta = None if params is None else params.get("_meta") or {}
    # Credentials that can't be read are nobody else's, not even those of a caller with none.
    return meta if isinstance(meta, dict) else {"unreadable": urandom(16)}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _is_local(headers: Headers, allowed: tuple[str, ...]) -> bool:
    """A web page can reach loopback under a name of its own; its headers give that away."""
    for name, value in headers:
        if name in (b"host", b"origin") and (name, value) not in _known_local:
            if name == b"origin" and value.decode("latin-1") in (o.rstrip("/") for o in allowed):
                continue
            try:
                host = urlsplit(("//" if name == b"host" else "") + value.decode()).hostname
            except ValueError:
                return False
            if not is_loopback(host):
                return False
            if len(_known_local) < 64 and len(value) < 64:
                _known_local.add((name, value))
    return True


_known_local: set[tuple[bytes, bytes]] = set()
