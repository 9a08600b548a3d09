"""What the gradient of a sparse solve costs, in solves.

    python sparse_solve.py [--side 317] [--rounds 5]

The problem is steady diffusion on a square grid, with a parameter for the conductivity of each edge. A *solve* is one
call of `spsolve` on the assembled matrix. The *gradient* is a call of `value_and_grad` on the whole function, assembly
included. Each is the best of some rounds, in processor time. The command fails if the gradient is wrong, or if it costs
more than 1.5 solves.
"""

import argparse
import sys
import time

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import undertow as ut

LIMIT = 1.5


def problem(side):
    """The function that assembles the matrix, the right side, and the number of parameters."""
    nodes = np.arange(side * side).reshape(side, side)
    i = np.concatenate([nodes[1:].ravel(), nodes[:, 1:].ravel()])
    j = np.concatenate([nodes[:-1].ravel(), nodes[:, :-1].ravel()])
    positions = np.concatenate([i, j, i, j]), np.concatenate([i, j, j, i])
    leak = sparse.eye_array(nodes.size, format="csc") / nodes.size

    def assembled(k):
        return sparse.csc_array((np.concatenate([k, k, -k, -k]), positions)) + leak

    return assembled, np.sin(np.linspace(0, 20, nodes.size)) / nodes.size, len(i)


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=317)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    assembled, source, count = problem(options.side)

    def loss(k):
        return np.sum(spsolve(assembled(k), source) ** 2)

    random, step = np.random.default_rng(0), ut.value_and_grad(loss)
    points = random.uniform(1, 2, (options.rounds, count))
    times = [(seconds(spsolve, assembled(k), source), seconds(loss, k), seconds(step, k)) for k in points]
    solve, plain, gradient = np.min(times, axis=0)
    print(f"{len(source):,} unknowns and {count:,} parameters")
    for name, cost in ("solve", solve), ("function", plain), ("gradient", gradient), ("first gradient", times[0][2]):
        print(f"{name:15} {cost:6.3f} s {cost / solve:5.2f} solves")

    k, direction = points[0], random.uniform(0, 1, count)
    expected = (loss(k + 1e-4 * direction) - loss(k - 1e-4 * direction)) / 2e-4
    if not np.isclose(found := step(k)[1] @ direction, expected, rtol=1e-4, atol=0):
        sys.exit(f"The slope is {found}, and central differences give {expected}.")
    if gradient > LIMIT * solve:
        sys.exit(f"The gradient costs more than {LIMIT} solves.")


if __name__ == "__main__":
    main()
