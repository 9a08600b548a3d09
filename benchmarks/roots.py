"""What the gradient of a root costs, against the number of iterations that found it.

    python roots.py [--rounds 20]

The problem is Kepler's equation, solved by bisection of ever wider brackets, and by plain iteration at ever higher
eccentricities. *Extra* is a call of `value_and_grad` less a plain call, and *backward* is a call of the pullback. Each
is the best of some rounds, in processor time. The command fails if a gradient is wrong, or if the backward pass after
the most iterations costs more than twice that after the fewest.
"""

import argparse
import math
import sys
import time
from functools import partial

import numpy as np
from scipy import optimize

import undertow as ut

LIMIT = 2


def by_bisection(width, p, calls):
    def kepler(angle):
        calls[0] += 1
        return angle - p[0] * math.sin(angle) - p[1]

    return optimize.bisect(kepler, 0, width, maxiter=2000)


def by_iteration(p, calls):
    def kepler(angle):
        calls[0] += 1
        return p[1] + p[0] * np.sin(angle)

    return optimize.fixed_point(kepler, 1.0, xtol=1e-12, maxiter=10_000, method="iteration")[()]


SERIES = {
    "bisect": [(partial(by_bisection, width), [0.5, 1.0]) for width in (2, 1e50, 1e300)],
    "fixed_point": [(by_iteration, p) for p in ([0.1, 0.5], [0.9, 0.01], [0.995, 1e-4])],
}


def microseconds(rounds, function, *arguments):
    def once():
        start = time.thread_time()
        function(*arguments)
        return time.thread_time() - start

    return 1e6 * min(once() for _ in range(rounds))


def measured(solve, p, rounds):
    """The number of calls, and the plain, extra and backward times."""
    calls = [0]
    angle = solve(p, calls)
    function = partial(solve, calls=[0])
    gradient, pullback = ut.value_and_grad(function), ut.vjp(function, p)[1]
    expected = np.array([math.sin(angle), 1]) / (1 - p[0] * math.cos(angle))
    if not np.allclose(found := gradient(p)[1], expected, rtol=1e-7, atol=0):
        sys.exit(f"The gradient is {found}, and should be {expected}.")
    plain = microseconds(rounds, function, p)
    return calls[0], plain, microseconds(rounds, gradient, p) - plain, microseconds(rounds, pullback, 1.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    print(f"{'microseconds':12} {'calls':>7} {'plain':>9} {'extra':>9} {'backward':>9}")
    for name, problems in SERIES.items():
        rows = [measured(solve, np.array(p), rounds) for solve, p in problems]
        for calls, *times in rows:
            print(f"{name:12} {calls:7}", *(f"{each:9.0f}" for each in times))
        if rows[-1][-1] > LIMIT * rows[0][-1]:
            sys.exit(f"The backward pass of {name} grows with the iterations.")


if __name__ == "__main__":
    main()
