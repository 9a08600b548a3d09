"""Functions and classes that programs call. They are plain NumPy, as in a package that has never heard of Undertow."""

import math

import numpy as np


def stored(into, x):
    into[...] = x
    return into


def axpy(factor, x, y):
    y += factor * x


def relax(u, weight):
    """One sweep of Gauss-Seidel, in which each row reads the one that has just been written."""
    for row in range(1, min(len(u), 4)):
        u[row] = (1 - weight) * u[row] + weight * np.sin(u[row - 1])


def swap_ends(u):
    u[0], u[-1] = u[-1].copy(), u[0].copy()


def spread(u, source):
    """The loop reads elements that its own body writes, and the first of them may be plain."""
    line = u[(0,) * (u.ndim - 1)]
    for position, element in enumerate(line[:-1][:3]):
        line[position + 1] = math.cos(element) * source


class Field:
    """Its work arrays begin as plain ndarrays, and `tail` is a view that is older than any store."""

    def __init__(self, like, order="C"):
        self.values = np.ones(like.shape, like.dtype, order)
        self.tail = self.values[1:]
        self._work = np.empty(like.shape, like.dtype)

    @property
    def level(self):
        return float(self.values.mean())

    @level.setter
    def level(self, level):
        self.values += level - self.level

    def step(self, source, rate):
        np.multiply(source, rate, out=self._work)
        self._work[1:] -= rate * np.tanh(self.tail)
        self.values += self._work

    def __getitem__(self, index):
        return self.values[index]

    def __setitem__(self, index, x):
        self.values[index] = x

    def __iadd__(self, x):
        self.values += x
        return self

    def __mul__(self, x):
        product = Field(self.values)
        product[...] = self.values * x
        return product

    __rmul__ = __mul__

    def __neg__(self):
        return self * -1

    def __call__(self, x):
        return np.sin(self.values) * x
