"""A million entries beside ten thousand. Each size has a process of its own."""

import gc
import multiprocessing
import random
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import anyio
import psutil

from actorcache import Caller, ToolCache
from bench import ours
from bench.rounds import check
from bench.table import Row
from bench.workload import LOOPS, TOOL, TTL

SMALL, LARGE = 10_000, 1_000_000
SAMPLE = 1000


class Filled:
    def __init__(self, size: int, tagged: bool) -> None:
        self.size, self.skipped, self.runs = size, 0.0, 0
        rule = {"name": TOOL, "ttl": TTL, "tags": ["row:{n}"] * tagged}
        config = ours.config(cacheable_tools=[rule], max_entries=size, max_bytes=2**40)
        self.cache = ToolCache(config, clock=lambda: time.monotonic() + self.skipped)
        self.caller = Caller("ann") if tagged else None

    async def tool(self) -> str:
        self.runs += 1
        return f"{self.runs:0300}"

    def call(self, n: int) -> Awaitable[str]:
        return self.cache.call(TOOL, {"n": n}, self.tool, caller=self.caller)

    async def fill(self) -> None:
        async def caller(first: int) -> None:
            for n in range(first, self.size, 100):
                await self.call(n)

        async with anyio.create_task_group() as tasks:
            for first in range(100):
                tasks.start_soon(caller, first)
        check("entries", (await self.cache.snapshot()).entries, self.size)

    async def each(self, step: Callable[[int], Awaitable[Any]], numbers: list[int]) -> float:
        start = time.thread_time()
        for n in numbers:
            await step(n)
        await self.cache.snapshot()
        return (time.thread_time() - start) / len(numbers)

    async def longest_stall(self) -> float:
        """The most CPU time between two turns of a task, until all is freed."""
        state, longest = self.cache._engine.owner.state, 0.0
        last = time.thread_time()
        while state.entries.index or state.has_flushed:
            await anyio.lowlevel.checkpoint()
            now = time.thread_time()
            longest, last = max(longest, now - last), now
        return longest


async def measure(size: int, tagged: bool, ending: str) -> dict[str, float]:
    filled, choose = Filled(size, tagged), random.Random(0)
    async with filled.cache as cache:
        before = psutil.Process().memory_info().rss
        await filled.fill()
        gc.collect()
        grown = psutil.Process().memory_info().rss - before
        entry = next(iter(cache._engine.owner.state.entries.index.values()))
        figures = {"bytes": grown / size - sys.getsizeof(entry.key) - sys.getsizeof(entry.data)}

        def drop(n: int) -> Awaitable[int]:
            if tagged:
                return cache.invalidate(tags=[f"row:{n}"])
            return cache.invalidate(tool=TOOL, arguments={"n": n})

        steps = {"hit": filled.call, "invalidation": drop, "miss and store": filled.call}
        rounds = []
        for _ in range(15):
            numbers = choose.sample(range(size), SAMPLE)
            rounds.append({name: await filled.each(step, numbers) for name, step in steps.items()})
        check("runs of the tool", filled.runs, size + 15 * SAMPLE)
        figures |= {name: statistics.quantiles([r[name] for r in rounds])[0] for name in steps}
        async with anyio.create_task_group() as tasks:
            if ending == "flush":
                tasks.start_soon(cache.invalidate)
            else:
                filled.skipped = TTL + 1
            figures["stall"] = await filled.longest_stall()
    return figures


def in_process(loop: str, *arguments: Any) -> dict[str, float]:
    return anyio.run(measure, *arguments, backend=loop)


def rows() -> Iterator[Row]:
    cases = (LOOPS[0], False, "flush"), (LOOPS[1], True, "expiry")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for loop, tagged, ending in cases:
            small, large = (
                pool.submit(in_process, loop, size, tagged, ending).result()
                for size in (SMALL, LARGE)
            )
            case = f"{'a user and a tag each' if tagged else 'plain'}, {loop}"
            for name, work, unit in (
                *((name, name, "µs") for name in ("hit", "miss and store", "invalidation")),
                ("bytes", "overhead per entry", "B"),
                ("stall", f"longest stall in {ending}", "ms"),
            ):
                yield Row(f"{work}, {case}", large[name], "10,000 entries", small[name], unit)
