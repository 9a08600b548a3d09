"""`custom_vjp` and `checkpoint`."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut

X = np.array([0.5, -1.0, 2.0])


def ruled(function, forward, backward, **keywords):
    function = ut.custom_vjp(function, **keywords)
    function.defvjp(forward, backward)
    return function


# Its rule is deliberately not its derivative, so that a test can tell which was used.
clipped = ruled(lambda x: x, lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))


def test_the_rule_is_used_and_only_for_gradients(mode):
    assert clipped(X) is X
    assert_allclose(ut.grad(lambda x: np.sum(clipped(x) ** 2 / 2 + x))(X), [1.5, 0, 2])


def test_each_example_has_its_own_cotangent():
    weights = np.array([0.5, 3.0, 4.0])
    assert ut.grad(lambda k: ut.vmap(lambda w: w * clipped(k + 0 * w))(weights).sum())(1.0) == 2.5
    shared = ruled(lambda k, w: k, lambda k, w: (k, w), lambda w, g: (g * w, None))
    assert ut.grad(lambda k: ut.vmap(lambda w: shared(k, w))(weights).sum())(1.0) == 7.5


def test_containers_keywords_and_fixed_arguments():
    def function(activation, params, k=2.0):
        return {"y": activation(params["x"]) * k, "count": 3, "unused": params["z"]}

    def backward(activation, residuals, g):
        assert activation is np.sin and g["unused"] == 0
        return {"x": g["y"] * residuals, "z": None}, 10.0

    function = ruled(function, lambda *a: (function(*a), a[2]), backward, nondiff_argnums=(0,))
    params = {"x": X.astype(np.float32), "z": 1.0}
    found, of_k = ut.grad(lambda p, k: function(np.sin, p, k=k)["y"].sum(), (0, 1))(params, 3.0)
    assert_allclose(found["x"], np.full(3, 3, np.float32), strict=True)
    assert found["z"] == 0 and of_k == 10
    assert ut.grad(lambda p: function(np.sin, p)["y"].sum())(params)["x"].tolist() == [2.0] * 3


def test_rules_may_leave_undertow():
    def forward(x):
        return (np.sqrt(np.frombuffer(np.float64(x).tobytes())[0]),) * 2

    root = ruled(np.sqrt, forward, lambda y, g: (np.asarray(g) / (2 * y),))
    assert ut.value_and_grad(root)(4.0) == (2.0, 0.25)
    with pytest.raises(ut.GradientError):
        ut.grad(ut.grad(root))(4.0)


def test_residuals_are_as_they_were():
    def backward(residuals, g):
        x, buffer = residuals
        x *= buffer
        return g * x, None

    product = ruled(lambda x, b: x * x * b / 2, lambda x, b: (x * x * b / 2, (x, b)), backward)

    def function(x):
        buffer = np.full(3, 2.0)
        y = product(x, buffer)
        buffer[:] = x[:] = 0
        return y

    _, pullback = ut.vjp(function, X)
    for _ in range(2):
        assert_allclose(pullback(np.ones(3))[0], 2 * X)


def test_closures_and_fixed_arguments_keep_their_gradient():
    def function(x, k, m):
        scaled = ruled(
            lambda m, x: k * m * x, lambda m, x: (k * m * x, None), lambda m, _, g: (g * 7,), nondiff_argnums=[0]
        )
        return scaled(m, x) + scaled(m, 1.0)

    assert ut.grad(function, (0, 1, 2))(2.0, 3.0, 5.0) == (7.0, 15.0, 9.0)
    assert ut.grad(lambda k: ut.value_and_grad(function)(2.0, k, 5.0)[0])(3.0) == 15.0
    with pytest.raises(ut.GradientError, match="mixed derivative"):
        ut.grad(ut.grad(function, 1))(2.0, 3.0, 5.0)


@pytest.mark.parametrize(
    ("forward", "backward", "error", "message"),
    [
        (lambda x: x, None, TypeError, "must return a pair"),
        (lambda x: (x, None), lambda _, g: g, TypeError, "tuple of 1 cotangents"),
        (lambda x: (x, None), lambda _, g: (g[0],), ValueError, r"cotangent of shape \(3,\)"),
        (lambda x: (x, None), lambda _, g: ({"x": g},), TypeError, "got dict"),
    ],
)
def test_bad_rules(forward, backward, error, message):
    with pytest.raises(error, match=message):
        ut.grad(lambda x: ruled(np.sin, forward, backward)(x).sum())(X)


def test_a_missing_rule():
    with pytest.raises(TypeError, match="defvjp"):
        ut.custom_vjp(np.sin)(X)


def test_checkpoint_repeats_operations_and_not_python(mode):
    def network(wrapper, x, weights):
        random, buffer = np.random.default_rng(0), np.empty(3)
        for w in weights:
            buffer[:] = random.normal(size=3)

            def layer(h):
                h = np.tanh(h * w + buffer) * random.uniform(size=3)  # noqa: B023
                return clipped(h * 3) if h[0] > 0 else np.sin(h)

            x = wrapper(layer)(x)
        return np.sum(x)

    expected = ut.grad(network, (1, 2))(lambda f: f, X, [0.5, 1.5, -1.0])
    _, pullback = ut.vjp(lambda x, weights: network(ut.checkpoint, x, weights), X, [0.5, 1.5, -1.0])
    for _ in range(2):
        assert_allclose(np.hstack(pullback(1.0)), np.hstack(expected), rtol=1e-12)
    assert np.all(expected[1])


def test_checkpoint_passes_on_writes_and_errors():
    def function(x):
        y = x.copy()

        @ut.checkpoint
        def failing():
            y[0] = np.exp(x[1])
            raise KeyError

        with pytest.raises(KeyError):
            failing()
        return np.sum(y * y)

    assert_allclose(ut.grad(function)(X), [0, 2 * np.exp(-2) - 2, 4])


def peak_arrays(function, size=20_000):
    """The most memory that the gradient takes at once, in arrays."""
    x = np.linspace(0, 1, size)
    gradient = ut.grad(lambda x: np.sum(function(x)))
    gradient(x)
    tracemalloc.start()
    try:
        gradient(x)
        return tracemalloc.get_traced_memory()[1] / x.nbytes
    finally:
        tracemalloc.stop()


def test_checkpoint_saves_memory():
    def repeated(function, times):
        def composed(x):
            for _ in range(times):
                x = function(x)
            return x

        return composed

    nested = np.sin
    for _ in range(4):
        nested = ut.checkpoint(repeated(nested, 4))
    with ut.config(compile="off"):
        assert peak_arrays(repeated(np.sin, 256)) > 250
        assert peak_arrays(repeated(ut.checkpoint(repeated(np.sin, 16)), 16)) < 50
        assert peak_arrays(nested) < 30


def double(x):
    x *= 2
    return x


doubled = ruled(double, lambda x: (doubled(x), None), lambda _, g: (2 * g,))


@pytest.mark.parametrize("function", [doubled, ut.checkpoint(double)])
def test_a_write_to_an_argument_that_is_returned_has_a_gradient(function):
    def loss(x):
        y = x * 1
        function(y[1:])[0] = 0
        function(y)
        return np.sum(y**2)

    factors = np.array([4, 0, 16])
    value, gradient = ut.value_and_grad(loss)(X)
    assert value == np.sum(factors * X**2)
    assert_allclose(gradient, 2 * factors * X)
    assert_allclose(ut.hessian(loss)(X), np.diag(2 * factors))


def total(x, work):
    work["squares"][:] = x * x
    work["last"] = x[0]
    work["calls"] += 1
    return np.sum(work["squares"])


@pytest.mark.parametrize("make", [np.zeros, lambda n: ut.asarray(np.zeros(n))])
def test_any_other_write_has_its_value_and_refuses_a_gradient(make):
    function = ruled(total, lambda x, work: (total(x, work), x), lambda x, g: (2 * g * x, None))

    def loss(x, use):
        work = {"squares": make(3), "calls": 0}
        result = function(x, work) + function(x, work)
        assert work["calls"] == 2 and work["last"] == X[0] and np.array_equal(work["squares"], X * X)
        return result + use(work)

    assert_allclose(ut.grad(loss)(X, lambda _: 0), 4 * X)
    for use in (lambda work: work["squares"][0], lambda work: work["last"]):
        with pytest.raises(ut.GradientError, match="written to an argument"):
            ut.grad(loss)(X, use)


def test_checkpoint_passes_on_changes_to_a_dict():
    def loss(x):
        work = {"squares": np.zeros(3), "calls": 0}
        for _ in range(2):
            ut.checkpoint(total)(x, work)
        return work["calls"] * work["last"] + work["squares"][1]

    assert_allclose(ut.grad(loss)(X), [2, 2 * X[1], 0])


def test_a_write_to_overlapping_arguments_is_refused():
    function = ruled(np.add, lambda x, y: (double(x) + y, None), lambda _, g: (g, g))
    with pytest.raises(ut.GradientError, match="overlaps another"):
        ut.grad(lambda x: function(x[1:], x[:-1]).sum())(X)


def test_jvp_refuses_a_rule_that_branches_on_its_cotangent():
    def iterated(_, g):
        u = 0 * g
        while abs(u - 2 * g) > 1e-12:
            u = u / 2 + g
        return (u,)

    with pytest.raises(ut.GradientError, match="must not branch"):
        ut.jvp(ruled(np.sin, lambda x: (2 * x, None), iterated), (1.0,), (1.0,))
    absolute = ruled(np.abs, lambda x: (abs(x), x), lambda x, g: (g if x > 0 else -g,))
    assert ut.jvp(absolute, (-1.0,), (3.0,)) == (1, -3)
