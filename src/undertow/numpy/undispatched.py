"""Rules for calls that NumPy never hands over, which only `TABLE.find` reaches.

They are ufuncs given lists of `Array`s, the index tricks, and a few functions that look at their argument themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array, holds_array
from undertow.arrays.cells import common_call
from undertow.arrays.dispatch import TABLE, Rule, implements
from undertow.numpy import creation, subscripts
from undertow.numpy.ufunc_methods import METHODS

_SEQUENCES = frozenset({list, tuple})


def _gathering(original: Callable[..., Any], count: int, *arguments: Any, **keywords: Any) -> Any:
    """Call a ufunc or its method, with any list of `Array`s among the first `count` arguments made into one."""
    if _SEQUENCES.isdisjoint(map(type, arguments)):
        return original(*arguments, **keywords)
    operands = (as_array(x) if isinstance(x, (list, tuple)) and holds_array(x) else x for x in arguments[:count])
    return original(*operands, *arguments[count:], **keywords)


def ufunc_function(original: np.ufunc) -> Rule:
    """A new function that calls a ufunc. The commonest calls on `Array`s go straight to the recorder."""
    count = original.nin

    def ufunc(*arguments: Any, **keywords: Any) -> Any:
        if not keywords and len(arguments) == count and (result := common_call(original, arguments)) is not None:
            return result
        return _gathering(original, count, *arguments, **keywords)

    return ufunc


def _at(ufunc: np.ufunc, a: Any, indices: Any, *b: Any) -> None:
    ufunc.at(a, indices, *(as_array(x) if holds_array(x) else x for x in b))


def _ufunc_rule(ufunc: np.ufunc, method: str) -> Rule | None:
    if method == "__call__":
        return ufunc_function(ufunc)
    if method == "at":
        return partial(_at, ufunc)
    return partial(_gathering, getattr(ufunc, method), 2 if method == "outer" else 1) if method in METHODS else None


TABLE.ufunc_rule = _ufunc_rule


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    """An `Array` is a scalar where NumPy would have given one."""
    return element._is_scalar if isinstance(element, Array) else np.isscalar(element)


@implements(np.iterable)
def iterable(y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, Array) else np.iterable(y)


@implements(np.ndenumerate)
def ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    """As `numpy.ndenumerate`."""
    if not holds_array(arr):
        return np.ndenumerate(arr)
    x = as_array(arr)
    return zip(np.ndindex(x.shape), x.flat)


implements(np.from_dlpack)(creation.from_dlpack)
implements(np.asarray_chkfinite)(creation.asarray_chkfinite)

INDEX_TRICKS = {name: getattr(subscripts, name) for name in ("r_", "c_", "mgrid", "ogrid")}
_SUBSCRIPTS = {id(getattr(np, name)): ours.__getitem__ for name, ours in INDEX_TRICKS.items()}
for _name in INDEX_TRICKS:
    TABLE.methods[type(getattr(np, _name)).__getitem__] = lambda instance: _SUBSCRIPTS.get(id(instance))
