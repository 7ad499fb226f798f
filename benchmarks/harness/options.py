"""The flags, with which a run can be narrowed down to one cell."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.model import FLOOR, GOMPI, NAMES, OTHER_OPS, Cell

ROOT = Path(__file__).resolve().parents[2]
MODELS = ("ddp", "fsdp", "fsdp_wide", "decode")


@dataclass
class Options:
    sections: list[str]
    ops: list[str] | None
    sizes: list[int] | None
    dtypes: list[str] | None
    modes: list[str] | None
    ranks: list[int] | None
    only: list[str] | None
    rounds: int
    seconds: float
    timeout: float
    bind: str
    out: Path

    def cells(self, cells: Iterable[Cell]) -> list[Cell]:
        """Those that the flags select. --sizes replaces the sizes, so it can name new ones."""
        chosen = (
            replace(cell, size=size)
            for cell in cells
            if _among(cell.op, self.ops)
            and _among(cell.dtype, self.dtypes)
            and _among(cell.mode, self.modes)
            for size in (self.sizes if self.sizes and cell.size else [cell.size])
        )
        return list(dict.fromkeys(chosen))

    def contenders(self, *contenders: str) -> list[str]:
        return [c for c in contenders if _among(c, self.only)]


def _among(value: str, chosen: list[str] | None) -> bool:
    return chosen is None or value in chosen


def _size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)(?:([kmg])i?)?b?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"write a size as 8, 32k, 1M or 1MiB, not {text!r}")
    return int(match[1]) << 10 * " kmg".index(match[2] or " ")


def parse(description: str | None, sections: Sequence[str], rounds: int, seconds: float) -> Options:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--sections", nargs="+", choices=sections, default=list(sections))
    add("--ops", nargs="+", choices=["all_reduce", *OTHER_OPS, "init", "idle", *MODELS])
    add("--sizes", nargs="+", type=_size, metavar="SIZE", help="such as 8 32k 1M")
    add("--dtypes", nargs="+", choices=["float32", "bfloat16", "float16"])
    add("--modes", nargs="+", choices=["blocking", "async", "graph", "out-of-place"])
    add("--ranks", nargs="+", type=int, choices=[2, 4, 8], help="where a section has several")
    add("--only", nargs="+", choices=[GOMPI, *NAMES, FLOOR], help="contenders to run")
    add("--rounds", type=int, default=rounds, help="samples of each cell (%(default)s)")
    add("--seconds", type=float, default=seconds, help="length of a sample (%(default)s)")
    add("--timeout", type=float, default=60, help="seconds of silence that end a job (%(default)s)")
    add(
        "--bind",
        choices=["core", "none"],
        default="core",
        help="against MPI, give each rank of every contender a core of its own (%(default)s)",
    )
    add("--out", type=Path, default=ROOT / "build/bench", help="directory for the results")
    options = Options(**vars(parser.parse_args()))
    if min(options.rounds, options.seconds, options.timeout) <= 0:
        parser.error("--rounds, --seconds and --timeout must be positive")
    return options
