"""A hit through the stdio proxy that checks one file, beside one that checks nothing."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from actorcache.rules.validators import TICK_NS
from bench import ours
from bench.client import connect
from bench.rounds import interleave
from bench.suites.stdio import repeats
from bench.table import Row
from bench.workload import LOOPS, TOOL


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        # The workload's query is the file's name, so the path is filled anew at each call.
        Path(folder, "again").write_text("a file")
        rule = {"name": TOOL, "depends_on": [f"{folder}/{{query}}"]}
        (config := Path(folder, "cache.json")).write_text(json.dumps({"cacheable_tools": [rule]}))
        time.sleep(TICK_NS / 1e9)
        contenders = {}
        for loop in LOOPS:
            for flags in (), ("--config", str(config)):
                client = stack.enter_context(connect(partial(ours.command, loop=loop, flags=flags)))
                contenders[loop, bool(flags)] = repeats(client, cached=True)
        times = interleave(contenders, rounds=200)
    for loop in LOOPS:
        work = f"hit with one `depends_on` file, {loop}"
        yield Row(work, times[loop, True], "plain hit", times[loop, False], "µs")
