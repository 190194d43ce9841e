"""Today's hits beside the last release's, whose code is taken from git.

Each side runs in several processes, since one process can be lucky with its memory's layout.
"""

import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from anyio.from_thread import start_blocking_portal

from bench import data, ours
from bench.client import connect
from bench.rounds import interleave
from bench.suites import in_process, stdio
from bench.table import Row
from bench.workload import LOOPS, one_text

RELEASE = "5616ee7"
ROOT = Path(__file__).parents[2]
PROCESSES = 5


def python(code: Path, statement: str) -> list[str]:
    """A command that imports the package from `code`."""
    return [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(code)!r}); {statement}"]


def serve(way: str, loop: str) -> None:
    """Time one round of hits for each line of input."""
    search = in_process.Search(one_text)
    adapter = in_process.WAYS[way](search.tool)
    with start_blocking_portal(loop) as portal, portal.wrap_async_context_manager(adapter) as tool:
        for _ in sys.stdin:
            print(portal.call(in_process.hits, tool, search), flush=True)


def library(way: str, loop: str, code: Path, stack: ExitStack) -> Callable[[], float]:
    command = python(code, f"from bench.suites.release import serve; serve({way!r}, {loop!r})")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    worker = stack.enter_context(subprocess.Popen(command, cwd=ROOT, text=True, **pipes))

    def one_round() -> float:
        print(file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    return one_round


def proxy(loop: str, code: Path, stack: ExitStack) -> Callable[[], float]:
    def command(upstream: list[str], folder: Path) -> list[str]:
        _, *arguments = ours.command(upstream, folder, loop=loop)
        return [*python(code, "from actorcache.cli import main; main()"), *arguments]

    return stdio.repeats(stack.enter_context(connect(command)), cached=True)


def rows() -> Iterator[Row]:
    works = {f"hit, {way}": partial(library, way) for way in in_process.WAYS}
    with TemporaryDirectory() as folder:
        release = Path(folder)
        archive = ["git", "archive", "--output", release / "code.tar", RELEASE, "actorcache"]
        if subprocess.run(archive, cwd=ROOT).returncode:
            raise data.Missing(f"needs a clone that has commit {RELEASE}")
        subprocess.run(["tar", "-xf", "code.tar"], cwd=release, check=True)
        for work, start in (works | {"stdio hit": proxy}).items():
            for loop in LOOPS:
                with ExitStack() as stack:
                    sides = [(code, n) for code in (ROOT, release) for n in range(PROCESSES)]
                    times = interleave({s: start(loop, s[0], stack) for s in sides}, rounds=100)
                today, then = (
                    statistics.median(times[code, n] for n in range(PROCESSES))
                    for code in (ROOT, release)
                )
                yield Row(f"{work}, {loop}", today, RELEASE, then, "µs")
