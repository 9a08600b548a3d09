"""Seeded random programs of views, writes and arithmetic, against NumPy and against differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut

SHAPES = [(4, 6), (3, 2, 4), (19,)]


def basic_index(rng, shape):
    def item(length):
        if length and rng.random() < 0.3:
            return int(rng.integers(-length, length))
        start, stop = (int(rng.integers(-length - 1, length + 2)) if rng.random() < 0.3 else None for _ in range(2))
        return slice(start, stop, [None, None, 2, -1, -2][rng.integers(5)])

    index = [item(length) for length in shape[: rng.integers(1, len(shape) + 1)]]
    if len(shape) < 4 and rng.random() < 0.15:
        index.insert(rng.integers(len(index) + 1), None)
    return tuple(index)


def any_index(rng, shape):
    kind, axis = rng.integers(6), rng.integers(len(shape))
    if kind == 0:
        return (*[slice(None)] * axis, rng.integers(-shape[axis], shape[axis], 3))
    if kind == 1:
        return rng.random(shape[: axis + 1]) < 0.5
    return basic_index(rng, shape)


def fitted(rng, source, shape):
    """Elements of `source` that broadcast to `shape`: a view where one fits, so that writes overlap their sources."""
    size = int(np.prod(shape))
    if rng.random() < 0.15:
        return np.mean(source)
    flat = source.reshape(-1)
    if size > flat.size:
        return flat[rng.integers(flat.size, size=shape)]
    start = int(rng.integers(flat.size - size + 1))
    return flat[start : start + size].reshape(shape)


def statement(rng, x, y):
    """Do one thing to the arrays `x` and `y`, and return any array that it makes.

    The layout of a computed result is left to NumPy's taste, and decides whether `reshape` aliases. `copy` fixes it.
    """
    index, axis = any_index(rng, x.shape), int(rng.integers(x.ndim))
    match rng.integers(14):
        case 0 | 1:
            return x[basic_index(rng, x.shape)]
        case 2:
            return x.transpose(rng.permutation(x.ndim))
        case 3:
            rows = rng.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
            return x.reshape(rows, -1)
        case 4:
            return x[index].copy()
        case 5:
            return (np.tanh(x) * fitted(rng, y, x.shape) + rng.random()).copy()
        case 6:
            return (x - np.mean(x, axis, keepdims=True) * np.sum(np.sin(y))).copy()
        case 7 if x.size < 40:
            return np.concatenate([x, np.cos(np.flip(x, axis))], axis).copy()
        case 8 | 9:
            x[index] = fitted(rng, y, x[index].shape).copy() if rng.random() < 0.8 else rng.random()
        case 10:
            x[index] += fitted(rng, y, x[index].shape)
        case 11:
            x *= np.cos(fitted(rng, y, x.shape))
        case 12:
            np.add.at(x, rng.integers(len(x), size=3), 0.5 * fitted(rng, y, (3, *x.shape[1:])))
        case 13:
            assert x.reshape(-1)[0] < np.inf
    return None


def run(seed, inputs, statements):
    """Every array that is left alive, each flattened."""
    rng = np.random.default_rng(seed)
    arrays = [x.copy() for x in inputs]
    for _ in range(statements):
        made = statement(rng, *(arrays[position] for position in rng.integers(len(arrays), size=2)))
        if made is not None and made.ndim and made.size:
            arrays.append(made)
        if len(arrays) > 6:
            del arrays[rng.integers(len(arrays))]
    return np.concatenate([x.reshape(-1) for x in arrays])


def check(seed, statements):
    rng = np.random.default_rng([seed, 1])
    inputs, direction = ([rng.standard_normal(shape) for shape in SHAPES] for _ in range(2))
    expected = run(seed, inputs, statements)
    weights = rng.standard_normal(expected.shape)

    def loss(inputs):
        result = run(seed, inputs, statements)
        return result @ weights, result

    gradients, result = ut.grad(loss, has_aux=True)(inputs)
    assert_allclose(result, expected, rtol=1e-9, atol=1e-12, err_msg=f"seed {seed}")
    # Every operation is analytic, so an imaginary step gives the derivative with no cancellation.
    slope = loss([x + 1e-30j * v for x, v in zip(inputs, direction)])[0].imag * 1e30
    found = sum(np.vdot(g, v) for g, v in zip(gradients, direction))
    assert found == pytest.approx(slope, rel=1e-8, abs=1e-10), f"seed {seed}"


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_interpreted(first):
    with ut.config(compile="off"):
        for seed in range(first, first + 50):
            check(seed, statements=30)


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_compiled(seed):
    with ut.config(compile="now"):
        check(seed, statements=16)
