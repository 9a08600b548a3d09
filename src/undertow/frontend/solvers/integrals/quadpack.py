"""`quad`, `quad_vec` and `nquad`. SciPy's own `dblquad` and `tplquad` call the last."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import LowLevelCallable, integrate

from undertow.frontend import contents
from undertow.frontend.calls import inside
from undertow.frontend.solvers.callbacks import Callback, has_gradient, plain
from undertow.frontend.solvers.calling import Call, NoDerivative, attempt, numeric, solves
from undertow.frontend.solvers.integrals.integral import Problem, integral
from undertow.frontend.solvers.integrals.samples import Integrand
from undertow.recording import levels

_TOLERANCE = 1.49e-8


def _scalar(thing: Any) -> Any:
    return numeric(thing).reshape(())[()]


def _algebraic(weight: str, powers: Any, a: Any, b: Any, x: Any) -> Any:
    factor = (x - a) ** powers[0] * (b - x) ** powers[1]
    factor = factor * np.log(x - a) if weight in ("alg-loga", "alg-log") else factor
    return factor * np.log(b - x) if weight in ("alg-logb", "alg-log") else factor


class _Integral:
    """One call of `quad` or `quad_vec`, with its weight made part of the integrand.

    Args:
        options: Gives each keyword of `quad`, or None.
    """

    def __init__(self, function: Callable[[Any], Any], a: Any, b: Any, options: Callable[[str], Any]) -> None:
        self._function, self._options, self._weight = function, options, options("weight")
        self._limits = [_scalar(a), _scalar(b)]
        self._sign = 1 if plain(a) <= plain(b) else -1
        self._limits = self._limits[:: self._sign]
        self._parameter: Any = None if self._weight is None else numeric(options("wvar"))[()]
        lower, upper = plain(self._limits)
        given = () if self._weight is not None or options("points") is None else options("points")
        points = {plain(point): point for point in map(_scalar, given)}
        if self._weight == "cauchy":
            points = {plain(self._parameter): plain(self._parameter)}
        self._points = [points[place] for place in sorted(points) if lower < place < upper]

    def _weighted(self, is_complex: bool) -> tuple[Callable[[Any], Any], Any]:
        """The integrand, and a term that is integrated already."""
        f, weight, parameter, (a, b) = self._function, self._weight, self._parameter, self._limits
        dtype = complex if is_complex else float
        if weight is None:
            return f, 0.0
        if weight in ("cos", "sin"):
            return lambda x: numeric(f(x), dtype) * getattr(np, weight)(parameter * x), 0.0
        if weight != "cauchy":
            return lambda x: numeric(f(x), dtype) * _algebraic(weight, parameter, a, b, x), 0.0
        pole = numeric(f(parameter), dtype) if self._points else 0.0
        logarithm = np.log(np.abs((b - parameter) / (a - parameter)))
        return lambda x: (numeric(f(x), dtype) - pole) / (x - parameter), pole * logarithm

    def differentiated(self, call: Call, value: Any, error: Any, seen: list[float], may_batch: bool) -> Any:
        relative, absolute = (_TOLERANCE if x is None else plain(x) for x in map(self._options, ("epsrel", "epsabs")))
        size, is_complex = np.abs(value).max(initial=0), np.iscomplexobj(value)
        is_fourier = (
            self._weight in ("cos", "sin") and plain(self._parameter) != 0 and np.isinf(plain(self._limits)).any()
        )
        function, extra = self._weighted(is_complex)
        integrand = Integrand(function, is_complex, may_batch)
        problem = Problem(
            integrand,
            [self._limits[0], *self._points, self._limits[1]],
            np.unique(seen),
            tolerance=float(np.clip(relative or absolute / (size or 1), 1e-11, 1e-4)),
            half_cycle=np.pi / np.abs(self._parameter) if is_fourier else None,
            is_constant=not call.callbacks.are_followed and self._weight is None,
            is_coupled=self._weight == "cauchy" or (is_fourier and contents.is_traced(self._parameter)),
        )

        def found(problem: Problem) -> tuple[Any, float, float]:
            """The integral, how far that is from SciPy's, and the integral of the magnitude."""
            total, panels = integral(problem)
            total = self._sign * (integrand.joined(total + np.zeros(np.size(value) * (1 + is_complex))) + extra)
            if panels is None:
                return total, 0.0, size
            estimate, magnitude = panels.estimate()
            estimate = self._sign * (integrand.joined(estimate) + plain(extra))
            return total, np.abs(estimate - np.ravel(value)).max(), max(size, magnitude)

        total, gap, magnitude = found(problem)
        if gap > 10 * abs(error) + 100 * problem.tolerance * magnitude:  # SciPy may have seen more beside a break
            total, gap, magnitude = found(problem._replace(crowding=1e-4))
        # QUADPACK may be well off at a jump and not know it, so this catches only what is grossly wrong.
        if not max(gap, abs(error)) <= 100 * absolute + (1e-2 + relative) * magnitude:
            raise NoDerivative("SciPy's value of the integral has not converged. Raise limit, or give points")
        return total


