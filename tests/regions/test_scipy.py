"""SciPy's small linear algebra inside compiled loops, against SciPy's values and their differences."""

import numpy as np
import pytest
from scipy import linalg, special

import undertow as ut
from differences import numeric_gradient
from regions.harness import compiling

RANDOM = np.random.default_rng(0)
# Its triangles differ, so that reading the wrong one shows.
POINT = 3 * np.eye(3) + RANDOM.uniform(-0.7, 0.7, (3, 3))
VECTOR, COLUMNS = RANDOM.normal(size=3), RANDOM.normal(size=(3, 2))
FACTOR = linalg.cho_factor(POINT)

CALLS = {
    "solve": lambda a: linalg.solve(a, a[0] * VECTOR),
    "solve_complex": lambda a: linalg.solve(a + 1j * a.T, COLUMNS),
    "solve_positive": lambda a: linalg.solve(a, COLUMNS, assume_a="pos"),
    "inv": lambda a: linalg.inv(a),
    "det": lambda a: linalg.det(a, check_finite=False),
    "norm": lambda a: linalg.norm(a, axis=0) + linalg.norm(a),
    "cholesky": lambda a: linalg.cholesky(a) + 2 * linalg.cholesky(a, lower=True),
    "cho_factor": lambda a: linalg.cho_factor(a)[0] + 2 * linalg.cho_factor(a, True)[0],
    "cho_solve": lambda a: linalg.cho_solve(linalg.cho_factor(a), a[:, :2]),
    "cho_solve_lower": lambda a: linalg.cho_solve((a, True), VECTOR),
    "cho_solve_with_a_given_factor": lambda a: linalg.cho_solve(FACTOR, a),
    "solve_triangular": lambda a: linalg.solve_triangular(a, COLUMNS),
    "solve_triangular_lower": lambda a: linalg.solve_triangular(a, a[0], lower=True, unit_diagonal=True),
    "solve_triangular_transposed": lambda a: linalg.solve_triangular(a, COLUMNS, "T", True),
    "solve_triangular_by_number": lambda a: linalg.solve_triangular(a * (1 + 2j), VECTOR, trans=1),
    "expm": lambda a: linalg.expm(a),
    "expm_small": lambda a: linalg.expm(0.05 * a),
    "expm_at_zero": lambda a: linalg.expm(a - POINT),
    "expm_complex": lambda a: linalg.expm(-20j * (a + a.T)),
    "log_softmax": lambda a: special.log_softmax(300 * a, axis=1) / 300,
}


def looping(call):
    def function(a):
        total = 0.0
        for k in range(3):
            result = np.ravel(call(a * (1 - 0.1 * k)) * np.ones(1))
            total += ((result * (1 + 0.5j)).real * np.cos(np.arange(len(result)))).sum()
        return total

    return function


@pytest.mark.parametrize("name", CALLS)
def test_a_call_runs_as_machine_code(name):
    function = looping(CALLS[name])
    with compiling() as outcomes:
        value, gradient = ut.value_and_grad(function)(POINT)
    assert set(outcomes) == {"ran"}
    np.testing.assert_allclose(value, function(POINT), rtol=1e-11)
    np.testing.assert_allclose(gradient, numeric_gradient(function, POINT), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.linalg.cholesky(a + 0.5j * (a - a.T)),
        lambda a: linalg.cho_solve(linalg.cho_factor(a + 0.5j * (a - a.T)), VECTOR),
        lambda a: linalg.solve_triangular(a * (1 + 2j), VECTOR, "C"),
        lambda a: linalg.solve(a, VECTOR, assume_a="sym"),
        lambda a: linalg.expm(-400 * a) + a,
    ],
)
def test_another_form_is_left_to_the_recorder(call):
    function = looping(call)
    with compiling() as outcomes:
        value, gradient = ut.value_and_grad(function)(POINT)
    assert "ran" not in outcomes
    np.testing.assert_allclose(value, function(POINT), rtol=1e-11)
    np.testing.assert_allclose(gradient, numeric_gradient(function, POINT), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda a: linalg.cho_factor(-a)[0], linalg.LinAlgError),
        (lambda a: linalg.solve_triangular(a * (1 - np.eye(3)), VECTOR), linalg.LinAlgError),
        (lambda a: linalg.solve(a, VECTOR * np.inf), ValueError),
        (lambda a: linalg.cho_solve((a, True), VECTOR[:2]), ValueError),
    ],
)
def test_bad_input_raises_what_scipy_does(call, error):
    with pytest.raises(error):
        looping(call)(POINT)
    with compiling(), pytest.raises(error):
        ut.grad(looping(call))(POINT)
