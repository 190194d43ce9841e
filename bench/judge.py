"""Replays episodes through the real cache, and compares each hit with the tool's live answer.

The judge knows nothing of tags or of what a write changes. It only asks the tool again.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio

from actorcache import Caller, Config, Hit, ToolCache
from actorcache.advice import advisor, observations
from actorcache.advice.report import report
from bench.services import Call, Episode, Service, Tools, as_result, is_read


def _calls(
    service: Service, episodes: list[Episode], shared: bool
) -> Iterator[tuple[Call, Tools, Caller]]:
    """New users each have a fresh database. A shared service has one, and one caller."""
    tools = service.start(episodes[0])
    for number, episode in enumerate(episodes):
        tools = tools if shared else service.start(episode)
        for call in episode.calls:
            yield call, tools, Caller("everyone" if shared else str(number))


def advice(service: Service, episodes: list[Episode], *, shared: bool, prefetch: bool) -> Config:
    """The config that `actorcache advise` prints for these episodes' log."""
    with TemporaryDirectory() as folder:
        # A shared service has no expiry, so its whole log is kept within the default TTL.
        ticks, log = itertools.count(0, 0.01 if shared else 1), Path(folder, "calls.log")
        recorder = observations.Recorder(log, wall_clock=lambda: next(ticks))
        for call, tools, caller in _calls(service, episodes, shared):
            start, result = recorder.clock(), as_result(tools(*call))
            recorder.record(
                call.tool, is_read(call.tool), False, start, caller.user, call.arguments, result
            )
        recorder.close()
        lines = anyio.run(report, advisor.advise(observations.read(log)[0], prefetch=prefetch))
        (file := Path(folder, "cache.yaml")).write_text("\n".join(lines))
        return Config.load(file)


def score(
    service: Service, episodes: list[Episode], config: Config, *, shared: bool
) -> Counter[str]:
    """Counts reads, hits, stale hits and the upstream's reads. Nothing expires."""
    counts: Counter[str] = Counter()
    tools: Tools

    async def run_tool(tool: str, arguments: dict[str, Any], caller: Caller | None) -> Any:
        counts["upstream"] += is_read(tool)
        return as_result(tools(tool, arguments))

    async def replay() -> None:
        nonlocal tools
        async with ToolCache(config, clock=lambda: 0.0, run_tool=run_tool) as cache:
            for call, tools, caller in _calls(service, episodes, shared):
                counts["reads"] += is_read(call.tool)
                found = await cache.lookup(*call, caller=caller, read_only_hint=is_read(call.tool))
                if isinstance(found, Hit):
                    counts["hits"] += 1
                    counts["stale"] += found.result != as_result(tools(*call))
                else:
                    await cache.store(found, await run_tool(*call, caller))
                await anyio.wait_all_tasks_blocked()  # The model thinks, and the prefetches end.

    anyio.run(replay, backend="trio")
    return counts
