"""What proxies have saved over the last days. `stats` shows that even after they have ended."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio

from actorcache.control.protocol import VERSION, Reply
from actorcache.engine import Engine
from actorcache.metrics import Snapshot, Stats
from actorcache.storage.usage import Usage

DAYS = 7
INTERVAL = 2.0  # A proxy that is killed outright loses the calls of so many seconds.
_FIGURES = (
    "hits",
    "joined",
    "misses",
    "seconds_saved",
    "verified",
    "mismatches",
    "prefetches",
    "prefetch_hits",
    "prefetches_wasted",
    "prefetch_seconds_saved",
)
_BYPASS = "bypass:"


@asynccontextmanager
async def kept(
    engine: Engine, usage: Usage | None, label: Callable[[], str]
) -> AsyncIterator[None]:
    """Add this cache's calls to the totals, during the block and at its end."""
    if usage is None:
        yield
        return
    added: Counter[tuple[str, str]] = Counter()

    def add() -> None:
        nonlocal added
        now = _figures(engine.metrics())
        new, added = now - added, now
        if new:
            usage.submit(usage.add, label(), engine.rules.profile_name, new)

    async def add_regularly() -> None:
        while True:
            await anyio.sleep(INTERVAL)
            add()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(add_regularly)
            yield
            tasks.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await engine.caught_up()
        add()


def _figures(snapshot: Snapshot) -> Counter[tuple[str, str]]:
    figures: Counter[tuple[str, str]] = Counter()
    for tool, stats in (snapshot.tools or {"total": snapshot}).items():
        figures.update({(tool, name): getattr(stats, name) for name in _FIGURES})
        figures.update({(tool, _BYPASS + why): n for why, n in stats.bypass_reasons.items()})
    return figures


def read(usage: Usage) -> list[Reply]:
    """The totals of each server, in the form that a running proxy gives its own."""
    servers: dict[tuple[str, str], dict[str, Counter[str]]] = defaultdict(dict)
    for label, profile, tool, figure, value in usage.totals(DAYS):
        servers[label, profile].setdefault(tool, Counter()).update({figure: value})
    return [
        Reply(VERSION, label, stats=_snapshot(tools).model_dump(), profile=profile)
        for (label, profile), tools in servers.items()
    ]


def _snapshot(tools: dict[str, Counter[str]]) -> Snapshot:
    def fields(row: Counter[str]) -> dict[str, Any]:
        reasons = {k.removeprefix(_BYPASS): n for k, n in row.items() if k.startswith(_BYPASS)}
        return {name: row[name] for name in _FIGURES} | {"bypass_reasons": reasons}

    by_tool = {tool: Stats(**fields(row)) for tool, row in tools.items()}
    return Snapshot(**fields(sum(tools.values(), Counter())), tools=by_tool)
