"""SciPy's minimisers that are written in Python.

Rewritten, they would run. But they choose their next point by comparing values, so the derivative of their steps is not
that of the minimum: often it is 0. So they refuse an objective that has a gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from undertow.frontend import contents, numerical
from undertow.frontend.calls import LIBRARY_RECOGNISERS, callee
from undertow.tracing import refusals

_NAMES = {"minimize", "minimize_scalar", "golden", "brent", "fminbound", "bracket", "toms748", "least_squares", "brute"}
_NAMES |= {"fmin", "fmin_powell", "fmin_cg", "fmin_bfgs", "fmin_ncg", "basinhopping", "differential_evolution", "shgo"}
_NAMES |= {"dual_annealing", "find_root", "find_minimum"}
_OBJECTIVES = ("fun", "func", "f")


def _of_search(function: Any) -> Callable[..., Any] | None:
    if function.__name__ not in _NAMES or not function.__module__.startswith("scipy.optimize"):
        return None

    def guarded(objective: Any) -> Any:
        @wraps(objective)
        def call(*arguments: Any, **keywords: Any) -> Any:
            result = contents.resolved(callee(objective)(*arguments, **keywords))
            if contents.is_traced(result):
                raise refusals.no_rule(function.__name__)
            return result

        return call

    def search(*arguments: Any, **keywords: Any) -> Any:
        keywords |= {name: guarded(keywords[name]) for name in _OBJECTIVES if name in keywords}
        return numerical.carefully(function, (*map(guarded, arguments[:1]), *arguments[1:]), keywords)

    return search


LIBRARY_RECOGNISERS.append(_of_search)
