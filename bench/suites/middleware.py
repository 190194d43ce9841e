"""Our middleware's hit beside that of FastMCP's `ResponseCachingMiddleware`.

"Dispatch" times `FastMCP.call_tool` inside a real client's request (2026-07-28, no token): the
server's context, its middleware chain and the hit, up to the `ToolResult`. "Own" is that, less the
same dispatch to a middleware that returns a result it already holds. "Whole request" times a
client in the same process. Figures are the CPU time of the process, so our owner's thread counts.
"""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from anyio.from_thread import start_blocking_portal
from fastmcp import FastMCP
from fastmcp.server.middleware import Middleware
from fastmcp.server.middleware.caching import ResponseCachingMiddleware
from mcp import Client

from actorcache.mcp.middleware import add_cache
from bench import ours
from bench.rounds import check, interleave
from bench.table import Row
from bench.workload import TOOL, TTL, text

PEER = "FastMCP `ResponseCachingMiddleware`"
HITS = 200


class Floor(Middleware):
    """The least that a caching middleware could do."""

    result = None

    async def __call__(self, context: Any, call_next: Any) -> Any:
        if context.method != "tools/call":
            return await call_next(context)
        if self.result is None:
            self.result = await call_next(context)
        return self.result


CACHES: dict[str, Callable[[FastMCP], object]] = {
    "ours": lambda server: add_cache(server, ours.config()),
    "floor": lambda server: server.add_middleware(Floor()),
    PEER: lambda server: server.add_middleware(
        ResponseCachingMiddleware(call_tool_settings={"ttl": TTL})
    ),
}


class Contender:
    def __init__(self, add_cache: Callable[[FastMCP], object], *, guarded: bool) -> None:
        self.server, self.runs, self.seconds = FastMCP("bench"), 0, 0.0

        @self.server.tool(name=TOOL, auth=(lambda _: True) if guarded else None)
        async def search(query: str, limit: int = 10) -> str:
            self.runs += 1
            return text(query)

        add_cache(self.server)
        self.server._mcp_server.middleware.append(self._inside_a_request)
        self.client = Client(self.server._mcp_server, validate_tool_results=False)

    async def _inside_a_request(self, ctx: Any, call_next: Any) -> Any:
        if ctx.method != "tools/call" or ctx.params["name"] != "measure":
            return await call_next(ctx)
        self.seconds = await self._hits(self.server.call_tool)
        return {"resultType": "complete", "content": []}

    async def dispatch(self) -> float:
        await self.client.call_tool("measure")
        return self.seconds

    async def whole(self) -> float:
        return await self._hits(self.client.call_tool)

    async def _hits(self, call_tool: Callable[..., Awaitable[Any]]) -> float:
        await call_tool(TOOL, {"query": "again", "limit": 5})
        start = time.process_time()
        for _ in range(HITS):
            result = await call_tool(TOOL, {"query": "again", "limit": 5})
        seconds = time.process_time() - start
        check("the answer", result.content[0].text, text("again"))
        check("runs of the tool", self.runs, 1)
        return seconds / HITS


def compare(
    measure: Callable[[Contender], Awaitable[float]], *, guarded: bool = False
) -> dict[str, float]:
    with ExitStack() as stack:
        portal, contenders = stack.enter_context(start_blocking_portal()), {}
        for name, add in CACHES.items():
            contender = Contender(add, guarded=guarded)
            stack.enter_context(portal.wrap_async_context_manager(contender.client))
            contenders[name] = partial(portal.call, measure, contender)
        return interleave(contenders, rounds=15)


def rows() -> Iterator[Row]:
    times = compare(Contender.dispatch)
    floor = times["floor"]
    yield Row("hit, own", times["ours"] - floor, PEER, times[PEER] - floor, "µs")
    yield Row("hit, dispatch", times["ours"], PEER, times[PEER], "µs")
    times = compare(Contender.dispatch, guarded=True)
    work = "hit, dispatch, with an `auth` check that only ours runs"
    yield Row(work, times["ours"], PEER, times[PEER], "µs")
    times = compare(Contender.whole)
    yield Row("hit, whole request", times["ours"], PEER, times[PEER], "µs")
