"""The table through which NumPy's functions reach their implementations. `undertow.numpy` fills it."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])


class Table:
    """
    Attributes:
        functions: By NumPy function or ufunc, what takes its arguments when one of them is an `Array`.
        ufunc_call: `(ufunc, method, inputs, keywords)`, for every use of a ufunc but a plain call of a primitive.
        without_rule: `(function, arguments, keywords)`, for what `functions` lacks.
    """

    functions: dict[Any, Callable[..., Any]]
    ufunc_call: Callable[[Any, str, tuple[Any, ...], dict[str, Any]], Any]
    without_rule: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

    def __init__(self) -> None:
        self.functions = {}

    def find(self, function: Any) -> Callable[..., Any] | None:
        """The differentiable form of a function. It may return `NotImplemented` for options that it has no rule for."""
        return self.functions.get(function)

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        implementation = self.functions.get(function)
        if implementation is None:
            # SciPy is slow to import, so the rules for its ufuncs wait until one could have been called.
            if "scipy.special" in sys.modules and isinstance(function, np.ufunc):
                importlib.import_module("undertow.scipy.ufuncs")
            implementation = self.functions.get(function)
        if implementation is None:
            return self.without_rule(function, arguments, keywords)
        return implementation(*arguments, **keywords)


TABLE = Table()


def implements(*functions: Any) -> Callable[[F], F]:
    def enter(implementation: F) -> F:
        TABLE.functions.update(dict.fromkeys(functions, implementation))
        return implementation

    return enter
