"""Fits a linear model to rows that are spread over the ranks, with one all_reduce.

gompi run -n 4 -- python examples/numpy_least_squares.py
"""

import numpy as np

import gompi

TRUE_WEIGHTS = np.array([2.0, -1.0, 0.5])


def main() -> None:
    with gompi.init() as g:
        random = np.random.default_rng(seed=g.rank)
        x = random.normal(size=(10_000, len(TRUE_WEIGHTS)))
        y = x @ TRUE_WEIGHTS + random.normal(scale=0.01, size=len(x))

        # The normal equations are sums over rows. A list of arrays travels in one round.
        gram, moment = x.T @ x, x.T @ y
        g.all_reduce([gram, moment])
        weights = np.linalg.solve(gram, moment)

        worst = np.array([np.abs(x @ weights - y).max()])
        g.reduce(worst, "max", root=0)
        if g.rank == 0:
            print(f"weights {weights.round(2).tolist()}, largest residual {worst[0]:.3f}")


if __name__ == "__main__":
    main()
