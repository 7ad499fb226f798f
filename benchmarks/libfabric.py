"""Compares gompi's libfabric link with a bare libfabric loop, on the tcp provider over loopback.

The two take turns, and each figure is the median of the rounds, with the best in brackets. It needs
Go, a C compiler and libfabric's headers. LD_LIBRARY_PATH chooses another libfabric for both.
"""

import argparse
import json
import os
import statistics
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "bench"
ENVIRONMENT = {**os.environ, "FI_PROVIDER": "tcp", "GOMPI_TRANSPORT": "ofi"}
# A cell is the bytes of a message, the messages in flight or 0 for a ping-pong, and the iterations.
CELLS = [(8, 0, 4000), (4096, 0, 4000), (512 << 10, 16, 32), (4 << 20, 8, 8), (64 << 20, 2, 4)]


def output(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.check_output(words, env=ENVIRONMENT, cwd=ROOT, text=True, timeout=600)


def bare(size: int, window: int, iterations: int) -> float:
    return float(output(BUILD / "libfabric", size, window, iterations))


def gompi(size: int, window: int, iterations: int) -> float:
    pattern = ["bw", "-W", window] if window else ["latency"]
    flags = ["-n", 2, "-b", size, "-e", size, "--iters", iterations, "-w", iterations // 4]
    report = json.loads(output(BUILD / "gompi", "bench", *pattern, *flags, "--json"))
    return float(report["rows"][0]["out_of_place"]["time_us"])


def figure(times: list[float], moved: int) -> str:
    median, best = statistics.median(times), min(times)
    if moved:
        return f"{moved / median / 1e3:.2f} GB/s ({moved / best / 1e3:.2f})"
    return f"{median:.1f} µs ({best:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    BUILD.mkdir(parents=True, exist_ok=True)
    output("go", "build", "-o", BUILD / "gompi", "./cmd/gompi")
    output("cc", "-O2", "-o", BUILD / "libfabric", "benchmarks/workers/libfabric.c", "-lfabric")
    print("| Bytes | Bare loop | gompi | Difference |\n|--:|--:|--:|--:|")
    for size, window, iterations in CELLS:
        theirs, ours = [], []
        for _ in range(rounds):
            theirs.append(bare(size, window, iterations))
            ours.append(gompi(size, window, iterations))
        floor, time = statistics.median(theirs), statistics.median(ours)
        difference = f"{floor / time - 1:+.0%}" if window else f"{time - floor:+.1f} µs"
        figures = " | ".join(figure(times, size * window) for times in (theirs, ours))
        print(f"| {size:,} | {figures} | {difference} |", flush=True)


if __name__ == "__main__":
    main()
