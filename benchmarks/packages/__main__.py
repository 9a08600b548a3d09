"""Take a gradient through each published package, and compare it with central differences.

    cd benchmarks && python -m packages [NAME ...]

`first` is the first value and gradient, which includes reading and rewriting the source. `again` is the same call made
once more. Run one name at a time to see what `first` costs a new process.
"""

import inspect
import sys
import time

import numpy as np

import undertow as ut
from packages import losses

LOSSES = dict(inspect.getmembers(losses, inspect.isfunction))


def timed(function, x):
    start = time.perf_counter()
    return function(x), 1e3 * (time.perf_counter() - start)


def outcome(f, x):
    moves = 1e-6 * np.diag(np.maximum(1, abs(x)))
    expected = np.array([(f(x + h) - f(x - h)) / (2 * h.max()) for h in moves])
    plain, plain_ms = timed(f, x)
    try:
        (_, first_ms), ((value, gradient), again_ms) = (timed(ut.value_and_grad(f), x) for _ in range(2))
    except ut.GradientError as error:
        return f"refused: {str(error).partition(', ')[0]}"
    is_right = np.isclose(value, plain, rtol=1e-7) and abs(gradient - expected).max() <= 1e-4 * abs(expected).max()
    return (
        f"{'right' if is_right else 'WRONG'}  plain {plain_ms:.2f} ms, first {first_ms:.0f} ms, again {again_ms:.1f} ms"
    )


if __name__ == "__main__":
    outcomes = []
    for name in sys.argv[1:] or LOSSES:
        outcomes.append(outcome(*LOSSES[name]()))
        print(f"{name:28}{outcomes[-1]}", flush=True)
    sys.exit(any("WRONG" in each for each in outcomes))
