"""Subclasses of ndarray, such as masked arrays, matrices and quantities with units.

An instance is always a real ndarray, whose buffer has a shadow if it holds differentiated values. Its Python methods
are rewritten like any others. What it inherits from NumPy is done twice: by NumPy, on the plain values, for the class
and the attributes of the result, and on the shadows for the gradient. If the two disagree, the class has done
something unseen, and the call is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.arrays import shadows
from undertow.arrays.array import Array
from undertow.arrays.dispatch import TABLE
from undertow.frontend import contents
from undertow.frontend.classes import python_method
from undertow.frontend.contents import bare, is_subclass_instance
from undertow.recording import refusals
from undertow.recording.buffers import shadowed


def are_concerned(leaves: list[Any]) -> bool:
    """Whether an instance of a subclass meets differentiated values, its own or another operand's."""
    return any(map(is_subclass_instance, leaves)) and any(isinstance(bare(leaf), Array) for leaf in leaves)


def overridden(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Do NumPy's dispatch to classes that are written in Python. `NotImplemented` if none takes the call."""
    ufunc = function if type(function) is np.ufunc else getattr(function, "__self__", None)
    is_ufunc = type(ufunc) is np.ufunc
    if is_ufunc and ufunc is function and len(arguments) > ufunc.nin:
        arguments, keywords = arguments[: ufunc.nin], keywords | {"out": arguments[ufunc.nin :]}
    if is_ufunc and type(keywords.get("out", ())) is not tuple:
        keywords = keywords | {"out": (keywords["out"],)}
    if is_ufunc and all(target is None for target in keywords.get("out", ())):
        keywords = {key: value for key, value in keywords.items() if key != "out"}
    name = "__array_ufunc__" if is_ufunc else "__array_function__"
    candidates = (*arguments, *keywords.get("out", ())) if is_ufunc else contents.leaves((arguments, keywords))
    owners: dict[type, Any] = {}
    for thing in candidates:
        if not isinstance(thing, Array) and python_method(type(thing), name):
            owners.setdefault(type(thing), thing)
    for kind in sorted(owners, key=lambda kind: -sum(other in kind.__mro__ for other in owners)):  # subclasses first
        method = TABLE.callee(python_method(kind, name))
        if is_ufunc:
            way = "__call__" if ufunc is function else function.__name__
            result = method(owners[kind], ufunc, way, *arguments, **keywords)
        else:
            result = method(owners[kind], function, tuple(owners), arguments, keywords)
        if result is not NotImplemented:
            return result
    return NotImplemented


def _as_ndarray(leaf: Any) -> Any:
    return np.ndarray.view(leaf, np.ndarray) if is_subclass_instance(leaf) else leaf


def inherited(
    name: str,
    function: Callable[..., Any],
    rule: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    targets: list[Any],
) -> Any:
    """Make a compiled call of NumPy's. `rule` makes the same call on plain ndarrays, and it writes to `targets`."""
    given = arguments, keywords
    stripped = contents.mapped(_as_ndarray, given)
    if targets:
        if "out" in keywords and any(python_method(type(target), "__array_wrap__") for target in targets):
            raise refusals.no_rule(f"{name} with a {type(targets[0]).__name__} as out=")
        return None if rule(*stripped[0], **stripped[1]) is None else targets[0]
    values = contents.mapped(lambda leaf: contents.plain(leaf) if isinstance(leaf, Array) else leaf, given)
    with shadows.showing([leaf for leaf in contents.leaves(stripped) if type(leaf) is np.ndarray]):
        shell = function(*values[0], **values[1])
    return _filled(name, shell, rule(*stripped[0], **stripped[1]))


def _filled(name: str, shell: Any, computed: Any) -> Any:
    if isinstance(shell, tuple | list) and isinstance(computed, tuple | list) and len(shell) == len(computed):
        parts = [_filled(name, *pair) for pair in zip(shell, computed)]
        return parts if isinstance(shell, list) else tuple.__new__(type(shell), parts)
    if not is_subclass_instance(shell):
        return computed if contents.is_traced(contents.resolved(computed)) else shell
    memory, computed = _as_ndarray(shell), contents.current(computed)
    if shadowed(memory) is not memory or not contents.is_traced(computed) or shell is np.ma.masked:
        return shell
    values = np.asarray(contents.plain(computed))
    if values.size != memory.size or not np.allclose(values.reshape(memory.shape), memory, atol=0, equal_nan=True):
        is_masked = np.ma.isMaskedArray(shell) and values.shape == memory.shape
        if not is_masked or not np.ma.allclose(shell, values, atol=0):
            raise refusals.no_rule(f"{name} of a {type(shell).__name__}")
    shadows.of(memory)[...] = computed.reshape(memory.shape)
    return shell
