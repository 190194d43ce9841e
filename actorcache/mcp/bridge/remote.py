"""The client's side of streamable HTTP: it takes a stdio client's lines, and gives lines back.

It keeps these rules:

1. Each request gets its response or a `Failure`, once.
2. A request is sent again only if the server has said that it did not run it.
3. A notification reaches the server before whatever the client sent after it.
"""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from os import urandom
from typing import Any, NamedTuple, TypeAlias

import anyio
import httpx2
from anyio.abc import TaskGroup
from msgspec import Raw

from actorcache.engine import Ending, Refused, Unknown
from actorcache.mcp import paging, wire
from actorcache.mcp.bridge.connection import Connection
from actorcache.mcp.bridge.headers import Mirror
from actorcache.mcp.bridge.tokens import SignInError
from actorcache.mcp.callers import SESSION
from actorcache.mcp.http.semantics import UNREACHED, ending_for, forbids_storing, kind_of
from actorcache.mcp.http.sse import Events
from actorcache.mcp.rpc import HEADER_MISMATCH, OWN_ID

MAX_QUEUED = 256
MAX_ERROR = 2**16  # Bytes that are read of a refusal.
RETRY, LONGEST_RETRY, RESUMPTIONS = 1.0, 30.0, 3
NOTIFY_TIMEOUT = 10.0
LINGER = 60.0  # For the answer to a request that was cancelled: a write's would end its doubt.
ACCEPT = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
INVALID_PARAMS = -32602
# Many servers say 400 with such words, where the specification has 404.
_GONE = re.compile(
    rb"(?i)(valid|unknown|missing|expired|no) session\b|not initialized"
    rb"|\bsession( id)? (is |has )?(not found|expired|invalid|unknown|terminated)"
)
_BROKEN = (httpx2.HTTPError, httpx2.StreamError)


class Failure(NamedTuple):
    """A request has no response. With no `ending`, the server was not reached."""

    id: Raw
    ending: Ending | None
    error: bytes  # The line that tells the client.
    is_denied: bool = False  # The server has refused the credentials.


class NoStore(NamedTuple):
    id: Raw


class NewSession(NamedTuple):
    """The session expired, and the server's answer to its replacement is this."""

    result: Raw


News: TypeAlias = bytes | Failure | NoStore | NewSession


class _Request:
    def __init__(self, line: bytes, messages: list[wire.Message], headers: dict[str, str]) -> None:
        self.line, self.headers = line, headers
        self.method = messages[0].method if len(messages) == 1 else ""
        self.due = {wire.id_key(m.id): m.id.copy() for m in messages if m.id and m.method}
        self.is_own = all(str(key).startswith(OWN_ID) for key in self.due)
        self.is_wanted = True
        self.keeps_answer = False  # The bridge has made it, so no client hears of it.
        self.answer: wire.Message | None = None
        self.scope, self.answered = anyio.CancelScope(), anyio.Event()


