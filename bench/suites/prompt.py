"""Checking that a catalog of 60 tools, 40 KB, has not changed."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from actorcache.prompt import PrefixStabilityManager
from bench.rounds import check, interleave
from bench.table import Row

SYSTEM = "You are a careful agent."
TOOLS = [
    {
        "name": f"tool_{n}",
        "description": f"Tool {n}. " + "It finds the records that match a query. " * 5,
        "inputSchema": {
            "type": "object",
            "properties": {
                f"field_{k}": {"type": "string", "description": "What the record must have."}
                for k in range(5)
            },
            "required": ["field_0"],
        },
    }
    for n in range(60)
]


def plain_digest() -> str:
    dumps = sorted(json.dumps(tool, sort_keys=True) for tool in TOOLS)
    return hashlib.sha256("".join(dumps).encode()).hexdigest()


def timed(function: Callable[[], Any]) -> float:
    start = time.thread_time()
    for _ in range(20):
        function()
    return (time.thread_time() - start) / 20


def rows() -> Iterator[Row]:
    manager = PrefixStabilityManager()
    contenders = {"ours": partial(manager.check, SYSTEM, TOOLS), "plain": plain_digest}
    times = interleave({name: partial(timed, f) for name, f in contenders.items()}, rounds=60)
    check("changes", manager.changes, 0)
    work = f"check an unchanged catalog, {len(json.dumps(TOOLS)) // 1000} KB"
    peer = "`json.dumps`, sort, SHA-256"
    yield Row(work, times["ours"], peer, times["plain"], "µs")
