"""Hits and stale answers on the recorded airline calls."""

from collections.abc import Iterator

import anyio

from bench import airline, data


def table() -> Iterator[list[str]]:
    path = data.find("gpt-4o-airline.json*")[0]
    calls = [call for episode in airline.episodes(path) for call in episode]
    yield ["strategy", "reads", "hits", "hit ratio", "stale answers"]
    for name, config in airline.strategies().items():
        counts = anyio.run(airline.replay, calls, config)
        reads, hits, stale = counts["reads"], counts["hits"], counts["stale"]
        yield [name, str(reads), str(hits), f"{hits / reads:.1%}", str(stale)]
