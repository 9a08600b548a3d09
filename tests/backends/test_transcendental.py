"""The generated mathematical functions, against the same functions in a wider format or in mpmath."""

import mpmath
import numpy as np
import pytest

import undertow as ut

FUNCTIONS = {
    "exp": mpmath.exp,
    "expm1": mpmath.expm1,
    "log": mpmath.log,
    "log1p": mpmath.log1p,
    "tanh": mpmath.tanh,
    "sin": mpmath.sin,
    "cos": mpmath.cos,
}


def compiled(function, *arrays):
    with ut.config(compile="now"):
        before = ut.stats().interpreted_ops
        result = np.asarray(function(*map(ut.asarray, arrays)))
        assert ut.stats().interpreted_ops == before
    return result


def samples(dtype, count):
    """Every binade with both signs, the ranges where results change most, and the edges of the formats."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    anywhere = rng.integers(256, size=count * limits.bits // 8, dtype=np.uint8).view(dtype)
    spread = [rng.uniform(-reach, reach, count) for reach in (0.4, 2, 30, np.log(limits.max) * 1.1, 1e4)]
    near_one = 1 + rng.standard_normal(count) * 10.0 ** rng.uniform(-12, -1, count)
    turns = np.pi / 2 * rng.integers(6000, size=count)
    subnormal = rng.uniform(0, 1, count // 10) * limits.tiny
    x = np.concatenate([anywhere, *spread, near_one, turns, subnormal], dtype=dtype, casting="unsafe")
    return x[np.isfinite(x)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_is_within_4_ulp(name):
    function, x = getattr(np, name), samples(np.float32, 50_000)
    with np.errstate(all="ignore"):
        exact = function(x.astype(np.float64))
        rounded, found = exact.astype(np.float32), compiled(function, x)
        finite = np.isfinite(rounded)
        errors = np.abs(found - exact)[finite] / np.spacing(np.abs(rounded[finite]))
    assert errors.max() <= 4
    np.testing.assert_array_equal(found[~finite], rounded[~finite])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64_is_within_4_ulp(name):
    function, x = getattr(np, name), samples(np.float64, 400)
    with np.errstate(all="ignore"):
        rounded, found = function(x), compiled(function, x)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    with mpmath.workprec(100):
        for point, ours, unit in zip(x[finite], found[finite], np.spacing(np.abs(rounded[finite]))):
            if abs(point) < 1e9 or name.startswith("log"):
                assert abs(mpmath.mpf(ours) - FUNCTIONS[name](point)) <= 4 * unit, point
    np.testing.assert_allclose(found[finite], rounded[finite], rtol=1e-15, atol=1e-323)


def special_values(dtype):
    limits = np.finfo(dtype)
    values = np.array([0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 7, limits.max, np.inf], dtype)
    return np.concatenate([values, -values, np.array([np.nan], dtype)])


def assert_alike(found, expected):
    limits = np.finfo(expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=4 * limits.eps, atol=limits.smallest_subnormal, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_of_one_operand(dtype):
    functions = [getattr(np, name) for name in (*FUNCTIONS, "sqrt", "sign", "floor", "rint", "reciprocal")]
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
