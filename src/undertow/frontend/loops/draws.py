"""The methods of `Generator` and `RandomState`. Each draws as NumPy does, in the same order: the stream is one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.frontend.loops import arrays, functions, indexing, making, scalars
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.values import NONE, Items, NotTaken, Outside, Scalar, Value
from undertow.ir import DType, Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import FLOAT, INT

_MAX_MEAN = 1e15  # of a Poisson distribution, well below what NumPy refuses
_INVALID = "a distribution is given a parameter that it refuses"


def _drawn(
    t: Context, parameters: Sequence[Value], size: Value, dtype: DType, one: Callable[..., Var], is_numpy: bool = False
) -> Value:
    """`one` makes a draw from an element of each parameter. A single draw is a Python number unless it `is_numpy`."""
    given = [functions.operand(t, x) for x in parameters]
    shape = arrays.broadcast(t, list(map(arrays.shape_of, given)))
    if not indexing.is_none(size):
        shape, own = making.shape_in(t, size), shape
        if len(own) > len(shape):
            raise NotTaken("parameters with more axes than the size of the draw")
        for x in given:
            arrays.fitted(t, x, shape)
    elif not shape:
        return t.element(one(*(x.var for x in given)), is_numpy)
    return arrays.made(t, shape, dtype, lambda indices: one(*(arrays.at(t, x, indices) for x in given)))


def _sample(t: Context, generator: Outside, name: str, dtype: DType = FLOAT, *parameters: Var) -> Var:
    if t.type_of(generator) is np.random.RandomState and name == "standard_exponential":
        rest = t.build.apply(e.subtract, 1.0, _sample(t, generator, "standard_uniform"))
        return t.build.apply(e.negative, t.build.apply(e.log, rest))
    if t.type_of(generator) is np.random.RandomState and name == "standard_normal":
        name = "paired_normal"
    return t.build.draw(dtype, t.inputs.sampler(name), t.inputs.bit_generator(generator), *parameters)


def _scaled(t: Context, generator: Outside, name: str, scale: Var) -> Var:
    build, scale = t.build, t.build.cast(scale, FLOAT)
    is_valid = build.apply(
        e.bitwise_and, build.apply(e.isfinite, scale), build.apply(e.invert, build.apply(e.signbit, scale))
    )
    build.check(is_valid, _INVALID)
    return build.apply(e.multiply, scale, _sample(t, generator, name))


def _standard(name: str) -> Callable[..., Value]:
    return lambda t, generator, size=NONE: _drawn(t, [], size, FLOAT, lambda: _sample(t, generator, name))


def _or(t: Context, given: Value | None, default: float) -> Value:
    return scalars.literal(t, default) if given is None else given


def _normal(t: Context, generator: Outside, loc: Any = None, scale: Any = None, size: Value = NONE) -> Value:
    def one(mean: Var, deviation: Var) -> Var:
        return t.build.apply(e.add, t.build.cast(mean, FLOAT), _scaled(t, generator, "standard_normal", deviation))

    return _drawn(t, [_or(t, loc, 0.0), _or(t, scale, 1.0)], size, FLOAT, one)


def _lognormal(t: Context, generator: Outside, mean: Any = None, sigma: Any = None, size: Value = NONE) -> Value:
    found = functions.call_ufunc(np.exp, t, _normal(t, generator, mean, sigma, size))
    return functions.as_float(t, found) if isinstance(found, Scalar) else found


def _uniform(t: Context, generator: Outside, low: Any = None, high: Any = None, size: Value = NONE) -> Value:
    def one(*bounds: Var) -> Var:
        start, stop = (t.build.cast(x, FLOAT) for x in bounds)
        width = t.build.apply(e.subtract, stop, start)
        return t.build.apply(e.add, start, _scaled(t, generator, "standard_uniform", width))

    return _drawn(t, [_or(t, low, 0.0), _or(t, high, 1.0)], size, FLOAT, one)


def _exponential(t: Context, generator: Outside, scale: Any = None, size: Value = NONE) -> Value:
    return _drawn(t, [_or(t, scale, 1.0)], size, FLOAT, lambda x: _scaled(t, generator, "standard_exponential", x))


def _poisson(t: Context, generator: Outside, lam: Any = None, size: Value = NONE) -> Value:
    def one(mean: Var) -> Var:
        build, mean = t.build, t.build.cast(mean, FLOAT)
        build.check(build.apply(e.greater_equal, mean, 0), _INVALID)
        build.check(build.apply(e.less, mean, _MAX_MEAN), _INVALID)
        return _sample(t, generator, "poisson", INT, mean)

    return _drawn(t, [_or(t, lam, 1.0)], size, INT, one)


def _integers(t: Context, generator: Outside, low: Value, high: Value = NONE, size: Value = NONE) -> Value:
    bounds = (t.integer(0), low) if indexing.is_none(high) else (low, high)

    def one(start: Var, stop: Var) -> Var:
        build = t.build
        build.check(build.apply(e.less, start, stop), _INVALID)
        span, unmasked = build.apply(e.subtract, build.apply(e.subtract, stop, start), 1), build.constant(0)
        return _sample(t, generator, "bounded_uint64", INT, start, span, unmasked, unmasked)

    return _drawn(t, [scalars.index_in(t, x, "a bound of integers") for x in bounds], size, INT, one, is_numpy=True)


def _of_lengths(name: str) -> Callable[..., Value]:
    return lambda t, generator, *lengths: _standard(name)(t, generator, Items(lengths) if lengths else NONE)


_COMMON: dict[str, Callable[..., Value]] = {
    "random": _standard("standard_uniform"),
    "standard_normal": _standard("standard_normal"),
    "standard_exponential": _standard("standard_exponential"),
} | {each.__name__[1:]: each for each in (_normal, _lognormal, _uniform, _exponential, _poisson)}
_OF_RANDOM_STATE = {
    "rand": _of_lengths("standard_uniform"),
    "randn": _of_lengths("standard_normal"),
    "random_sample": _standard("standard_uniform"),
}
METHODS: dict[Any, dict[str, Callable[..., Value]]] = {
    np.random.Generator: _COMMON | {"integers": _integers},
    np.random.RandomState: _COMMON | _OF_RANDOM_STATE,
}
