"""The hooks for arithmetic, comparisons and formatting."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, partialmethod
from itertools import product
from types import FunctionType
from typing import Any

import numpy as np

from undertow.arrays import shadows
from undertow.arrays.array import Array, as_array, holds_array
from undertow.arrays.methods import Flat
from undertow.arrays.numbers import Number
from undertow.frontend import adapters, checking, contents, escapes, hooks, staleness, unhooked
from undertow.frontend.building import HOOKS, hook, quick_hook
from undertow.frontend.calls import callee
from undertow.frontend.classes import MISSING, bound, member, python_method
from undertow.frontend.contents import current
from undertow.frontend.kinds import BUILTINS, CHECKING, INERT, PLAIN, UNWATCHED
from undertow.frontend.operands import exposed, operand_for_numpy
from undertow.recording import loans
from undertow.recording.buffers import shadowed
from undertow.recording.recorder import THREAD

Operator = Callable[[Any, Any], Any]

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "** or pow()"}
_SYMBOLS |= {"matmul": "@", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_ORDERINGS = {"eq": ("==", "eq"), "ne": ("!=", "ne"), "lt": ("<", "gt"), "le": ("<=", "ge")}
_ORDERINGS |= {"gt": (">", "lt"), "ge": (">=", "le")}


def _function(name: str) -> Any:
    return getattr(operator, f"__{name}__")


# For each operator: its symbol, its method and the right operand's method.
BINARY = {_function(name): (symbol, f"__{name}__", f"__r{name}__") for name, symbol in _SYMBOLS.items()}
COMPARISONS = {_function(name): (sign, f"__{name}__", f"__{other}__") for name, (sign, other) in _ORDERINGS.items()}
_METHODS = BINARY | COMPARISONS | {divmod: ("divmod()", "__divmod__", "__rdivmod__")}
# For each in-place operator: its method, and the operator that serves if there is none.
IN_PLACE = {_function(f"i{name}"): (f"__i{name}__", _function(name)) for name in _SYMBOLS}
UNARY = {_function(name): f"__{name}__" for name in ("neg", "pos", "invert", "abs")}

_NUMPY_NAMES = {"sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide", "eq": "equal"}
_NUMPY_NAMES |= {"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor", "pos": "positive", "neg": "negative"}
_NUMPY_NAMES |= {"lshift": "left_shift", "rshift": "right_shift", "ne": "not_equal", "lt": "less", "gt": "greater"}
_NUMPY_NAMES |= {"le": "less_equal", "ge": "greater_equal"}
_UFUNCS = {f: getattr(np, _NUMPY_NAMES.get(f.__name__, f.__name__)) for f in (*_METHODS, *UNARY)}

_SEQUENCES = (list, tuple, str, bytes)
_NUMERICAL = (Array, np.ndarray, np.generic)
_CONCERNED = (*_NUMERICAL, list, tuple, dict, Flat, np.flatiter)

hook(contents.current)


def _own_method(kind: type, name: str) -> Any:
    """A method that has to be rewritten, or None."""
    return None if issubclass(kind, Array) else python_method(kind, name)


def _takes_ufuncs_over(thing: Any) -> bool:
    return contents.is_subclass_instance(thing) or bool(_own_method(type(thing), "__array_ufunc__"))


def as_ufunc(function: Any, *operands: Any) -> Any:
    """What an operator of ndarray does."""
    if function in IN_PLACE:
        return callee(_UFUNCS[IN_PLACE[function][1]])(*operands, out=operands[:1])
    return callee(_UFUNCS[function])(*operands)


def _directly(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an operator for which no operand has a method that is written in Python."""
    if not (isinstance(operands[0], _CONCERNED) or isinstance(operands[-1], _CONCERNED)):
        return function(*operands)
    if any(map(_takes_ufuncs_over, operands)) and contents.has_arrays(operands):
        return as_ufunc(function, *operands)
    if any(isinstance(x, _NUMERICAL) and type(x) is not Number for x in operands):
        given = map(operand_for_numpy, operands)
        operands = tuple(as_array(x) if isinstance(x, list | tuple) and holds_array(x) else x for x in given)
    if CHECKING.causes and any(isinstance(x, Array) for x in operands):
        return checking.checked(function, function, operands, {})
    if function in COMPARISONS and isinstance(operands[0], list | tuple | dict):
        return unhooked.discretely(function, *operands)
    return function(*operands)


def _adapter(left: Any, right: Any) -> adapters.Adapter | None:
    return adapters.of_type(type(left)) or adapters.of_type(type(right))


