"""Trains a small network, loses rank 0 to SIGKILL, and goes on with its replacement.

    gompi run -n 4 --replace 1 -- python examples/replace.py

It then trains once more, undisturbed, and checks that the weights have the same bits. To see what
restarting the whole job from a checkpoint costs instead:

    torchrun --standalone --nproc-per-node 4 --max-restarts 1 examples/replace.py CHECKPOINT
"""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import gompi

STEPS, INPUTS, HIDDEN, BATCH = 200, 16, 64, 32
# All that a newcomer must be handed.
STATE = np.dtype(
    [("step", "i8"), ("time", "f8"), ("first", "f4", (INPUTS, HIDDEN)), ("last", "f4", HIDDEN)]
)


def initial_state() -> np.ndarray:
    state, random = np.zeros((), STATE), np.random.default_rng(0)
    state["first"] = random.normal(size=(INPUTS, HIDDEN)) / INPUTS**0.5
    return state


def take_step(g: gompi.Group, state: np.ndarray) -> None:
    """Changes state only if the all_reduce succeeds. The batch follows from the step and rank."""
    x = np.random.default_rng([int(state["step"]), g.rank]).normal(size=(BATCH, INPUTS))
    hidden = np.tanh(x @ state["first"])
    error = (hidden @ state["last"] - np.sin(x[:, 0])) / BATCH
    of_first = x.T @ (np.outer(error, state["last"]) * (1 - hidden**2))
    gradient = np.vstack([of_first, error @ hidden]).astype(np.float32)
    g.all_reduce(gradient, "avg")
    state["first"] -= 0.05 * gradient[:-1]
    state["last"] -= 0.05 * gradient[-1]
    state["step"] += 1
    state["time"] = time.time()


def hand_over(g: gompi.Group, state: np.ndarray) -> None:
    """Gives all the state of the rank that is furthest: some may have finished one step more."""
    steps = np.empty(g.size, np.int64)
    g.all_gather(np.array([state["step"]]), steps)
    g.broadcast(state.reshape(1).view(np.uint8), root=int(steps.argmax()))


def replace_the_lost(g: gompi.Group, size: int) -> gompi.Group:
    while True:
        broken, g = g, g.shrink(min_size=size // 2 + 1)
        broken.close()
        if g.size == size:
            return g
        with contextlib.suppress(gompi.PeerLostError):  # Another rank may die meanwhile.
            grown = g.grow(size - g.size)
            g.close()
            return grown


def main(checkpoint: Path | None) -> None:
    newcomer = "GOMPI_REPLACEMENT" in os.environ
    g, state = gompi.join() if newcomer else gompi.init(), initial_state()
    if checkpoint and checkpoint.exists():
        state = np.load(checkpoint)
    size, doomed = g.size, g.rank == 0 and not newcomer and state["step"] == 0
    in_step, longest_gap = False, 0.0

    while state["step"] < STEPS:
        try:
            if not in_step:
                hand_over(g, state)
            in_step, before = True, float(state["time"]) or time.time()
            take_step(g, state)
            longest_gap = max(longest_gap, float(state["time"]) - before)
        except gompi.PeerLostError:
            if checkpoint:
                raise
            g, in_step = replace_the_lost(g, size), False
        if doomed and state["step"] == STEPS // 2:
            if checkpoint:
                with checkpoint.open("wb") as file:
                    np.save(file, state)
            os.kill(os.getpid(), signal.SIGKILL)

    undisturbed = initial_state()
    for _ in range(STEPS):
        take_step(g, undisturbed)
    same = all(state[name].tobytes() == undisturbed[name].tobytes() for name in ("first", "last"))
    if g.rank == 0:
        print(f"time lost: {longest_gap:.2f} s; same weights as an undisturbed run: {same}")
    g.close()
    sys.exit(not same)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else None)
