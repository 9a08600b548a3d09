"""The native modules neither leak a reference nor drop one."""

import gc
import math
import sys
from contextlib import suppress

import numpy as np
import pytest

import undertow as ut

NUMBER, NUMPY_NUMBER, INDEX = float("0.625"), np.float64(1.25), int("1000")
VECTOR, POSITIONS = np.linspace(1, 2, 1001), np.array([2, 0])


class Holder:
    def method(self, x, default=NUMBER):
        return x * default

    @property
    def number(self):
        return NUMBER


HOLDER = Holder()


def scalars(x):
    work, kept = np.zeros(3), []
    for i, element in enumerate(VECTOR[:3]):
        work[i] = max(x[i], NUMBER) * element + NUMPY_NUMBER / x[0] - VECTOR[INDEX]
        work[i] += math.log(abs(x[i]) + HOLDER.number) if x[i] > NUMBER else float(x[i]) ** 2
        kept.append(HOLDER.method(work[i]) + round(x[i]))
    return np.sum(np.array(kept)) + np.dot(work, work)


def arrays(x):
    a, b = x[POSITIONS], (x * VECTOR[:3])[x > NUMBER]
    HOLDER.last = np.concatenate([x[: 1 + n % 3] for n in range(9)])
    return a.sum() + np.sum(b * NUMBER) + np.mean(HOLDER.last)


def errors(x):
    for mistake in (lambda: x[INDEX], lambda: x + VECTOR, lambda: math.sqrt(-x[0]), lambda: float(x[0]) / 0):
        with suppress(IndexError, ValueError, ZeroDivisionError):
            mistake()
    return x[0] * NUMBER


@pytest.mark.parametrize("function", [scalars, arrays, errors])
def test_reference_counts_do_not_drift(function, mode):
    x, gradient = np.array([0.5, 1.0, 2.0]), ut.grad(function)
    watched = [x, NUMBER, NUMPY_NUMBER, INDEX, VECTOR, POSITIONS, HOLDER, Holder.method, function, ut.Array]

    def counts(calls):
        for _ in range(calls):
            gradient(x)
        gc.collect()
        return sys.getallocatedblocks(), [sys.getrefcount(thing) for thing in watched]

    counts(100)
    (blocks_before, before), (blocks_after, after) = counts(50), counts(400)
    assert np.abs(np.subtract(after, before)).max() < 100  # a slip in any path would come to 400
    assert blocks_after - blocks_before < 200
