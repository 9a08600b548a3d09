"""Every transform inside every other, against the same composition made of loops and finite differences.

Each transform is dressed as a map from functions to functions, all from three numbers to three numbers.
"""

import itertools

import numpy as np
import pytest

import undertow as ut
from undertow.arrays import bases

X = np.array([0.3, -0.6, 0.9])
V = np.array([0.5, -1.0, 0.25])
ROWS = np.array([[0.1, 0.2, -0.3], [-0.2, 0.0, 0.4]])
MATRIX = np.array([[0.2, -0.5, 0.1], [0.4, 0.3, -0.2], [-0.1, 0.6, 0.5]])


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(bases, "_MIN_BATCH", 2)


def base(x):
    y = np.tanh(MATRIX @ x) * x[::-1]
    y[1] += np.sum(np.sin(x[np.array([0, 2, 2])]))
    return y


def along(f, x, v, h=1e-2):
    steps = {1: 45, 2: -9, 3: 1}
    return sum(weight * (f(x + k * h * v) - f(x - k * h * v)) for k, weight in steps.items()) / (60 * h)


def pulled(f, x, v):
    return np.array([along(f, x, e) @ v for e in np.eye(3)])


def with_own_rule(f):
    ruled = ut.custom_vjp(f)
    ruled.defvjp(lambda x: (ruled(x), x), lambda x, g: ut.vjp(f, x)[1](g))
    return ruled


def with_closure_in_rule(f):
    def outer(x):
        ruled = ut.custom_vjp(lambda y: f(y) * x)
        ruled.defvjp(lambda y: (f(y) * x, y), lambda y, g: ut.vjp(f, y)[1](g * x))
        return ruled(x * 0.5)

    return outer


def curvature(f, x):
    return along(lambda y: pulled(f, y, V), x, x)


# By name: the transform, its reference, and the order of the derivative that it takes.
TRANSFORMS = {
    "grad": (lambda f: ut.grad(lambda x: f(x) @ V), lambda f: lambda x: pulled(f, x, V), 1),
    "vjp": (lambda f: lambda x: ut.vjp(f, x)[1](x)[0], lambda f: lambda x: pulled(f, x, x), 1),
    "jvp": (lambda f: lambda x: ut.jvp(f, (x,), (x * V,))[1], lambda f: lambda x: along(f, x, x * V), 1),
    "jacobian": (lambda f: lambda x: ut.jacobian(f)(x) @ V, lambda f: lambda x: along(f, x, V), 1),
    "tall_jacobian": (
        lambda f: lambda x: ut.jacobian(lambda y: f(y)[:, None] * V)(x)[:, 0] @ x,
        lambda f: lambda x: along(f, x, x) * V[0],
        1,
    ),
    "hvp": (lambda f: lambda x: ut.hvp(lambda y: f(y) @ V, (x,), (x,)), lambda f: lambda x: curvature(f, x), 2),
    "hessian": (lambda f: lambda x: ut.hessian(lambda y: f(y) @ V)(x) @ x, lambda f: lambda x: curvature(f, x), 2),
    "vmap": (
        lambda f: lambda x: V[:2] @ ut.vmap(lambda row: f(row) * x)(x + ROWS),
        lambda f: lambda x: V[:2] @ np.array([f(row) * x for row in x + ROWS]),
        0,
    ),
    "checkpoint": (lambda f: lambda x: ut.checkpoint(lambda y: f(y) * x)(x), lambda f: lambda x: f(x) * x, 0),
    "custom_vjp": (with_own_rule, lambda f: f, 0),
    "closure": (with_closure_in_rule, lambda f: lambda x: f(x * 0.5) * x, 0),
}
TRIPLES = [
    names
    for names in itertools.product(["grad", "jvp", "jacobian", "vmap", "checkpoint", "custom_vjp"], repeat=3)
    if len(set(names)) == 3 and names[0] not in ("checkpoint", "custom_vjp")
]
DEEPER = [
    ("grad", "vmap", "vmap", "custom_vjp"),
    ("hessian", "vmap", "closure"),
    ("hessian", "checkpoint", "closure"),
    ("hessian", "checkpoint", "checkpoint"),
    ("grad", "closure", "grad", "checkpoint"),
    ("vmap", "grad", "vmap", "closure"),
    ("grad", "vmap", "grad", "vmap", "custom_vjp"),
    ("grad", "checkpoint", "vmap", "checkpoint", "grad", "closure"),
]


def check(names):
    function = reference = base
    for name in reversed(names):
        function, reference = TRANSFORMS[name][0](function), TRANSFORMS[name][1](reference)
    found, expected = function(X), reference(X)
    assert type(found) is np.ndarray
    order = sum(TRANSFORMS[name][2] for name in names)
    np.testing.assert_allclose(found, expected, atol=max(1e-8, 1e-14 * 100.0**order) * (1 + np.abs(expected).max()))


@pytest.mark.parametrize("names", [*itertools.product(TRANSFORMS, repeat=2), *TRIPLES, *DEEPER], ids="-".join)
def test_transforms_nest(names):
    with ut.config(compile="off"):
        check(names)


@pytest.mark.parametrize(
    "names", [("hessian", "checkpoint"), ("grad", "vmap", "custom_vjp"), ("vmap", "jvp")], ids="-".join
)
def test_transforms_nest_in_machine_code(names):
    with ut.config(compile="now"):
        check(names)
