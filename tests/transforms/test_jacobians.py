"""`jvp`, `hvp`, `jacobian` and `hessian`, against derivatives worked out on paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from undertow.arrays import bases

X = np.array([0.5, -1.0, 2.0])
V = np.array([1.0, 2.0, -0.5])


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(bases, "_MIN_BATCH", 2)


def test_jvp_over_containers(mode):
    def function(params, k):
        return {"y": np.sin(params["x"]) * k, "same": params["x"], "flag": k > 0, "constant": 3.0}, ("aux", k * 2)

    result, tangent, aux = ut.jvp(function, ({"x": X}, 2.0), ({"x": V}, 0.5), has_aux=True)
    assert_allclose(result["y"], 2 * np.sin(X))
    assert_allclose(tangent["y"], 2 * np.cos(X) * V + 0.5 * np.sin(X))
    assert tangent["same"].tolist() == V.tolist() and not np.shares_memory(tangent["same"], V)
    assert tangent["flag"] == tangent["constant"] == 0
    assert aux == ("aux", 4.0) and type(aux[1]) is np.float64


def test_jvp_keeps_dtypes_and_kinds_of_array():
    assert ut.jvp(np.sin, (X.astype(np.float32),), (V,))[1].dtype == np.float32
    assert ut.jvp(np.square, (3,), (1,)) == (9.0, 6.0)
    assert isinstance(ut.jvp(np.sin, (X,), (ut.asarray(V),))[1], ut.Array)


def test_jvp_of_complex_functions():
    z, dz = 1 + 2j, 0.5 - 1j
    assert_allclose(ut.jvp(np.exp, (z,), (dz,))[1], np.exp(z) * dz)
    assert_allclose(ut.jvp(np.conj, (z,), (dz,))[1], np.conj(dz))
    assert_allclose(ut.jvp(lambda z: np.abs(z) ** 2, (z,), (dz,))[1], 2 * (np.conj(z) * dz).real)
    assert_allclose(ut.jvp(lambda t: np.exp(1j * t), (0.3,), (2.0,))[1], 2j * np.exp(0.3j))


def test_jvp_leaves_out_what_where_does():
    x = np.array([-1.0, 0.0, 4.0])
    assert ut.jvp(lambda x: np.where(x > 0, np.sqrt(x), x), (x,), (np.ones(3),))[1].tolist() == [1.0, 1.0, 0.25]


def test_hvp():
    def function(x, k):
        return k * np.sum(x**3)

    assert_allclose(ut.hvp(lambda x: function(x, 2.0), (X,), (V,)), 12 * X * V)
    of_x, of_k = ut.hvp(function, (X, 2.0), (V, 0.5))
    assert_allclose(of_x, 12 * X * V + 1.5 * X**2)
    assert_allclose(of_k, 3 * X**2 @ V)


@pytest.mark.parametrize("rows", [0, 1, 2, 40])
@pytest.mark.parametrize("limit", [1, 100, 1 << 22])
def test_jacobian_in_either_mode_and_any_batches(rows, limit, monkeypatch):
    monkeypatch.setattr(bases, "_MAX_ELEMENTS", limit)
    matrix = np.random.default_rng(0).normal(size=(rows, 3))
    found = ut.jacobian(lambda x: np.sin(matrix @ x))(X)
    assert_allclose(found, np.cos(matrix @ X)[:, None] * matrix, strict=True)


@pytest.mark.parametrize("repeats", [1, 20])
def test_jacobian_over_containers(repeats):
    def function(params, unused, k):
        return {"y": np.ones((repeats, 1)) * params["x"] * k, "n": k > 0}, "aux"

    found, aux = ut.jacobian(function, (0, 1, 2), has_aux=True)({"x": X.astype(np.float32)}, np.ones((2, 2)), 2)
    of_params, of_unused, of_k = found["y"]
    assert_allclose(of_params["x"], np.broadcast_to(2 * np.eye(3, dtype=np.float32), (repeats, 3, 3)), strict=True)
    assert_allclose(of_unused, np.zeros((repeats, 3, 2, 2)), strict=True)
    assert_allclose(of_k, np.broadcast_to(X, (repeats, 3)), strict=True)
    assert found["n"][2] == 0 and aux == "aux"


def test_hessian_over_containers(mode):
    calls = []

    def function(p):
        calls.append(p)
        return p["k"] ** 2 * np.sum(p["x"] ** 3), p["k"]

    found, aux = ut.hessian(function, has_aux=True)({"x": X, "k": 2.0})
    assert_allclose(found["x"]["x"], np.diag(24 * X))
    assert_allclose([found["x"]["k"], found["k"]["x"]], [12 * X**2] * 2)
    assert_allclose(found["k"]["k"], 2 * np.sum(X**3))
    assert aux == 2.0 and len(calls) == 1


def test_hessian_of_a_vector_and_of_a_linear_function():
    assert_allclose(ut.hessian(lambda x: x**3)(X), 6 * X[:, None, None] * np.eye(3) * np.eye(3)[:, None])
    assert_allclose(ut.hessian(np.sum)(X), np.zeros((3, 3)), strict=True)


def test_a_rule_that_reads_its_cotangent_is_looped():
    square = ut.custom_vjp(np.square)
    square.defvjp(lambda x: (x * x, x), lambda x, g: (2 * x * np.asarray(g) if g[1] == 0 else None,))
    assert_allclose(ut.jacobian(square)(X), np.diag(2 * X * [1, 0, 1]))


def test_argnums_may_be_numpy_integers():
    assert ut.grad(np.multiply, np.int64(1))(2.0, 3.0) == 2
    assert ut.jacobian(np.multiply, np.arange(2))(2.0, 3.0) == (3, 2)


def test_holomorphic_jacobian():
    z = X + 1j * V
    assert_allclose(ut.hessian(lambda z: np.sum(z**3), holomorphic=True)(z), np.diag(6 * z))
    assert_allclose(ut.jacobian(lambda z: np.abs(z) ** 2 * np.ones(5))(1 + 2j), [2 - 4j] * 5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ut.jvp(np.sin, X, V), TypeError, "as tuples"),
        (lambda: ut.jvp(np.sin, (X,), (V, V)), ValueError, "primals' structure"),
        (lambda: ut.jvp(np.sin, (X,), (1.0,)), ValueError, r"tangent of shape \(3,\)"),
        (lambda: ut.jvp(np.sin, (X,), (V * 1j,)), TypeError, "complex tangent"),
        (lambda: ut.vjp(np.sin, X)[1](V * 1j), TypeError, "complex cotangent"),
        (lambda: ut.hvp(np.sin, (X,), (V,)), TypeError, "real scalar"),
        (lambda: ut.jacobian(np.sin)(1j), TypeError, "holomorphic=True"),
        (lambda: ut.jacobian(np.sin, holomorphic=True)(1.0), TypeError, "expected complex"),
        (lambda: ut.hessian(X), TypeError, "expected a function"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
