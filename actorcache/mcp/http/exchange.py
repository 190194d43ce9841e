"""One request's way to the server, and its response's way back."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from hashlib import sha256
from typing import Any, TypeAlias

import anyio
import httpx2
from msgspec import Raw

from actorcache.caller import Origin
from actorcache.engine import Hit
from actorcache.log import log
from actorcache.mcp import wire
from actorcache.mcp.http.callers import SESSION, Callers, Headers, Seen
from actorcache.mcp.http.sse import Events
from actorcache.mcp.recent import Recent
from actorcache.mcp.upstream import INPUT_METHODS, Call, Upstream
from actorcache.rules.results import Outcome, outcome

Send: TypeAlias = Callable[[dict[str, Any]], Awaitable[None]]

CONNECT_TIMEOUT = 3.0
MAX_BUFFERED = 2 * wire.MAX_MESSAGE  # Bytes of all requests together; and as many of responses.
SMALL = 64 * 1024  # A message of this size is never turned away for the sake of others.
_MAX_NAME = 1024
_HOP_BY_HOP = frozenset(
    b"""connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer
    transfer-encoding upgrade content-length""".split()
)
_JSON = (b"content-type", b"application/json")


class Server:
    """The one server that is ever contacted, and the requests that are open there."""

    def __init__(self, url: str, upstream: Upstream) -> None:
        self.url = httpx2.URL(url)
        self.upstream = upstream
        self.callers = Callers(upstream.engine)
        # A bare transport: a client would keep one caller's cookies for the next, follow
        # redirects and obey proxy variables. Idle connections go before servers close them.
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=1.0)
        self.transport = httpx2.AsyncHTTPTransport(limits=limits)
        self.open: dict[str, set[Exchange]] = {}  # By `Seen.user`.
        # Writes whose answer may still come on their session's other stream.
        self.unanswered: Recent[bytes, Call] = Recent()
        self.buffered = 0
        self.is_down = False


class Exchange:
    """`calls` has the requests in the body by their ids; each is settled, whatever happens."""

    def __init__(self, server: Server, seen: Seen, origin: Origin, send: Send) -> None:
        self.server, self.seen, self.origin, self._to_client = server, seen, origin, send
        self.session = seen.headers.get(SESSION, "")
        self.calls: dict[Hashable, Call | None] = {}
        self.id: Raw | None = None  # Of the body's only request, which a hit may answer.
        self.forwarded = b"bypass"
        self.own = False  # The cache's own request, whose stream no client reads.
        self.result: Raw | None = None
        self._headers: Headers = []
        self._held = 0
        self._started = self._streaming = self.finished = False

    async def answer(self, hit: Hit) -> None:
        assert self.id is not None
        state = b"actorcache; hit; detail=stale" if hit.stale else b"actorcache; hit"
        headers = [_JSON, (b"cache-status", state), (b"age", b"%d" % max(hit.age, 0))]
        if self.session:
            headers.append((SESSION.encode(), self.session.encode("latin-1").partition(b"\n")[0]))
        headers += self.server.callers.cors(self.origin)
        if len(hit.result) <= SMALL:
            await respond(self._send, 200, headers, wire.response(self.id, hit.result))
        else:  # However many clients are slow to read it, there is one copy.
            await respond(self._send, 200, headers, *wire.response_parts(self.id, hit.result, b""))

    async def run(self, method: str, query: bytes, headers: Headers, body: bytes) -> None:
        server = self.server
        # The query passes as it came: a URL would quote some of its bytes and refuse others.
        target = server.url.raw_path
        if query:
            target += (b"&" if b"?" in target else b"?") + query
        request = httpx2.Request(
            method,
            server.url,
            headers=_end_to_end(headers, b"host", b"accept-encoding", b"expect"),
            content=body,
            extensions={"timeout": {"connect": CONNECT_TIMEOUT}, "target": target},
        )
        request.headers["accept-encoding"] = "identity"
        peers = server.open.setdefault(self.seen.user, set())
        peers.add(self)
        try:
            response = await server.transport.handle_async_request(request)
            try:
                server.is_down = False
                await self._relay(response, method)
            finally:
                with anyio.move_on_after(1, shield=True):
                    await response.aclose()
        except httpx2.LocalProtocolError:
            await self.turn_away(400, "a header or the query string is not valid HTTP")
        except httpx2.TransportError as error:
            await self._broke(error)
        finally:
            self._hold(0)
            peers.discard(self)
            if not peers:
                del server.open[self.seen.user]
            await self.abandon()

    async def abandon(self) -> None:
        """The client has left, or the stream has ended with no answer."""
        with anyio.CancelScope(shield=True):
            while self.calls:
                key, call = self.calls.popitem()
                if call is not None:
                    await self.server.upstream.lost(call, cancelled=True)
                    self._expect_later(key, call)

    async def turn_away(self, status: int, why: str) -> None:
        """Refuse what the server never got, and so can't have changed anything."""
        while self.calls:
            if (call := self.calls.popitem()[1]) is not None and call.ticket is not None:
                self.server.upstream.engine.withdraw(call.ticket)
        await refuse(self._send, status, why)

    def _expect_later(self, key: Hashable, call: Call) -> None:
        """Keep what it takes to settle a write, and nothing whose size its client chose."""
        ticket = call.ticket
        if self.session and ticket and ticket.drop and len(call.tool) <= _MAX_NAME:
            bare = Call("tools/call", call.tool, {}, {}, {}, call.generation, ticket=ticket)
            if not isinstance(key, Call):
                self.server.unanswered[self._in_session(key)] = bare

    def _in_session(self, key: Hashable) -> bytes:
        return sha256(ascii((self.seen.user, key)).encode()).digest()

    def _hold(self, size: int) -> bool:
        """Count this much of the response as buffered. Returns whether there is room for it."""
        server = self.server
        server.buffered += size - self._held
        self._held = size
        return size <= SMALL or (size <= wire.MAX_MESSAGE and server.buffered <= MAX_BUFFERED)

    def _keep_out(self, reason: str) -> None:
        """The answer passes unread, and may be newer than the one that is stored."""
        for call in filter(None, self.calls.values()):
            self.server.upstream.keep_out(call, reason, supersedes=True)

    async def _relay(self, response: httpx2.Response, method: str) -> None:
        status = response.status_code
        self._headers = _end_to_end(
            [(name.lower(), value) for name, value in response.headers.raw], b"date", b"server"
        )
        self._headers.append((b"cache-status", b"actorcache; fwd=" + self.forwarded))
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if response.headers.get("content-encoding", "identity") != "identity":
            kind = ""
        ended = SESSION in self.seen.identity and (
            status == 404 or (method == "DELETE" and status < 300)
        )
        if status in (401, 403) or ended:
            await self.server.callers.revoke(self.origin)
        if status >= 300:
            stale = await self._failed(
                unknown=status in (408, 502, 504), stale=status >= 500 or status == 429
            )
            if stale is not None:
                await self.answer(stale)
                return
        for call in self.calls.values():
            if call is not None and call.method == "initialize":
                session = response.headers.get(SESSION, "")
                self.server.callers.session_has(session, "client", call.extras.get("capabilities"))
        chunks = response.aiter_raw()
        if status < 300 and kind == "text/event-stream" and method != "HEAD":
            return await self._stream(status, chunks)
        body, reason = bytearray(), "unreadable"
        if status < 300 and kind == "application/json" and method != "HEAD":
            async for chunk in chunks:
                body += chunk
                if not self._hold(len(body)):
                    reason = "too large"
                    break
            else:
                whole = bytes(body)
                body.clear()
                if stale := await self._heard(whole):
                    return await self.answer(stale)
                await self.abandon()
                return await respond(self._send, status, self._headers, whole)
        self._keep_out(reason)
        if self.own:
            return
        length = response.headers.get("content-length")
        if length and status != 204 and "transfer-encoding" not in response.headers:
            self._headers.append((b"content-length", length.encode()))
        await self._write(status, body)
        body.clear()
        self._hold(0)
        async for chunk in chunks:
            await self._write(status, chunk)
        await self.abandon()
        await self._end()

    async def _stream(self, status: int, chunks: AsyncIterator[bytes]) -> None:
        events, self._streaming = Events(), True
        await self._write(status, b"")
        async for chunk in chunks:
            events.limit = wire.MAX_MESSAGE if self._hold(events.held + len(chunk)) else SMALL
            await self._write(status, await self._read(events, chunk))
            self._hold(events.held)
            if self.own and not self.calls:  # A server may leave the stream open.
                return
        await self.abandon()
        await self._write(status, events.rest().raw)
        await self._end()

    async def _read(self, events: Events, chunk: bytes) -> bytes:
        """What to relay, now that this chunk has come."""
        pieces, relayed = events.feed(chunk), []
        if events.skipped:
            self._keep_out("too large")
        for raw, data in pieces:
            stale = await self._heard(data) if data else None
            relayed.append(raw if stale is None else self._as_event(stale))
        return b"".join(relayed)

    async def _heard(self, data: bytes) -> Hit | None:
        """Tell the cache of a message before the client sees it. Returns a stale replacement."""
        upstream, stale = self.server.upstream, None
        parsed = wire.parse(data)
        for message in parsed if isinstance(parsed, list) else [parsed]:
            if not message.method:
                stale = await self._responded(message)
            elif not message.id:
                await upstream.notified(message)
            elif message.method in INPUT_METHODS:
                # On the session's own stream, nothing says which call the question belongs to.
                for exchange in [self] if self.calls else self.server.open[self.seen.user]:
                    for call in filter(None, exchange.calls.values()):
                        upstream.keep_out(call, "asked for input")
        return stale if self.id is not None else None

    async def _responded(self, message: wire.Message) -> Hit | None:
        upstream, key = self.server.upstream, wire.id_key(message.id)
        if key in self.calls:
            call, self.result = self.calls.pop(key), message.result
            # A batch's messages may have credentials in `_meta`, which `origin` knows nothing of.
            if self.id and message.result and outcome(message.result) is not Outcome.FAILURE:
                self.server.callers.accept(self.origin, self._headers)
        else:
            call = self.server.unanswered.pop(self._in_session(key), None)
        if call is None:
            return None
        if type(message) is wire.Garbled:  # It may well be a success.
            upstream.keep_out(call, "unreadable", supersedes=True)
        return await upstream.answered(call, message.result)

    async def _failed(self, *, unknown: bool, stale: bool = True) -> Hit | None:
        upstream, hit = self.server.upstream, None
        while self.calls:
            key, call = self.calls.popitem()
            if call is not None:
                call.may_be_stale &= stale and self.id is not None
                if unknown:
                    self._expect_later(key, call)
                hit = await (upstream.lost(call) if unknown else upstream.answered(call, None))
        return hit

    async def _broke(self, error: httpx2.TransportError) -> None:
        unreached = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
        text = "can't be reached" if unreached else "broke the connection"
        if not self.server.is_down:
            self.server.is_down = True
            log("warning", f"the upstream {text}", error=type(error).__name__)
        due = bool(self.calls)
        stale = await self._failed(unknown=not unreached)
        refusal = wire.error(self.id, wire.INTERNAL_ERROR, f"actorcache: the upstream {text}")
        if self._started and not self._streaming:
            pass  # Left unfinished, it is cut off, and the client can tell.
        elif self._started and stale is not None:
            await self._end(self._as_event(stale))
        elif self._started:
            await self._end(b"data: %b\n\n" % refusal if due and self.id else b"")
        elif stale is not None:
            await self.answer(stale)
        else:
            state = (b"cache-status", b"actorcache; fwd=" + self.forwarded)
            await respond(self._send, 502, [_JSON, state], refusal)

    async def hang_up(self) -> None:
        """End a stream that has no end of its own."""
        await (self._end() if self._started else refuse(self._send, 503, "it is shutting down"))

    def _as_event(self, hit: Hit) -> bytes:
        assert self.id is not None
        lines = wire.response(self.id, hit.result).splitlines()
        return b"".join(b"data: %b\n" % line for line in lines) + b"\n"

    async def _send(self, message: dict[str, Any]) -> None:
        self.finished = "body" in message and not message.get("more_body")
        await self._to_client(message)

    async def _write(self, status: int, data: bytes | bytearray) -> None:
        if not self._started:
            self._started = True
            start = {"type": "http.response.start", "status": status, "headers": self._headers}
            await self._send(start)
        for piece in _slices(data):
            await self._send(_more(piece))

    async def _end(self, data: bytes = b"") -> None:
        await self._send({"type": "http.response.body", "body": data})


