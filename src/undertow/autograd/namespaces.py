"""How a module of the drop-in is made from NumPy's or SciPy's and Undertow's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np

from undertow.tracing.array import as_array, holds_array


def _either(plain: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(plain)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if holds_array(arguments) or (keywords and holds_array(tuple(keywords.values()))):
            return traced(*arguments, **keywords)
        return plain(*arguments, **keywords)

    return function


def of_any_iterable(join: Callable[..., Any]) -> Callable[..., Any]:
    """A function such as `stack`, taking a generator too."""
    return wraps(join)(lambda parts, *a, **k: join(list(parts) if isinstance(parts, Iterator) else parts, *a, **k))


def of_shape_alone(make: Callable[..., Any]) -> Callable[..., Any]:
    """A function such as `zeros_like`, which gives an ndarray for a traced value too."""

    @wraps(make)
    def function(a: Any, *arguments: Any, **keywords: Any) -> Any:
        if holds_array(a):
            a = as_array(a)
            a = np.empty(a.shape, a.dtype)
        return make(a, *arguments, **keywords)

    return function


def counterpart(plain: Any, traced: Any, name: str) -> Any:
    """`plain.name`, except that a call with a traced value in its arguments goes to `traced.name`."""
    original = getattr(plain, name)
    ours = getattr(traced, name, original)
    if ours is original or isinstance(original, type) or not callable(original):
        return original
    # Undertow's ufuncs already leave plain operands to NumPy, and have the ufunc's methods.
    return ours if isinstance(original, np.ufunc) else _either(original, ours)


def mirror(namespace: dict[str, Any], plain: Any, traced: Any) -> Callable[[str], Any]:
    """The `__getattr__` of the module whose globals are `namespace`. It also sets the module's `__all__`."""
    names = namespace["__all__"] = [name for name in dir(plain) if not name.startswith("_")]

    def attribute(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, counterpart(plain, traced, name))

    namespace["__dir__"] = lambda: names
    return attribute
