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


def squared(x):
    return (x * x.conjugate()).real


def vdot(a, b):
    return np.ravel(a).conjugate() @ np.ravel(b)


def norm(x, ord=None, axis=None, keepdims=False):
    if isinstance(ord, str):
        assert ord == "fro" and x.ndim == 2 and axis is None
    elif ord is not None:
        assert (axis is not None or x.ndim == 1) and np.ndim(axis or 0) == 0
        if ord == 1:
            return np.sum(np.abs(x * 1.0), axis, keepdims=keepdims)
        if ord == np.inf:
            return np.max(np.abs(x * 1.0), axis, keepdims=keepdims)
        assert ord == 2
    return np.sqrt(np.sum(squared(x * 1.0), axis, keepdims=keepdims))


def cross(a, b):
    assert a.ndim == 1 and b.ndim == 1 and len(a) == 3 and len(b) == 3
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def outer(a, b):
    return np.ravel(a)[:, None] * np.ravel(b)


def trace(a):
    assert a.ndim == 2
    return np.sum(np.diag(a))


def _along(a, axis):
    """A view with that axis first, and back again. NumPy takes no axis to mean all elements, in C order."""
    assert axis is not None or a.ndim == 1
    return a if axis is None else np.swapaxes(a, 0, axis)


def diff(a, n=1, axis=-1):
    assert n == 1
    rows = _along(a, axis)
    return _along(rows[1:] - rows[:-1], axis).copy()


def flip(m, axis=None):
    return _along(_along(m, axis)[::-1], axis)


def roll(a, shift, axis=None):
    rolled = np.empty(a.shape, a.dtype)
    source, target = _along(a, axis), _along(rolled, axis)
    n = len(source)
    by = shift % n
    target[by:] = source[: n - by]
    target[:by] = source[n - by :]
    return rolled


def cumsum(a, axis=None):
    sums = (a + 0).copy()
    rows = _along(sums, axis)
    for i in range(1, len(rows)):
        rows[i] += rows[i - 1]
    return sums


def var(a, axis=None, *, ddof=0, keepdims=False):
    deviations = a - np.mean(a, axis, keepdims=True)
    count = a.size if axis is None else a.shape[axis]
    assert count > ddof
    return np.sum(squared(deviations), axis, keepdims=keepdims) / (count - ddof)


def std(a, axis=None, *, ddof=0, keepdims=False):
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def gradient(f, spacing=1.0, /, *, axis=None):
    assert np.ndim(spacing) == 0 and f.dtype != np.bool_
    slopes = np.empty(f.shape, np.result_type(f, 1.0))
    rows, target = _along(f * 1.0, axis), _along(slopes, axis)
    assert len(rows) > 1
    target[1:-1] = (rows[2:] - rows[:-2]) / (2.0 * spacing)
    target[0], target[-1] = (rows[1] - rows[0]) / spacing, (rows[-1] - rows[-2]) / spacing
    return slopes


def convolve(a, v, mode="full"):
    assert a.ndim == 1 and v.ndim == 1 and np.result_type(a, v) != np.bool_
    assert mode == "full" or mode == "same" or mode == "valid"
    shorter, whole = min(len(a), len(v)), len(a) + len(v) - 1
    assert shorter > 0
    dropped = 0 if mode == "full" else shorter - 1 if mode == "same" else 2 * (shorter - 1)
    sums = np.zeros(whole - dropped, np.result_type(a, v))
    for i in range(len(sums)):
        k = i + dropped // 2
        for j in range(max(0, k + 1 - len(a)), min(k + 1, len(v))):
            sums[i] += a[k - j] * v[j]
    return sums


def _padded_along(a, axis, before, after, mode, constant):
    rows = _along(a, axis)
    n = len(rows)
    padded = _along(np.empty((before + n + after, *rows.shape[1:]), a.dtype), axis).copy()
    target = _along(padded, axis)
    target[before : before + n] = rows
    for k in range(before + after):
        i = k - before if k < before else k - before + n
        if mode == "constant":
            target[before + i] = constant
        else:
            target[before + i] = rows[i % n if mode == "wrap" else min(max(i, 0), n - 1)]
    return padded


