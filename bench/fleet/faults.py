"""Eight workers make 20% writes for two minutes, while one fault follows another."""

from collections import Counter
from contextlib import closing

from bench.fleet.workers import Storage
from tests.storage.chaos import Chaos
from tests.storage.fleet import Fleet, is_hit, stale_answers


async def measure(storage: Storage) -> dict[str, str]:
    """A call that fails ends its worker, and with it this run."""
    with closing(Fleet(storage.folder)) as fleet:
        chaos = Chaos(fleet, storage.location, storage.redis, writes=0.2, lasts=2)
        history = chaos.run(workers=8, seconds=120)
    counts = Counter(event["kind"] for event in history)
    return {
        "faults injected": f"{counts['fault']}",
        "reads (hits)": f"{counts['read']:,} ({sum(map(is_hit, history)):,})",
        "writes": f"{counts['wrote']:,}",
        "stale past the window": f"{len(stale_answers(history))}",
    }
