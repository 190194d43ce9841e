"""The one HTTP load generator: keep-alive sockets on one thread, and every answer checked."""

import itertools
import json
import selectors
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import httptools
import msgspec

from bench.rounds import check
from bench.workload import TOOL, text

REVISION = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "0"},
}
QUERY = "again"
PARAMS = json.dumps({"name": TOOL, "arguments": {"query": QUERY}, "_meta": META}).encode()
FIRST_RUN = text(f"{QUERY}, run 1")
PATIENCE = 60

ids = itertools.count()


class Connection:
    """One call at a time. It never reconnects: a connection that the server drops is an error."""

    def __init__(self, url: str, *, cached: bool) -> None:
        parts = urlsplit(url)
        self.socket = socket.create_connection((parts.hostname, parts.port), PATIENCE)
        self._head = (
            f"POST {parts.path or '/'} HTTP/1.1\r\nHost: {parts.netloc}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"MCP-Protocol-Version: {REVISION}\r\nMcp-Method: tools/call\r\nMcp-Name: {TOOL}\r\n"
        ).encode()
        self._cached = cached
        self._body = bytearray()
        self.on_body = self._body.extend
        self._parser = httptools.HttpResponseParser(self)

    def call(self) -> None:
        self._id, self._answered = next(ids), False
        self._body.clear()
        body = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%b}' % (self._id, PARAMS)
        self.socket.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body))

    def on_message_complete(self) -> None:
        self._answered = True

    def receive(self) -> bool:
        """Read what has come, and say whether that completes the answer."""
        if not (data := self.socket.recv(65536)):
            raise EOFError("the server closed a connection")
        self._parser.feed_data(data)
        if self._answered:
            check("the status", self._parser.get_status_code(), 200)
            self._check(msgspec.json.decode(self._body))
        return self._answered

    def _check(self, reply: Any) -> None:
        check("the reply", (reply["id"], reply.get("error")), (self._id, None))
        answer = reply["result"]["content"][0]["text"]
        expected = FIRST_RUN if self._cached else text(answer.partition(":")[0])
        check("the answer", answer, expected)


@contextmanager
def connections(url: str, count: int, *, cached: bool) -> Iterator[list[Connection]]:
    with ExitStack() as stack:
        opened = []
        for _ in range(count):
            opened.append(Connection(url, cached=cached))
            stack.enter_context(closing(opened[-1].socket))
        yield opened


def run(opened: list[Connection], seconds: float) -> float:
    """Keep a call in flight on each connection, and give the seconds for each answer.

    Every connection makes at least one call, and every call is waited for.
    """
    with selectors.DefaultSelector() as selector:
        answers, start = 0, time.perf_counter()
        for connection in opened:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
            connection.call()
        while selector.get_map():
            ready = selector.select(1)
            elapsed = time.perf_counter() - start
            if elapsed > seconds + PATIENCE:
                raise TimeoutError(f"{len(selector.get_map())} calls got no answer")
            for key, _ in ready:
                if key.data.receive():
                    answers += 1
                    if elapsed < seconds:
                        key.data.call()
                    else:
                        selector.unregister(key.fileobj)
        return (time.perf_counter() - start) / answers
