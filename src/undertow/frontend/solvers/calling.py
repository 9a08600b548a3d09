"""One call of a solver: its arguments on their way to SciPy, and its result on the way back.

Every floating number in a result either gets its derivative from the rule, or refuses a gradient that reaches it. So
does all of a result for which the rule can give none. Until then the program runs as it would without a transform, and
may look at `success` and try something else.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NoReturn, TypeVar

import numpy as np

from undertow.arrays.array import Array, as_array, cell, holds_array, operand, value_of, wrap
from undertow.arrays.numbers import number
from undertow.errors import BatchingError, GradientError
from undertow.frontend import escapes, numerical
from undertow.frontend.calls import RULES, inside
from undertow.frontend.classes import package_of
from undertow.frontend.kinds import SCALARS
from undertow.frontend.solvers.callbacks import Callback, Callbacks, has_gradient, numbers_in, plain
from undertow.ir import Var
from undertow.primitives.elementwise import cast, stop_gradient
from undertow.primitives.views import reshaped
from undertow.recording import callsites, excerpts, levels, refusals
from undertow.recording.levels import Level
from undertow.recording.recorder import THREAD, record
from undertow.runtime.values import Value

T = TypeVar("T")

_FLOATING = (float, complex, np.inexact)
_SEQUENCES = (list, tuple)
_REMEDY = "If the result is meant to be a constant, pass it to ut.stop_gradient."


class NoDerivative(Exception):
    """Why a solver's result has none, in words that follow "because"."""


def numeric(thing: Any, dtype: Any = np.float64) -> Any:
    """What a function has returned, or an argument, as an `Array` or else as an ndarray."""
    thing = numbers_in(thing)
    return as_array(thing).astype(dtype, copy=False) if holds_array(thing) else np.array(thing, dtype)


def attempt(function: Callable[[], T]) -> T | NoDerivative:
    """Call a function that works out a derivative. What goes wrong in it concerns only a gradient that comes for it."""
    was_clear = not refusals.THREAD.refusals
    try:
        with np.errstate(all="ignore"):
            return function()
    except NoDerivative as reason:
        return reason
    except GradientError as error:
        if was_clear and refusals.THREAD.refusals:
            refusals.THREAD.refusals.clear()
        return NoDerivative(f"its function has none. {error}".rstrip("."))
    except (ArithmeticError, ValueError) as error:
        return NoDerivative(f"its function raised {error!r} at a point that the derivative needs")


def _is_users_function(thing: Any) -> bool:
    kind = type(thing)
    return kind is partial or (kind in (FunctionType, MethodType) and package_of(thing.__module__) != "scipy")


def _copied(thing: Any) -> Any:
    return type(thing)(map(_copied, thing)) if type(thing) in _SEQUENCES else thing


