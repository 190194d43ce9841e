"""Several workers on one storage, under the loads of bench/fleet."""

from collections.abc import Iterator

import anyio

from bench.fleet import busy, doubts, faults, large_write
from bench.fleet.workers import new_storage

LOADS = {
    "A write drops 100,000 of 200,000 records": large_write,
    "20 ms round trip, 500 unrelated writes a second": busy,
    "8 workers, 20% writes, faults": faults,
    "2,000 writes in doubt, with 20 tags each": doubts,
}
STORAGES = "SQLite", "Redis"


def table() -> Iterator[list[str]]:
    yield ["load", *STORAGES]
    for title, load in LOADS.items():
        columns = []
        for name in STORAGES:
            with new_storage(name) as storage:
                columns.append(anyio.run(load.measure, storage))
        yield [f"**{title}**", "", ""]
        for what in columns[0]:
            yield [what, *(column[what] for column in columns)]
