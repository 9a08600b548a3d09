"""How a name of `undertow.numpy` is made from NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

import numpy as np

from undertow.numpy import creation, mapping, subscripts
from undertow.numpy.fallback import is_numeric, map_leaves
from undertow.tracing.array import BINARY_OPERATORS, Array, as_array, asarray, holds_array
from undertow.tracing.dispatch import TABLE
from undertow.tracing.ops import UFUNC_OPS
from undertow.tracing.recorder import record1

_DISPATCHER = type(np.sum)
_SEQUENCES = frozenset({list, tuple})
_UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")
_UFUNC_ATTRIBUTES = ("nin", "nout", "nargs", "ntypes", "identity", "types", "signature", "resolve_dtypes")

# From plain arguments NumPy makes these, and its result becomes an `Array`.
_MAKERS = {np.arange, np.linspace, np.logspace, np.geomspace, np.meshgrid, np.eye, np.identity, np.tri}
_MAKERS |= {np.diag, np.diagflat, np.tril, np.triu, np.vander}


def _adopted(device: Any, thing: Any) -> Any:
    return asarray(thing, device=device) if isinstance(thing, np.ndarray) and is_numeric(thing) else thing


def _function(original: Any) -> Callable[..., Any]:
    """NumPy's function, except that it also finds the `Array`s inside lists and among the other arguments."""
    implementation = TABLE.functions.get(original) or (lambda *given, **named: TABLE.call(original, given, named))
    makes, always = original in _MAKERS, original in creation.CREATORS

    @wraps(original)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if always or (arguments and isinstance(arguments[0], Array)) or holds_array([*arguments, *keywords.values()]):
            return implementation(*arguments, **keywords)
        if not makes:
            return original(*arguments, **keywords)
        return map_leaves(partial(_adopted, keywords.pop("device", None)), original(*arguments, **keywords))

    function.__module__ = f"undertow.{original.__module__}"  # where pickle looks for it
    return function


def _gathering(original: Callable[..., Any], count: int, *arguments: Any, **keywords: Any) -> Any:
    """Call a ufunc or its method, with any list of `Array`s among the first `count` arguments made into one."""
    if _SEQUENCES.isdisjoint(map(type, arguments)):
        return original(*arguments, **keywords)
    operands = (as_array(x) if isinstance(x, (list, tuple)) and holds_array(x) else x for x in arguments[:count])
    return original(*operands, *arguments[count:], **keywords)


def _ufunc(original: np.ufunc) -> Callable[..., Any]:
    op, count = UFUNC_OPS[original] if original.nin == 1 else None, original.nin
    forward, _ = BINARY_OPERATORS.get(original, (None, None))

    def ufunc(x: Any, /, *others: Any, **keywords: Any) -> Any:
        if not keywords and len(others) + 1 == count:
            if op is not None and isinstance(x, Array):
                result = Array()
                result._value = record1(op, x._value)
                return result
            if forward and isinstance(x, Array) and (result := forward(x, *others)) is not NotImplemented:
                return result
        return _gathering(original, count, x, *others, **keywords)

    def at(a: Any, indices: Any, *b: Any) -> None:
        original.at(a, indices, *(as_array(x) if holds_array(x) else x for x in b))

    ufunc.__name__ = ufunc.__qualname__ = original.__name__
    ufunc.__module__, ufunc.__doc__ = "undertow.numpy", original.__doc__
    vars(ufunc).update({name: getattr(original, name) for name in _UFUNC_ATTRIBUTES}, at=at)
    for name in _UFUNC_METHODS:
        vars(ufunc).setdefault(name, partial(_gathering, getattr(original, name), 2 if name == "outer" else 1))
    return ufunc


class _ArrayClass(type):
    def __instancecheck__(cls, thing: Any) -> bool:
        if cls is not ndarray:
            return super().__instancecheck__(thing)
        return isinstance(thing, np.ndarray) or (isinstance(thing, Array) and not thing._is_scalar)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, (np.ndarray, Array)) if cls is ndarray else super().__subclasscheck__(other)


class ndarray(np.ndarray, metaclass=_ArrayClass):
    """What `isinstance` takes for an array: NumPy's or Undertow's."""

    def __new__(cls, shape: Any, dtype: Any = float, *arguments: Any, **keywords: Any) -> Any:
        if cls is ndarray and not arguments and not keywords:
            return creation.empty(shape, dtype)
        return np.ndarray.__new__(np.ndarray if cls is ndarray else cls, shape, dtype, *arguments, **keywords)


def isscalar(element: Any) -> bool:
    """As `numpy.isscalar`. An `Array` is a scalar where NumPy would have given one."""
    return element._is_scalar if isinstance(element, Array) else np.isscalar(element)


_OWN: dict[str, Any] = {
    "ndarray": ndarray,
    "isscalar": isscalar,
    "vectorize": mapping.vectorize,
    "ndenumerate": mapping.ndenumerate,
    "from_dlpack": creation.from_dlpack,
    "asarray_chkfinite": creation.asarray_chkfinite,
    **{name: getattr(subscripts, name) for name in ("r_", "c_", "mgrid", "ogrid")},
}
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {}


def counterpart(original: Any) -> Any:
    """What `undertow.numpy` offers in place of one of NumPy's public objects."""
    if isinstance(original, np.ufunc):
        return _UFUNCS.get(original) or _UFUNCS.setdefault(original, _ufunc(original))
    if not callable(original):
        return original
    is_dispatched = isinstance(original, _DISPATCHER) or original in TABLE.functions or original in _MAKERS
    return _function(original) if is_dispatched else original


def mirror(module: ModuleType) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The `__getattr__`, `__dir__` and `__all__` of a module that stands in for one of NumPy's."""
    names = [name for name in module.__all__ if not name.startswith("_")]
    made: dict[str, Any] = dict(_OWN) if module is np else {}

    def attribute(name: str) -> Any:
        if name not in made:
            if name.startswith("__") and name != "__version__":
                raise AttributeError(f"The counterpart of {module.__name__} has no attribute {name!r}.")
            made[name] = counterpart(getattr(module, name))
        return made[name]

    return attribute, lambda: names, names
