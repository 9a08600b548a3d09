"""The library calls that have machine code, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg

import undertow as ut
import undertow.scipy.linalg

RANDOM = np.random.default_rng(0)


def natively(function, *arrays):
    with ut.config(compile="now"):
        before = ut.stats().interpreted_ops
        results = [np.asarray(x) for x in function(*map(ut.asarray, arrays))]
        assert ut.stats().interpreted_ops == before
    return results


def algebra(a, b):
    positive = a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)
    return (
        *np.linalg.slogdet(a),
        np.linalg.det(a),
        np.linalg.solve(a, b),
        np.linalg.inv(a),
        np.linalg.cholesky(positive),
    )


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "dtype"),
    [((1, 1), (1,), float), ((7, 7), (7,), float), ((3, 5, 5), (5, 2), float), ((4, 4), (2, 4, 3), np.float32)],
)
def test_small_linear_algebra(a_shape, b_shape, dtype):
    a, b = (RANDOM.standard_normal(shape).astype(dtype) for shape in (a_shape, b_shape))
    a[..., 0, 0] *= a.shape[-1] == 1  # the first row has to be swapped
    for found, expected in zip(natively(algebra, a, b), algebra(a, b)):
        np.testing.assert_allclose(found, expected, 1e4 * np.finfo(dtype).eps, 10 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("lower", [False, True])
def test_a_triangular_system_reads_one_triangle(lower):
    a, b = RANDOM.standard_normal((6, 6)) + 3 * np.eye(6), RANDOM.standard_normal((6, 2))
    (found,) = natively(lambda a, b: [undertow.scipy.linalg.solve_triangular(a, b, lower=lower)], a, b)
    np.testing.assert_allclose(found, scipy.linalg.solve_triangular(a, b, lower=lower), 1e-12)


def test_a_singular_matrix(mode):
    a = ut.asarray([[1.0, 2.0], [2.0, 4.0]])
    assert [float(x) for x in (*np.linalg.slogdet(a), np.linalg.det(a))] == [0, -np.inf, 0]
    for function in np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a):
        with pytest.raises(np.linalg.LinAlgError):
            function(a)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_running_sums_have_numpys_bits(dtype):
    x = (100 * RANDOM.standard_normal((3, 41))).astype(dtype)
    for axis, found in enumerate(natively(lambda x: [np.cumsum(x, 0), np.cumsum(x, 1)], x)):
        np.testing.assert_array_equal(found, np.cumsum(x, axis), strict=True)


def test_searching_among_ties_infinities_and_nans():
    def both_sides(ordered, keys):
        return [np.searchsorted(ordered, keys, side) for side in ("left", "right")]

    values = np.array([-np.inf, -1, 0, 0, 0, 2, 2, 5, np.inf, np.nan, np.nan])
    keys = np.array([*values, -7, 1, 9, 2.5])
    for length in range(1, len(values) + 1):
        np.testing.assert_array_equal(natively(both_sides, values[:length], keys), both_sides(values[:length], keys))
