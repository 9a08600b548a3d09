"""What the random programs share."""

import math
from collections import namedtuple

import numpy as np
from scipy.interpolate import CubicSpline, interp1d

TABLE = np.linspace(-1, 1, 35).reshape(5, 7) ** 3 + 0.1
ORDER = np.array([3, 0, 4, 4, 1, 2, 6])
WEIGHTS = [0.3, -0.7, 1.1, 0.45, 0.9]
EDGES = [(k % 7, 0.1 * math.sin(k)) for k in range(20)]
LINE, SPLINE = interp1d(TABLE[:, 3] * 2.5, TABLE[:, 0]), CubicSpline(TABLE[:, 1], TABLE[:, 5])
Point = namedtuple("Point", "x y")


class Arrow:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Arrow(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Arrow(factor * self.x, factor * self.y)


ARROWS = [Arrow(math.cos(k), TABLE[k % 5]) for k in range(18)]


def weighed(array):
    return np.sum(np.sin(array) * np.cos(np.arange(np.size(array))).reshape(np.shape(array)))


def bent(x, y=0.25):
    if x > y:
        return math.sin(x) * y, 1
    return x - y * y, 0


def shifted(row, by):
    for j in range(1, len(row)):
        row[j] += by * math.cos(row[j - 1])
        if row[j] > 1.5:
            return j
    return -1


class Model:
    def __init__(self, p):
        self.rate, self.work, self.count = p[1], np.linspace(0, 1, 7), 0

    @property
    def twice(self):
        return 2 * self.rate

    def step(self, x):
        self.count += 1
        self.work[self.count % 7] = math.tanh(x * self.rate)
        return self.work[(self.count + 3) % 7] + x
