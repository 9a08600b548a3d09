"""What a program is given: its arguments, and its globals for NumPy and for Undertow."""

import math
from contextlib import suppress
from functools import lru_cache

import numpy as np

import undertow as ut
from fuzz import helpers

ARRAYS = ("a", "b", "c", "d", "e")  # differentiated
EXTRAS = ("data", "rows", "s", "k")  # a plain ndarray, indices, a Python float and a Python int


@lru_cache(maxsize=256)
def _drawn(turn, n, m):
    rng = np.random.default_rng([turn, n, m])
    shapes = (n, m), (n, m), (m, m), (m,), (n, 3, m), (n, m)
    rows = rng.integers(-min(n, m), min(n, m), 5) if n else np.arange(0)
    return [rng.standard_normal(shape) for shape in shapes], rows


def arguments(turn, n, m, dtype):
    """New arrays, by name. All the values change from turn to turn."""
    arrays, rows = _drawn(turn, n, m)
    values = *(x.astype(dtype) for x in arrays), rows.copy(), 0.7 + turn / 7, (turn + 1) % 3
    return dict(zip(ARRAYS + EXTRAS, values, strict=True))


def _complex_step(mode, function, x):
    """The derivative of an analytic elementwise function, with no cancellation."""
    return (function(x + np.complex128(1e-30j)).imag * 1e30).astype(x.dtype)


def _slope(mode, function, x):
    if mode == "grad":
        return ut.grad(lambda t: np.sum(function(t)))(x)
    if mode == "jvp":
        return ut.jvp(function, (x,), (np.ones_like(x),))[1].astype(x.dtype)
    result, pullback = ut.vjp(function, x)
    return pullback(np.ones_like(result))[0]


def _softplus(x):
    return np.logaddexp(x, 0)


_with_rule = ut.custom_vjp(_softplus)
_with_rule.defvjp(lambda x: (_with_rule(x), x), lambda x, g: (g * (np.tanh(x / 2) + 1) / 2,))

_SHARED = {"np": np, "math": math, "helpers": helpers, "suppress": suppress, "single": np.float32}
ON_NUMPY = _SHARED | {
    "slope": _complex_step,
    "mapped": lambda function, x: np.stack([function(row) for row in x]).copy(),
    "softplus": lambda x: _softplus(x).copy(),
    "checkpoint": lambda function: function,
}
ON_UNDERTOW = _SHARED | {
    "slope": _slope,
    "mapped": lambda function, x: ut.vmap(function)(x).copy(),
    "softplus": lambda x: _with_rule(x).copy(),
    "checkpoint": ut.checkpoint,
}