def _goes_second(left: Any, right: Any, reflected: str, is_comparison: bool) -> bool:
    """Whether the right operand's method is tried first."""
    first, second = type(left), type(right)
    if isinstance(left, _SEQUENCES) and not is_comparison:  # joining and repeating are Python's last resort
        return not python_method(first, reflected.replace("__r", "__", 1))
    if isinstance(right, Array):
        return False
    if isinstance(left, Array):
        return first is Number or (hasattr(second, "__array_priority__") and reflected != "__rmatmul__")
    is_subclass = first is not second and first in second.__mro__
    return is_subclass and (is_comparison or member(first, reflected) is not member(second, reflected))


def _tried(owner: Any, name: str, other: Any) -> Any:
    method = member(type(owner), name)
    if method is MISSING:
        return NotImplemented
    if type(method) is FunctionType and not isinstance(owner, Array):
        return callee(method)(owner, other)
    if contents.is_subclass_instance(owner):
        return callee(bound(method, owner))(other)
    return bound(method, owner)(exposed(other) if isinstance(owner, _NUMERICAL) else other)


def binary(function: Operator, left: Any, right: Any, symbol: str = "") -> Any:
    """Python's protocol for a binary operator, with twins for the methods that it calls."""
    left, right = current(left), current(right)
    if type(left) in INERT and type(right) in INERT:
        return function(left, right)
    if adapter := _adapter(left, right):
        return adapter.call(function, (left, right), {})
    sign, forward, reflected = _METHODS[function]
    if not (_own_method(type(left), forward) or _own_method(type(right), reflected)):
        return _directly(function, left, right)
    is_comparison = function in COMPARISONS
    attempts = [(left, forward, right), (right, reflected, left)][
        : 1 + (is_comparison or type(left) is not type(right))
    ]
    for attempt in reversed(attempts) if _goes_second(left, right, reflected, is_comparison) else attempts:
        if (result := _tried(*attempt)) is not NotImplemented:
            return result
    if function is operator.eq or function is operator.ne:
        return (left is right) == (function is operator.eq)
    kinds = " and ".join(repr(contents.apparent_type(x).__name__) for x in (left, right))
    if is_comparison:
        raise TypeError(f"{sign!r} not supported between instances of {kinds}")
    raise TypeError(f"unsupported operand type(s) for {symbol or sign}: {kinds}")


def unary(function: Callable[[Any], Any], thing: Any) -> Any:
    thing = current(thing)
    if adapter := adapters.of_type(type(thing)):
        return adapter.call(function, (thing,), {})
    method = _own_method(type(thing), UNARY[function])
    return callee(method)(thing) if method else _directly(function, thing)


class Formatted:
    """Stands for a value whose text may take a hook to make."""

    __slots__ = ("thing",)

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def _text(self, function: Callable[..., str], *names: str) -> str:
        for name in names:
            if member(type(self.thing), name) is not vars(object)[name]:
                method = _own_method(type(self.thing), name)
                return (
                    callee(method)(self.thing) if method else unhooked.discretely(function, contents.plain(self.thing))
                )
        return function(self.thing)

    def __repr__(self) -> str:
        return self._text(repr, "__repr__")

    def __str__(self) -> str:
        return self._text(str, "__str__", "__repr__")

    def __format__(self, specification: str) -> str:
        if method := _own_method(type(self.thing), "__format__"):
            return callee(method)(self.thing, specification)
        is_default = not specification and member(type(self.thing), "__format__") is object.__format__
        return str(self) if is_default else format(contents.plain(self.thing), specification)


class _Link:
    """Stands in a chain of comparisons for a value that needs a hook. On either side, Python asks it to compare."""

    __slots__ = ("thing",)
    __array_ufunc__ = None

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def compared(self, function: Operator, other: Any) -> Any:
        return binary(function, self.thing, other.thing if type(other) is _Link else other)


for _operator, (_, _name, _) in COMPARISONS.items():
    setattr(_Link, _name, partialmethod(_Link.compared, _operator))


@hook
def formatted(thing: Any) -> Any:
    thing = shadowed(thing) if type(thing) is np.ndarray else thing
    return thing if type(thing) in INERT or type(thing) is np.ndarray else Formatted(thing)


def compared(function: Operator, left: Any, right: Any) -> Any:
    if type(left) in PLAIN and type(right) in PLAIN:
        return function(left, right)
    if function is operator.eq or function is operator.ne:
        staleness.check_equality(current(left), current(right))
    if type(left) in INERT and type(right) in INERT:
        return function(left, right)
    return binary(function, left, right)


