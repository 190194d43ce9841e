"""A server that is 100 ms away, through the bridge, through mcp-remote, and direct."""

import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

from bench.client import UPSTREAM, connect
from bench.data import Missing
from bench.listening import listening
from bench.rounds import check, interleave
from bench.table import Row
from bench.workload import TOOL, text

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "", "version": ""},
}


def direct(stack: ExitStack, url: str) -> Callable[[str], float]:
    """The least that a client can do: the standard library's, on one open connection."""
    http = stack.enter_context(closing(HTTPConnection(urlsplit(url).netloc)))
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}

    def post(**message: object) -> bytes:
        http.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", **message}).encode(), headers)
        response = http.getresponse()
        headers.setdefault("mcp-session-id", response.headers["mcp-session-id"])
        return response.read()

    def search(query: str) -> float:
        start = time.perf_counter()
        body = post(id=1, method="tools/call", params={"name": TOOL, "arguments": {"query": query}})
        seconds = time.perf_counter() - start
        check(
            "the answer", json.loads(body)["result"]["content"][0]["text"], text(f"{query}, run 1")
        )
        return seconds

    post(id=0, method="initialize", params=HELLO)
    post(method="notifications/initialized")
    return search


def rows() -> Iterator[Row]:
    if (peer := shutil.which("mcp-remote")) is None:
        raise Missing("needs mcp-remote on the PATH: npm install --global mcp-remote")
    with ExitStack() as stack:
        url = stack.enter_context(listening([*UPSTREAM, "--http", "--remote"]))
        folder = os.environ["MCP_REMOTE_CONFIG_DIR"] = stack.enter_context(
            tempfile.TemporaryDirectory()
        )
        ours = [sys.executable, "-m", "actorcache", "proxy", "--url", url, "--cache", TOOL]
        commands = {"ours": [*ours, "--storage", f"{folder}/cache.db"], "mcp-remote": [peer, url]}
        runs = {"ours": itertools.repeat(1), "mcp-remote": itertools.count(1)}

        def converse(name: str) -> float:
            with connect(lambda *_: commands[name]) as client:
                return client.search(name, run=next(runs[name]))

        for name in commands:
            converse(name)
        again = interleave({name: partial(converse, name) for name in commands}, rounds=10)
        work = "a read that an earlier conversation made"
        yield Row(work, again["ours"], "mcp-remote", again["mcp-remote"], "ms")

        searches = {
            name: partial(stack.enter_context(connect(lambda *_, c=command: c)).search, run=1)
            for name, command in commands.items()
        } | {"direct": direct(stack, url)}
        queries = map(str, itertools.count())
        miss = interleave({n: lambda s=s: s(next(queries)) for n, s in searches.items()}, rounds=60)
        yield Row("miss", miss["ours"], "direct", miss["direct"], "ms")
        yield Row("miss", miss["ours"], "mcp-remote", miss["mcp-remote"], "ms")
