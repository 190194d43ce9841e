"""The life of an entry, one step at a time: miss, store and sweep, in CPU time."""

import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import aiocache as aiocache_library
import anyio
import cachebox as cachebox_library

from actorcache import Ticket, ToolCache
from bench import ours
from bench.rounds import check, interleave
from bench.table import Row
from bench.workload import LOOPS, TOOL, TTL, one_text

ENTRIES = 1000


async def our_steps() -> dict[str, float]:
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


def rows() -> Iterator[Row]:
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
