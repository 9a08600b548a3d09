"""Where a slope of 0 meets an infinite one, a derivative is right or NaN. Expected values are derived on paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import undertow as ut

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def uncut(x):
    return x


def cut(x):
    """Reading a value ends its block."""
    str(x)
    return x


def forward(function, x):
    return np.array([ut.jvp(function, (x,), (direction,))[1] for direction in np.eye(len(x))])


def assert_right_or_nan(found, expected):
    assert_allclose(np.where(np.isnan(found), expected, found), expected, atol=1e-12)


def matern(r):
    return (1 + r + r * r / 3) * np.exp(-r)


def stored(x):
    work = np.zeros(4)
    work[1:3] = x
    return work


# Each with its true gradient at [0, 1]. `c` may end the block.
LIMITS = {
    "cos": (lambda x, c: np.sum(np.cos(c(np.sqrt(x)))), [-0.5, -np.sin(1) / 2]),
    "scaled square": (lambda x, c: np.sum(c(c(np.sqrt(x)) / 2) ** 2), [0.25, 0.25]),
    "product": (lambda x, c: np.sum(c(0.5 * np.sqrt(x)) * np.sqrt(x)), [0.5, 0.5]),
    "cancelling": (lambda x, c: np.sum(c(1 + (r := np.sqrt(x))) * c(np.exp(-r))), [-0.5, -0.5 / np.e]),
    "dot": (lambda x, c: c(np.sqrt(x)) @ np.sqrt(x), [1, 1]),
    "after a product": (lambda x, c: np.cos(c(np.array([2.0, 0.0]) @ np.sqrt(x))), [-2, 0]),
    "broadcast": (lambda x, c: np.sum(np.cos(c(np.sqrt(x[0]) * np.arange(3.0)))), [-2.5, 0]),
    "stored": (lambda x, c: np.cos(c(stored(np.sqrt(x)))[1]), [-0.5, 0]),
    "gathered": (lambda x, c: np.sum(np.cos(c(np.sqrt(x)[[0, 0]]))), [-1, 0]),
    "summed up": (lambda x, c: np.cos(c(np.cumsum(np.sqrt(x)))[0]), [-0.5, 0]),
    "complex": (lambda x, c: np.cos(c(np.sqrt(x[0]) * 1j)).real, [0.5, 0]),
    "powers": (lambda x, c: np.sum(c(x**0.2) ** 5), [1, 1]),
    "cbrt": (lambda x, c: np.sum(c(np.cbrt(x)) ** 3), [1, 1]),
    "fourth root": (lambda x, c: np.sum(c(np.sqrt(np.sqrt(x)) / 1) ** 4), [1, 1]),
    "hypot": (lambda x, c: np.sum(c(np.hypot(np.sqrt(x), x)) ** 2), [1, 3]),
    "arccos": (lambda x, c: np.sum(c(np.arccos(x[1])) ** 2), [0, -2]),
    "logsumexp": (lambda x, c: special.logsumexp(c(np.log(x))), [1, 1]),
    "logaddexp": (lambda x, c: np.logaddexp(*c(np.log(x))), [1, 1]),
    "exp of log": (lambda x, c: np.sum(np.exp(c(c(np.log(x)) + 1))), [np.e, np.e]),
    "expit of logit": (lambda x, c: special.expit(c(special.logit(x[0]))), [1, 0]),
    "in parallel": (lambda x, c: 1 / c(np.sum(c(1 / x))), [1, 0]),
    "arctan": (lambda x, c: np.arctan(c(1 / x[0])), [-1, 0]),
    "negative power": (lambda x, c: 1 / (1 + c(x[0] ** np.float64(-1.0))), [1, 0]),
    "overflow": (lambda x, c: np.sum(np.log(1 + c(np.exp(x + 800)))), [1, 1]),
    "overflow in log1p": (lambda x, c: np.sum(np.log1p(c(np.exp(x + 800)))), [1, 1]),
    "overflow in a square": (lambda x, c: np.sqrt(1 + c((x[0] + 1e200) ** 2)), [1, 0]),
}
# The value is infinite here, though the formula's is not.
UNDERFLOWS = {
    "exp": (lambda x, c: np.sum(np.log(c(np.exp(x - 800)))), [1, 1]),
    "logistic": (lambda x, c: np.sum(np.log(c(1 / (1 + c(np.exp(800 - x)))))), [1, 1]),
    "expit": (lambda x, c: np.sum(np.log(c(special.expit(x - 800)))), [1, 1]),
    "likelihood": (lambda x, c: np.log(c(np.prod(np.full(9, 1e-60) * (1 + x[0])))), [9, 0]),
}

DOSES = np.array([0.0, 1.0])
APART = np.array([[0.0, 1.0], [1.0, 0.0]])
# These have to be right. Each with its gradient at [0, 1].
EXACT = {
    "square": (lambda x, c: np.sum(c(np.sqrt(x)) ** 2), [1, 1]),
    "square of an element": (lambda x, c: c(c(np.sqrt(x))[0]) ** 2, [1, 0]),
    "cube": (lambda x, c: np.sum(c(np.sqrt(x)) ** 3), [0, 1.5]),
    "higher power": (lambda x, c: np.sum(c(np.sqrt(x)) ** 2.5), [0, 1.25]),
    "scaled cube": (lambda x, c: np.sum(c(c(2 * np.sqrt(x)) ** 2) * np.sqrt(x)), [0, 6]),
    "scaled powers": (lambda x, c: np.sum(c(2 * np.sqrt(x)) ** 4 + (2 * np.sqrt(x)) ** 5), [0, 112]),
    "x sqrt x": (lambda x, c: np.sum(x * c(np.sqrt(x))), [0, 1.5]),
    "where": (lambda x, c: np.sum(-np.cos(c(np.where(x > 0, c(-np.log(x)), 0)))), [0, 0]),
    "weights": (lambda x, c: np.sum(c(np.cos(c(np.sqrt(x)))) * DOSES), [0, -np.sin(1) / 2]),
    "weights in a product": (lambda x, c: DOSES @ c(np.sqrt(x)), [0, 0.5]),
    "broadcast weights": (lambda x, c: np.sum(c(np.sqrt(x)) * np.tile(DOSES, (3, 1))), [0, 1.5]),
    "index": (lambda x, c: -c(np.sqrt(x) + 1)[1], [0, -0.5]),
    "indices": (lambda x, c: np.sum(c(np.sqrt(x) + 1)[[1, 1]]), [0, 1]),
    "overwritten": (lambda x, c: np.sum(c(np.concatenate([[0], stored(np.sqrt(x))[2:]]))), [0, 0.5]),
    "max": (lambda x, c: np.max(c(np.sqrt(x))), [0, 0.5]),
    "xlogy": (lambda x, c: np.sum(special.xlogy(DOSES, c(x))), [0, 1]),
    "essential": (lambda x, c: np.sum(np.exp(c(-1 / x))), [0, 1 / np.e]),
    "ndtr": (lambda x, c: special.ndtr(c(1 / np.sqrt(x[0]))), [0, 0]),
    "sigmoid": (lambda x, c: np.sum(1 / (1 + c(np.exp(800 - x)))), [0, 0]),
    "root of a tail": (lambda x, c: np.sum(np.sqrt(c(np.exp(x - 800)))), [0, 0]),
    "fixed weight": (lambda x, c: special.logsumexp(c(np.log(DOSES) + np.log(x + 1))), [0, 0.5]),
    "Hill": (lambda x, c: np.sum(1 / (1 + c((x[1] / DOSES) ** (x[0] + 0.5)))), [0, -0.125]),
    "log-logistic": (lambda x, c: np.sum(special.expit(c((x[0] + 2) * (np.log(DOSES) - np.log(x[1]))))), [0, -0.5]),
    "diagonal": (lambda x, c: np.sum(matern(c(np.sqrt(APART / x[1] ** 2)))), [0, 4 / 3 / np.e]),
    "length by dot": (lambda x, c: np.cos(c(np.sqrt((x - DOSES) @ (x - DOSES)))), [0, 0]),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_right_or_nan_wherever_blocks_end(name):
    function, expected = LIMITS[name]
    with ut.config(compile="off"):
        for derivative in lambda f, x: ut.grad(f)(x), forward:
            whole, parted = (derivative(lambda x, c=c: function(x, c), DOSES) for c in (uncut, cut))
            assert_right_or_nan(whole, expected)
            assert_array_equal(whole, parted)


@pytest.mark.parametrize("name", UNDERFLOWS)
def test_an_underflow_does_not_hide_behind_a_slope_of_zero(name):
    function, expected = UNDERFLOWS[name]
    for c in uncut, cut:
        assert_right_or_nan(ut.grad(function)(DOSES, c), expected)


@pytest.mark.parametrize("name", EXACT)
def test_what_does_not_count_gives_no_nan_wherever_blocks_end(name):
    function, expected = EXACT[name]
    with ut.config(compile="off"):
        for c in uncut, cut:
            assert_allclose(ut.grad(function)(DOSES, c), expected, atol=1e-12)
            assert_allclose(forward(lambda x, c=c: function(x, c), DOSES), expected, atol=1e-12)


@pytest.mark.parametrize("c", [uncut, cut])
def test_machine_code_agrees(c):
    cases = LIMITS | UNDERFLOWS | EXACT
    gradient = ut.grad(lambda xs: sum(function(xs[name], c) for name, (function, _) in cases.items()))
    with ut.config(compile="now"):
        found = gradient(dict.fromkeys(cases, DOSES))
    for name, (_, expected) in cases.items():
        assert_allclose(
            np.where(np.isnan(found[name]) & (name not in EXACT), expected, found[name]),
            expected,
            0,
            1e-12,
            err_msg=name,
        )


@pytest.mark.parametrize("wrap", [ut.jit, ut.checkpoint, lambda f: lambda x: ut.vmap(f)(x[:, None])[:, 0]])
def test_another_transform_between_the_two_changes_nothing(wrap):
    root = wrap(np.sqrt)
    for _ in range(3):
        assert_allclose(ut.grad(lambda x: np.sum(root(x) ** 2))(DOSES), [1, 1])
        assert_allclose(ut.grad(lambda x: root(x)[1])(DOSES), [0, 0.5])
        assert_right_or_nan(ut.grad(lambda x: np.sum(np.cos(root(x))))(DOSES)[0], -0.5)


def test_zeros_from_outside_do_not_count():
    assert_array_equal(ut.jacobian(np.sqrt)(DOSES), [[np.inf, 0], [0, 0.5]])
    assert_array_equal(ut.vjp(np.log, DOSES)[1](DOSES)[0], [0, 1])
    last = ut.custom_vjp(lambda x: x[1])
    last.defvjp(lambda x: (x[1], None), lambda _, g: (g * DOSES,))
    assert_array_equal(ut.grad(lambda x: last(np.sqrt(x)))(DOSES), [0, 0.5])


@pytest.mark.parametrize(
    "length",
    [np.linalg.norm, lambda x: np.sqrt(x @ x), lambda x: np.hypot(*x), lambda x: abs(x[0] + 1j * x[1])],
    ids=["norm", "dot", "hypot", "abs"],
)
def test_the_curvature_of_a_function_of_a_length_is_right_or_nan(length):
    with ut.config(compile="off"):
        for radial, curvature in (matern, -1 / 3), (np.cos, -1), (lambda r: 0.5 * r * r, 1):
            for c in uncut, cut:

                def function(x, radial=radial, c=c):
                    return radial(c(length(x)))

                assert_array_equal(ut.grad(function)(np.zeros(2)), 0)
                assert_right_or_nan(ut.hessian(function)(np.zeros(2)), curvature * np.eye(2))
        assert_allclose(ut.hessian(lambda x: cut(length(x)) ** 2)(np.zeros(2)), 2 * np.eye(2))


@pytest.mark.parametrize(
    "distances",
    [
        lambda x: np.linalg.norm(x[:, None] - x, axis=-1),
        lambda x: np.sqrt(np.sum((x[:, None] - x) ** 2, -1)),
        lambda x: np.sqrt(np.maximum(np.sum(x * x, 1)[:, None] + np.sum(x * x, 1) - 2 * x @ x.T, 0)),
        lambda x: np.sqrt(np.clip(np.sum(x * x, 1)[:, None] + np.sum(x * x, 1) - 2 * x @ x.T, 0, None)),
    ],
    ids=["norm", "sqrt", "maximum", "clip"],
)
def test_the_diagonal_of_a_kernel_spoils_no_derivative_in_its_parameters(distances):
    points, y = np.array([[0.0, 1.0], [2.0, 0.5], [1.0, -1.0]]), np.array([1.0, -1.0, 0.5])

    def likelihood(logs):
        factor = np.linalg.cholesky(np.exp(logs[2]) * matern(distances(points * np.exp(logs[:2]))) + np.eye(3))
        return np.sum(np.linalg.solve(factor, y) ** 2) + np.log(factor.diagonal()).sum()

    def exact(logs):
        scaled = points * np.exp(logs[:2])
        apart = np.sqrt(np.sum((scaled[:, None] - scaled) ** 2, -1))
        kernel = np.exp(logs[2]) * matern(apart) + np.eye(3)
        return y @ np.linalg.solve(kernel, y) + np.linalg.slogdet(kernel)[1] / 2

    steps = 1e-4 * np.eye(3)
    curvature = [[exact(a + b) - exact(a - b) - exact(b - a) + exact(-a - b) for a in steps] for b in steps]
    with ut.config(compile="off"):
        assert_allclose(ut.grad(likelihood)(np.zeros(3)), [(exact(a) - exact(-a)) / 2e-4 for a in steps], atol=1e-7)
        assert_allclose(ut.hessian(likelihood)(np.zeros(3)), np.array(curvature) / 4e-8, atol=1e-6)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(5, 3, 1), (37, 21, 19), (400, 390, 385)])
@pytest.mark.parametrize("gap", [np.nan, np.inf])
def test_a_missing_row_does_not_reach_the_gradient_of_a_product(rows, inner, columns, gap, mode):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(rows, inner)), rng.normal(size=(inner, columns)) / inner
    x[1], x[-1, 0] = gap, gap
    is_whole = np.isfinite(x).all(1)
    expected = x[is_whole].T @ np.cos(x[is_whole] @ w)
    assert_allclose(ut.grad(lambda w: np.nansum(np.sin(x @ w)))(w), expected, atol=1e-10)
    twice = ut.grad(lambda w: sum(np.sum(np.where(is_whole, np.sin(w.T @ x.T), 0)) for _ in range(2)))
    assert_allclose(twice(w), 2 * expected, atol=1e-10)
    assert not np.isfinite(ut.grad(lambda w: np.sum(x @ w))(w)).any()


def test_a_missing_row_does_not_reach_second_derivatives():
    x = np.array([[1.0, 2.0], [np.nan, 1.0], [3.0, -1.0]])
    assert_allclose(ut.hessian(lambda w: np.nansum((x @ w) ** 2))(np.ones(2)), 2 * x[::2].T @ x[::2])


@pytest.mark.parametrize(
    "function",
    [lambda r: complex(2, r).imag, lambda r: np.sign(np.sqrt(r) + 1j * (1 / r - 2)).imag],
    ids=["complex", "sign"],
)
def test_a_rule_that_ignores_the_real_part_of_a_cotangent_passes_the_imaginary_one(function):
    def loss(x):
        for _ in range(3):
            inverse = 1 / x
            str(inverse)  # which ends the block
            x = x + function(inverse)
        return x

    assert ut.grad(loss)(2.0) == pytest.approx((loss(2 + 1e-6) - loss(2 - 1e-6)) / 2e-6)
