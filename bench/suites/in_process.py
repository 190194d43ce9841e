"""The library beside other async caches: hit, miss, store and sweep.

Figures are the CPU time of the loop's thread. That counts our owner's work too, and leaves out
what other processes take.
"""

import itertools
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack
from functools import partial
from typing import Any

import aiocache as aiocache_library
import anyio
import cachebox as cachebox_library
from anyio.from_thread import start_blocking_portal

from actorcache import Ticket, ToolCache
from bench import ours
from bench.peers import Tool, aiocache, async_lru, cachebox, cashews, theine
from bench.rounds import check, interleave
from bench.table import Row, Target, ratio_at_most
from bench.workload import LOOPS, TOOL, TTL, many_fields, one_text

PEERS = {
    "async-lru": async_lru,
    "aiocache": aiocache,
    "cachebox": cachebox,
    "theine": theine,
    "cashews": cashews,
}
WAYS = {"decorator": ours.decorator, "`call`": ours.call, "`lookup`": ours.lookup}
HITS = 1024
MISSES = 200
ENTRIES = 1000


class Search:
    """The tool, which counts its runs."""

    def __init__(self, answer: Callable[[str], Any]) -> None:
        async def search(query: str, limit: int = 10) -> Any:
            self.runs += 1
            # As any real tool does; without it, callers would not overlap.
            await anyio.lowlevel.checkpoint()
            return answer(query)

        self.tool: Tool = search
        self.answer = answer
        self.runs = 0
        self.numbers = itertools.count()


async def hits(cached: Tool, search: Search) -> float:
    await cached("again", limit=5)
    start = time.thread_time()
    for _ in range(HITS):
        result = await cached("again", limit=5)
    seconds = time.thread_time() - start
    check("the answer", result, search.answer("again"))
    check("runs of the tool", search.runs, 1)
    return seconds / HITS


async def misses(cached: Tool, search: Search, *, callers: int) -> float:
    async def caller(queries: list[str]) -> None:
        for query in queries:
            await cached(query, limit=5)

    queries = [f"query {next(search.numbers)}" for _ in range(MISSES)]
    runs = search.runs
    start = time.thread_time()
    async with anyio.create_task_group() as tasks:
        for first in range(callers):
            tasks.start_soon(caller, queries[first::callers])
    # Asked before the clock stops, so that stores still queued are paid for.
    result = await cached(queries[-1], limit=5)
    seconds = time.thread_time() - start
    check("the answer", result, search.answer(queries[-1]))
    check("runs of the tool", search.runs - runs, MISSES)
    return seconds / MISSES


def through_adapters(
    work: str,
    measure: Callable[[Tool, Search], Awaitable[float]],
    answer: Callable[[str], Any],
    ways: Mapping[str, Callable[[Tool], AbstractAsyncContextManager[Tool]]],
    targets: Mapping[str, Target | None],
) -> Iterator[Row]:
    """Each of our ways on each loop beside the peers in `targets`, and the first beside all."""
    adapters = {(way, loop): adapter for way, adapter in ways.items() for loop in LOOPS}
    mine = list(adapters)
    adapters |= {(name, "asyncio"): peer.cached for name, peer in PEERS.items()}
    with ExitStack() as stack:
        contenders = {}
        for (name, loop), adapter in adapters.items():
            # A loop each, so that nobody pays for another's timers.
            portal = stack.enter_context(start_blocking_portal(loop))
            search = Search(answer)
            cached = stack.enter_context(portal.wrap_async_context_manager(adapter(search.tool)))
            contenders[name, loop] = partial(portal.call, measure, cached, search)
        times = interleave(contenders, rounds=31)
    for way, loop in mine:
        for peer in PEERS if (way, loop) == mine[0] else targets:
            theirs = times[peer, "asyncio"]
            yield Row(
                f"{work}, {way}, {loop}", times[way, loop], peer, theirs, "µs", targets.get(peer)
            )


async def our_steps() -> dict[str, float]:
    """The life of an entry, one step at a time."""
    now = 0.0
    results = [one_text(str(n)) for n in range(ENTRIES)]
    async with ToolCache(ours.config(metrics={"interval": 0.02}), clock=lambda: now) as cache:
        start = time.thread_time()
        tickets = [await cache.lookup(TOOL, {"query": n}) for n in range(ENTRIES)]
        missed = time.thread_time()
        for ticket, result in zip(tickets, results, strict=True):
            assert isinstance(ticket, Ticket)
            await cache.store(ticket, result)
        full = await cache.snapshot()
        stored = time.thread_time()
        now += TTL + 1
        with anyio.fail_after(10):
            async with cache.subscribe() as snapshots:
                async for snapshot in snapshots:
                    if not snapshot.entries:
                        break
        swept = time.thread_time()
    check("misses and entries", (full.misses, full.entries), (ENTRIES, ENTRIES))
    check("expirations", snapshot.expirations, ENTRIES)
    return {"miss": missed - start, "store": stored - missed, "sweep": swept - stored}


async def aiocache_steps() -> dict[str, float]:
    cache = aiocache_library.SimpleMemoryCache()
    results = {str(n): one_text(str(n)) for n in range(ENTRIES)}
    start = time.thread_time()
    found = [await cache.get(key) for key in results]
    missed = time.thread_time()
    for key, result in results.items():
        await cache.set(key, result, ttl=TTL)
    stored = time.thread_time()
    check("misses", found, [None] * ENTRIES)
    check("entries", await cache.multi_get(list(results)), list(results.values()))
    return {"miss": missed - start, "store": stored - missed}


async def cachebox_steps() -> dict[str, float]:
    # It takes no clock, so its entries have to expire in real time.
    ttl = 0.05
    cache = cachebox_library.TTLCache(ENTRIES, ttl)
    cache.update({n: one_text(str(n)) for n in range(ENTRIES)})
    await anyio.sleep(ttl * 1.2)
    check("entries to sweep", len(cache), ENTRIES)
    start = time.thread_time()
    cache.expire()
    swept = time.thread_time()
    check("entries", len(cache), 0)
    return {"sweep": swept - start}


def steps() -> Iterator[Row]:
    def time_of(step: str, life: Callable[[], Awaitable[dict[str, float]]], loop: str) -> float:
        return anyio.run(life, backend=loop)[step] / ENTRIES

    for step, peer, life in (
        ("miss", "aiocache `get`", aiocache_steps),
        ("store", "aiocache `set`", aiocache_steps),
        ("sweep", "cachebox `expire`", cachebox_steps),
    ):
        contenders = {loop: partial(time_of, step, our_steps, loop) for loop in LOOPS}
        times = interleave(contenders | {peer: partial(time_of, step, life, "asyncio")}, rounds=7)
        for loop in LOOPS:
            yield Row(f"{step} alone, per entry, {loop}", times[loop], peer, times[peer], "µs")


def rows() -> Iterator[Row]:
    decorator = {"decorator": ours.decorator}
    hit_target = {"async-lru": ratio_at_most(1.5), "aiocache": ratio_at_most(1 / 3)}
    yield from through_adapters("hit", hits, one_text, WAYS, hit_target)
    yield from through_adapters("hit, many fields", hits, many_fields, decorator, hit_target)
    for work, callers, target in ("1 caller", 1, None), ("100 callers", 100, ratio_at_most(1)):
        measure = partial(misses, callers=callers)
        yield from through_adapters(
            f"miss and store, {work}", measure, one_text, decorator, {"aiocache": target}
        )
    yield from steps()
