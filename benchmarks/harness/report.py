"""Turns tables into Markdown and JSON."""

from __future__ import annotations

import json
import math
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from harness import plot
from harness.model import MIB, NAMES, Cell, Table
from harness.options import Options

_VERDICTS = {True: "met", False: "**missed**", None: ""}


def _number(x: float) -> str:
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def _figure(table: Table, cell: Cell, contender: str) -> str:
    """The median, and half the range of the rounds as a share of it.

    Between hosts it is followed by what the busiest host sent, as a multiple of the size S.
    """
    samples, median = table.samples.get((cell, contender)), table.median(cell, contender)
    if not samples or median is None:
        return "WRONG" if samples else ""
    spread = (max(samples) - min(samples)) / 2 / median if median else 0
    figure = _number(1e6 / median if table.rate else median)
    if len(samples) > 1:
        figure += f" ±{spread:.0%}"
    if cell.size >= MIB and (sent := table.sent.get((cell, contender))):
        figure += f" ({sent / cell.size:.2f} S)"
    return figure


def progress(table: Table, cell: Cell) -> str:
    figures = (f"{c} {figure}" for c in table.contenders if (figure := _figure(table, cell, c)))
    return f"{cell}: {', '.join(figures)}"


def _grid(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    return [
        "| " + " | ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) + " |"
        for row in (rows[0], rule, *rows[1:])
    ]


def markdown(table: Table) -> str:
    contenders = [c for c in table.contenders if any(c == who for _, who in table.samples)]
    rows = [[table.rate or "µs", *(NAMES.get(c, c) for c in contenders), "ratio", "target", ""]]
    for cell in table.cells:
        ratio, target = table.ratio(cell), table.target(cell)
        wanted = f"≥ {target.ratio:g}" if target.ratio else ""
        rows.append(
            [
                str(cell),
                *(_figure(table, cell, c) for c in contenders),
                _number(ratio) if ratio else "",
                f"≤ {_number(target.micros)} µs" if target.micros else wanted,
                _VERDICTS[table.met(cell)],
            ]
        )
    lines = [f"### {table.title}, {table.ranks} ranks", "", *_grid(rows), ""]
    if table.checks:
        rows = [["", "value", "target", ""]]
        for check in table.checks:
            rows.append([check.text, _number(check.value), f"≥ {check.least:.3g}", ""])
            rows[-1][-1] = _VERDICTS[check.met]
        lines += [*_grid(rows), ""]
    return "\n".join(lines + ([" ".join(table.notes), ""] if table.notes else []))


def _record(table: Table) -> dict[str, Any]:
    rows = []
    for cell in table.cells:
        samples = {
            who: [None if math.isnan(x) else x for x in xs]
            for (c, who), xs in table.samples.items()
            if c == cell
        }
        row = {"samples_us": samples, "median_us": {c: table.median(cell, c) for c in samples}}
        row["sent_bytes"] = {c: table.sent.get((cell, c)) for c in samples}
        verdict = {"ratio": table.ratio(cell), "target": vars(table.target(cell))}
        rows.append({**vars(cell), **row, **verdict, "met": table.met(cell)})
    checks = [{**vars(check), "met": check.met} for check in table.checks]
    head = {"section": table.section, "title": table.title, "ranks": table.ranks}
    return {**head, "notes": table.notes, "rows": rows, "checks": checks}


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(models, os.uname().machine)}, {len(os.sched_getaffinity(0))} cores"


def conduct(
    name: str,
    hardware: str,
    options: Options,
    plan: Iterable[tuple[Table, Callable[[Table], None]]],
) -> int:
    """Fills each table in turn, and rewrites the results after each. Gives the exit code."""
    options.out.mkdir(parents=True, exist_ok=True)
    stem, command = options.out / name, shlex.join(["python", *sys.argv])
    head = (
        f"`{command}` on {hardware}.\nMedians of {options.rounds} rounds ± half their range. "
        "The ratio is the best peer's time over gompi's.\n"
    )
    print(head, flush=True)
    tables: list[Table] = []
    for table, fill in plan:
        wanted = table.section in options.sections and table.ranks in (
            options.ranks or [table.ranks]
        )
        if not (wanted and table.cells and table.contenders):
            continue
        print(f"Running {table.title}, {table.ranks} ranks", flush=True)
        began = time.monotonic()
        fill(table)
        tables.append(table)
        print(f"  took {time.monotonic() - began:.0f} s\n\n{markdown(table)}", flush=True)
        stem.with_suffix(".md").write_text("\n".join([head, *map(markdown, tables)]))
        results = {"command": command, "hardware": hardware, "tables": list(map(_record, tables))}
        stem.with_suffix(".json").write_text(json.dumps(results, indent=1))
    if not tables:
        print("These flags select nothing.", file=sys.stderr)
        return 2
    plot.draw(json.loads(stem.with_suffix(".json").read_text()), stem.with_suffix(".svg"))
    verdicts = [t.met(c) for t in tables for c in t.cells] + [
        c.met for t in tables for c in t.checks
    ]
    print(f"{verdicts.count(True)} targets met, {verdicts.count(False)} missed. Results: {stem}.*")
    return int(any(table.failed for table in tables))
