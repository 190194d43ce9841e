"""How long the retail agents wait for their tools, through real proxies. It takes six minutes."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import judge, services
from bench.client import Command, connect
from bench.peers import fastmcp
from bench.retail_server import RESET

LATENCY = 0.1
THINKING = 0.3
SERVER = [sys.executable, "-m", "bench.retail_server", str(LATENCY)]


def table() -> Iterator[list[str]]:
    first, second = (retail := services.retail()).halves()
    config = judge.advice(retail, first, shared=False, prefetch=True)
    right = [[tools(*call) for call in e.calls] for e in second for tools in [retail.start(e)]]
    reads = sorted({call.tool for e in second for call in e.calls if services.is_read(call.tool)})

    def ours(_: list[str], folder: Path) -> list[str]:
        (file := folder / "cache.json").write_text(config.model_dump_json(exclude_unset=True))
        return [sys.executable, "-m", "actorcache", "proxy", "--config", str(file), "--", *SERVER]

    def converse(command: Command) -> tuple[float, int]:
        waited, wrong = 0.0, 0
        with connect(command, tools=None, patience=1800) as client:
            for number, (episode, answers) in enumerate(zip(second, right, strict=True)):
                meta = {"user": str(number)}
                client.request("tools/call", name=RESET, arguments={}, _meta=meta)
                for (tool, arguments), answer in zip(episode.calls, answers, strict=True):
                    call = {"name": tool, "arguments": arguments, "_meta": meta}
                    result, seconds = client.request("tools/call", **call)
                    waited += seconds
                    wrong += result["content"][0]["text"] != answer
                    time.sleep(THINKING)
        return waited, wrong

    contenders: dict[str, Command] = {
        "no cache": lambda *_: SERVER,
        "FastMCP's caching proxy": lambda *_: fastmcp.caching_only(reads, SERVER),
        "actorcache": ours,
    }
    with ThreadPoolExecutor() as pool:  # They mostly wait, so they can run side by side.
        figures = [*pool.map(converse, contenders.values())]
    yield [f"{sum(map(len, right))} calls", "waited", "over no cache", "wrong answers"]
    for name, (waited, wrong) in zip(contenders, figures, strict=True):
        yield [name, f"{waited:.1f} s", f"{waited / figures[0][0]:.2f}", str(wrong)]
