"""Linear algebra at the points where the textbook rules divide by zero. Expected values are derived on paper."""

import itertools
import traceback

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
import undertow.autograd
import undertow.autograd.numpy
import undertow.autograd.scipy
import undertow.numpy as unp
from differences import numeric_gradient
from undertow.scipy import linalg

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(4, 4))
ROTATION = np.linalg.qr(RANDOM.normal(size=(4, 4))).Q


def leibniz(a):
    """The determinant as a polynomial, whose derivatives need no linear algebra."""
    total = 0
    for columns in itertools.permutations(range(len(a))):
        term = (-1) ** sum(i > j for i, j in itertools.combinations(columns, 2))
        for row, column in enumerate(columns):
            term = term * a[row, column]
        total = total + term
    return total


def along(function, direction):
    return lambda a: np.sum(ut.grad(function)(a) * direction)


def differences(function, a, step=1e-6):
    steps = np.eye(a.size).reshape(-1, *a.shape) * step
    return np.reshape([(function(a + h) - function(a - h)) / (2 * step) for h in steps], a.shape)


def test_gradient_of_a_singular_determinant_is_the_cofactor_matrix(mode):
    stack = np.array([[[1.0, 2.0], [2.0, 4.0]], [[0.0, 0.0], [0.0, 0.0]], [[1.0, 2.0], [3.0, 4.0]]])
    expected = [[[4, -2], [-2, 1]], [[0, 0], [0, 0]], [[4, -3], [-2, 1]]]
    assert_allclose(ut.grad(lambda a: np.linalg.det(a).sum())(stack), expected, atol=1e-14)


@pytest.mark.parametrize("rank", range(5))
def test_determinant_has_four_derivatives_at_any_rank(rank):
    a = ROTATION[:, :rank] @ WEIGHTS[:rank]
    ours, polynomial = np.linalg.det, leibniz
    with ut.config(compile="off"):
        for direction in np.random.default_rng(1).normal(size=(4, 4, 4)):
            assert_allclose(ut.grad(ours)(a), ut.grad(polynomial)(a), atol=1e-11)
            ours, polynomial = along(ours, direction), along(polynomial, direction)


def test_cofactors_survive_an_underflowing_determinant():
    assert_allclose(ut.grad(np.linalg.det)(np.diag([1e-200, 3e-200])), np.diag([3e-200, 1e-200]))


def test_a_singular_matrix_that_is_left_out_gives_no_nan(mode):
    def loss(a):
        sign, logarithm = np.linalg.slogdet(a)
        return np.where(sign != 0, logarithm, 0).sum()

    assert_array_equal(ut.grad(loss)(np.stack([np.zeros((2, 2)), 2 * np.eye(2)])), [np.zeros((2, 2)), np.eye(2) / 2])


@pytest.mark.parametrize("order", [None, 1, 3, 1.5, np.inf])
@pytest.mark.parametrize("dtype", [float, complex])
def test_norms_have_slope_zero_at_zero(order, dtype):
    for power in 1, 2:
        gradient = ut.grad(lambda x, power=power: np.linalg.norm(x, order) ** power)(np.zeros(3, dtype))
        assert_array_equal(gradient, 0)


@pytest.mark.parametrize("basis", [np.eye(4), ROTATION], ids=["exact", "rounded"])
class TestRepeatedValues:
    """The matrix has the eigenvalues, and singular values, 1, 1, 3 and 5."""

    @pytest.fixture
    def a(self, basis):
        return basis * [1.0, 1.0, 3.0, 5.0] @ basis.T

    def test_symmetric_function_of_the_values(self, a):
        for values in lambda a: np.linalg.eigvalsh((a + a.T) / 2), np.linalg.svdvals, np.linalg.eigvals:
            gradient = ut.grad(lambda a, values=values: np.log(values(a)).sum().real)(a)
            assert_allclose(gradient, np.linalg.inv(a), atol=1e-12)

    @pytest.mark.parametrize("columns", [slice(3, 4), slice(0, 2), slice(0, 3)])
    def test_projector_on_whole_eigenspaces(self, a, columns):
        def by_eigh(a):
            v = np.linalg.eigh(a).eigenvectors[:, columns]
            return np.sum(v @ v.T * WEIGHTS)

        def by_svd(a):
            u = np.linalg.svd(a).U[:, ::-1][:, columns]
            return np.sum(u @ u.T * WEIGHTS)

        for loss in by_eigh, by_svd:
            assert_allclose(ut.grad(loss)(a), differences(loss, a), atol=1e-7)

    def test_polar_factor(self, a):
        def loss(a):
            u, _, vh = np.linalg.svd(a)
            return np.sum(u @ vh * WEIGHTS)

        assert_allclose(ut.grad(loss)(a), differences(loss, a), atol=1e-7)

    def test_hessian_of_the_largest_eigenvalue(self, a, basis):
        # Second-order perturbation theory: 2 sum_j (v_j' E v)^2 / (w - w_j).
        direction = WEIGHTS + WEIGHTS.T
        couplings = basis[:, :3].T @ direction @ basis[:, 3]
        second = along(along(lambda a: np.linalg.eigvalsh(a)[-1], direction), direction)(a)
        assert_allclose(second, 2 * np.sum(couplings**2 / [4, 4, 2]))


