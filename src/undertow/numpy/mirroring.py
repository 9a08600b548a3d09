"""Modules that stand in for NumPy's and SciPy's: `undertow.numpy`, `undertow.scipy` and those of the autograd drop-in.

A function there uses its rule in the table if an argument holds an `Array`, and is otherwise the original.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import update_wrapper
from types import MappingProxyType
from typing import Any

import numpy as np

from undertow.arrays.array import Array, holds_array
from undertow.arrays.dispatch import TABLE
from undertow.numpy.ufunc_methods import METHODS
from undertow.numpy.undispatched import ufunc_function

_DISPATCHER = type(np.sum)
_UFUNC_ATTRIBUTES = ("nin", "nout", "nargs", "ntypes", "identity", "types", "signature", "resolve_dtypes")


def _function(original: Any, plain: Callable[..., Any]) -> Callable[..., Any]:
    rule = TABLE.find(original) or (lambda *arguments, **keywords: NotImplemented)

    def function(*arguments: Any, **keywords: Any) -> Any:
        if (arguments and isinstance(arguments[0], Array)) or holds_array([*arguments, *keywords.values()]):
            result = rule(*arguments, **keywords)
            return TABLE.without_rule(original, arguments, keywords) if result is NotImplemented else result
        return plain(*arguments, **keywords)

    return function


def _takes_arrays(original: Any) -> bool:
    if isinstance(original, type) or not callable(original):  # a class has to stay one, for isinstance
        return False
    return isinstance(original, _DISPATCHER) or TABLE.find(original) is not None


def counterpart(original: Any, module: str, name: str, plain: Callable[..., Any] | None = None) -> Any:
    """What a mirror offers in place of a public object. That is the object itself, unless it can take `Array`s.

    Args:
        module, name: Where pickle finds the result.
        plain: What takes the calls that hold no `Array`, if not the original.
    """
    if isinstance(original, np.ufunc):
        function = ufunc_function(original)  # it leaves plain operands to the ufunc, so it needs no test around it
        vars(function).update({key: getattr(original, key) for key in _UFUNC_ATTRIBUTES})
        vars(function).update({key: counterpart(getattr(original, key), module, f"{name}.{key}") for key in METHODS})
    elif plain or _takes_arrays(original):
        function = _function(original, plain or original)
    else:
        return original
    update_wrapper(function, original, ("__name__", "__doc__"), ())
    function.__module__, function.__qualname__ = module, name
    return function


def mirror(
    namespace: dict[str, Any], original: Any, plain: Mapping[str, Callable[..., Any]] = MappingProxyType({})
) -> Callable[[str], Any]:
    """The `__getattr__` of the module whose globals are `namespace`. This also gives it `__all__` and `__dir__`.

    Args:
        original: The module, or other object, whose attributes it offers.
        plain: By name, what takes the calls that hold no `Array`, where that is not the original function.
    """
    module = namespace["__name__"]
    public = [name for name in getattr(original, "__all__", None) or dir(original) if not name.startswith("_")]
    namespace.setdefault("__all__", public)
    namespace["__dir__"] = lambda: sorted({*public, *namespace["__all__"]})
    made: dict[int, Any] = {}  # by the original, so that two names for one function stay one function

    def attribute(name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        found = getattr(original, name)
        ours = counterpart(found, module, name, plain.get(name))
        return namespace.setdefault(name, ours if ours is found else made.setdefault(id(found), ours))

    return attribute
