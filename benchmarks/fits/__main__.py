"""Does a program differentiate as it stands, and does that beat finite differences?

    cd benchmarks && python -m fits [NAME ...]

The programs are six fitting jobs, and nine losses through the packages that `packages/requirements.txt` lists.

Each program runs in a new process with an empty cache, and its gradient is checked against central differences.

evaluations  the warm cost of value and gradient, in calls of the plain function; finite differences cost n + 1
fit_s        the first 30 gradients, as an optimiser would take them, with Undertow's import and all compiling
plain_fit_s  the same by finite differences
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import geometric_mean

import numpy as np

from fits import jobs
from packages import losses

GRADIENTS = 30
_PACKAGES = "filterpy_kalman pvlib_single_diode tmm_coating statsmodels_logit sklearn_gp fluids_pipe ase_lennard_jones"
_PACKAGES += " scipy_spline_simpson scipy_stats_gev"
PROGRAMS = jobs.PROGRAMS | {name: getattr(losses, name) for name in _PACKAGES.split()}


def seconds(f, x):
    start = time.perf_counter()
    f(x)
    return time.perf_counter() - start


def measure(make):
    f, x = make()
    rng = np.random.default_rng(0)
    points = [x * rng.uniform(0.999, 1.001, x.shape) for _ in range(GRADIENTS)]
    plain = min(seconds(f, point) for point in points[:10])
    start = time.perf_counter()
    import undertow as ut

    step = ut.value_and_grad(f)
    for point in points:
        step(point)
    fit = time.perf_counter() - start
    warm = []
    while len(warm) < 5 or sum(warm) < 2:
        warm.append(seconds(step, points[len(warm) % GRADIENTS]))
    value, gradient = step(x)
    moves = 1e-6 * np.diag(np.maximum(1, abs(x)))
    expected = np.array([(f(x + h) - f(x - h)) / (2 * h.max()) for h in moves])
    if not (np.isclose(value, f(x), rtol=1e-7) and abs(gradient - expected).max() <= 1e-4 * abs(expected).max()):
        sys.exit("WRONG value or gradient")
    return {"evaluations": min(warm) / plain, "fit_s": fit, "plain_fit_s": GRADIENTS * (x.size + 1) * plain}


def run(name):
    """The figures of one program, or why there are none."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-W", "ignore", "-m", "fits", "--one", name]
        try:
            done = subprocess.run(
                command, env=os.environ | {"UNDERTOW_CACHE_DIR": cache}, capture_output=True, text=True, timeout=120
            )
        except subprocess.TimeoutExpired:
            return "over 120 s"
    errors = [line for line in done.stderr.splitlines() if "Error" in line or "WRONG" in line] or ["failed"]
    return errors[-1][:110] if done.returncode else json.loads(done.stdout.splitlines()[-1])


def main(names):
    print("| Program | Gradient, in plain calls | Fit, s | By finite differences, s |\n|---|--:|--:|--:|")
    rows = []
    for name in names or PROGRAMS:
        if isinstance(row := run(name), str):
            sys.exit(f"{name}: {row}")
        rows.append(row)
        print(f"| {name} |", *(f"{x:.2g} |" for x in row.values()), flush=True)
    print(f"| Geometric mean | {geometric_mean(row['evaluations'] for row in rows):.2g} | | |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(PROGRAMS[sys.argv[2]])))
    else:
        main(sys.argv[1:])