async def respond(send: Send, status: int, headers: Headers, *body: bytes | memoryview) -> None:
    size = sum(map(len, body))
    if status not in (204, 304):
        headers = [*headers, (b"content-length", b"%d" % size)]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    if size <= SMALL:
        return await send({"type": "http.response.body", "body": b"".join(body)})
    *first, last = body
    rest = memoryview(last)
    for piece in _slices(*first, rest[:-1]):
        await send(_more(piece))
    await send({"type": "http.response.body", "body": bytes(rest[-1:])})


def _slices(*parts: bytes | bytearray | memoryview) -> Iterator[bytes]:
    """An HTTP server buffers all that it is given at once, whether or not its client reads."""
    for part in parts:
        with memoryview(part) as view:
            for start in range(0, len(view), SMALL):
                yield bytes(view[start : start + SMALL])


def _more(data: bytes) -> dict[str, Any]:
    return {"type": "http.response.body", "body": data, "more_body": True}


async def refuse(send: Send, status: int, why: str) -> None:
    error = wire.error(None, wire.INVALID_REQUEST, f"actorcache: {why}")
    await respond(send, status, [_JSON], error)


def _end_to_end(headers: Headers, *also: bytes) -> Headers:
    dropped = {*_HOP_BY_HOP, *also}
    for name, value in headers:
        if name == b"connection":
            dropped.update(word.strip() for word in value.lower().split(b","))
    return [(name, value) for name, value in headers if name not in dropped]
