"""Seeded programs of views, writes, broadcasts, sums and products, which run alike on ndarrays and on Arrays.

A program's choices depend on its seed and on which lengths are equal, so other sizes give the same blocks again.
"""

import random

import numpy as np

import undertow as ut


def inputs(seed, n, m, dtype=np.float64):
    rng = np.random.default_rng([seed, n])
    return [rng.standard_normal(shape).astype(dtype) for shape in ((n, m), (n, m), (m, m), (m,), (n, 3, m))]


def run(seed, arrays, number, length=14):
    """The arrays that the program has at its end. `number` is a Python float that it uses here and there."""
    choice = random.Random(seed)
    pool = [x.copy() for x in arrays]
    for _ in range(length):
        x = choice.choice(pool[-3:] if choice.random() < 0.5 else pool)
        result = choice.choice(MOVES)(choice, x, pool, number)
        if result is not None and result.ndim:
            pool.append(result)
    return [x for x in pool if choice.random() < 0.4] + pool[-1:]


def loss(seed, arrays, number):
    return sum(np.sum(np.sin(x + position)) for position, x in enumerate(run(seed, arrays, number)))


def _fits(shape, into):
    return len(shape) <= len(into) and all(a in (1, b) for a, b in zip(shape[::-1], into[::-1]))


def _partner(choice, shape, pool):
    return choice.choice([y for y in pool if _fits(y.shape, shape)] or [1.5])


def _window(choice, shape):
    def item(length):
        simple = [slice(None), slice(None), slice(None, None, -1), slice(None, None, 2), 0, -1]
        shifted = [slice(1, None), slice(None, -1), slice(1, -1), slice(1, 3), slice(-1, None), slice(None, 1)]
        return choice.choice(simple + shifted * (length > 2))

    return tuple(map(item, shape))


