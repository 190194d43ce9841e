import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from actorcache.cli.terminal import fail, printable

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderableType

    from actorcache.control.protocol import Reply

NONE_RUNNING = "no proxy is running"
REDRAW = 0.5  # Seconds.
BARS = "▁▂▃▄▅▆▇█"


def stats(
    watch: Annotated[bool, typer.Option("--watch", help="A live view, until Ctrl-C.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="For scripts; with --watch, a line for each change.")
    ] = False,
) -> None:
    """Show what your running proxies have saved, for each tool."""
    import anyio
    from rich.console import Console
    from rich.live import Live

    from actorcache.control import client, protocol

    paths, console = running(), Console(markup=False, emoji=False, highlight=False)

    def show(proxies: list[Proxy]) -> None:
        if as_json:
            print(json.dumps({"proxies": [proxy.as_json() for proxy in proxies]}), flush=True)
        else:
            console.print(Screen(proxies))

    if not watch:
        replies = anyio.run(client.ask_all, paths, protocol.Request(protocol.VERSION, "stats"))
        show([Proxy(pid, reply) for pid, reply in replies])
        raise SystemExit(1 if any(reply.error for _, reply in replies) else 0)
    with suppress(KeyboardInterrupt):
        if as_json or not console.is_interactive:
            anyio.run(_watch, show)
        else:
            with Live("", console=console, screen=True, auto_refresh=False) as live:
                anyio.run(_watch, lambda proxies: live.update(Screen(proxies), refresh=True))


def running() -> list[Path]:
    from actorcache.control import sockets

    try:
        return sockets.find()
    except OSError as error:
        fail(f"can't look for proxies: {error}", 1)


class Proxy:
    """What a proxy last said, and its hit ratio in each interval; None where nothing was read."""

    def __init__(self, pid: int, reply: "Reply") -> None:
        self.pid, self.reply, self.error = pid, reply, reply.error
        self.ratios: deque[float | None] = deque(maxlen=500)

    def update(self, reply: "Reply") -> None:
        if old := self.reply.stats:
            hits, joined, misses = (reply.stats[n] - old[n] for n in ("hits", "joined", "misses"))
            reads = hits + joined + misses
            self.ratios.append((hits + joined) / reads if reads > 0 else None)
        self.reply, self.error = reply, ""

    def as_json(self) -> dict[str, Any]:
        if self.error:
            return {"pid": self.pid, "error": self.error}
        return {"pid": self.pid, "label": self.reply.label, "stats": self.reply.stats}


async def _watch(show: Callable[[list[Proxy]], None]) -> None:
    import anyio

    from actorcache.control import client, protocol, sockets

    proxies: dict[Path, Proxy] = {}
    request, changed = protocol.Request(protocol.VERSION, "watch"), True

    async def follow(path: Path) -> None:
        nonlocal changed
        proxy = proxies[path]
        with suppress(protocol.Gone):
            while True:
                try:
                    async with client.connect(path, request) as link:
                        while True:
                            within = proxy.reply.interval + client.PATIENCE
                            try:
                                proxy.update(await link.reply(within))
                            except TimeoutError:
                                proxy.error = "does not answer"
                            changed = True
                except protocol.Unreachable as error:
                    proxy.error, changed = str(error), True
                    await anyio.sleep(client.PATIENCE)
        del proxies[path]
        changed = True

    try:
        async with anyio.create_task_group() as tasks:
            while True:
                for path in running():
                    if path not in proxies:
                        proxies[path] = Proxy(
                            sockets.pid_of(path), protocol.Reply(protocol.VERSION)
                        )
                        tasks.start_soon(follow, path)
                await anyio.sleep(REDRAW)
                if changed:
                    changed = False
                    show([proxy for proxy in proxies.values() if proxy.reply.stats or proxy.error])
    except* (BrokenPipeError, SystemExit) as group:
        raise group.exceptions[0] from None  # The command line knows these, but not in a group.


class Screen:
    def __init__(self, proxies: list[Proxy]) -> None:
        self._proxies = proxies

    def __rich_console__(
        self, console: "Console", options: "ConsoleOptions"
    ) -> Iterator["RenderableType"]:
        from rich.text import Text

        if not self._proxies:
            yield Text(NONE_RUNNING)
        for number, proxy in enumerate(self._proxies):
            if number:
                yield Text()
            title = f"{proxy.reply.label} (pid {proxy.pid})".lstrip()
            error = printable(f" {proxy.error}") if proxy.error else ""
            yield Text.assemble((printable(title), "bold cyan"), (error, "red"))
            if proxy.ratios:
                bars = "_.-=+*#@" if options.ascii_only else BARS
                shown = list(proxy.ratios)[-max(options.max_width - 10, 1) :]
                line = "".join(" " if r is None else bars[round(r * 7)] for r in shown)
                yield Text.assemble("hit ratio ", (line, "green"), no_wrap=True)
            if proxy.reply.stats:
                yield _table(proxy.reply.stats, options.max_width)


def _table(totals: dict[str, Any], width: int) -> "RenderableType":
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    rows = sorted(totals["tools"].items(), key=lambda item: (-item[1]["calls"], item[0]))
    if len(rows) != 1:
        rows.append(("total", totals))
    heads = ["calls", "hit", "saved", "size", *(["stale"] if totals["verified"] else [])]
    figures = [_figures(row)[: len(heads)] for _, row in rows]
    names = [printable(name) for name, _ in rows]
    # Figures are never cut: names and reasons share what they leave.
    left = width - sum(max(map(len, column)) + 2 for column in zip(heads, *figures, strict=True))
    for_names = max(min(max(map(cell_len, names)), max(left - 18, left // 2)), 4)
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("tool", width=for_names, overflow="fold")
    for head in heads:
        table.add_column(head, justify="right", no_wrap=True)
    table.add_column("bypassed", max_width=max(left - for_names - 2, 8), overflow="fold")
    for name, cells, (_, row) in zip(names, figures, rows, strict=True):
        reasons = sorted(row["bypass_reasons"].items(), key=lambda item: -item[1])
        why = printable(", ".join(f"{count} {reason}" for reason, count in reasons))
        table.add_row(*map(Text, (name, *cells, why)), style="bold" if row is totals else None)
    return table


def _figures(row: dict[str, Any]) -> list[str]:
    from rich.filesize import decimal

    return [
        f"{row['calls']:,}",
        f"{row['hit_ratio']:.0%}" if row["calls"] > row["bypasses"] else "-",
        _duration(row["seconds_saved"]) if row["seconds_saved"] else "-",
        re.sub("bytes?", "B", decimal(row["bytes"])) if row["bytes"] else "-",
        f"{row['mismatches']}/{row['verified']}" if row["verified"] else "-",
    ]


def _duration(seconds: float) -> str:
    for unit, length in ("h", 3600), ("min", 60), ("s", 1):
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"