def _logged(function: Callable[..., Any], seen: list[float], position: int = 0) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        seen.append(arguments[position])
        return function(*arguments)

    return call


def _finished(call: Call, make: Callable[[], _Integral], seen: list[float], may_batch: bool, *arguments: Any) -> Any:
    result = call.solve(lambda _: None)[0]
    if not call.is_followed(arguments):
        return result
    callbacks = call.callbacks
    # One call for all the nodes would keep what differs between them, and would take an `except` for all or none.
    may_batch = may_batch and callbacks.are_watched and not (callbacks.keep_state or callbacks.may_catch)
    total = attempt(lambda: make().differentiated(call, result[0], result[1], seen, may_batch))
    if isinstance(total, NoDerivative):
        return call.refused(result, total, arguments)
    tracking = [level for level in levels.active() if contents.is_traced(total) and level.tracks(total._value)]
    return call.differentiated(result, {0: total}, tracking)


def _uncallable(x: Any) -> Any:
    raise NoDerivative("Python cannot call a LowLevelCallable. Pass a Python function")


@solves(integrate.quad, integrate.quad_vec)
def _quad(call: Call) -> Any:
    seen: list[float] = []
    f: Any = call[call.first]
    # SciPy calls a C function by its address, with the arguments packed as it expects them.
    if isinstance(f, LowLevelCallable) or hasattr(f, "argtypes"):
        call.change(**{call.first: f})
        f = _uncallable if isinstance(f, LowLevelCallable) or call["args"] else f
    else:
        f = call.bind_with_args()
        call.callbacks.are_watched = bool(call["weight"]) and has_gradient((call["a"], call["b"], call["wvar"]))
        call.change(**{call.first: _logged(f.plain, seen)})
    packed = () if isinstance(f, Callback) else call["args"]
    make = partial(_Integral, _uncallable if contents.is_traced(packed) else f, call["a"], call["b"], call.__getitem__)
    return _finished(call, make, seen, True, call["a"], call["b"], call["wvar"], packed)


def _at(given: Any, *outer: Any) -> Any:
    """The range or the options of one variable."""
    return inside(given)(*outer) if callable(given) else given


def _inner(function: Any, ranges: list[Any], options: list[Any], *outer: Any) -> Any:
    if not ranges:
        return inside(function)(*outer)
    rest = partial(_inner, function, ranges[:-1], options[:-1])
    return inside(integrate.quad)(rest, *_at(ranges[-1], *outer), args=outer, **_at(options[-1], *outer))[0]


@solves(integrate.nquad)
def _nquad(call: Call) -> Any:
    function, ranges, args = call["func"], list(call["ranges"]), () if call["args"] is None else tuple(call["args"])
    options = call["opts"] or {}
    options = [options] * len(ranges) if isinstance(options, dict) else list(options)
    if isinstance(function, LowLevelCallable) or hasattr(function, "argtypes"):
        return NotImplemented

    def for_scipy(given: Any) -> Any:
        return call.callbacks.add(given, args).plain if callable(given) else plain(given)

    seen: list[float] = []
    call.change(func=_logged(for_scipy(function), seen, -1), ranges=list(map(for_scipy, ranges)), args=())
    call.change(opts=list(map(for_scipy, options)))

    def make() -> _Integral:
        a, b = _at(ranges[-1], *args)
        call.callbacks.are_followed = True  # the limits of the inner integrals are part of the outer integrand
        return _Integral(
            lambda x: _inner(function, ranges[:-1], options[:-1], x, *args),
            a,
            b,
            _at(options[-1], *args).get,
        )

    return _finished(call, make, seen, False, ranges, options)


@solves(*(getattr(integrate, name) for name in ("tanhsinh", "cubature") if hasattr(integrate, name)))
def _without_control(call: Call) -> Any:
    """These are written in Python, but they stop when the value has converged, whatever its derivative does."""
    call.bind("f")
    reason = NoDerivative("it does not control the error of one. Use quad, quad_vec or nquad")
    return call.refused(call.solve(lambda _: None)[0], reason, *call.given.values())
