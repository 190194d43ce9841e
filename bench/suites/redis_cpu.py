"""How much of Redis's own CPU time each kind of call takes, and each idle worker."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial

import anyio
import coredis

from bench.fleet.workers import Storage, call, each, new_storage, worker

CALLS, IDLE_WORKERS, IDLE_SECONDS = 5000, 20, 20
ANSWER = "x" * 2000


async def cpu_for(storage: Storage, work: Callable[[], Awaitable[object]]) -> float:
    def used() -> float:
        report = storage.redis.command("INFO", "cpu")
        return sum(map(float, re.findall(rb"used_cpu_(?:sys|user):([\d.]+)", report)))

    before = used()
    await work()
    return used() - before


async def calls(storage: Storage, callers: int) -> dict[str, float]:
    """Memory has room for one entry, so the hits come from Redis."""
    async with (
        worker(storage.location, max_entries=1) as cache,
        coredis.Redis.from_url(storage.location) as client,
    ):
        await client.set("plain", ANSWER)
        works = {
            "a miss, with its put": lambda id: call(cache, "get", id, ANSWER),
            "a hit from Redis": lambda id: call(cache, "get", id, ANSWER),
            "a write that drops one entry": lambda id: call(cache, "set", id),
            "for comparison, a plain `GET`": lambda _: client.get("plain"),
        }
        return {
            what: await cpu_for(storage, partial(each, range(CALLS), work, callers)) / CALLS
            for what, work in works.items()
        }


async def idle(storage: Storage) -> float:
    """A worker asks for news for a minute after its last lookup."""
    rest = partial(anyio.sleep, IDLE_SECONDS)
    alone = await cpu_for(storage, rest)
    async with AsyncExitStack() as stack:
        for _ in range(IDLE_WORKERS):
            await call(await stack.enter_async_context(worker(storage.location)), "get", 0)
        return (await cpu_for(storage, rest) - alone) / IDLE_WORKERS / IDLE_SECONDS


def table() -> Iterator[list[str]]:
    columns = []
    for callers in 1, 50:
        with new_storage("Redis") as storage:
            columns.append(anyio.run(calls, storage, callers))
    yield ["Redis's CPU time for", "one call at a time", "50 calls at a time"]
    for what in columns[0]:
        yield [what, *(f"{column[what] * 1e6:.0f} µs" for column in columns)]
    with new_storage("Redis") as storage:
        yield ["a second of one worker's polls", f"{anyio.run(idle, storage) * 1e3:.1f} ms", ""]