def test_what_cotangents_cannot_tell_is_nan_and_not_wrong():
    def rebuilt(a):
        w, v = np.linalg.eigh(a)
        return np.sum(v * np.log(w) @ v.T * WEIGHTS)

    def one_of_a_null_space(a):
        return np.linalg.svd(a).Vh[-1] @ WEIGHTS[3]

    assert np.isnan(ut.grad(rebuilt)(np.eye(4))).any()
    assert np.isnan(ut.grad(one_of_a_null_space)(WEIGHTS[:2])).all()


@pytest.mark.parametrize("values", [np.linalg.eigvalsh, np.linalg.svdvals, lambda a: np.linalg.eigvals(a).real])
def test_a_hessian_across_a_repeated_value_is_nan_even_where_the_values_stand_still(values):
    direction = np.array([[0.0, 1.0], [1.0, 0.0]])
    for loss in lambda a: np.log(values(a)).sum(), lambda a: np.sum((values(a) - 1) ** 2), lambda a: values(a).var():
        assert np.isnan(ut.grad(along(loss, direction))(np.eye(2))).any()
    assert_allclose(ut.jvp(lambda a: np.log(values(a)).sum(), (np.eye(2),), (direction + np.eye(2),))[1], 2)


def test_other_points_without_a_usable_rule_are_nan():
    def entry_of_a_root(a):
        w, v = np.linalg.eigh(a)
        return (v * np.sqrt(w) @ v.T)[1, 0]

    def squares(a):
        return np.sum(np.linalg.svdvals(a) ** 2)

    assert np.isnan(ut.grad(entry_of_a_root)(np.eye(2))).any()
    assert np.isnan(ut.grad(lambda a: np.linalg.eigvals(a).prod().real)(np.array([[1.0, 1.0], [0.0, 1.0]]))).any()
    assert np.isnan(ut.grad(along(squares, np.eye(3, 2, -1)))(np.eye(3, 2) * [1, 0])).any()
    assert np.isnan(ut.grad(np.linalg.det)(np.diag([np.inf, 1, 1]))).any()


def test_leading_eigenpair_beside_repeated_zeros():
    def loss(a):
        w, v = np.linalg.eigh(a)
        return w[-1] * np.sum(np.outer(v[:, -1], v[:, -1]) * WEIGHTS)

    a = np.diag([0.0, 0.0, 1.0, 3.0])
    assert_allclose(ut.grad(loss)(a), differences(loss, a), atol=1e-7)


def test_the_order_of_a_norm_has_a_gradient_at_its_special_values_too():
    # |(1, 1)|_p = 2^(1/p).
    for p in 1.0, 2.0:
        slope = ut.grad(lambda p: unp.linalg.norm(np.ones(2), p))(p)
        assert slope == pytest.approx(-(2 ** (1 / p)) * np.log(2) / p**2)


def test_a_norm_that_underflows_has_slope_zero():
    assert_array_equal(ut.grad(np.linalg.norm)(np.full(2, 1e-30, np.float32)), 0)


B = np.array([1.0, -2.0, 0.5])
OF_ONE_TRIANGLE = {
    "cholesky": np.linalg.cholesky,
    "upper cholesky": lambda a: np.linalg.cholesky(a, upper=True),
    "complex cholesky": lambda a: np.linalg.cholesky(a + 0.2j * np.tril(a, -1)).imag,
    "eigvalsh": np.linalg.eigvalsh,
    "cho_factor": lambda a: scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), B),
    "pos": lambda a: scipy.linalg.solve(a, B, assume_a="pos"),
    "lower pos": lambda a: scipy.linalg.solve(a, B, lower=True, assume_a="pos"),
    "sym": lambda a: scipy.linalg.solve(a, B, assume_a="sym"),
    "generalised": lambda a: scipy.linalg.eigvalsh(np.diag(B), a),
    "logpdf": lambda a: scipy.stats.multivariate_normal.logpdf(B, cov=a),
    "allow_singular": lambda a: scipy.stats.multivariate_normal.logpdf(B, cov=a, allow_singular=True),
    "entropy": lambda a: scipy.stats.multivariate_normal(cov=a).entropy(),
}


@pytest.mark.parametrize("name", OF_ONE_TRIANGLE)
def test_the_gradient_lies_in_the_triangle_that_is_read(name):
    a = np.array([[3.0, 0.2, -0.7], [0.5, 2.0, 0.1], [0.3, -0.4, 4.0]])

    def loss(a):
        return np.sum(np.sin(OF_ONE_TRIANGLE[name](a)))

    assert_allclose(ut.grad(loss)(a), numeric_gradient(loss, a), atol=1e-8)


