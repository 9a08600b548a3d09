"""Derivatives that exist where a step on the way to them has none, or is out of range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut

SQUARES = {"**": lambda r: r**2, "square": np.square, "*": lambda r: r * r}
TWO = 2 * np.eye(3)
# Each with the Hessian of its square, which is a quadratic form.
ROOTS = {
    "norm": (np.linalg.norm, TWO),
    "norms of rows": (lambda x: np.linalg.norm(x[:, None], axis=1, keepdims=True), TWO),
    "Frobenius": (lambda x: np.linalg.norm(x[None], "fro"), TWO),
    "complex norm": (lambda x: np.linalg.norm(x * (1 + 1j)), 2 * TWO),
    "sqrt": (lambda x: np.sqrt(np.sum(x * x)), TWO),
    "power": (lambda x: (x @ x) ** 0.5, TWO),
    "abs": (np.abs, TWO),
    "complex abs": (lambda x: abs(x[0] + 2j * x[1]), np.diag([2, 8, 0])),
    "hypot": (lambda x: np.hypot(x[0], x[1:]), np.diag([4, 2, 2])),
    "std": (np.std, (TWO - 2 / 3) / 3),
}


@pytest.mark.parametrize("name", ROOTS)
def test_the_square_of_a_root_is_smooth_at_zero(name):
    root, hessian = ROOTS[name]
    with ut.config(compile="off"):
        for square in SQUARES.values():

            def loss(x, square=square):
                return np.sum(square(root(x)))

            assert_array_equal(ut.grad(loss)(np.zeros(3)), 0)
            for x in np.zeros(3), np.array([1.0, -2.0, 0.5]):
                assert_allclose(ut.grad(loss)(x), hessian @ x, atol=1e-15)
                assert_allclose(ut.hessian(loss)(x), hessian, atol=1e-15)


def test_a_ridge_penalty_has_its_curvature_at_the_start(mode):
    product = ut.hvp(lambda w: np.sum(np.exp(w)) + 3 * np.linalg.norm(w) ** 2, (np.zeros(2),), (np.array([1.0, 2.0]),))
    assert_allclose(product, [7, 14])


def test_no_end_of_a_block_parts_a_root_from_its_square():
    def loss(x):
        total, r = 0.0, x[0] * 0
        r.item()  # so that a block begins at the square, and would end on coming back to it
        for _ in range(31):
            total, r = total + r**2, np.linalg.norm(x)
        return total

    with ut.config(compile="off"):
        assert_allclose(ut.hessian(loss)(np.zeros(2)), 60 * np.eye(2))


def test_the_square_of_a_square_root_has_slope_one_where_it_is_defined():
    assert_array_equal(ut.grad(lambda t: np.sum(np.sqrt(t) ** 2))(np.array([-1.0, 0, 4])), [np.nan, 1, 1])


@pytest.mark.parametrize(
    ("function", "hessian"),
    [
        (np.prod, [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
        (lambda x: np.sum(x ** np.array([2.0, 1.0, 0.0])), np.diag([2, 0, 0])),
        (lambda x: np.sum(np.where(x > 1, np.log(x), x * x)), np.diag([2, 2, -1 / 9])),
        (lambda x: np.linalg.norm(x[:2]) ** 3, np.zeros((3, 3))),
    ],
    ids=["prod", "powers", "where", "cube"],
)
def test_other_hessians_at_zeros(function, hessian):
    assert_allclose(ut.hessian(function)(np.array([0.0, 0.0, 3.0])), hessian)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e30), (np.float64, 1e200)])
def test_the_square_of_a_divisor_may_be_out_of_range(dtype, size, mode):
    x = np.array([size, 1 / size], dtype)
    for inverse in lambda x: 1 / x, np.reciprocal:
        assert_allclose(ut.grad(lambda x, inverse=inverse: np.sum(np.log(inverse(x))))(x), -1 / x, rtol=1e-6)
    assert_allclose(ut.hvp(lambda x: np.sum(x * np.log(x)), (x,), (np.ones_like(x),)), 1 / x, rtol=1e-6)
