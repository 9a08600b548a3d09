"""Where `undertow.numpy` differs from NumPy even when no argument is an `Array`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from undertow.arrays import aliases
from undertow.arrays.array import Array, asarray
from undertow.arrays.dispatch import TABLE
from undertow.numpy import creation, mapping, undispatched
from undertow.numpy.fallback import is_numeric, map_leaves

# From plain arguments NumPy makes these, and its result becomes an `Array`.
_MAKERS = {np.arange, np.linspace, np.logspace, np.geomspace, np.meshgrid, np.eye, np.identity, np.tri}
_MAKERS |= {np.diag, np.diagflat, np.tril, np.triu, np.vander}


def _adopted(device: Any, thing: Any) -> Any:
    return asarray(thing, device=device) if isinstance(thing, np.ndarray) and is_numeric(thing) else thing


def _made_by(original: Any, /, *arguments: Any, device: Any = None, **keywords: Any) -> Any:
    return map_leaves(partial(_adopted, device), original(*arguments, **keywords))


def _aliasing(original: Any, /, a: Any, *arguments: Any, **keywords: Any) -> Any:
    """Where NumPy would return the ndarray itself, writes to the new `Array` reach it."""
    result = TABLE.functions[original](a, *arguments, **keywords)
    is_same = type(a) is np.ndarray and isinstance(result, Array) and result.dtype == a.dtype
    keywords.pop("device", None)
    if is_same and not keywords.get("copy") and original(a, *arguments, **keywords) is a:
        aliases.tie(result, a)
    return result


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


# By name, what takes a call that holds no `Array`.
PLAIN: dict[str, Callable[..., Any]] = {
    **{maker.__name__: partial(_made_by, maker) for maker in _MAKERS},
    **{each.__name__: TABLE.functions[each] for each in (*creation.CREATORS, np.from_dlpack, np.asarray_chkfinite)},
    **{each.__name__: partial(_aliasing, each) for each in (np.asarray, np.asanyarray, np.ascontiguousarray)},
    "ndenumerate": np.ndenumerate,
}
# What is not a function.
OBJECTS: dict[str, Any] = {"ndarray": ndarray, "vectorize": mapping.vectorize, **undispatched.INDEX_TRICKS}
