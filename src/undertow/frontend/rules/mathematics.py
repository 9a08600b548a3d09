"""`math`, `cmath` and `statistics`. Each function gives a Python number, and raises outside its domain."""

from __future__ import annotations

import cmath
import math
import operator
import statistics
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array, holds_array, wrap
from undertow.arrays.dispatch import TABLE
from undertow.arrays.numbers import as_number, is_followed, is_not_finite, number, on_numbers
from undertow.arrays.ops import UFUNC_OPS
from undertow.frontend import contents, operators, shortcuts
from undertow.frontend.calls import replaces
from undertow.frontend.kinds import PLAIN
from undertow.frontend.protocols import consumed
from undertow.frontend.rules.conversions import as_complex, as_float
from undertow.recording.transcripts import happens, is_unknown

Rule = Callable[..., Any]


def _special(name: str) -> Rule:
    def call(x: Any) -> Any:
        import scipy.special  # it is slow to import, and few programs need it

        return getattr(scipy.special, name)(x)

    return call


def _logarithm(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _remainder(x: Any, y: Any) -> Any:
    return x - np.rint(x / y) * y


def _hypot(*coordinates: Any) -> Any:
    return reduce(np.hypot, coordinates[1:], abs(coordinates[0]))


def _modf(x: Any) -> tuple[Any, ...]:
    return tuple(map(as_number, np.modf(x)))


def _frexp(x: Any) -> tuple[Any, ...]:
    return tuple(map(as_number, np.frexp(x)))


def _ufunc(name: str) -> Any:
    return getattr(np, "arc" + name[1:] if name.startswith(("aco", "asi", "ata")) else name)


def _by_ufunc(name: str) -> Rule:
    return TABLE.find(_ufunc(name)) or _ufunc(name)


_BOTH = ["acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "exp", "log10", "sin", "sinh", "sqrt", "tan"]
_BOTH += ["tanh"]
_REAL = ["atan2", "cbrt", "copysign", "degrees", "exp2", "expm1", "fabs", "fmod", "log1p", "log2", "radians"]
_MATH: dict[str, Rule] = {name: _by_ufunc(name) for name in (*_BOTH, *_REAL, "nextafter")} | {
    "log": _logarithm,
    "pow": np.power,
    "hypot": _hypot,
    "remainder": _remainder,
    "fma": lambda x, y, z: x * y + z,
    "modf": _modf,
    "frexp": _frexp,
    "lgamma": _special("gammaln"),
    **{name: _special(name) for name in ("erf", "erfc", "gamma")},
}
_CMATH: dict[str, Rule] = {name: _by_ufunc(name) for name in _BOTH} | {
    "log": _logarithm,
    "phase": np.angle,
    "polar": lambda z: (as_number(abs(z)), as_number(np.angle(z))),
}
# These raise for no argument, so their results need not be computed at once.
_TOTAL = {"asinh", "atan", "atan2", "cbrt", "copysign", "degrees", "erf", "erfc", "fabs", "hypot", "radians", "tanh"}


def _enter(original: Rule, rule: Rule, convert: Rule, can_fail: bool = True, ufunc: np.ufunc | None = None) -> None:
    """`ufunc` is the same function, for one count of real arguments."""

    def function(*arguments: Any, **keywords: Any) -> Any:
        given = [x if type(x) is int or _is_ready(x, convert) else convert(x) for x in map(_unless_text, arguments)]
        if not holds_array(given):
            return original(*given, **keywords)
        result = rule(*[wrap(x._value) if isinstance(x, Array) else x for x in given], **keywords)
        if type(result) is tuple:
            return result
        if can_fail and happens(result._value, is_not_finite):
            on_numbers(original, *given)
        return number(result._value)

    op = UFUNC_OPS[ufunc] if ufunc else None
    quick = op and ufunc and shortcuts.mathematical(original, op, ufunc.nin, can_fail, function)
    replaces(original)(quick or shortcuts.plainly(original, function))


def _unless_text(x: Any) -> Any:
    if isinstance(x, str | bytes):
        raise TypeError(f"must be real number, not {type(x).__name__}")
    return x


def _is_ready(x: Any, convert: Rule) -> bool:
    return type(x) is Array and convert is as_float and x.dtype == float and not x.shape and is_followed(x._value)


for _name, _rule in _MATH.items():
    if hasattr(math, _name):
        _same = _ufunc(_name) if _name in (*_BOTH, *_REAL, "log", "pow", "hypot") else None
        _enter(getattr(math, _name), _rule, as_float, _name not in _TOTAL, _same)
for _name, _rule in _CMATH.items():
    _enter(getattr(cmath, _name), _rule, as_complex)
_enter(cmath.rect, lambda r, phi: r * np.exp(1j * phi), as_float)
_enter(math.ldexp, np.ldexp, lambda x: contents.plain(x) if np.result_type(x).kind in "iu" else as_float(x))


def _inspecting(original: Rule) -> None:
    def function(*arguments: Any, **keywords: Any) -> Any:
        return original(*contents.plain(arguments), **contents.plain(keywords))

    replaces(original)(shortcuts.discrete(original, function))


for _module in math, cmath:
    for _name in "isclose", "isfinite", "isinf", "isnan", "ulp":
        if hasattr(_module, _name):
            _inspecting(getattr(_module, _name))


def _rounding(original: Rule) -> None:
    @replaces(original)
    @partial(shortcuts.discrete, original)
    def function(x: Any, /) -> Any:
        return original(x if isinstance(x, Array) and x.dtype == float and not x.shape else contents.plain(x))


for _rule in math.floor, math.ceil:
    _rounding(_rule)
_inspecting(math.trunc)


def _listed(iterable: Any) -> list[Any]:
    return contents.resolved(list(consumed(iterable)))


@replaces(math.fsum)
def fsum(iterable: Any, /) -> Any:
    terms = _listed(iterable)
    if not contents.is_traced(terms):
        return math.fsum(terms)
    total = as_array(list(map(as_float, terms))).sum()
    if not is_unknown(total._value):
        # The value is the exact one, and the gradient that of any sum.
        exact, found = math.fsum(contents.plain(terms)), contents.plain(total)
        total = total - found + exact if math.isfinite(found) else total
    return number(total._value)


_times = partial(operators.binary, operator.mul)


@replaces(math.prod)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    factors = _listed(iterable)
    is_plain = PLAIN.issuperset(map(type, [start, *factors]))
    return math.prod(factors, start=start) if is_plain else reduce(_times, factors, start)


@replaces(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    p, q = _listed(p), _listed(q)
    if not contents.is_traced([p, q]) or len(p) != len(q):
        return math.dist(*contents.plain([p, q]))
    return number(_hypot(*(as_array(as_float(x) - as_float(y)) for x, y in zip(p, q)))._value)


def _moment(original: Rule, rule: Rule) -> None:
    """`statistics` computes these in exact fractions."""

    @replaces(original)
    def function(data: Any, *others: Any, **keywords: Any) -> Any:
        data = _listed(data)
        if not contents.is_traced([data, others, keywords]):
            return original(data, *others, **keywords)
        original([0.0] * len(data))  # it raises if there are too few
        return number(rule(as_array(list(map(as_float, data))), *others, *keywords.values())._value)


def _variance(lost: int) -> Rule:
    return lambda x, centre=None: ((x - (x.mean() if centre is None else centre)) ** 2).sum() / (len(x) - lost)


_moment(statistics.mean, lambda x: x.mean())
_moment(statistics.variance, _variance(1))
_moment(statistics.pvariance, _variance(0))
_moment(statistics.stdev, lambda *given: np.sqrt(_variance(1)(*given)))
_moment(statistics.pstdev, lambda *given: np.sqrt(_variance(0)(*given)))


if _sumprod := getattr(math, "sumprod", None):  # since Python 3.12

    @replaces(_sumprod)
    def sumprod(p: Any, q: Any, /) -> Any:
        p, q = _listed(p), _listed(q)
        if not holds_array([p, q]) or len(p) != len(q):
            return _sumprod(*contents.plain([p, q]))  # type: ignore[misc]
        return sum(map(_times, p, q))
