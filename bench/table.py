"""What a suite yields, and how it is printed."""

from collections.abc import Iterable
from dataclasses import dataclass

# Suites give seconds and bytes; the unit only scales what is shown.
UNITS = {"µs": 1e-6, "ms": 1e-3, "s": 1, "B": 1, "MiB": 2**20}


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    peer: str
    theirs: float
    unit: str


def markdown(rows: Iterable[Row]) -> str:
    """Rows in which our one figure stands beside several peers show it only once."""
    lines = ["| work | ours | beside | theirs | ratio |", "|---|--:|---|--:|--:|"]
    last = None
    for row in rows:
        ours, theirs = (
            f"{_figure(x / UNITS[row.unit])} {row.unit}" for x in (row.ours, row.theirs)
        )
        own = ("", "") if (row.work, ours) == last else (row.work, ours)
        last = row.work, ours
        lines.append(f"| {' | '.join((*own, row.peer, theirs, _figure(row.ours / row.theirs)))} |")
    return "\n".join(lines)


def grid(rows: Iterable[list[str]]) -> str:
    """For a suite that compares counts, not times. Its first row is the heading."""
    heading, *body = rows
    rule = ["---"] + ["--:"] * (len(heading) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *body))


def _figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"
