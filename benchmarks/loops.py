"""Loops as scientists write them, and what a value and gradient cost beside the value alone.

    python loops.py [NAME ...]

`f, x = LOOPS[name](rng, jit)`, where `jit` does nothing except in the run for Numba. Each time is the best over some
seconds, and the first is with an empty cache. The exit status is 1 if a value or a gradient is wrong.
"""

import math
import sys
import tempfile
import time
from statistics import geometric_mean

import numba
import numpy as np

import undertow as ut


def garch(rng, jit, n=5000):
    returns = rng.standard_normal(n)

    def f(p):
        variance = np.ones(n)
        total = 0.0
        for t in range(1, n):
            shock = returns[t - 1] - p[0]
            variance[t] = p[1] + p[2] * shock**2 + p[3] * variance[t - 1]
            total += math.log(variance[t]) + (returns[t] - p[0]) ** 2 / variance[t]
        return 0.5 * total

    return f, np.array([0.02, 0.1, 0.1, 0.8])


def catchment(rng, jit, days=3650):
    rain, warmth = rng.gamma(0.4, 8, days), 6 + 10 * np.sin(np.arange(days) / 58) + 3 * rng.standard_normal(days)
    seen = rng.gamma(2, 1, days)

    def f(p):
        rate, capacity, shape, outflow = np.exp(p)
        snow, soil, store = 0.0, 80.0, 0.0
        flows = []
        for day in range(days):
            water, degrees = rain[day], warmth[day]
            if degrees < 0:
                snow, water = snow + water, 0.0
            else:
                melt = min(snow, rate * degrees)
                snow, water = snow - melt, water + melt
            recharge = water * (soil / capacity) ** shape
            soil += water - recharge - 2 * min(soil / capacity, 0.7)
            store += recharge - outflow * store
            flows.append(outflow * store)
        return np.mean((np.array(flows) - seen) ** 2)

    return f, np.log([2.5, 240.0, 2.4, 0.2])


def implicit_diffusion(rng, jit, n=100, steps=40):
    start = rng.random(n)

    @jit
    def tridiagonal(lower, diagonal, upper, right):
        for i in range(1, len(right)):
            w = lower[i] / diagonal[i - 1]
            diagonal[i] -= w * upper[i - 1]
            right[i] -= w * right[i - 1]
        right[-1] /= diagonal[-1]
        for i in range(len(right) - 2, -1, -1):
            right[i] = (right[i] - upper[i] * right[i + 1]) / diagonal[i]

    def f(k):
        u = start.copy()
        for _ in range(steps):
            tridiagonal(-k[:-1], 1 + k[:-1] + k[1:], -k[1:], u)
        return np.sum(u * u)

    return f, rng.uniform(0.1, 0.5, n + 1)


def warping(rng, jit, n=80):
    template = np.sin(np.linspace(0, 6, n))

    @jit
    def softmin(a, b, c):
        low = min(a, b, c)
        return low - math.log(math.exp(low - a) + math.exp(low - b) + math.exp(low - c))

    def f(x):
        table = np.full((n + 1, n + 1), 1e6)
        table[0, 0] = 0
        for i in range(n):
            for j in range(n):
                table[i + 1, j + 1] = (x[i] - template[j]) ** 2 + softmin(table[i, j], table[i + 1, j], table[i, j + 1])
        return table[n, n]

    return f, np.cos(np.linspace(0, 6, n)) + 0.1 * rng.standard_normal(n)


def predators(rng, jit, steps=1000, h=0.01):
    seen = rng.uniform(0.5, 2, (steps, 2))

    @jit
    def slope(y, p):
        return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    def f(p):
        y, path = np.array([1.0, 0.5]), np.empty((steps, 2))
        for t in range(steps):
            k1 = slope(y, p)
            k2 = slope(y + h / 2 * k1, p)
            k3 = slope(y + h / 2 * k2, p)
            k4 = slope(y + h * k3, p)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            path[t] = y
        return np.sum((path - seen) ** 2)

    return f, np.array([1.1, 0.9, 0.8, 1.2])


