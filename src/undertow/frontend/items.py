"""The hooks for `x[i]` and for stores into it."""

from __future__ import annotations

import operator
from collections import deque
from typing import Any

import numpy as np

from undertow.arrays import shadows
from undertow.arrays.array import Array, as_array
from undertow.arrays.methods import Flat
from undertow.frontend import adapters, contents, escapes, hooks, subclasses
from undertow.frontend.building import HOOKS, quick_hook
from undertow.frontend.calls import callee
from undertow.frontend.classes import python_method
from undertow.frontend.kinds import ARRAY_TYPES, CONTAINERS, INERT, SCALARS
from undertow.frontend.operands import operand_for_numpy
from undertow.frontend.operators import QUICK
from undertow.recording import loans
from undertow.recording.buffers import SHADOWS, WRITING, shadowed
from undertow.recording.transcripts import is_unknown


def _varies(index: Any) -> bool:
    """Whether an index differs between the examples of a `vmap` or the replays of a `jit`."""
    if type(index) is tuple:
        return not ARRAY_TYPES.isdisjoint(map(type, index)) and any(map(_varies, index))
    return type(index) in ARRAY_TYPES and is_unknown(index._value)


@quick_hook(hooks.item)
def item(owner: Any, index: Any) -> Any:
    kind = type(owner)
    if kind is np.ndarray:
        if SHADOWS:
            owner = shadowed(owner)
        return owner[index] if type(index) in SCALARS or not _varies(index) else as_array(owner)[index]
    if kind in CONTAINERS or kind in ARRAY_TYPES or kind in SCALARS:
        return owner[index]
    if adapter := adapters.of_type(kind):
        return adapter.call(operator.getitem, (owner, index), {})
    if method := python_method(kind, "__getitem__"):
        return callee(method)(owner, index)
    return item_directly(owner, index)


def item_directly(owner: Any, index: Any) -> Any:
    """Index through compiled code."""
    if not contents.is_subclass_instance(owner):
        return contents.current(owner)[index]
    if contents.bare(owner) is owner:
        return np.ndarray.__getitem__(owner, index)
    return subclasses.inherited("Indexing", np.ndarray.__getitem__, item, (owner, index), {}, [])


def _store_in_ndarray(value: Any, owner: np.ndarray, index: Any) -> None:
    target = shadowed(owner) if SHADOWS else owner
    if owner.dtype.kind != "O":
        value = operand_for_numpy(value)
    elif isinstance(value, Array):
        shadows.watch()
    if target is owner:
        if owner.dtype.kind not in "fc" or not (contents.is_traced(value) or _varies(index)):
            loans.recall(owner)
            owner[index] = contents.plain(value) if owner.dtype.kind in "biuSU" else value
            return
        if owner.flags.writeable:
            target = shadows.of(owner)
    if not owner.flags.writeable:
        raise ValueError("assignment destination is read-only")
    target[index] = value


@quick_hook(hooks.store)
def store(value: Any, owner: Any, index: Any) -> None:
    kind = type(owner)
    if kind is np.ndarray:
        _store_in_ndarray(value, owner, index)
    elif kind in ARRAY_TYPES or kind is Flat:
        owner[index] = value if type(value) in INERT else operand_for_numpy(value)
    elif kind is list or kind is dict:
        store_directly(value, owner, index)
    elif adapter := adapters.of_type(kind):
        adapter.call(operator.setitem, (owner, index, value), {})
    elif method := python_method(kind, "__setitem__"):
        callee(method)(owner, index, value)
    else:
        store_directly(value, owner, index)


def store_directly(value: Any, owner: Any, index: Any, put: Any = operator.setitem) -> None:
    """Store through compiled code."""
    if contents.is_subclass_instance(owner) and contents.has_arrays([owner, value]):
        return _store_in_ndarray(value, np.ndarray.view(owner, np.ndarray), index)
    if isinstance(owner, dict):
        escapes.note(owner, index, value)
    elif isinstance(owner, list | deque):
        if type(index) is slice:
            value = contents.current(value)
        escapes.note(owner, index if type(index) is int else 0, value)
    elif type(owner) is np.flatiter and owner.base.dtype.kind in "fc" and owner.base.flags.writeable:
        value = contents.resolved(value)
        if contents.is_traced(value):
            shadows.of(owner.base)
        loans.recall(owner.base)
        owner = contents.current(owner)
    elif WRITING.causes:
        owner, value = contents.current(owner), contents.current(value)
        if isinstance(owner, np.ndarray | memoryview):
            loans.recall(owner)
        else:
            loans.recall_all()  # it may be a pointer
    put(owner, index, value)


HOOKS["item_target"] = hooks.target(item, store, QUICK)
