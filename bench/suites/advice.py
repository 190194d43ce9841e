"""Advice from the first 100 airline episodes, replayed on the other 100."""

import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import anyio

from actorcache import Config
from bench import airline, data


def table() -> Iterator[list[str]]:
    episodes = airline.episodes(data.find("gpt-4o-airline.json*")[0])
    with tempfile.TemporaryDirectory() as folder:
        advice = airline.advice(chain(*episodes[:100]), Path(folder))
    known = airline.strategies()
    yield ["rules", "reads", "hits", "stale answers"]
    for name, config in {
        "flush on each write": known["flush on each write"],
        "`actorcache advise`": Config(**advice.settings()),
        "written from knowledge of the tools": known["tags from arguments and results"],
    }.items():
        counts = anyio.run(airline.replay, [*chain(*episodes[100:])], config)
        yield [name, *(str(counts[figure]) for figure in ("reads", "hits", "stale"))]
