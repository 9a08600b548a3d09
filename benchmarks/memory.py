"""The gradient of a long wave simulation under a budget: `python benchmarks/memory.py [STEPS ...]`.

Each length runs in a new process with UNDERTOW_MEMORY=500MB, unless that is set. The gradient is the process's first,
compiling included, and is checked against central differences. `value` is the function in NumPy alone.
"""

import os
import resource
import subprocess
import sys
import time

import numpy as np

SIDE = 256


def misfit(speed, steps):
    x = np.linspace(-1, 1, SIDE)
    u = np.exp(-80 * (x[:, None] ** 2 + x**2))
    before, courant = u.copy(), (0.5 * speed[1:-1, 1:-1]) ** 2
    for _ in range(steps):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        new = np.zeros((SIDE, SIDE))
        new[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + courant * laplacian
        before, u = u, new
    return np.sum(u**2)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def measure(steps):
    import undertow as ut

    speed, direction = np.random.default_rng(0).uniform(0.9, 1.1, (2, SIDE, SIDE))
    gradient, seconds = timed(ut.grad(misfit), speed, steps)
    peak, step = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, 1e-4 / steps
    (above, plain), (below, other) = (timed(misfit, speed + h * direction, steps) for h in (step, -step))
    np.testing.assert_allclose(np.sum(gradient * direction), (above - below) / (2 * step), rtol=1e-4)
    value = min(plain, other)
    print(
        f"{steps:,} steps: peak {peak:.0f} MB, gradient {seconds:.1f} s, value {value:.1f} s, ratio "
        f"{seconds / value:.2f}, {ut.stats().repeated_runs:,} runs repeated"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure(int(sys.argv[2]))
    else:
        for count in sys.argv[1:] or ("10000", "100000"):
            environment = {"UNDERTOW_MEMORY": "500MB"} | os.environ
            subprocess.run([sys.executable, __file__, "--one", count], env=environment, check=True)
