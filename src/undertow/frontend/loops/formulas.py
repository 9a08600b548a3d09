"""NumPy's functions that are loops themselves. These are never called: a region inlines them as it does the user's."""

# mypy: allow-untyped-defs, allow-untyped-calls

import math

import numpy as np


def _inexact(a):
    return np.array(a, np.result_type(a, 1.0))


def _eliminated(a, b):
    """Make `a` upper triangular, with partial pivoting, and do the same to the rows of `b`. Returns the determinant."""
    n, determinant = len(a), np.ones(1, a.dtype)[0]
    assert a.shape[1] == n and len(b) == n
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if abs(a[i, k]) > abs(a[pivot, k]):
                pivot = i
        if pivot != k:
            determinant = -determinant
            for j in range(k, n):
                a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
            for j in range(b.shape[1]):
                b[k, j], b[pivot, j] = b[pivot, j], b[k, j]
        head = a[k, k]
        assert head != 0 and np.isfinite(head)
        determinant *= head
        for i in range(k + 1, n):
            factor = a[i, k] / head
            for j in range(k + 1, n):
                a[i, j] -= factor * a[k, j]
            for j in range(b.shape[1]):
                b[i, j] -= factor * b[k, j]
    return determinant


def _solved(a, b):
    upper = _inexact(a)
    _eliminated(upper, b)
    for k in range(len(b) - 1, -1, -1):
        for j in range(b.shape[1]):
            rest = b[k, j]
            for i in range(k + 1, len(b)):
                rest -= upper[k, i] * b[i, j]
            b[k, j] = rest / upper[k, k]
    return b


def solve(a, b):
    x = np.array(b, np.result_type(a, b, 1.0))
    _solved(a, x[:, None] if x.ndim == 1 else x)
    return x


def inv(a):
    return _solved(a, np.eye(len(a), dtype=np.result_type(a, 1.0)))


def det(a):
    return _eliminated(_inexact(a), _inexact(a[:, :0]))


def slogdet(a):
    determinant = det(a)
    assert 1e-290 < abs(determinant) < 1e290
    return determinant / abs(determinant), np.log(abs(determinant))


def cholesky(a):
    n = len(a)
    assert a.shape[1] == n and a.dtype != np.complex128
    lower = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            rest = np.float64(a[i, j])
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            assert j < i or rest > 0
            lower[i, j] = rest / lower[j, j] if j < i else np.sqrt(rest)
    return lower


def _squared(x):
    return (x * x.conjugate()).real


def vdot(a, b):
    return np.ravel(a).conjugate() @ np.ravel(b)


def norm(x, ord=None, axis=None, keepdims=False):
    assert ord is None or (ord == 2 and (axis is not None or x.ndim == 1) and np.ndim(axis or 0) == 0)
    return np.sqrt(np.sum(_squared(x * 1.0), axis, keepdims=keepdims))


def cross(a, b):
    assert a.ndim == 1 and b.ndim == 1 and len(a) == 3 and len(b) == 3
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def outer(a, b):
    return np.ravel(a)[:, None] * np.ravel(b)


def trace(a):
    assert a.ndim == 2
    return np.sum(np.diag(a))


def diff(a):
    return a[..., 1:] - a[..., :-1]


def flip(m):
    assert m.ndim == 1
    return m[::-1]


def roll(a, shift):
    assert a.ndim == 1
    return a[(np.arange(len(a)) - shift) % len(a)]


def cumsum(a):
    assert a.ndim == 1
    sums = a + 0
    for i in range(1, len(sums)):
        sums[i] += sums[i - 1]
    return sums


def var(a):
    return np.mean(_squared(a - np.mean(a)))


def std(a):
    return np.sqrt(var(a))


def clip(a, a_min, a_max):
    raised = a if a_min is None else np.maximum(a, a_min)
    return raised if a_max is None else np.minimum(raised, a_max)


def _place(xp, x):
    """How many elements of a sorted vector are below a number."""
    low, high = 0, len(xp)
    while low < high:
        middle = (low + high) // 2
        if xp[middle] < x:
            low = middle + 1
        else:
            high = middle
    return low


