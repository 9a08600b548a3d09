"""How a module of `undertow.scipy` stands in for SciPy's."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np

from undertow.numpy.namespace import counterpart
from undertow.tracing.array import holds_array
from undertow.tracing.dispatch import TABLE


def either(original: Callable[..., Any], implementation: Callable[..., Any], module: str, name: str) -> Any:
    """`implementation` if an argument holds an `Array`, and otherwise SciPy's function.

    An implementation returns `NotImplemented` for options that it has no rule for. SciPy then computes the result, and
    a gradient that reaches it raises.
    """

    @wraps(original)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if not holds_array([*arguments, *keywords.values()]):
            return original(*arguments, **keywords)
        result = implementation(*arguments, **keywords)
        return TABLE.without_rule(original, arguments, keywords) if result is NotImplemented else result

    function.__module__, function.__qualname__ = module, name  # where pickle looks for it
    return function


class Mirror:
    """
    Attributes:
        names: Those that have a rule, for `__all__`.
    """

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self.names: list[str] = []

    def __call__(self, implementation: Callable[..., Any]) -> Callable[..., Any]:
        """Decorate the implementation of SciPy's function of the same name."""
        name = implementation.__name__
        self.names.append(name)
        return either(getattr(self._module, name), implementation, f"undertow.{self._module.__name__}", name)

    def original(self, name: str) -> Any:
        """The module's `__getattr__`."""
        if name.startswith("_"):
            raise AttributeError(f"module 'undertow.{self._module.__name__}' has no attribute {name!r}")
        found = getattr(self._module, name)
        return counterpart(found) if isinstance(found, np.ufunc) else found
