"""The generated mathematical functions: a quick form of `tests/accuracy.py`, and special values against NumPy's."""

import numpy as np
import pytest
import scipy.special as sp

import accuracy
import undertow as ut
from accuracy import LIMIT, ROWS, compiled, special_values


@pytest.mark.parametrize("name", ROWS)
def test_the_error_is_within_the_limit(name):
    row = ROWS[name]
    is_ours = row.code != "C library"
    for dtype in row.dtypes:
        error, point = accuracy.worst(row, dtype, 300 if is_ours else 50, 100_000 * is_ours)
        assert error <= LIMIT, point
        assert not (is_ours and accuracy.special_differences(row, dtype))


def test_the_measure_sees_an_error():
    off = ROWS["exp"]._replace(function=lambda x: np.exp(x) * (1 + 2**-48))
    assert 15 < accuracy.worst(off, np.float64, 100)[0] < 34


def test_the_page_lists_every_function():
    page = accuracy.PAGE.read_text("utf-8")
    assert [name for name, row in ROWS.items() if f"| `{name}` | {row.code} |" not in page] == []


def test_the_gradient_of_a_likelihood_needs_no_call_to_scipy():
    x = np.array([0.3, 2.0, 40.0])
    with ut.config(compile="now"):
        before = ut.stats().interpreted_ops
        gradient = ut.grad(lambda x: np.sum(sp.gammaln(x) + sp.log_ndtr(-x) + sp.erf(x)))(x)
        assert ut.stats().interpreted_ops == before
    hazard = np.exp(-x * x / 2 - sp.log_ndtr(-x)) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(gradient, sp.psi(x) - hazard + 2 * np.exp(-x * x) / np.sqrt(np.pi), rtol=1e-12)


def assert_alike(found, expected):
    limits = np.finfo(expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=4 * limits.eps, atol=limits.smallest_subnormal, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_of_one_operand(dtype):
    functions = [
        getattr(np, name)
        for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "sign", "floor", "rint", "reciprocal")
    ]
    x = special_values(dtype)
    found = compiled(lambda x: np.stack([function(x) for function in functions]), x)
    with np.errstate(all="ignore"):
        expected = np.stack([function(x) for function in functions])
    assert_alike(found, expected)
    np.testing.assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_of_two_operands(dtype):
    functions = np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.remainder, np.floor_divide, np.divide
    x, y = np.meshgrid(special_values(dtype), special_values(dtype))
    with np.errstate(all="ignore"):
        expected = np.stack([function(x, y) for function in functions])
    assert_alike(compiled(lambda x, y: np.stack([function(x, y) for function in functions]), x, y), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint32])
def test_integer_division_and_shifts_take_any_operands(dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, 0, 1, 7, -1, -7, 3]).astype(dtype)
    x, y = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        expected = np.stack([x // y, x % y, x << y, x >> y])
    np.testing.assert_array_equal(
        compiled(lambda x, y: np.stack([x // y, x % y, x << y, x >> y]), x, y), expected, strict=True
    )