def pad(array, pad_width, mode="constant", *, constant_values=None):
    assert mode == "constant" or (constant_values is None and (mode == "edge" or mode == "wrap"))
    a, constant = np.asarray(array), 0 if constant_values is None else constant_values
    before, after = (pad_width, pad_width) if np.ndim(pad_width) == 0 else pad_width
    assert np.ndim(before) == 0 and np.ndim(constant) == 0 and before >= 0 and after >= 0 and a.size > 0 and a.ndim < 3
    padded = _padded_along(a, 0, before, after, mode, constant)
    return padded if a.ndim == 1 else _padded_along(padded, 1, before, after, mode, constant)


def tile(A, reps):
    assert A.ndim == 1 and np.ndim(reps) == 0
    rows = np.empty((reps, len(A)), A.dtype)
    rows[:] = A
    return rows.reshape(reps * len(A))


def repeat(a, repeats):
    assert a.ndim == 1 and np.ndim(repeats) == 0
    rows = np.empty((len(a), repeats), a.dtype)
    rows[:] = a[:, None]
    return rows.reshape(repeats * len(a))


def kron(a, b):
    assert a.ndim == b.ndim and a.ndim < 3
    if a.ndim == 1:
        return (a[:, None] * b).flatten()
    return (a[:, None, :, None] * b[:, None, :]).copy().reshape(len(a) * len(b), a.shape[1] * b.shape[1])


def block(arrays):
    """Rows of matrices."""
    assert isinstance(arrays, list) and all([isinstance(row, list) for row in arrays])
    assert all([np.ndim(x) < 3 and not isinstance(x, (list, tuple)) for row in arrays for x in row])
    return np.concatenate([np.concatenate([atleast_2d(x) for x in row], 1) for row in arrays]).copy()


def matrix_power(a, n):
    assert a.ndim == 2 and a.shape[0] == a.shape[1] and isinstance(n, int) and 1 < n < 64
    power = a @ a
    for _ in range(n - 2):
        power = power @ a
    return power


def clip(a, a_min, a_max):
    raised = a if a_min is None else np.maximum(a, a_min)
    return raised if a_max is None else np.minimum(raised, a_max)


def place(xp, x, side):
    """Where a number goes in a sorted vector."""
    assert xp.ndim == 1 and np.ndim(x) == 0 and x == x and (side == "left" or side == "right")
    low, high = 0, len(xp)
    while low < high:
        middle = (low + high) // 2
        if xp[middle] < x if side == "left" else xp[middle] <= x:
            low = middle + 1
        else:
            high = middle
    return low


def at_each(function, x, *table):
    """A function of one real number, at a number or at each of a vector."""
    assert np.result_type(x, 1.0) == np.float64
    if np.ndim(x) == 0:
        return function(np.float64(x), *table)
    points = np.asarray(x)
    assert points.ndim == 1
    values = np.empty(len(points))
    for i, point in enumerate(points):
        values[i] = function(np.float64(point), *table)
    return values


def searchsorted(a, v, side="left"):
    return np.int64(place(a, v, side))


def on_line(x, xp, fp, piece):
    slope = (fp[piece + 1] - fp[piece]) / (xp[piece + 1] - xp[piece])
    assert np.isfinite(slope)
    return slope * (x - xp[piece]) + fp[piece]


def _interp_at(x, xp, fp):
    """On a knot the slope is that of the piece to its right, as it is when recorded."""
    above = place(xp, x, "right")
    return on_line(x, xp, fp, above - 1) if 0 < above < len(xp) else np.float64(fp[max(above - 1, 0)])


def interp(x, xp, fp):
    assert fp.ndim == 1 and len(fp) == len(xp) and np.result_type(xp, fp, 1.0) == np.float64
    return at_each(_interp_at, x, xp, fp)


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
OF_DOUBLES = _named(np.linalg, solve, inv, det, slogdet, cholesky, norm, matrix_power)
OF_DOUBLES |= _named(np, linspace, trapezoid, gradient, interp)
OF_ARRAYS = _named(np, cross, outer, inner, vdot, trace, diff, flip, roll, cumsum, cumprod, var, std, clip)
OF_ARRAYS |= _named(np, searchsorted, count_nonzero, flatnonzero, polyval, isclose, allclose)
OF_ARRAYS |= _named(np, convolve, tile, repeat, kron)
OF_ANYTHING = _named(np, atleast_1d, atleast_2d, hstack, vstack, column_stack, block, append, pad, ix_)
OF_ANYTHING |= _named(math, factorial, prod)
