"""The ASGI application: its routes, its guards, and which requests the cache answers."""

from collections.abc import Awaitable, Callable
from functools import partial
from ipaddress import ip_address
from os import urandom
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import anyio
from msgspec import Raw

from actorcache.core.ticket import Join, Stage
from actorcache.engine import Hit
from actorcache.extras import MissingExtra
from actorcache.mcp import wire
from actorcache.mcp.http.callers import Headers
from actorcache.mcp.http.exchange import (
    MAX_BUFFERED,
    SMALL,
    Exchange,
    Send,
    Server,
    refuse,
    respond,
)
from actorcache.mcp.upstream import Call, Upstream

Scope: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[dict[str, Any]]]

MAX_OPEN = 10_000  # Requests that wait for the server.
MAX_BATCH = 1000


class App:
    def __init__(self, upstream: Upstream, url: str, *, local: bool) -> None:
        """With `local`, only requests whose `Host` and `Origin` name this machine are served."""
        self._engine, self._upstream = upstream.engine, upstream
        self.server = Server(url, self._upstream)
        self._path = self.server.url.path.rstrip("/")
        self._local = local
        self._open = self._buffered = 0
        self._listings: dict[bytes, anyio.Event] = {}
        self._endless: set[anyio.CancelScope] = set()
        self._draining = False

    def drain(self) -> None:
        """End the streams that would otherwise never end."""
        self._draining = True
        for scope in self._endless:
            scope.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        path = scope["path"].rstrip("/")
        foreign = self._local and not _is_local(scope["headers"])
        if path == self._path and not foreign:
            return await self._receive(scope, receive, send)
        await _skip_body(receive)
        if foreign:
            await refuse(send, 403, "Host and Origin must name this machine")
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

        await self._engine.owner.drained()
        body = await anyio.to_thread.run_sync(generate_latest, Collector(self))
        kind = b"text/plain; version=0.0.4; charset=utf-8"
        await respond(send, 200, [(b"content-type", kind)], body)

    async def _receive(self, scope: Scope, receive: Receive, send: Send) -> None:
        parts, size = [], 0
        try:
            while True:
                message = await receive()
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
                    return await self._request(scope, body, receive, send)
        finally:
            self._buffered -= size
        parts.clear()
        if message.get("more_body"):
            await _skip_body(receive)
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
        call = None if request is None else upstream.read(request)
        origin = callers.origin(seen, call.meta if call and call.readable else _meta(request))
        exchange = Exchange(self.server, seen, origin, send)
        exchange.id = request.id if request else None
        if call is not None:
            control = seen.headers.get("cache-control", "").lower()
            call.refresh = "no-cache" in control or "max-age=0" in control
            call.no_store = "no-store" in control
            call.stranger = callers.is_stranger(origin)
            if not upstream.needs_tools(call, origin):
                hit = await upstream.lookup(call, origin, Join.REPORT)
                if hit is not None:
                    return await self._hit(exchange, scope, call, hit)
        if request is not None:
            exchange.calls[wire.id_key(request.id)] = call
        if self._open >= MAX_OPEN:
            return await exchange.turn_away(503, "too many requests are open")
        endless = scope["method"] == "GET" or (request and request.method == "subscriptions/listen")
        self._open += 1
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_disconnect, receive, exchange, tasks.cancel_scope)
                if request is None:
                    for message in parsed if isinstance(parsed, list) else [parsed]:
                        await self._note(exchange, message)
                if call is None or not await self._look_up(exchange, scope, call):
                    await self._forward(exchange, scope, body, endless=bool(endless))
                tasks.cancel_scope.cancel()
        finally:
            self._open -= 1
            await exchange.abandon()

    async def _look_up(self, exchange: Exchange, scope: Scope, call: Call) -> bool:
        """Wait for the tools' list or an equal read, if need be. Returns whether that answered."""
        upstream, origin = self._upstream, exchange.origin
        if call.ticket is None or call.ticket.stage is Stage.NEW:
            call.ticket = None
            if upstream.needs_tools(call, origin):
                await self._list_tools(exchange, scope, call)
            if (hit := await upstream.lookup(call, origin)) is not None:
                exchange.calls.clear()
                await self._hit(exchange, scope, call, hit)
                return True
        if call.ticket is not None and not call.ticket.bypass:
            exchange.forwarded = b"request" if call.refresh else b"miss"
            if call.method == "tools/call":
                self.server.callers.missed(call, exchange.seen)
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
        if stream.cancelled_caught and not exchange.finished:
            await exchange.hang_up()

    async def _hit(self, exchange: Exchange, scope: Scope, call: Call, hit: Hit) -> None:
        if hit.refresh is not None:
            self._engine.in_background(self._ask, exchange, scope, call)
        await exchange.answer(hit)

    async def _note(self, exchange: Exchange, message: wire.Message) -> None:
        """Take note of a message that is never answered here."""
        upstream = self._upstream
        if not message.method:
            if (result := wire.fields(message.result)) and "roots" in result:
                self.server.callers.session_has(exchange.session, "roots", result)
        elif message.method == "notifications/cancelled":
            id = (wire.fields(message.params) or {}).get("requestId")
            key = wire.id_key(Raw(wire.encode(id)))
            for other in tuple(self.server.open.get(exchange.seen.user, ())):
                if call := other.calls.get(key):
                    await upstream.lost(call, cancelled=True)
        elif message.method == "notifications/roots/list_changed":
            await upstream.roots_changed()
        elif (call := upstream.read(message, alone=False)) is not None:
            await upstream.lookup(call, exchange.origin)
            key = wire.id_key(message.id)
            # With no id of its own it is never seen to end.
            exchange.calls[key if message.id and key not in exchange.calls else call] = call

    async def _list_tools(self, exchange: Exchange, scope: Scope, call: Call) -> None:
        key = exchange.origin.credentials
        if (listing := self._listings.get(key)) is None:
            listing = self._listings[key] = anyio.Event()

            async def list_tools() -> None:
                try:
                    ask = partial(self._ask, exchange, scope)
                    await self._upstream.list_tools(call, exchange.origin, ask)
                finally:
                    self._listings.pop(key).set()

            self._engine.in_background(list_tools)
        await listing.wait()

    async def _ask(self, cause: Exchange, scope: Scope, call: Call) -> Raw | None:
        """Make a request on the cache's own account, with the credentials of its cause."""
        headers: Headers = scope["headers"]
        if call.method != "tools/call":
            headers = [
                (name, call.method.encode() if name == b"mcp-method" else value)
                for name, value in headers
                if not name.startswith((b"mcp-name", b"mcp-param-"))
            ]
        id = f"actorcache-{urandom(8).hex()}"
        exchange = Exchange(self.server, cause.seen, cause.origin, _discard)
        exchange.calls[id], exchange.own = call, True
        with anyio.move_on_after(self._engine.config.ticket_timeout):
            body = wire.request(id, call.method, call.again())
            await exchange.run("POST", scope["query_string"], headers, body)
        return exchange.result


async def _skip_body(receive: Receive) -> None:
    """hypercorn hangs if a response ends while much of its request is unread."""
    while (await receive()).get("more_body"):
        pass


async def _discard(_: dict[str, Any]) -> None:
    pass


async def _cancel_on_disconnect(
    receive: Receive, exchange: Exchange, scope: anyio.CancelScope
) -> None:
    await receive()  # The body has been read, so only the end can come.
    if not exchange.finished:  # hypercorn reports the end from inside the last send.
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


def _is_local(headers: Headers) -> bool:
    """A web page can reach loopback under a name of its own; its headers give that away."""
    for name, value in headers:
        if name in (b"host", b"origin") and (name, value) not in _known_local:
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
