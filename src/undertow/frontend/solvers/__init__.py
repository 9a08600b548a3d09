"""SciPy's solvers that call the user's function: roots, minima, integrals and ODEs.

A parameter can reach such a function through a closure or an attribute, so a solver needs its rule even when all its
arguments are plain. That is why these rules are not in the table of `arrays/dispatch.py`.

Each rule has SciPy solve the problem on plain numbers (`callbacks`), and takes the derivative from the equation that
was solved.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, MethodType
from typing import Any

from undertow.frontend.calls import LIBRARY_RECOGNISERS, RECOGNISERS, RULES

# By module or subpackage of SciPy, the modules here that enter its rules with `calls.replaces`.
# They wait until it is called.
_FAMILIES: dict[str, tuple[str, ...]] = {
    "scipy.integrate": ("odes.ivp", "odes.odeint", "integrals.quadpack"),
    "scipy.sparse": ("sparse",),
    "scipy.optimize": ("optimize.roots", "optimize.minimisers", "optimize.fits"),
    "scipy.optimize._elementwise": ("optimize.elementwise",),
}


def _rule(function: Any) -> Callable[..., Any] | None:
    module = function.__module__
    for family in _FAMILIES.get(module) or _FAMILIES.get(".".join(module.split(".")[:2]), ()):
        importlib.import_module(f"{__name__}.{family}")
    return RULES.get(id(function))


def _of_factorisation(method: Any) -> Callable[..., Any] | None:
    """A sparse matrix may have been factorised before any of the solvers is called under a transform."""
    linalg = sys.modules.get("scipy.sparse.linalg")
    if type(method) is not BuiltinFunctionType or type(method.__self__) is not getattr(linalg, "SuperLU", None):
        return None
    direct = importlib.import_module(f"{__name__}.sparse.direct")
    return partial(direct.solved, method.__self__, None) if method.__name__ == "solve" else None


def _of_graph_function(function: Any) -> Callable[..., Any] | None:
    if type(function) is MethodType or not str(getattr(function, "__module__", "")).startswith("scipy.sparse.csgraph"):
        return None
    return partial(importlib.import_module(f"{__name__}.sparse.graphs").call, function)


LIBRARY_RECOGNISERS.append(_rule)
RECOGNISERS.extend([_of_factorisation, _of_graph_function])
