"""Hit ratios and upstream time of each policy, on the shop traces and on synthetic ones."""

from collections.abc import Iterator

from bench import data, simulator

ACCESSES = 300_000
SYNTHETIC = 100_000, 1000  # Accesses and entries.


def table() -> Iterator[list[str]]:
    shops = {
        name: simulator.read(data.find(f"{name}.trace.xz")[0], ACCESSES)
        for name in ("web12", "orm-busy")
    }
    synthetic = {
        **{f"Zipf {skew}": simulator.zipf(*SYNTHETIC, skew) for skew in (0.7, 0.9, 1.1)},
        "Zipf with scans": simulator.scans(*SYNTHETIC),
        "loop": simulator.loop(*SYNTHETIC),
        "shifting hot set": simulator.shifting(*SYNTHETIC),
        "recency": simulator.recent(*SYNTHETIC),
        "recency, narrower": simulator.recent(*SYNTHETIC, uses=2, spread=0.25),
        "recency, wider": simulator.recent(*SYNTHETIC, uses=8, spread=1),
    }
    runs = [(name, trace, n) for name, trace in shops.items() for n in (250, 1000, 4000)]
    runs += [(name, trace, SYNTHETIC[1]) for name, trace in synthetic.items()]

    yield [
        *("trace", "entries", "LRU", "adaptive", "theine", "optimum", "lead, points"),
        *("with costs: LRU's upstream time", "adaptive's", "saved"),
    ]
    for name, trace, entries in runs:
        missed = [
            simulator.core(trace, "lru", entries),
            simulator.core(trace, "adaptive", entries),
            simulator.theine(trace, entries),
            simulator.optimum(trace, entries),
        ]
        lru, adaptive, theine, _ = ratios = [1 - len(keys) / len(trace) for keys in missed]
        cost = simulator.costs(trace).__getitem__
        theirs = sum(map(cost, missed[0]))  # LRU ignores costs, so its misses are the same.
        ours = sum(map(cost, simulator.core(trace, "adaptive", entries, cost=cost)))
        yield [
            *(name, f"{entries:,}", *(f"{ratio:.1%}" for ratio in ratios)),
            f"{100 * (adaptive - max(lru, theine)):+.1f}",
            *(f"{theirs:,.0f} s", f"{ours:,.0f} s", f"{1 - ours / theirs:.1%}"),
        ]
