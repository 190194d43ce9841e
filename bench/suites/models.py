"""A hit on a pydantic model, beside parsing that model from its JSON."""

import time
from collections.abc import Callable, Iterator
from datetime import date
from functools import partial
from typing import Any

from pydantic import BaseModel

from actorcache import ToolCache
from bench.rounds import check, interleave
from bench.table import Row

CALLS = 200


class Record(BaseModel):
    id: int
    name: str
    price: float
    in_stock: bool
    added: date


class Labelled(Record):
    labels: list[str] = ["new", "sale"]


class Page(BaseModel):
    records: list[Record]


class LabelledPage(BaseModel):
    records: list[Labelled]


def timed(function: Callable[[], Any]) -> float:
    start = time.thread_time()
    for _ in range(CALLS):
        function()
    return (time.thread_time() - start) / CALLS


def rows() -> Iterator[Row]:
    records = [
        {"id": n, "name": f"item {n}", "price": n / 4, "in_stock": True, "added": "2026-01-02"}
        for n in range(25)
    ]
    for work, model in ("25 records", Page), ("25 records with a list each", LabelledPage):
        page = model(records=records)
        parse = partial(model.model_validate_json, page.model_dump_json())
        with ToolCache() as cache:
            read = cache.cached(ttl="1d")(partial(lambda page, query: page, page))
            hit = partial(read, "tea")
            hit()
            times = interleave({"ours": partial(timed, hit), "parse": partial(timed, parse)}, 60)
            check("answer", hit(), page)
            check("runs", cache.blocking.snapshot().misses, 1)
        peer = "`model_validate_json`"
        yield Row(f"hit, {work}", times["ours"], peer, times["parse"], "µs")