@quick_hook(hooks.tested)
def tested(thing: Any) -> Any:
    """What to take the truth of."""
    kind = type(thing)
    if kind in INERT or kind in BUILTINS:
        return thing
    for name in "__bool__", "__len__":
        if member(kind, name) is not MISSING:
            method = _own_method(kind, name)
            if method is None:
                return contents.bare(thing)
            answer = callee(method)(thing)
            if name == "__bool__" and not isinstance(answer, bool | Array):
                raise TypeError(f"__bool__ should return bool, returned {type(answer).__name__}")
            return answer
    return thing


@hook
def link(thing: Any) -> Any:
    """An operand in a chain such as `a < b < c`."""
    return _Link(thing) if _takes_ufuncs_over(thing) or _own_method(type(thing), "__lt__") else current(thing)


def modulo(left: Any, right: Any) -> Any:
    if type(left) is str or type(left) is bytes:
        return left % adapters.plain(right)
    return binary(operator.mod, left, right)


@hook
def is_in(thing: Any, container: Any) -> bool:
    if type(container) not in BUILTINS and (method := _own_method(type(container), "__contains__")):
        return bool(callee(method)(container, thing))
    if type(thing) not in PLAIN or type(container) is np.ndarray:
        thing, container = current(thing), current(container)
        if isinstance(container, set | frozenset | dict):
            thing = contents.plain(thing)
        elif isinstance(container, list | tuple):
            return unhooked.discretely(operator.contains, container, thing)
    return thing in container


def _into_ndarray(function: Operator, target: np.ndarray, value: Any) -> Any:
    array, value = shadowed(target), operand_for_numpy(value)
    if array is target:
        if type(value) is np.ndarray or target.dtype.kind not in "fc" or not contents.is_traced(value):
            loans.recall(target)
            return function(target, value)
        if THREAD.recorder.levels and THREAD.recorder.levels[-1].follows_autograd:
            return binary(IN_PLACE[function][1], target, value)
    if not target.flags.writeable:
        raise ValueError("output array is read-only")
    array = shadows.of(target, accumulates=True) if array is target else array
    result = function(array, value) if type(array) in INERT else _directly(function, array, value)
    return target if result is array else result


def in_place(function: Operator, target: Any, value: Any) -> Any:
    kind = type(target)
    if kind in UNWATCHED and type(value) in PLAIN:
        return function(target, value)
    if kind is not np.ndarray and kind in INERT and type(value) in INERT and kind is not str:
        return function(target, value)
    if type(value) not in INERT and isinstance(target, _NUMERICAL) and (adapter := adapters.of_type(type(value))):
        return adapter.call(function, (target, value), {})
    if kind is np.ndarray and (type(value) in INERT or not _own_method(type(value), "__array_ufunc__")):
        return _into_ndarray(function, target, value)
    name, fallback = IN_PLACE[function]
    if fallback is operator.mod and kind in (str, bytes):
        return modulo(target, value)
    target, value = current(target), current(value)
    if adapter := adapters.of_type(kind):
        return adapter.call(function, (target, value), {})
    if method := _own_method(kind, name):
        if (result := callee(method)(target, value)) is not NotImplemented:
            return result
    elif member(kind, name) is not MISSING and not (isinstance(target, Array) and target._is_scalar):
        if isinstance(target, list):
            escapes.note(target, len(target), value)
        elif isinstance(target, np.ndarray):
            loans.recall(target)
        return _directly(function, target, value) if isinstance(target, _NUMERICAL) else function(target, value)
    return binary(fallback, target, value, BINARY[fallback][0].split()[0] + "=")


# By its function in `operator`, the hook of each operator but the comparisons.
QUICK: dict[Any, Any] = {
    **{f: hooks.binary(f, modulo if f is operator.mod else partial(binary, f)) for f in BINARY},
    **{f: hooks.in_place(f, fallback, partial(in_place, f)) for f, (_, fallback) in IN_PLACE.items()},
    **{f: hooks.unary(f, partial(unary, f)) for f in UNARY},
}
HOOKS.update({("operator", function): quick for function, quick in QUICK.items()})
for _operator, _is_tested, _is_watched in product(COMPARISONS, (False, True), (False, True)):
    _general = partial(compared if _is_watched else binary, _operator)
    HOOKS[_operator, _is_tested, _is_watched] = hooks.comparison(_operator, _general, _is_tested, _is_watched)
