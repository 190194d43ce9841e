"""Recorded calls of an airline's agents, replayed through the real cache.

The data is `historical_trajectories/gpt-4o-airline.json` of github.com/sierra-research/tau-bench
(Sierra, MIT). The recordings reset the database for each episode; the replay treats them as one
shared service, so staleness here is a model.
"""

import itertools
import json
import lzma
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actorcache import Config, Hit, ToolCache
from actorcache.advice import observations
from actorcache.advice.advisor import Advice, advise

READS = {
    "get_reservation_details": ["reservation:{reservation_id}"],
    "get_user_details": ["user:{user_id}"],
    "search_direct_flight": [],
    "search_onestop_flight": [],
    "list_all_airports": [],
    "calculate": [],
}
WRITES = {
    "update_reservation_flights": ["reservation:{reservation_id}", "user:{result.user_id}"],
    "update_reservation_baggages": ["reservation:{reservation_id}", "user:{result.user_id}"],
    "update_reservation_passengers": ["reservation:{reservation_id}"],
    "cancel_reservation": ["reservation:{reservation_id}"],
    "book_reservation": ["user:{user_id}"],
    "send_certificate": ["user:{user_id}"],
}


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, Any]
    answer: str

    @property
    def failed(self) -> bool:
        return self.answer.startswith("Error")

    @property
    def result(self) -> dict[str, Any]:
        return {"content": [{"type": "text", "text": self.answer}], "isError": self.failed}

    def subjects(self) -> list[tuple[str, str]]:
        """What a read shows, or a write changed. This is the judge, so it uses no tag code."""
        user = ("user", self.arguments.get("user_id"))
        reservation = ("reservation", self.arguments.get("reservation_id"))
        match self.tool:
            case "get_user_details" | "book_reservation" | "send_certificate":
                return [user]
            case "get_reservation_details" | "update_reservation_passengers" | "cancel_reservation":
                return [reservation]
            case "update_reservation_flights" | "update_reservation_baggages":
                return [reservation, ("user", json.loads(self.answer)["user_id"])]
        return []


def episodes(path: Path) -> list[list[Call]]:
    with (lzma.open if path.suffix == ".xz" else open)(path, "rb") as file:
        recorded = json.load(file)
    return [
        [
            Call(function["name"], json.loads(function["arguments"]), answer["content"])
            for message, answer in zip(episode["traj"], episode["traj"][1:], strict=False)
            for tool_call in message.get("tool_calls") or ()
            for function in [tool_call["function"]]
        ]
        for episode in recorded
    ]


def strategies() -> dict[str, Config]:
    tagged = [{"name": name, "tags": tags} for name, tags in READS.items()]

    def config(writes: dict[str, list[str] | None]) -> Config:
        rules = [{"name": name, "invalidates": tags} for name, tags in writes.items()]
        return Config(cacheable_tools=tagged, writing_tools=rules)

    return {
        "expiry only": config({}),
        "flush on each write": config(dict.fromkeys(WRITES)),
        "tags from arguments": config(
            {name: [t for t in tags if "result." not in t] for name, tags in WRITES.items()}
        ),
        "tags from arguments and results": config(dict(WRITES)),
    }


def advice(calls: Iterable[Call], folder: Path) -> Advice:
    """What `actorcache advise` makes of these calls, recorded a second apart."""
    ticks = itertools.count()
    recorder = observations.Recorder(folder / "log", wall_clock=lambda: next(ticks) / 2)
    for call in calls:
        read_only, start = call.tool not in WRITES, recorder.clock()
        recorder.record(call.tool, read_only, False, start, None, call.arguments, call.result)
    recorder.close()
    return advise(observations.read(folder / "log")[0])


async def replay(calls: Iterable[Call], config: Config) -> Counter[str]:
    """Count reads, hits and stale hits. The clock stands still, so nothing expires."""
    counts: Counter[str] = Counter()
    changed: dict[tuple[str, str], int] = {}
    async with ToolCache(config, clock=lambda: 0.0) as cache:
        for position, call in enumerate(calls):
            counts["reads"] += call.tool in READS
            hint = call.tool not in WRITES
            found = await cache.lookup(call.tool, call.arguments, read_only_hint=hint)
            if not isinstance(found, Hit):
                await cache.store(found, call.result | {"_meta": {"loaded": position}})
                if call.tool in WRITES and not call.failed:
                    changed |= dict.fromkeys(call.subjects(), position)
            elif call.tool in READS:
                loaded = found.result["_meta"]["loaded"]
                counts["hits"] += 1
                counts["stale"] += any(changed.get(s, -1) > loaded for s in call.subjects())
    return counts