def searchsorted(a, v):
    assert v == v
    return np.int64(_place(a, v))


def interp(x, xp, fp):
    """For one number. On a knot it is left to the recorder, which has a convention for the slope there."""
    n, above = len(xp), _place(xp, x)
    assert len(fp) == n and x == x and (above == n or xp[above] != x)
    if above == 0 or above == n:
        return np.float64(fp[0 if above == 0 else n - 1])
    slope = (fp[above] - fp[above - 1]) / (xp[above] - xp[above - 1])
    return np.float64(slope * (x - xp[above - 1]) + fp[above - 1])


def cumprod(a):
    assert a.ndim == 1
    products = a + 0
    for i in range(1, len(products)):
        products[i] *= products[i - 1]
    return products


def inner(a, b):
    assert a.ndim == 1 and b.ndim == 1
    return a @ b


def count_nonzero(a):
    return np.sum(a != 0)


def flatnonzero(a):
    return np.nonzero(np.ravel(a))[0]


def polyval(p, x):
    assert p.ndim == 1 and p.dtype != np.bool_
    total = np.multiply(x, 0) + p[0]
    for coefficient in p[1:]:
        total = total * x + coefficient
    return total


def linspace(start, stop, num=50):
    assert num > 1 and np.ndim(start) == 0 and np.ndim(stop) == 0
    points = np.arange(num) * ((stop - start) / (num - 1)) + start
    points[-1] = stop
    return points


def trapezoid(y, x=None, dx=1.0):
    assert y.ndim == 1
    return np.sum((dx if x is None else diff(x)) * (y[1:] + y[:-1]) / 2.0)


def isclose(a, b, rtol=1e-5, atol=1e-8):
    assert np.all(np.isfinite(b))
    return np.abs(a - b) <= atol + rtol * np.abs(b)


def allclose(a, b, rtol=1e-5, atol=1e-8):
    return bool(np.all(isclose(a, b, rtol, atol)))


def atleast_1d(a):
    return np.array([a]) if np.ndim(a) == 0 else np.asarray(a)


def atleast_2d(a):
    return atleast_1d(a)[None] if np.ndim(a) < 2 else np.asarray(a)


def hstack(tup):
    parts = [atleast_1d(x) for x in tup]
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tup):
    return np.concatenate([atleast_2d(x) for x in tup])


def column_stack(tup):
    return np.concatenate([atleast_2d(x).T if np.ndim(x) < 2 else x for x in tup], 1).copy()


def ix_(rows, columns):
    assert np.ndim(rows) == 1 and np.ndim(columns) == 1
    assert np.asarray(rows).dtype == np.int64 and np.asarray(columns).dtype == np.int64
    return np.asarray(rows)[:, None], np.asarray(columns)[None]


def append(arr, values):
    return np.concatenate((atleast_1d(arr).flatten(), atleast_1d(values).flatten()))


def at(a, indices, b, ufunc):
    assert a.ndim == 1 and indices.ndim == 1
    positions, operands = indices + 0, b + np.zeros(len(indices), a.dtype)
    for n, position in enumerate(positions):
        a[position] = ufunc(a[position], operands[n])


# Python's own


def logarithm(x, base):
    return math.log(x) / math.log(base)


def factorial(n):
    assert n >= 0
    product = 1
    for k in range(2, n + 1):
        product *= k
    return product


def prod(iterable):
    product = 1
    for x in iterable:
        product = product * x
    return product


def _named(module, *formulas):
    return {getattr(module, each.__name__, None): each for each in formulas}


# The first two take numbers and arrays, and the first of those only in double precision.
OF_DOUBLES = _named(np.linalg, solve, inv, det, slogdet, cholesky, norm) | _named(np, linspace, trapezoid)
OF_ARRAYS = _named(np, cross, outer, inner, vdot, trace, diff, flip, roll, cumsum, cumprod, var, std, clip, interp)
OF_ARRAYS |= _named(np, searchsorted, count_nonzero, flatnonzero, polyval, isclose, allclose)
OF_ANYTHING = _named(np, atleast_1d, atleast_2d, hstack, vstack, column_stack, append, ix_) | _named(
    math, factorial, prod
)
