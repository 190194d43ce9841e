"""Replays a trace of keys through the real core, theine and Belady's optimum.

Each replay returns the keys that missed, in order.
"""

import heapq
import lzma
import random
import struct
from collections.abc import Callable, Sequence
from hashlib import blake2b
from itertools import accumulate
from pathlib import Path

from actorcache.core.entry import Terms, Value
from actorcache.core.plan import Loaded, Plan
from actorcache.core.progress import Progress
from actorcache.core.state import State

NEVER = 1e12
TERMS = Terms(NEVER)
TAGS = ("tool:tool",)


def core(
    trace: Sequence[int],
    eviction: str,
    max_entries: int,
    max_bytes: int = 2**60,
    cost: Callable[[int], float] = lambda _: 0.0,
    size: Callable[[int], int] = lambda _: 100,
) -> list[int]:
    state = State(max_entries, max_bytes, NEVER, eviction=eviction)
    keys = {n: blake2b(b"%d" % n, digest_size=16).digest() for n in set(trace)}
    now, missed = 0.0, []
    for n in trace:
        key = keys[n]
        if (entry := state.entries.index.get(key)) is not None:
            state.count_hits((entry,))
            continue
        missed.append(n)
        call = Progress(Plan("tool", key, TAGS, TERMS))
        state.lookup(call, now)
        now += cost(n)
        state.store(call, Loaded(Value(None, bool, size(n)), key, TAGS, TERMS), now)
        state.ready.clear()
    return missed


def theine(trace: Sequence[int], capacity: int) -> list[int]:
    from theine import Cache  # The tests use this module without the peers.

    cache, missed = Cache(capacity), []
    for n in trace:
        if not cache.get(n)[1]:
            missed.append(n)
            cache.set(n, None)
            cache._force_drain_write()  # Or its write buffer holds entries beyond the capacity.
    cache.close()
    return missed


def optimum(trace: Sequence[int], capacity: int) -> list[int]:
    """Evicts the key whose next use is furthest away."""
    following, seen = [0] * len(trace), {}
    for at in reversed(range(len(trace))):
        following[at] = seen.get(trace[at], len(trace) + at)
        seen[trace[at]] = at
    held, furthest, missed = set(), [], []
    for n, then in zip(trace, following, strict=True):
        if n not in held:
            missed.append(n)
            if len(held) == capacity:
                held.remove(heapq.heappop(furthest)[1])
            held.add(n)
        heapq.heappush(furthest, (-then, n))
    return missed


def read(path: Path, limit: int) -> list[int]:
    """The start of an xz file of big-endian int32 keys."""
    with lzma.open(path) as file:
        return [n for (n,) in struct.iter_unpack(">i", file.read(4 * limit))]


def costs(trace: Sequence[int]) -> dict[int, float]:
    """Seconds for each key, log-uniform from 10 ms to 10 s."""
    rng = random.Random(7)
    return {n: 10 ** rng.uniform(-2, 1) for n in sorted(set(trace))}


# Synthetic traces, shaped for a cache of `capacity` entries


def zipf(length: int, capacity: int, skew: float = 0.9) -> list[int]:
    keys = range(50 * capacity)
    weights = list(accumulate((n + 1) ** -skew for n in keys))
    return random.Random(1).choices(keys, cum_weights=weights, k=length)


def scans(length: int, capacity: int) -> list[int]:
    """Zipf, where every third stretch is of keys that never return."""
    return [
        -at if at // (2 * capacity) % 3 == 2 else n for at, n in enumerate(zipf(length, capacity))
    ]


def loop(length: int, capacity: int) -> list[int]:
    return [at % (capacity * 3 // 2) for at in range(length)]


def shifting(length: int, capacity: int) -> list[int]:
    """Zipf, over five sets of keys in turn."""
    return [5 * n + 5 * at // length for at, n in enumerate(zipf(length, capacity, 1.0))]


def recent(length: int, capacity: int, uses: int = 4, spread: float = 0.5) -> list[int]:
    """New keys keep coming, and the newer a key is, the likelier its use. LRU suits it.

    On average a key has so many `uses`, each when it is `spread` capacities from the newest.
    """
    rng = random.Random(2)
    return [at // uses - int(rng.expovariate(1 / spread / capacity)) for at in range(length)]
