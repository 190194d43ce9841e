"""What each stdio proxy costs before it has cached anything: time and memory."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

import psutil

from bench.client import connect
from bench.rounds import interleave
from bench.suites.stdio import ALONE, CONTENDERS, compare
from bench.table import Row


def rows() -> Iterator[Row]:
    sizes: dict[str, list[int]] = {name: [] for name in CONTENDERS}

    def start(name: str) -> float:
        began = time.perf_counter()
        with connect(CONTENDERS[name]) as client:
            seconds = time.perf_counter() - began
            sizes[name].append(psutil.Process(client.pid).memory_info().rss)
            client.search("works", run=1)
        return seconds

    times = interleave({name: partial(start, name) for name in CONTENDERS}, rounds=5)
    yield from compare("start to tool list", times, "s", [ALONE])
    memory = {name: statistics.median(values) for name, values in sizes.items()}
    yield from compare("RSS when empty", memory, "MiB", ["bare relay"])