def _rows(choice, length):
    return np.array([choice.choice([0, -1, length // 2, (2 * length) // 3]) for _ in range(choice.choice([1, 4, 9]))])


def unary(choice, x, pool, number):
    functions = (
        np.tanh,
        np.sin,
        np.negative,
        lambda x: x * number,
        lambda x: np.log(x * x + 1),
        lambda x: np.exp(-x * x),
    )
    return choice.choice(functions)(x).copy()


def binary(choice, x, pool, number):
    functions = np.add, np.subtract, lambda x, y: x * np.tanh(y), lambda x, y: x / (y * y + 1), np.maximum
    return choice.choice(functions)(x, _partner(choice, x.shape, pool)).copy()


def select(choice, x, pool, number):
    return np.where(x > 0.123, x * number, _partner(choice, x.shape, pool)).copy()


def outer(choice, x, pool, number):
    return (x[..., None] - x[..., None, :]).copy() if x.ndim < 3 and x.size < 2000 else None


def reduce(choice, x, pool, number):
    axes = tuple(axis for axis in range(x.ndim) if choice.random() < 0.5) or (x.ndim - 1,)
    return choice.choice([np.mean, np.mean, np.max, np.min])(x, axis=axes, keepdims=choice.random() < 0.7).copy()


def normalise(choice, x, pool, number):
    axis = choice.randrange(x.ndim)
    weights = np.exp(x - x.max(axis, keepdims=True))
    return (weights / weights.sum(axis, keepdims=True)).copy()


def view(choice, x, pool, number):
    return x[_window(choice, x.shape)]


def transpose(choice, x, pool, number):
    return x.transpose(choice.sample(range(x.ndim), x.ndim))


def reshape(choice, x, pool, number):
    return x.reshape(
        choice.choice([(-1,), (x.shape[0], -1), (-1, x.shape[-1]), (1, *x.shape)[-4:] if x.ndim < 4 else -1])
    )


def wrap_around(choice, x, pool, number):
    before = (slice(None),) * choice.randrange(x.ndim)
    return np.concatenate([x[(*before, slice(-1, None))], x, x[(*before, slice(1))] * number], len(before)).copy()


def stencil(choice, x, pool, number):
    before = (slice(None),) * choice.randrange(x.ndim)
    return (
        (x[(*before, slice(1, None))] - number * x[(*before, slice(-1))]).copy() if x.shape[len(before)] > 1 else None
    )


def product(choice, x, pool, number):
    others = [y for z in pool if z.ndim <= 2 for y in (z, z.T) if y.shape[0] == x.shape[-1]]
    if not others:
        return None
    result = np.tanh(x) @ choice.choice(others) / x.shape[-1]
    return (result + _partner(choice, result.shape, pool)).copy()


def batched_product(choice, x, pool, number):
    return (np.tanh(x) @ np.swapaxes(x, -1, -2) / x.shape[-1]).copy() if x.ndim > 1 and x.size < 3000 else None


def gather(choice, x, pool, number):
    axis = choice.randrange(x.ndim)
    return x[(slice(None),) * axis + (_rows(choice, x.shape[axis]),)].copy()


def write(choice, x, pool, number):
    window = _window(choice, x.shape)
    shape = x[window].shape
    sources = [y for z in pool for y in (z, z[_window(choice, z.shape)]) if _fits(y.shape, shape)]
    source = choice.choice(sources or [number])
    # NumPy does not promise to see an overlap when it assigns between strides of one axis.
    if choice.random() < 0.5:
        x[window] = source.copy() if sources else source
    else:
        x[window] += source


def shift(choice, x, pool, number):
    x[1:] = x[:-1] * number


def scatter(choice, x, pool, number):
    rows = _rows(choice, len(x))
    x[rows] = np.tanh(x[rows[::-1]]) + number


def rotate(choice, x, pool, number):
    z = x * (0.6 + 0.8j * number) + _partner(choice, x.shape, pool) * 1j
    window = _window(choice, z.shape)
    z[window] += z[window].conj() * 0.5j
    z = np.concatenate([z[_rows(choice, len(z))], np.exp(1j * z.real), z.mean(axis=0, keepdims=True)])
    z = z.T @ z[::-1] / len(z) if z.ndim == 2 and z.size < 2000 else z
    return np.tanh((z * z).imag - z.real).copy()


def read(choice, x, pool, number):
    return -x.copy() if np.sum(x) > 0.321 else x.copy()


MOVES = [unary, unary, binary, binary, binary, select, outer, reduce, reduce, normalise, view, view, transpose, reshape]
MOVES += [wrap_around, stencil, product, product, batched_product, gather, write, write, shift, scatter, rotate, read]


def check(seed, sizes, dtype=np.float64):
    """Compare compiled values with NumPy's, and the compiled gradient with the interpreter's and with a difference."""
    tolerance = 1e-9 if dtype == np.float64 else 2e-3
    for turn, (n, m) in enumerate(sizes):
        arrays, number = inputs(seed, n, m, dtype), 0.7 + turn / 10
        with ut.config(compile="now"):
            found = [np.asarray(x) for x in run(seed, list(map(ut.asarray, arrays)), number)]
            gradients = ut.grad(loss, 1)(seed, arrays, number)
        for ours, numpys in zip(found, run(seed, arrays, number), strict=True):
            np.testing.assert_allclose(ours, numpys, tolerance, tolerance, strict=True)
        if dtype != np.float64:
            continue
        with ut.config(compile="off"):
            for ours, interpreted in zip(gradients, ut.grad(loss, 1)(seed, arrays, number)):
                np.testing.assert_allclose(ours, interpreted, 1e-8, 1e-8, strict=True)
        direction, step = inputs(seed + 1, n, m), 1e-7
        above, below = (loss(seed, [x + h * v for x, v in zip(arrays, direction)], number) for h in (step, -step))
        slope = sum(np.sum(g * v) for g, v in zip(gradients, direction))
        np.testing.assert_allclose(slope, (above - below) / (2 * step), 1e-4, 1e-3)