class Remote:
    def __init__(
        self, connection: Connection, tasks: TaskGroup, warn: Callable[[str], None]
    ) -> None:
        self._connection, self._tasks, self._warn = connection, tasks, warn
        self._queue, self._queued = anyio.create_memory_object_stream[bytes](MAX_QUEUED)
        self._tell, self.news = anyio.create_memory_object_stream[News]()
        self._mirror = Mirror()
        self._open: dict[Hashable, _Request] = {}
        self._is_modern = False
        self._session: dict[str, str] = {}  # The headers that a handshake has settled.
        self._whose = ""  # The identity that the session was made for.
        self._settings: dict[str, tuple[str, Raw]] = {}  # What a new session must be told again.
        self._renewing, self._listening = anyio.Lock(), anyio.CancelScope()
        self.flushed = anyio.Event()

    async def send(self, *parts: bytes | memoryview) -> None:
        line = b"".join(parts).strip()
        if isinstance(parsed := wire.parse(line), wire.Message) and not parsed.method:
            self._tasks.start_soon(self._post, line)  # A response, for which the server waits.
        elif line:
            with suppress(anyio.ClosedResourceError):
                await self._queue.send(line)

    async def run(self) -> None:
        async for line in self._queued:
            messages = wire.each(wire.parse(line))
            first = messages[0] if len(messages) == 1 else wire.Message()
            mirrored = self._mirror.headers(first) if first.method != "initialize" else {}
            self._remember(first)
            if (request := _Request(line, messages, mirrored)).due:
                self._is_modern = bool(mirrored)
                self._open |= dict.fromkeys(request.due, request)
                self._tasks.start_soon(self._request, request)
                if first.method == "initialize":  # What follows needs its session.
                    await request.answered.wait()
            elif first.method != "notifications/cancelled" or self._cancel(first):
                await self._post(line, mirrored)
                if first.method == "notifications/initialized":
                    self._tasks.start_soon(self._listen)
        for request in self._open.values():
            if request.method == "subscriptions/listen":  # It has no end of its own.
                request.scope.cancel()
        self.flushed.set()

    def flush(self) -> None:
        """The client has sent its last line."""
        self._queue.close()

    async def close(self) -> None:
        self._listening.cancel()
        if SESSION in self._session:
            with suppress(SignInError, *_BROKEN):
                async with self._connection.open("DELETE", self._session):
                    pass

    def _remember(self, message: wire.Message) -> None:
        method = message.method
        if method in ("initialize", "logging/setLevel"):
            self._settings[method] = method, message.params.copy()
        elif method in ("resources/subscribe", "resources/unsubscribe"):
            uri = repr((wire.fields(message.params) or {}).get("uri"))
            self._settings[uri] = method, message.params.copy()
            if method == "resources/unsubscribe":
                del self._settings[uri]

    def _cancel(self, notification: wire.Message) -> bool:
        """Returns whether the server must be told. Since 2026, to hang up is to cancel."""
        id = (wire.fields(notification.params) or {}).get("requestId")
        if (request := self._open.get(wire.id_key(Raw(wire.encode(id))))) is None:
            return not self._is_modern
        request.is_wanted = False
        request.scope.deadline = anyio.current_time() + (0 if request.headers else LINGER)
        return not request.headers

    async def _post(self, line: bytes, mirrored: dict[str, str] | None = None) -> None:
        """Send what has no answer."""
        with anyio.move_on_after(NOTIFY_TIMEOUT), suppress(SignInError, *_BROKEN):
            headers = ACCEPT | (mirrored or self._session)
            async with self._connection.open("POST", headers, line) as response:
                if response.status_code == 202:
                    await _body(response, MAX_ERROR)  # Or its connection could not be used again.

    # Requests

    async def _request(self, request: _Request) -> None:
        ending: Ending | None = Unknown()
        why, denied = "the server's answer ended too soon", False
        with request.scope:
            try:
                if (refusal := await self._exchange(request)) is not None:
                    return await self._refused(request, *refusal)
            except SignInError as error:
                ending, why, denied = Refused(), f"can't sign in: {error}", True
            except (*UNREACHED, httpx2.LocalProtocolError) as error:
                cause = error if isinstance(error, httpx2.ConnectError) else type(error).__name__
                ending, why = None, f"the server can't be reached: {cause}"
            except _BROKEN as error:
                why = f"the connection to the server broke: {type(error).__name__}"
        if request.due and request.is_wanted and not request.scope.cancel_called:
            self._warn(why)
        await self._fail(request, ending, {"message": f"actorcache: {why}"}, denied)

    async def _exchange(self, request: _Request) -> tuple[int, dict[str, Any]] | None:
        """Returns the status and the JSON-RPC error of a refusal."""
        events = Events()
        for may_repeat in True, False:
            is_fresh = request.headers or request.method == "initialize"
            if not (is_fresh or request.keeps_answer):
                await self._have_a_session_of_ours()
            settled = {} if is_fresh else self._session
            headers = ACCEPT | settled | request.headers
            async with self._connection.open(
                "POST",
                headers,
                request.line,
                may_ask=not request.is_own,
                is_wanted=lambda: request.is_wanted,
            ) as got:
                if (status := got.status_code) < 300:
                    await self._receive(request, got, events)
                    break
                text = await _body(got, MAX_ERROR) or b""
            error = wire.fields(wire.each(wire.parse(text) or [wire.Message()])[0].error) or {}
            is_gone = status == 404 or (status == 400 and _GONE.search(text) is not None)
            is_gone &= error.get("code") != INVALID_PARAMS
            if may_repeat and SESSION in settled and is_gone and not request.keeps_answer:
                is_mended = await self._renew(settled)
            else:
                is_wrong = error.get("code") == HEADER_MISMATCH and request.method == "tools/call"
                is_mended = may_repeat and is_wrong and await self._mirror_again(request)
            if not (is_mended and request.is_wanted):
                return status, error
        await self._resume(request, events)
        return None

    async def _receive(self, request: _Request, response: httpx2.Response, events: Events) -> None:
        if request.method == "initialize":
            session = response.headers.get(SESSION)
            self._session = {SESSION: session} if session else {}
            self._whose = self._connection.identity
        if forbids_storing(response) and not request.keeps_answer:
            for id in [*request.due.values()]:
                await self._tell.send(NoStore(id))
        if kind_of(response) == "text/event-stream":
            try:
                await self._read(response, events, request)
            except _BROKEN:
                if not events.last_id:
                    raise
        elif kind_of(response) != "application/json":
            text = f"actorcache: the server answers with {kind_of(response)!r}, which is not MCP"
            await self._fail(request, Unknown(), {"message": text})
        elif (data := await _body(response, wire.MAX_MESSAGE)) is not None:
            await self._heard(data)

    async def _read(
        self, response: httpx2.Response, events: Events, request: _Request | None = None
    ) -> None:
        with anyio.CancelScope() as scope:
            async for chunk in response.aiter_bytes():
                for piece in events.feed(chunk):
                    if piece.data and piece.data.strip():
                        await self._heard(piece.data)
                if request is not None and not request.due:  # Its end frees the connection.
                    scope.deadline = min(scope.deadline, anyio.current_time() + RETRY)

    async def _resume(self, request: _Request, events: Events) -> None:
        """Ask for the rest of a stream, for as long as that brings something new."""
        left = RESUMPTIONS
        while request.due and events.last_id and left and not (request.headers or events.skipped):
            with anyio.move_on_after(RETRY if events.retry is None else events.retry):
                await request.answered.wait()
            if request.due:
                last, events = events.last_id, events.resumed()
                status = await self._get(events, request)
                is_polling = status == 200 and events.retry is not None
                left = RESUMPTIONS if events.last_id != last or is_polling else left - 1

    async def _get(self, events: Events, request: _Request | None = None) -> int:
        """Read one GET stream to its end. Returns its status, or 0 if there was none."""
        headers, status = {"accept": "text/event-stream", **self._session}, 0
        if events.last_id:
            headers["last-event-id"] = events.last_id.decode(errors="replace")
        with suppress(SignInError, *_BROKEN):
            async with self._connection.open("GET", headers) as response:
                is_stream = kind_of(response) == "text/event-stream"
                status = response.status_code if is_stream or response.is_error else 405
                if status == 200:
                    await self._read(response, events, request)
        return status

    async def _listen(self) -> None:
        """The stream on which the server speaks by itself, for as long as the session lasts."""
        self._listening.cancel()
        events, pause, has_worked = Events(), RETRY / 2, False
        with anyio.CancelScope() as self._listening:
            session = self._session
            while not 400 <= (status := await self._get(events)) < 500 or status in (408, 409, 429):
                has_worked |= status == 200
                pause = RETRY if status == 200 else min(2 * pause, LONGEST_RETRY)
                asked = pause if events.retry is None else events.retry
                await anyio.sleep(max(asked, pause - RETRY))
                events = events.resumed()
            if has_worked and status in (400, 404) and SESSION in session:
                self._tasks.start_soon(self._renew, session)

    async def _heard(self, data: bytes) -> None:
        """A stdio line has no line break, and JSON has one only between its tokens."""
        parsed = wire.parse(data := data.replace(b"\n", b" ").replace(b"\r", b" "))
        request = None
        for message in wire.each(parsed):
            key = wire.id_key(message.id)
            if not message.method and (request := self._open.pop(key, None)) is not None:
                request.answer = message
                data = self._learn(request, message) or data
                self._settle(request, key)
        if request is None or not request.keeps_answer:
            await self._tell.send(data + b"\n")

    def _learn(self, request: _Request, response: wire.Message) -> bytes | None:
        if request.method == "initialize":
            revision = (wire.fields(response.result) or {}).get("protocolVersion")
            if isinstance(revision, str):
                self._session = {**self._session, "mcp-protocol-version": revision}
        elif request.method == "tools/list" and request.headers:
            return self._mirror.learn(response)
        return None

    def _settle(self, request: _Request, key: Hashable) -> None:
        request.due.pop(key, None)
        if not request.due:
            request.answered.set()

    async def _refused(self, request: _Request, status: int, error: dict[str, Any]) -> None:
        if not isinstance(error.get("code"), int):
            text = f"the server answers HTTP {status}" + _HINTS.get(status // 100, "")
            self._warn(text)
            error = {"message": f"actorcache: {text}"}
            error |= {"code": wire.METHOD_NOT_FOUND} if status == 404 else {}
        await self._fail(request, ending_for(status), error, status in (401, 403))

    async def _fail(
        self, request: _Request, ending: Ending | None, error: dict[str, Any], denied: bool = False
    ) -> None:
        error = {"code": wire.INTERNAL_ERROR, "message": ""} | error
        for key, id in [*request.due.items()]:
            if self._open.get(key) is request:
                del self._open[key]
            self._settle(request, key)
            if not request.keeps_answer:
                line = wire.encode({"jsonrpc": "2.0", "id": id, "error": error}) + b"\n"
                await self._tell.send(Failure(id, ending, line, denied))

    # On its own account

    async def _ask(self, method: str, params: Any) -> Raw | None:
        line = wire.request(f"{OWN_ID}{urandom(8).hex()}", method, params)
        (message,) = wire.each(wire.parse(line))
        mirrored = self._mirror.headers(message) if method != "initialize" else {}
        request = _Request(line, [message], mirrored)
        request.keeps_answer = True
        self._open |= dict.fromkeys(request.due, request)
        self._tasks.start_soon(self._request, request)
        await request.answered.wait()
        return (request.answer and request.answer.result) or None

    async def _have_a_session_of_ours(self) -> None:
        """A server may take the user from the session, so another sign-in needs another."""
        if self._renewing.locked():
            async with self._renewing:
                pass
        is_anothers = SESSION in self._session and self._whose != self._connection.identity
        if is_anothers and not await self._renew(self._session):
            raise SignInError("the server gives the new sign-in no session")

    async def _renew(self, expired: dict[str, str]) -> bool:
        """Make a session like the one that has expired. Returns whether there is one now."""
        async with self._renewing:
            if self._session.get(SESSION) != expired[SESSION]:
                return True
            whose = self._whose
            if not (result := await self._ask(*self._settings["initialize"])):
                self._session, self._whose = expired, whose  # So that the next request tries again.
                return False
            await self._post(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')
            self._tasks.start_soon(self._listen)
            for method, params in [*self._settings.values()]:
                if method != "initialize":
                    await self._ask(method, params)
            await self._tell.send(NewSession(result.copy()))
            return True

    async def _mirror_again(self, request: _Request) -> bool:
        """List the tools, and return whether that gives a call other headers."""
        (message,) = wire.each(wire.parse(request.line))
        meta = (wire.fields(message.params) or {}).get("_meta")

        async def page(params: dict[str, Any]) -> dict[str, Any]:
            result = await self._ask("tools/list", {**params, "_meta": meta})
            return (result and wire.fields(result)) or {}

        await paging.list_tools(page)
        before, request.headers = request.headers, self._mirror.headers(message)
        return before != request.headers


_HINTS = {3: ", a redirect to another origin; if you trust that, give it as --url"}


async def _body(response: httpx2.Response, limit: int) -> bytes | None:
    """None if it is longer than the limit."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)
