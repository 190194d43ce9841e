"""Advice as a config file, with what a replay of the log through the real cache says of it."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from actorcache.advice.advisor import Advice, Item
from actorcache.advice.observations import Observation
from actorcache.cache import ToolCache
from actorcache.config import Config
from actorcache.engine import Hit


async def replay(calls: Sequence[Observation], config: Config) -> Counter[str]:
    """A hit is stale if the tool's recorded answer to that very call was another."""
    counts: Counter[str] = Counter()
    now = 0.0
    async with ToolCache(config, clock=lambda: now) as cache:
        for call in calls:
            now = call.end
            arguments = {**call.arguments, "(key)": call.key}
            found = await cache.lookup(call.tool, arguments, read_only_hint=call.read_only)
            if isinstance(found, Hit):
                counts["hits"] += 1
                counts["stale"] += (
                    call.outcome == "answer" and found.result["answer"] != call.answer
                )
                counts["milliseconds"] += round(call.seconds * 1000)
            elif call.outcome == "answer":
                await cache.store(found, {"structuredContent": call.result, "answer": call.answer})
            else:
                await cache.abandon(found, unknown=call.outcome == "unknown")
    return counts


async def report(calls: Sequence[Observation], advice: Advice) -> list[str]:
    """The lines of the file. They may hold any character that a tool's name does."""
    counts = await replay(calls, Config(**advice.settings()))
    flushing = await replay(calls, Config(**advice.settings() | {"writing_tools": []}))
    notes = [
        f"Advice from {len(calls)} calls. Replayed under it, they give {counts['hits']} hits, "
        f"{counts['stale']} stale, and save {counts['milliseconds'] / 1000:.3g} s.",
        f"With a flush on every write: {flushing['hits']} hits, {flushing['stale']} stale.",
        "These are the calls that the advice was drawn from, so others may fare worse. A log shows",
        "only what happened to be read again: check each write's tags against what it really does.",
        *advice.notes,
    ]
    lines = [f"# {note}" for note in notes]
    lines += ["unlisted_tools: flush", *_section("cacheable_tools", advice.reads)]
    return [*lines, *_section("writing_tools", advice.writes)]


def _section(key: str, items: list[Item]) -> Iterator[str]:
    yield from ("", f"{key}:{'' if items else ' []'}")
    for item in items:
        yield from (f"  # {reason}" for reason in item.reasons)
        for number, (name, value) in enumerate(item.rule.items()):
            text = json.dumps(value, ensure_ascii=False)
            yield f"  {' ' if number else '-'} {name}: {text}"
