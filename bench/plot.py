"""Draws the speed table of the benchmarks page: `python -m bench.plot`. It needs matplotlib."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_ROW = re.compile(r"^\| `([\w-]+)` \|.*\| \*\*([\d.]+)\*\*[^|]*\| ([\d.]+) \|", re.MULTILINE)


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    rows = _ROW.findall(page.partition("\n## Speed\n")[2])
    names, ratios, aims = zip(*reversed(rows), strict=True)
    figure = Figure(figsize=(7, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, [*map(float, ratios)], color="#4c78a8", label="measured")
    axes.scatter([*map(float, aims)], names, marker="|", s=300, color="#d62728", label="aim")
    axes.set_xlabel("playfleet's steps/s over the peer's")
    axes.legend(loc="lower right", labelspacing=1.2, frameon=False)
    figure.savefig(DOCS / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
