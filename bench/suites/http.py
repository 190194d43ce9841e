"""Hits under load through each HTTP proxy, as time for each answer: 100 µs is 10,000 a second."""

import resource
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench import load
from bench.listening import listening
from bench.peers import fastmcp
from bench.rounds import interleave
from bench.table import Row
from bench.workload import LOOPS, TOOL, TTL

ALONE = "SDK server alone"
UPSTREAM = [sys.executable, "-m", "bench.server", "--http"]
FEW, MANY = 16, 1000


def our_command(url: str, *, loop: str) -> list[str]:
    program = str(Path(sysconfig.get_path("scripts"), "actorcache"))
    options = ["--listen", "127.0.0.1:0", "--cache", f"{TOOL}={TTL}", "--loop", loop]
    return [program, "proxy", "--url", url, *options]


PROXIES = {"FastMCP": fastmcp.http_command} | {
    loop: partial(our_command, loop=loop) for loop in LOOPS
}


def one_round(url: str, count: int, seconds: float, *, cached: bool) -> float:
    with load.connections(url, count, cached=cached) as opened:
        # Once each has had an answer, the server holds them all, and accepting them is not timed.
        load.run(opened, 0)
        return load.run(opened, seconds)


def rows() -> Iterator[Row]:
    # A common limit is 1,024 files. The servers inherit the new one.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(4 * MANY, hard)), hard))

    with ExitStack() as stack:
        urls = {ALONE: stack.enter_context(listening(UPSTREAM))}
        for name, command in PROXIES.items():
            upstream = stack.enter_context(listening(UPSTREAM))
            urls[name] = stack.enter_context(listening(command(upstream)))
            one_round(urls[name], 1, 0, cached=True)

        for count, seconds, rounds in (FEW, 0.25, 12), (MANY, 0.5, 3):
            times = interleave(
                {
                    name: partial(one_round, url, count, seconds, cached=name != ALONE)
                    for name, url in urls.items()
                },
                rounds,
            )
            for loop in LOOPS:
                work = f"hit, {count:,} connections, {loop}"
                for peer in "FastMCP", ALONE:
                    yield Row(work, times[loop], peer, times[peer], "µs")
