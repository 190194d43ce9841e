"""A hit and a miss through each stdio proxy, as the client waits for them."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from bench import ours
from bench.client import Client, Command, connect
from bench.peers import fastmcp, relay, sdk_server, toolcall_cache
from bench.rounds import interleave
from bench.table import Row
from bench.workload import LARGE, LOOPS

ALONE = "SDK server alone"
PEERS: dict[str, Command] = {
    "toolcall-cache": toolcall_cache.command,
    "FastMCP": fastmcp.command,
    "bare relay": relay.command,
    ALONE: sdk_server.command,
}
CONTENDERS = PEERS | {loop: partial(ours.command, loop=loop) for loop in LOOPS}


def repeats(client: Client, *, cached: bool) -> Callable[[], float]:
    client.search("again", run=1)
    runs = itertools.repeat(1) if cached else itertools.count(2)
    return lambda: statistics.median(client.search("again", run=next(runs)) for _ in range(21))


def large(client: Client) -> Callable[[], float]:
    client.search(LARGE, run=1)
    return lambda: statistics.median(client.search(LARGE, run=1) for _ in range(3))


def misses(client: Client, *, cached: bool) -> Callable[[], float]:
    numbers = itertools.count()

    def one_round() -> float:
        queries = [f"query {next(numbers)}" for _ in range(5)]
        seconds = statistics.median(client.search(query, run=1) for query in queries)
        # A miss that stored nothing would be too cheap.
        client.search(queries[0], run=1 if cached else 2)
        return seconds

    return one_round


def rows() -> Iterator[Row]:
    with ExitStack() as stack:
        clients = {name: stack.enter_context(connect(argv)) for name, argv in CONTENDERS.items()}
        for work, measure, few in ("hit", repeats, ["bare relay"]), ("miss", misses, [ALONE]):
            times = interleave(
                {name: measure(client, cached=name != ALONE) for name, client in clients.items()},
                rounds=50,
            )
            yield from compare(work, times, "µs", few)
        caches = {name: large(clients[name]) for name in (*LOOPS, "bare relay")}
        times = interleave(caches, rounds=15)
        for loop in LOOPS:
            yield Row(f"hit, 1 MB, {loop}", times[loop], "bare relay", times["bare relay"], "ms")


def compare(work: str, figures: dict[str, float], unit: str, few: list[str]) -> Iterator[Row]:
    """Our first loop beside every peer, and the other beside a few."""
    for loop in LOOPS:
        for peer in PEERS if loop == LOOPS[0] else few:
            yield Row(f"{work}, {loop}", figures[loop], peer, figures[peer], unit)
