"""What rewriting costs code that touches no differentiated value.

    python benchmarks/overhead.py

Each figure is the best time of a function inside a transform over its best time outside, taken in turns. `alone` is
with nothing else going on. `beside` is while some other ndarray holds differentiated values, so that every use of an
ndarray has to be checked.
"""

import math
import time
from statistics import geometric_mean

import numpy as np
import scipy.linalg
import scipy.stats

import undertow as ut

RNG = np.random.default_rng(0)
VECTOR, MATRIX, GRID = RNG.random(1000), RNG.random((4, 4)) / 4, RNG.random((200, 200))


def elements():
    smoothed = np.zeros(len(VECTOR))
    for i in range(1, len(VECTOR)):
        smoothed[i] = 0.9 * smoothed[i - 1] + 0.1 * math.sqrt(VECTOR[i])
    return smoothed


def small_arrays():
    state, total = np.ones(4), 0.0
    for _ in range(200):
        state = np.tanh(MATRIX @ state + 0.1)
        total += np.sum(state * state) + state.max()
    return total


def small_matrices():
    covariance = np.eye(4)
    for _ in range(100):
        gain = np.linalg.solve(covariance + np.eye(4), covariance).T
        covariance = MATRIX.dot(covariance - gain @ covariance).dot(MATRIX.T) + np.diag(np.ones(4))
    return covariance


def stencil():
    u = GRID.copy()
    for _ in range(5):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def _slope(y, rate):
    return np.array([y[1], -rate * np.sin(y[0])])


def helpers():
    y, path = np.array([1.0, 0.0]), []
    for _ in range(200):
        y = y + 0.01 * _slope(y + 0.005 * _slope(y, 2.0), 2.0)
        path.append(y)
    return np.stack(path)


class _Spring:
    def __init__(self):
        self.position, self.velocity, self.stiffness = np.ones(3), np.zeros(3), 2.0

    @property
    def force(self):
        return -self.stiffness * self.position

    def step(self, dt):
        self.velocity += dt * self.force
        self.position += dt * self.velocity


def objects():
    spring = _Spring()
    for _ in range(200):
        spring.step(0.01)
    return spring.position


def scipy_calls():
    return [scipy.stats.norm.logpdf(VECTOR, 0.5).sum() + scipy.linalg.expm(MATRIX)[0, 0] for _ in range(10)]


def python_alone():
    """No NumPy at all, which is the worst case."""
    counts = {}
    for word in [str(n * n % 37) for n in range(500)]:
        counts[word] = counts.get(word, 0) + len(word.strip())
    return sorted(counts.items(), key=lambda pair: pair[1])


NUMPY_CODE = [elements, small_arrays, small_matrices, stencil, helpers, objects, scipy_calls]


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def ratio(function, is_beside, rounds=60):
    def loss(x):
        work = np.zeros(1)
        work[0] = x if is_beside else 0
        inside.append(seconds(function))
        return x

    inside, outside = [], []
    for _ in range(rounds):
        ut.grad(loss)(1.0)
        outside.append(seconds(function))
    return min(inside) / min(outside)


if __name__ == "__main__":
    rows = {f.__name__: (ratio(f, False), ratio(f, True)) for f in (*NUMPY_CODE, python_alone)}
    rows["geometric mean of the NumPy code"] = [geometric_mean(each) for each in zip(*list(rows.values())[:-1])]
    print(f"{'':34}alone  beside")
    for name, (alone, beside) in rows.items():
        print(f"{name:34}{alone:5.2f}  {beside:6.2f}")
