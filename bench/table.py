"""What a suite yields, and how it is printed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

# Suites give seconds and bytes; the unit only scales what is shown.
UNITS = {"µs": 1e-6, "ms": 1e-3, "s": 1, "B": 1, "MiB": 2**20}


@dataclass(frozen=True)
class Target:
    text: str
    holds: Callable[[float, float], bool]  # of our figure and the peer's


def ratio_at_most(limit: float) -> Target:
    return Target(f"ratio ≤ {limit:.3g}", lambda ours, theirs: ours <= limit * theirs)


def at_most(limit: float, unit: str) -> Target:
    return Target(f"≤ {limit:g} {unit}", lambda ours, _: ours <= limit * UNITS[unit])


def adds_at_most(limit: float, unit: str) -> Target:
    return Target(
        f"adds ≤ {limit:g} {unit}", lambda ours, theirs: ours - theirs <= limit * UNITS[unit]
    )


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    peer: str
    theirs: float
    unit: str
    target: Target | None = None

    @property
    def missed(self) -> bool:
        return self.target is not None and not self.target.holds(self.ours, self.theirs)


def markdown(rows: Iterable[Row]) -> str:
    lines = [
        "| work | ours | peer | theirs | ratio | target | |",
        "|---|--:|---|--:|--:|---|---|",
    ]
    for row in rows:
        ours, theirs = (
            f"{_figure(x / UNITS[row.unit])} {row.unit}" for x in (row.ours, row.theirs)
        )
        verdict = (
            (row.target.text, "**missed**" if row.missed else "met") if row.target else ("", "")
        )
        cells = (row.work, ours, row.peer, theirs, _figure(row.ours / row.theirs), *verdict)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def grid(rows: Iterable[list[str]]) -> str:
    """For a suite that compares counts, not times. Its first row is the heading."""
    heading, *body = rows
    rule = ["---"] + ["--:"] * (len(heading) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *body))


def _figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"
