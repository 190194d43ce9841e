"""New users, each with a fresh database: the reads that hit, with and without prefetch."""

from collections.abc import Iterator

from bench import judge
from bench.services import SERVICES


def table() -> Iterator[list[str]]:
    yield ["service", "reads", "hit, no prefetch", "hit, with prefetch", "stale", "upstream reads"]
    for name, load in SERVICES.items():
        first, second = (service := load()).halves()
        advised = (judge.advice(service, first, shared=False, prefetch=on) for on in (False, True))
        plain, ahead = (judge.score(service, second, config, shared=False) for config in advised)
        reads = ahead["reads"]
        shares = (f"{counts['hits'] / reads:.1%}" for counts in (plain, ahead))
        stale = plain["stale"] + ahead["stale"]
        yield [
            name,
            str(reads),
            *shares,
            str(stale),
            f"{ahead['upstream'] / reads:.2f}\N{MULTIPLICATION SIGN}",
        ]
