"""How the tests of the front end judge a program: by what it does without a transform."""

import numpy as np
from numpy.testing import assert_allclose

import undertow as ut
from differences import numeric_gradient

X = np.array([0.3, 0.7, 1.1, 1.9])


def check(function, x=X):
    """The value is NumPy's and the gradient that of NumPy's values, on a first call and on a second."""
    expected = function(x.copy()), numeric_gradient(function, x)
    for _ in range(2):
        value, gradient = ut.value_and_grad(function)(x)
        assert_allclose(value, expected[0], rtol=1e-7)
        assert_allclose(gradient, expected[1], rtol=2e-5, atol=1e-7)


def check_other_transforms(function, x=X, is_straight=True):
    """`is_straight`: the program takes no branch on a value, so that it can be mapped."""
    gradient, direction = numeric_gradient(function, x), np.linspace(1, 2, x.size)
    close = {"rtol": 1e-4, "atol": 1e-6}
    assert_allclose(ut.jvp(function, (x,), (direction,))[1], gradient @ direction, **close)
    curvature = (ut.grad(function)(x + 1e-6 * direction) - ut.grad(function)(x - 1e-6 * direction)) / 2e-6
    assert_allclose(ut.hessian(function)(x) @ direction, curvature, **close)
    assert_allclose(ut.grad(ut.checkpoint(function))(x), gradient, **close)
    if is_straight:
        batch = np.stack([x, x * 1.01])
        assert_allclose(ut.vmap(function)(batch), [function(row.copy()) for row in batch], rtol=1e-7)
        assert_allclose(ut.vmap(ut.grad(function))(batch)[0], gradient, **close)


def programs(namespace):
    """The functions of a test module whose one parameter is `x`."""
    return {
        name: function
        for name, function in namespace.items()
        if getattr(function, "__module__", None) == namespace["__name__"] and not name.startswith(("_", "test"))
        if hasattr(function, "__code__") and function.__code__.co_varnames[: function.__code__.co_argcount] == ("x",)
    }


def unreadable(text, **names):
    """The function `f` of some text, for which Python keeps no source."""
    namespace = {"np": np, "ut": ut, **names}
    exec(text, namespace)
    return namespace["f"]
