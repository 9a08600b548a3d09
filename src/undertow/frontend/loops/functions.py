"""The table of the functions that a region can hold, with the operators, the ufuncs and Python's own functions.

Each takes the context and abstract values. `making`, `reductions` and `methods` enter the rest.
"""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import UnionType
from typing import Any, TypeVar

import numpy as np

from undertow.frontend.loops import arrays, control, indexing, scalars, sequences
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.values import (
    NONE,
    Formula,
    Items,
    Known,
    NotTaken,
    Roster,
    Scalar,
    Tensor,
    Value,
    described,
)
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import BOOL, COMPLEX, FLOAT

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Value]] = {range: sequences.of_range, len: sequences.length, **sequences.COMBINERS}


def translates(*functions: Any) -> Callable[[F], F]:
    def enter(translation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, translation))
        return translation

    return enter


def number(value: Value) -> Scalar:
    if not isinstance(value, Scalar):
        raise NotTaken(f"{described(value)} in place of a number")
    return value


def operand(t: Context, value: Value) -> Any:
    return arrays.operand(t, sequences.opened(t, value))


def array(t: Context, value: Value) -> Tensor | Formula:
    found = operand(t, value)
    if isinstance(found, Scalar):
        raise NotTaken("an array without axes")
    return found


def truth(t: Context, value: Value) -> Var:
    if isinstance(value, Known) and (value.thing is None or type(value.thing) is str):
        return t.flag(bool(value.thing))
    if isinstance(value, Items | Roster) or t.type_of(value) in (list, tuple):
        return t.build.cast(sequences.length(t, value).var, BOOL)
    return scalars.truth(t, number(value))


def operated(t: Context, function: Any, *operands: Value) -> Value:
    """A function of `operator`."""
    if all(isinstance(x, Scalar) for x in operands) and function in scalars.UFUNCS:
        return scalars.by_ufunc(t, scalars.UFUNCS[function], operands, is_operator=True)  # type: ignore[arg-type]
    if all(isinstance(x, Known) for x in operands) and function in (operator.eq, operator.ne):
        return scalars.literal(t, bool(function(*(t.known(x, "an operand") for x in operands))))
    if function is operator.or_ and all(isinstance(getattr(x, "thing", None), type | UnionType) for x in operands):
        return Known(function(*(t.known(x, "a class") for x in operands)))
    if function is operator.add and all(isinstance(x, Items) and x.kind is tuple for x in operands):
        return Items(operands[0].items + operands[1].items)  # type: ignore[union-attr]
    if not any(arrays.is_array(x) for x in operands):
        raise NotTaken(f"arithmetic on {' and '.join(map(described, operands))}")
    given = [sequences.opened(t, x) for x in operands]
    return (
        arrays.product(t, *given)
        if function is operator.matmul
        else arrays.by_ufunc(t, scalars.UFUNCS[function], given)
    )


def updated(t: Context, target: Value, result: Any) -> Value:
    """Store the result of a ufunc, as `out=` does."""
    arrays.check_writable(target)
    assert isinstance(target, Tensor)
    if not np.can_cast(result.dtype, target.dtype, "same_kind") or len(arrays.shape_of(result)) > len(target.shape):
        raise NotTaken("a result that does not fit the array that it is stored in")
    arrays.assign(t, target, result)
    return target


def call_ufunc(ufunc: np.ufunc, t: Context, *given: Value, out: Value = NONE) -> Value:
    if len(given) == ufunc.nin + 1:
        *given, out = given  # type: ignore[assignment]
    if len(given) != ufunc.nin:
        raise NotTaken(f"{ufunc.__name__} of {len(given)} arguments")
    operands = [sequences.opened(t, x) for x in given]
    result = arrays.product(t, *operands) if ufunc is np.matmul else arrays.by_ufunc(t, ufunc, operands)
    return result if indexing.is_none(out) else updated(t, out, result)


# Python's own

_function: Any
FUNCTIONS[abs] = lambda t, x: operated(t, operator.abs, x)
FUNCTIONS[pow] = lambda t, base, exp: operated(t, operator.pow, base, exp)
FUNCTIONS[divmod] = lambda t, x, y: Items((operated(t, operator.floordiv, x, y), operated(t, operator.mod, x, y)))
FUNCTIONS[bool] = lambda t, x: t.element(truth(t, x), is_numpy=False)
FUNCTIONS[int] = lambda t, x: scalars.whole(t, number(x))
FUNCTIONS[np.int64] = lambda t, x: replace(scalars.whole(t, number(x)), is_numpy=t.flag(True))
for _function, _rounding in (round, e.rint), (math.floor, e.floor), (math.ceil, e.ceil), (math.trunc, e.trunc):
    FUNCTIONS[_function] = partial(lambda rounding, t, x: scalars.whole(t, number(x), rounding), _rounding)
