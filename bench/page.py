"""docs/performance.md: each suite's table under its heading, and one plot drawn from them all."""

import re
from fractions import Fraction
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def update(suite: str, table: str) -> None:
    """Replace the first table under the suite's heading, and keep the words around it."""
    text = PAGE.read_text()
    pattern = rf"(?m)(^## {suite}\n(?:(?!\||## ).*\n)*)(?:\|.*\n)+"
    text, found = re.subn(pattern, lambda match: f"{match[1]}{table}\n", text)
    PAGE.write_text(text if found else f"{text}\n## {suite}\n\n{table}\n")


def draw() -> None:
    from matplotlib.figure import Figure

    rows, suite = [], ""
    for line in PAGE.read_text().splitlines():
        suite = line[3:] if line.startswith("## ") else suite
        if "| ratio ≤ " in line and "trio" not in line:
            work, _, peer, _, ratio, target, verdict = line.strip("| ").split(" | ")
            label = f"{suite}: {work} / {peer}".replace("`", "").replace(", asyncio", "")
            rows.append(
                (label, float(ratio), float(Fraction(target.split()[-1])), verdict == "met")
            )
    figure = Figure(figsize=(9, 1 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, (_, ratio, target, met) in enumerate(rows):
        colour = "#2471a3" if met else "#c0392b"
        axes.plot([1, ratio], [place, place], color=colour, linewidth=7, solid_capstyle="butt")
        axes.plot(target, place, "k|", markersize=12)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows], fontsize=8)
    axes.set(xscale="log", ylim=(len(rows) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(
        "our time / the peer's, on asyncio\nleft is faster; | is the target; red missed"
    )
    figure.savefig(PAGE.with_suffix(".png"), dpi=90)