def tracking(rng, jit, steps=500):
    readings = np.cumsum(rng.normal(0.1, 0.3, (steps, 2)), axis=0)
    H, F = np.eye(2, 4), np.eye(4) + 0.2 * np.eye(4, k=2)

    def f(p):
        Q, R = np.diag(np.exp(p[:4])), np.diag(np.exp(p[4:]))
        m, P, total = np.zeros(4), np.eye(4), 0.0
        for y in readings:
            m, P = F @ m, F @ P @ F.T + Q
            v, S = y - H @ m, H @ P @ H.T + R
            K = P @ H.T @ np.linalg.inv(S)
            m, P = m + K @ v, P - K @ S @ K.T
            total += np.log(np.linalg.det(S)) + v @ np.linalg.solve(S, v)
        return total

    return f, np.array([-3.0, -3, -2, -2, -1, -1])


def pair_energy(rng, jit, side=5):
    n, box = side**3, 1.15 * side

    def f(x):
        energy = 0.0
        for i in range(n):
            for j in range(i):
                r2 = 0.0
                for k in range(3):
                    d = x[i, k] - x[j, k]
                    d -= box * round(d / box)
                    r2 += d * d
                if r2 > 4.5:
                    continue
                energy += 4 * (r2**-6 - r2**-3)
        return energy

    return f, 1.15 * np.indices((side,) * 3).reshape(3, -1).T + rng.normal(0, 0.02, (n, 3))


def orbit_fit(rng, jit, n=2000):
    times, speeds = rng.uniform(0, 50, n), rng.standard_normal(n)

    def f(p):
        period, eccentricity, amplitude = p
        total = 0.0
        for i, t in enumerate(times):
            mean = anomaly = 2 * math.pi * t / period
            while True:
                step = (anomaly - eccentricity * math.sin(anomaly) - mean) / (1 - eccentricity * math.cos(anomaly))
                anomaly -= step
                if abs(step) < 1e-12:
                    break
            total += (amplitude * math.cos(anomaly) / (1 - eccentricity * math.cos(anomaly)) - speeds[i]) ** 2
        return total

    return f, np.array([7.3, 0.4, 1.5])


LOOPS = {
    m.__name__: m for m in (garch, catchment, implicit_diffusion, warping, predators, tracking, pair_energy, orbit_fit)
}


def milliseconds(f, x, seconds):
    times = []
    while len(times) < 4 or sum(times) < seconds:
        start = time.perf_counter()
        f(x)
        times.append(time.perf_counter() - start)
    return 1e3 * times[0], 1e3 * min(times)


def is_right(f, step, x):
    v = np.random.default_rng(1).standard_normal(x.shape)
    value, gradient = step(x)
    slope = (f(x + 1e-7 * v) - f(x - 1e-7 * v)) / 2e-7
    return np.isclose(value, f(x), rtol=1e-9) and np.isclose(np.vdot(gradient, v), slope, rtol=1e-3)


def measure(make):
    """Milliseconds for NumPy's value and Numba's; for the gradient, first and warm; and for that when recorded."""
    f, x = make(np.random.default_rng(0), lambda function: function)
    compiled, step = numba.njit(make(np.random.default_rng(0), numba.njit)[0]), ut.value_and_grad(f)
    figures = [milliseconds(each, x, 0.3)[1] for each in (f, compiled)]
    for loops in "on", "off":
        with ut.config(loops=loops):
            figures += milliseconds(step, x, 4)[loops == "off" :]
            if not is_right(f, step, x):
                sys.exit(f"{make.__name__}: the value or the gradient is wrong.")
    return figures


def main(names):
    print("| Loop | NumPy, ms | Numba, ms | Gradient, ms | In Numba's values | The first, s | Recorded, in NumPy's |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name in names or LOOPS:
        plain, limit, first, warm, recorded = measure(LOOPS[name])
        ratios.append((warm / limit, recorded / plain))
        figures = plain, limit, warm, warm / limit, first / 1e3, recorded / plain
        print(f"| {name} |", *(f"{x:.2g} |" for x in figures), flush=True)
    print("| Geometric mean | | | | {:.2g} | | {:.2g} |".format(*map(geometric_mean, zip(*ratios))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache, ut.config(cache_dir=cache):
        main(sys.argv[1:])