for _function in np.float64, np.float32:
    FUNCTIONS[_function] = partial(lambda kind, t, x: t.element(t.build.cast(number(x).var, np.dtype(kind))), _function)


@translates(float)
def as_float(t: Context, x: Value) -> Scalar:
    if isinstance(x, Known) and x.thing in ("inf", "-inf", "nan"):
        return scalars.literal(t, float(x.thing))
    return t.element(t.build.cast(number(x).var, FLOAT), is_numpy=False)


@translates(tuple)
def as_tuple(t: Context, sequence: Value) -> Items:
    found = sequences.as_items(t, sequence) or sequences.listed(t, tuple, sequence)
    if not isinstance(found, Items):
        raise NotTaken("a tuple of any length")
    return Items(found.items)


def extreme_of_two(t: Context, function: Any, best: Value, other: Value) -> Value:
    """One step of `min` or `max`, which keep the first of equals."""
    beats = operated(t, operator.lt if function is min else operator.gt, number(other), number(best))
    return control.chosen(t, truth(t, beats), lambda: other, lambda: best)


def _of_math(ufunc: np.ufunc, t: Context, *given: Value) -> Value:
    if len(given) != ufunc.nin:
        raise NotTaken(f"math's {ufunc.__name__} of {len(given)} arguments")
    result = scalars.by_ufunc(t, ufunc, [as_float(t, x) for x in given])
    if result.dtype == FLOAT and ufunc not in (np.fabs, np.copysign):
        scalars.check_finite(t, result.var, t.flag(False), "a function of math's is outside its domain")
    return replace(result, is_numpy=t.flag(False))


_SAME_NAMES = "exp expm1 log log1p log2 log10 sqrt cbrt sin cos tan sinh cosh tanh hypot fabs copysign fmod isnan isinf"
for _name in (*_SAME_NAMES.split(), "isfinite", "exp2", "degrees", "radians"):
    FUNCTIONS[getattr(math, _name)] = partial(_of_math, getattr(np, _name))
for _name in "sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh":
    FUNCTIONS[getattr(math, f"a{_name}")] = partial(_of_math, getattr(np, f"arc{_name}"))
FUNCTIONS[math.pow] = partial(_of_math, np.power)


def _special(name: str, t: Context, x: Value) -> Value:
    import scipy.special  # it is slow to import, and few programs need it

    return _of_math(getattr(scipy.special, name), t, x)


for _function, _name in (math.erf, "erf"), (math.erfc, "erfc"), (math.lgamma, "gammaln"):
    FUNCTIONS[_function] = partial(_special, _name)


# Complex numbers


@translates(complex)
def as_complex(t: Context, real: Value, imag: Value | None = None) -> Scalar:
    if imag is None:
        return t.element(t.build.cast(number(real).var, COMPLEX), is_numpy=False)
    return t.element(t.build.apply(e.make_complex, as_float(t, real).var, as_float(t, imag).var), is_numpy=False)


def _of_cmath(ufunc: np.ufunc, t: Context, z: Value) -> Value:
    return replace(scalars.by_ufunc(t, ufunc, [as_complex(t, z)]), is_numpy=t.flag(False))


@translates(np.angle)
def angle(t: Context, z: Value) -> Value:
    given = arrays.stored(t, operand(t, z))
    return arrays.by_ufunc(t, np.arctan2, [arrays.part_of(t, given, position) for position in (1, 0)])


def conjugate(t: Context, z: Value) -> Value:
    found = arrays.by_ufunc(t, np.conjugate, [z]) if operand(t, z).dtype == COMPLEX else z
    return replace(found, is_numpy=number(z).is_numpy) if isinstance(found, Scalar) else found


for _name in "exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh":
    FUNCTIONS[getattr(cmath, _name)] = partial(_of_cmath, getattr(np, _name))
FUNCTIONS[cmath.phase] = lambda t, z: as_float(t, angle(t, as_complex(t, z)))
FUNCTIONS[np.complex128] = lambda t, z: t.element(as_complex(t, z).var)
FUNCTIONS[np.real] = lambda t, val: arrays.part_of(t, operand(t, val), 0)
FUNCTIONS[np.imag] = lambda t, val: arrays.part_of(t, operand(t, val), 1)
