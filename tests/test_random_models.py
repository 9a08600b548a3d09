"""Seeded random models of broadcasts, reductions, products and stencils, each compiled and run at several sizes.

An array is known by the letters of its axes, so that one seed gives the same program whatever their lengths are.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut

INPUTS = ["ab", "bc", "abc", "b", "c", "ca"]
LENGTHS = [2, 3, 4, 7, 8, 16, 17, 33, 64, 100]


def aligned(x, axes, target):
    """`x` laid out to broadcast against the axes `target`."""
    x = x.transpose([axes.index(axis) for axis in target if axis in axes])
    return x[tuple(slice(None) if axis in axes else None for axis in target)]


def layer(rng, x, axes, y, other):
    """A new array, of moderate magnitude, and its axes."""
    position = int(rng.integers(len(axes)))
    axis, before, rest = axes[position], (slice(None),) * position, axes.replace(axes[position], "")
    both = axes + "".join(name for name in other if name not in axes)
    match rng.integers(14):
        case 0 | 1 | 2:
            return [np.add, np.subtract, np.multiply][rng.integers(3)](
                aligned(x, axes, both), aligned(y, other, both)
            ), both
        case 3:
            return [np.tanh(x), 1 / (1 + np.exp(-x)), np.log(1 + x * x), np.sqrt(x * x + 1)][rng.integers(4)], axes
        case 4 if rest:
            return [np.mean, np.max][rng.integers(2)](x, axis=position), rest
        case 5:
            e = np.exp(x - np.max(x, axis=position, keepdims=True))
            return e / np.sum(e, axis=position, keepdims=True), axes
        case 6:
            centred = x - np.mean(x, axis=position, keepdims=True)
            return centred / np.sqrt(np.mean(centred**2, axis=position, keepdims=True) + 0.5), axes
        case 7 | 8 if axis in other:
            shared = "".join(name for name in rest if name in other)
            left, right = ("".join(name for name in names if name not in shared + axis) for names in (axes, other))
            if len(left) <= 1 and len(right) <= 1 and shared + left + right:
                a, b = (
                    aligned(x, axes, shared + (left or "_") + axis),
                    aligned(y, other, shared + axis + (right or "_")),
                )
                product = a @ b / x.shape[position]
                return product[..., slice(None) if left else 0, slice(None) if right else 0], shared + left + right
        case 9:
            padded = np.concatenate([x[(*before, slice(-1, None))], x, 0.5 * x[(*before, slice(1))]], axis=position)
            return padded[(*before, slice(2, None))] - 0.5 * padded[(*before, slice(-2))], axes
        case 10:
            x = x * 0.9
            x[(*before, slice(1, None))] += np.sin(x[(*before, slice(-1))])
            x[(*before, 0)] = 0.25
        case 11:
            n = x.shape[position]
            return x[(*before, np.arange(n) * 2 % n)] + x[(*before, slice(None, None, -1))], axes
        case 12:
            return np.where(x > 0.123, x, 0.1 * x * x).reshape(-1).reshape(x.shape), axes
    return np.flip(x.T, 0), axes[::-1]


def loss(inputs, seed, layers):
    rng = np.random.default_rng(seed)
    arrays = list(zip(inputs, INPUTS))
    for _ in range(layers):
        latest = arrays[-1 - rng.integers(3)]
        arrays.append(layer(rng, *latest, *arrays[rng.integers(len(arrays))]))
    return sum(np.mean(np.sin(x)) for x, _ in arrays[-4:]), arrays[-1 - rng.integers(layers)][0]


def check(seed, layers, lengths=LENGTHS):
    rng = np.random.default_rng([seed, 1])
    dtype, tolerance = [(np.float64, 1e-10), (np.float32, 1e-3)][seed % 2]
    sizes = dict(zip("abc", rng.choice(lengths, 3)))
    for changing in "aab":
        sizes[changing] = rng.choice(lengths)
        inputs = [rng.standard_normal([sizes[axis] for axis in axes]).astype(dtype) for axes in INPUTS]
        with ut.config(compile="off"):
            expected = [*loss(inputs, seed, layers), *ut.grad(loss, has_aux=True)(inputs, seed, layers)[0]]
        with ut.config(compile="now"):
            results, gradients = ut.value_and_grad(loss, has_aux=True)(inputs, seed, layers)
        for found, wanted in zip([*results, *gradients], expected, strict=True):
            allowed = tolerance * max(np.max(np.abs(wanted)), 1e-3)
            assert_allclose(found, wanted, rtol=0, atol=allowed, strict=True, err_msg=f"seed {seed}, sizes {sizes}")


@pytest.mark.parametrize("seed", range(8))
def test_machine_code_agrees_with_numpy_and_the_interpreter(seed):
    with ut.config(threads=2):
        check(seed, layers=8)
