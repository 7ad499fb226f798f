"""Draws the README's plot from JSON results: python -m harness.plot RESULTS.json PLOT.svg"""

from __future__ import annotations

import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

from harness.model import FLOOR, GOMPI, NAMES, size_name

_SECTIONS = ("torch", "array", "go", "shared", "mps")
_COLORS = {
    GOMPI: "#0072b2",
    "gloo": "#d55e00",
    "nccl": "#009e73",
    "openmpi": "#e69f00",
    "mpich": "#cc79a7",
    FLOOR: "#888888",
}


def _curves(table: dict[str, Any]) -> dict[str, dict[int, float]]:
    """Blocking float32 all_reduce: microseconds by contender and size."""
    curves: dict[str, dict[int, float]] = {}
    for row in table["rows"]:
        if (row["op"], row["dtype"], row["mode"]) == ("all_reduce", "float32", "blocking"):
            for contender, micros in row["median_us"].items():
                if micros:
                    curves.setdefault(contender, {})[row["size"]] = micros
    return curves


def draw(results: dict[str, Any], path: Path) -> None:
    tables = [t for t in results["tables"] if t["section"] in _SECTIONS and t["ranks"] == 2]
    panels = [(table["title"], curves) for table in tables if (curves := _curves(table))]
    if not panels:
        return
    if importlib.util.find_spec("matplotlib") is None:
        print("Skipped the plot: matplotlib is not installed.")
        return
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(6, 3.9 * len(panels)), 3.9), layout="constrained")
    figure.suptitle(
        f"float32 all_reduce, 2 ranks, lower is better ({results['hardware']})", size=11
    )
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    row[0].set_ylabel("µs a call")
    for axes, (title, curves) in zip(row, panels, strict=True):
        for contender in filter(curves.__contains__, _COLORS):
            axes.loglog(
                *zip(*sorted(curves[contender].items()), strict=True),
                ":" if contender == FLOOR else "o-",
                color=_COLORS[contender],
                label=NAMES.get(contender, contender),
                linewidth=2.4 if contender == GOMPI else 1.3,
                markersize=3.5,
            )
        sizes = sorted({size for curve in curves.values() for size in curve})
        axes.set_xticks(sizes, [size_name(size) for size in sizes], rotation=40, size=8, ha="right")
        axes.yaxis.set_major_formatter(lambda y, _: f"{y:,g}")
        axes.minorticks_off()
        axes.set_title(title, size=10)
        axes.grid(color="#e4e4e4")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=9, loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": GOMPI}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