def test_the_drop_in_shares_the_gradient_between_the_triangles():
    a, inverse = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([[3, -1], [-1, 2]]) / 5
    normal = undertow.autograd.scipy.stats.multivariate_normal
    for log_determinant in (
        lambda a: 2 * np.log(undertow.autograd.numpy.linalg.cholesky(a).diagonal()).sum(),
        lambda a: -2 * normal.logpdf(np.zeros(2), np.zeros(2), a),
        lambda a: 2 * normal.entropy(np.zeros(2), cov=a),
    ):
        assert_allclose(undertow.autograd.grad(log_determinant)(a), inverse)


@pytest.mark.parametrize(
    "failing",
    [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, np.ones(2))],
    ids=["inv", "chol", "solve"],
)
def test_a_failure_is_raised_at_its_line_and_can_be_caught(failing, mode):
    def loss(a):
        square = a * a
        try:
            failing(square)
        except np.linalg.LinAlgError as error:
            assert traceback.extract_tb(error.__traceback__)[0].line == "failing(square)"
            return square.sum()
        raise AssertionError("A singular matrix went through.")

    assert_array_equal(ut.grad(loss)(np.ones((2, 2))), 2)


def test_nan_that_numpy_lets_through_is_no_error():
    assert np.isnan(np.linalg.solve(ut.asarray(np.eye(2)), [np.nan, 1.0])[0])


def test_one_program_serves_sizes_that_change(mode):
    def loss(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        q, r = np.linalg.qr(a)
        spectrum = np.fft.irfft(np.fft.rfft(a) ** 2, a.shape[1])
        return np.sum((u * s**2 @ vh + q @ r**3 + spectrum) ** 2) + np.sum(np.convolve(a[0], a[:, 0], "valid") ** 2)

    for shape in (4, 3), (5, 2), (6, 4), (4, 4), (3, 5), (2, 6), (3, 3):
        a = np.random.default_rng(2).normal(size=shape)
        assert_allclose(ut.grad(loss)(a), differences(loss, a), rtol=1e-5, atol=1e-4)


def test_least_squares_leaves_a_small_residual_however_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 40), 16)
    b = a @ np.ones(16)
    assert_allclose(a @ np.linalg.lstsq(ut.asarray(a), b)[0], b, rtol=1e-12)
    assert np.linalg.lstsq(ut.asarray(np.diag([1, 1e-9]), np.float32), np.ones(2, np.float32))[2] == 2


def test_a_leading_zero_that_is_differentiated_keeps_its_gradient():
    # (p0 x + p1)(x + 1) at x = 2.
    gradient = ut.grad(lambda p: np.polyval(np.polymul(p, [1.0, 1.0]), 2.0))(np.array([0.0, 5.0]))
    assert_array_equal(gradient, [6, 3])


def test_the_modules_accept_lists_of_arrays():
    assert ut.grad(lambda x: unp.linalg.norm([x, 4.0]))(3.0) == pytest.approx(0.6)
    assert ut.grad(lambda x: unp.fft.fft([x, 2 * x])[1].real)(3.0) == -1
    assert type(unp.linalg.inv(np.eye(2))) is np.ndarray
    assert unp.linalg.LinAlgError is np.linalg.LinAlgError


def test_frequencies_depend_on_the_spacing():
    assert_allclose(unp.fft.fftfreq(5, 0.1), np.fft.fftfreq(5, 0.1))
    assert unp.fft.rfftfreq(4, dtype=np.float32).dtype == np.float32
    assert ut.grad(lambda d: unp.fft.rfftfreq(4, d)[-1])(2.0) == -1 / 8


STACKED = {
    "solve": lambda a: np.linalg.solve(a, WEIGHTS[0]),
    "solve_for": lambda a: np.linalg.solve(np.stack([WEIGHTS, ROTATION]), a),
    "det": np.linalg.det,
    "cholesky": lambda a: np.linalg.cholesky(a @ a.T),
    "eigh": lambda a: abs(np.linalg.eigh(a).eigenvectors),
    "eigvals": lambda a: abs(np.linalg.eigvals(a)),
    "svd": lambda a: abs(np.linalg.svd(a[:3]).Vh),
    "lstsq": lambda a: np.linalg.lstsq(a[:, :2], a[0])[0],
    "lu_solve": lambda a: linalg.lu_solve(linalg.lu_factor(a), WEIGHTS[0]),
    "fft": lambda a: np.fft.irfft2(np.fft.rfft2(a) ** 2),
    "convolve": lambda a: np.convolve(a[0], WEIGHTS[0, :3]) + np.convolve(a[1], a[2, :3]),
    "einsum": lambda a: np.einsum("ii,ij,jk->k", a, a, WEIGHTS),
}


@pytest.mark.parametrize("name", STACKED)
def test_vmap_of_a_gradient(name):
    def loss(a):
        return np.sum(np.sin(STACKED[name](a)))

    stack = np.random.default_rng(3).normal(size=(5, 4, 4))
    with ut.config(compile="off"):
        assert_allclose(ut.vmap(ut.grad(loss))(stack), [differences(loss, a) for a in stack], rtol=1e-4, atol=1e-5)
