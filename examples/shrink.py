"""Loses rank 0 half way through a computation, and finishes on the other ranks.

gompi run -n 3 --keep-going -- python examples/shrink.py
"""

import os
import signal
from array import array

import gompi

STEPS, TERMS = 20, 10_000


def share_of_pi(step: int, rank: int, size: int) -> float:
    """One rank's terms of one step of the Leibniz series."""
    return sum(
        4 * (-1) ** k / (2 * k + 1) for k in range(step * TERMS + rank, (step + 1) * TERMS, size)
    )


def main() -> None:
    g = gompi.init()
    doomed = g.rank == 0
    totals = [0.0]  # after each finished step

    while (step := len(totals) - 1) < STEPS:
        if doomed and step == STEPS // 2:
            os.kill(os.getpid(), signal.SIGKILL)
        part = array("d", [share_of_pi(step, g.rank, g.size)])
        try:
            g.all_reduce(part)
            totals.append(totals[-1] + part[0])
        except gompi.PeerLostError as lost:
            print(lost)
            broken, g = g, g.shrink()
            broken.close()
            # Some ranks may have finished the step in which others saw the loss.
            finished = array("q", [len(totals)])
            g.all_reduce(finished, "min")
            del totals[finished[0] :]

    print(f"pi is {totals[-1]:.4f}, finished on {g.size} ranks")
    g.close()


if __name__ == "__main__":
    main()
