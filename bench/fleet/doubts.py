"""A worker's hits while another has 2,000 writes in doubt, beside those in a realm with none."""

import statistics
import time
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection

import anyio
from anyio.from_thread import start_blocking_portal

from actorcache import ToolCache
from bench.fleet.workers import Storage, call, each, elsewhere, worker
from bench.rounds import check, interleave

WRITES = 2000
TAGS = ["item:{id}", *(f"family{n}:{{id}}" for n in range(19))]
SETTINGS = {
    "ticket_timeout": "1h",
    "max_entries": 1,
    "writing_tools": [{"name": "wide", "invalidates": TAGS}],
}


async def doubter(pipe: Connection, location: str) -> None:
    async def doubt(id: int) -> None:
        await cache.abandon(await cache.lookup("wide", {"id": id}), unknown=True)

    async with worker(location, storage_namespace="doubts", **SETTINGS) as cache:
        await each(range(WRITES), doubt, 50)
        pipe.send("ready")
        await anyio.sleep_forever()


async def hit_time(cache: ToolCache, ids: str) -> float:
    """Memory has room for one entry, so two ids in turn come from the storage."""
    seconds = []
    for id in ids * 50:
        start = time.perf_counter()
        answer = await call(cache, "get", id, "missed")
        seconds.append(time.perf_counter() - start)
        check("the answer", answer, "stored")
    return statistics.mean(seconds[1:])


async def measure(storage: Storage) -> dict[str, str]:
    with ExitStack() as stack:
        stack.enter_context(elsewhere(doubter, storage.location)).recv()
        contenders = {}
        for realm in "doubts", "none":
            portal = stack.enter_context(start_blocking_portal())
            cache = worker(storage.location, storage_namespace=realm, **SETTINGS)
            stack.enter_context(portal.wrap_async_context_manager(cache))
            for id in "a", "b", WRITES - 1:
                portal.call(call, cache, "get", id, "stored")
            is_held = portal.call(call, cache, "get", WRITES - 1, "held") == "held"
            check("whether the last write holds its tag", is_held, realm == "doubts")
            for source, ids in ("memory", "aaaa"), ("the storage", "ab"):
                contenders[source, realm] = partial(portal.call, hit_time, cache, ids)
        times = interleave(contenders, rounds=60)
    return {
        f"another worker's hit from {source}, and its ratio to one with none": (
            f"{seconds * 1e6:,.1f} µs, {seconds / times[source, 'none']:.2f}×"
        )
        for (source, realm), seconds in times.items()
        if realm == "doubts"
    }