def _spread(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return inside(function)(*arguments, **keywords)


def _carrying(value: Var, moving: Var) -> Var:
    moving = cast(reshaped(moving, value.shape), value.dtype)
    return value + (moving - stop_gradient(moving))


def _like(thing: Any, value: Value) -> Array:
    return (
        number(value) if type(thing) in (float, complex) else cell(value) if type(thing) is np.ndarray else wrap(value)
    )


def _refuse(message: str, cotangents: Any) -> NoReturn:
    raise refusals.noted(message)


def _refuse_field(name: str, place: Any, key: Any, cotangents: Any) -> NoReturn:
    which = repr(key) if isinstance(key, str) else f"item {key}"
    raise refusals.noted(
        f"{name}, called at {place}, has no derivative for {which} of its result, which depends on how the solver "
        f"went about its work. Compute what you need from the solution. {_REMEDY}"
    )


class Solver:
    """A function of SciPy's, and the names of its parameters."""

    def __init__(self, function: Any) -> None:
        self.function, self.name = function, function.__name__
        parameters = inspect.signature(function).parameters.values()
        self.positional = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
        self.defaults = {x.name: x.default for x in parameters if x.default is not x.empty}
        self.required = {name for name in self.positional if name not in self.defaults}


class Call:
    """
    Attributes:
        given: The arguments by name, as the program gave them.
        first: The name of the first parameter, which is the function to solve for.
    """

    def __init__(self, solver: Solver, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.solver, self.first, self._count = solver, solver.positional[0], len(arguments)
        self.given = dict(zip(solver.positional, arguments), **keywords)
        for name, given in self.given.items():
            # A function may capture the same list, which then holds plain values during the solve.
            if type(given) in _SEQUENCES and name != "args":
                self.given[name] = _copied(given)
        self.callbacks = Callbacks()
        self._for_scipy: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        """An argument, or its default. None if this solver, or this release of it, has no such parameter."""
        return self.given[name] if name in self.given else self.solver.defaults.get(name)

    def change(self, **arguments: Any) -> None:
        """Give SciPy these in place of the program's."""
        self._for_scipy |= arguments

    def bind(self, name: str, args: Iterable[Any] = (), kwargs: Any = None) -> Callback:
        """The function that an argument is. SciPy gets its plain form."""
        callback = self.callbacks.add(self[name], args, kwargs)
        self._for_scipy[name] = callback.plain
        return callback

    def bind_with_args(self, *others: str, wraps_one: bool = True) -> Callback:
        """Bind `args` to the first function, and to any others that were given.

        With `wraps_one`, anything but a tuple is one argument.
        """
        args = self["args"]
        args = (args,) if wraps_one and not isinstance(args, tuple) else () if args is None else args
        self.change(args=(), **({"kwargs": {}} if self["kwargs"] else {}))
        for name in filter(lambda name: callable(self[name]), others):
            self.bind(name, args, self["kwargs"])
        return self.bind(self.first, args, self["kwargs"])

    def bind_as_it_is(self, name: str) -> Callable[..., Any]:
        """As `bind`, for a function whose signature SciPy reads."""
        callback = self.callbacks.add(partial(_spread, self[name]))

        def plainly(*arguments: Any, **keywords: Any) -> Any:
            return callback.plain(arguments, keywords)

        plainly.__signature__ = inspect.signature(self[name])  # type: ignore[attr-defined]
        self._for_scipy[name] = plainly
        return lambda *arguments: callback(arguments, {})

    def inner(self, function: Any, keywords: dict[str, Any]) -> Call:
        """A call that this solver is to make of another."""
        call = Call(Solver(function), (), keywords)
        call.callbacks = self.callbacks
        return call

    def for_scipy(self) -> dict[str, Any]:
        """The plain arguments."""
        for name, given in self.given.items():
            if name not in self._for_scipy and type(given) not in SCALARS:
                if _is_users_function(given):
                    self.bind_as_it_is(name)
                else:
                    self._for_scipy[name] = plain(given)
        return self.given | self._for_scipy

    def solve(self, finish: Callable[[Any], T]) -> tuple[Any, T]:
        """SciPy's result, and what `finish` makes of it while the functions still run on plain numbers."""
        named = self.for_scipy()
        leading = list(map(named.pop, self.solver.positional[: self._count]))

        def run() -> tuple[Any, T]:
            result = self.solver.function(*leading, **named)
            return result, finish(result)

        return self.callbacks.solve(run)

    def is_followed(self, *things: Any) -> bool:
        """Whether the result could have a derivative, from the functions or from some arguments."""
        return bool(levels.active()) and (self.callbacks.are_followed or has_gradient(things))

    def refused(self, result: Any, reason: NoDerivative, *things: Any) -> Any:
        """A result of which no part has a derivative. That matters if the functions or some arguments have one."""
        if not (self.callbacks.may_have_gradient or has_gradient(things)):
            return result
        message = f"{self.solver.name}, {callsites.described()}, has no derivative, because {reason}. {_REMEDY}"
        return self._guarded(result, levels.active(), partial(_refuse, message))

    def differentiated(self, result: Any, fields: Any, tracking: Sequence[Level]) -> Any:
        """SciPy's result with the derivatives of `fields`: an `Array`, or a dict of fields by key or position."""
        if not tracking:
            return result
        if not isinstance(fields, dict):
            return _like(result, record(_carrying, operand(np.asarray(result)), value_of(fields)))

        place = callsites.user_line()

        def field(key: Any, part: Any) -> Any:
            if key in fields and (isinstance(fields[key], dict) or _is_finite_like(part, fields[key])):
                return self.differentiated(part, fields[key], tracking)
            return self._guarded(part, tracking, partial(_refuse_field, self.solver.name, place, key))

        return _with_parts(result, field)

    def _guarded(self, thing: Any, tracking: Sequence[Level], refuse: Any) -> Any:
        if isinstance(thing, _FLOATING) or (type(thing) is np.ndarray and thing.dtype.kind in "fc"):
            return _like(thing, excerpts.source(np.array(thing, order="C"), tracking, refuse))
        return _with_parts(thing, lambda _, part: self._guarded(part, tracking, refuse))


def _is_finite_like(thing: Any, array: Any) -> bool:
    is_floating = isinstance(thing, _FLOATING) or (type(thing) is np.ndarray and thing.dtype.kind in "fc")
    return is_floating and np.size(thing) == array.size and bool(np.isfinite(thing).all())


def _with_parts(thing: Any, new: Callable[[Any, Any], Any]) -> Any:
    """A container or an object of SciPy's, with `new(key, part)` for each part."""
    if isinstance(thing, tuple | list):
        parts = [new(position, part) for position, part in enumerate(thing)]
        return parts if isinstance(thing, list) else tuple.__new__(type(thing), parts)
    is_object = package_of(type(thing).__module__) == "scipy" and hasattr(thing, "__dict__")
    held = thing if isinstance(thing, dict) else vars(thing) if is_object else {}
    for key, part in list(held.items()):
        held[key] = new(key, part)
        escapes.note(held, key, held[key])
    return thing


def solves(*functions: Any) -> Callable[[Callable[[Call], Any]], Callable[[Call], Any]]:
    """Enter the rule of some solvers. It may return `NotImplemented`, for SciPy's own code to run like the user's."""

    def enter(rule: Callable[[Call], Any]) -> Callable[[Call], Any]:
        RULES.update({id(function): partial(_serve, rule, Solver(function)) for function in functions})
        return rule

    return enter


def _serve(rule: Callable[[Call], Any], solver: Solver, /, *arguments: Any, **keywords: Any) -> Any:
    call = Call(solver, arguments, keywords)
    if len(call.given) < len(arguments) + len(keywords) or not solver.required <= call.given.keys():
        return solver.function(*arguments, **keywords)  # which raises
    try:
        # Other processes get the function by pickle, which refuses a differentiated value.
        result = rule(call) if call["workers"] in (None, 1) else solver.function(*arguments, **keywords)
    except BatchingError as error:
        if not THREAD.recorder.batching:
            raise
        raise BatchingError(
            f"vmap: {solver.name} solves one problem at a time, and this one differs between the examples. Call it in "
            "a Python loop."
        ) from error
    return numerical.carefully(solver.function, arguments, keywords) if result is NotImplemented else result
