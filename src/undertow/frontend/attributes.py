"""The hooks for `x.a` and for stores into it. Properties and other descriptors are calls with no call in sight."""

from __future__ import annotations

import gc
from collections import defaultdict
from functools import partial
from types import FunctionType, GetSetDescriptorType
from typing import Any

import numpy as np

from undertow.arrays import lenses, pinning, shadows
from undertow.arrays.array import Array, View, cell
from undertow.arrays.methods import Flags
from undertow.frontend import adapters, contents, escapes, hooks, items
from undertow.frontend.building import HOOKS, quick_hook
from undertow.frontend.calls import callee, forget
from undertow.frontend.classes import MISSING, member, package_of, python_method
from undertow.frontend.kinds import HOLDERS, PROPERTY_HOLDERS, SETTERS, Kinds
from undertow.frontend.operators import QUICK
from undertow.recording import loans, refusals

_MAX_KINDS = 256
_MEMORY = ("data", "ctypes", "__array_interface__", "__array_struct__")
_ELEMENTS = ("real", "imag", "flat")
_WITHOUT_GRADIENT = ("is_integer", "hex")


def _learn(table: defaultdict[str, Kinds], name: str, kind: type) -> None:
    known = table[name]
    if len(known) >= _MAX_KINDS:  # a program may define new classes on every call
        known.clear()
    known.add(kind)


def _of_array(array: Array, name: str) -> Any:
    if name == "__class__":
        return contents.apparent_type(array)
    if name in _WITHOUT_GRADIENT and array._is_scalar:
        return getattr(contents.plain(array), name)
    if name in _MEMORY and not contents.is_traced(array):
        loans.recall(memory := pinning.ndarray_for(array))
        return getattr(memory, name)
    if hasattr(type(array), name):
        if name not in _MEMORY:
            _learn(HOLDERS, name, type(array))
    elif hasattr(kind := contents.apparent_type(array), name):
        if not contents.is_traced(array) or (name.startswith("__") and name not in _MEMORY):
            return getattr(contents.plain(array), name)
        raise refusals.no_rule(f"{kind.__name__}.{name}")
    return getattr(array, name)


def _is_data(descriptor: Any) -> bool:
    return hasattr(type(descriptor), "__set__") or hasattr(type(descriptor), "__delete__")


def _getter(descriptor: Any) -> Any:
    """The Python function that gets a descriptor's value, as one of the descriptor, an instance and its class."""
    if isinstance(descriptor, property) and type(descriptor).__get__ is property.__get__ and descriptor.fget:
        return lambda found, owner, _: callee(found.fget)(owner)
    method = None if descriptor is MISSING else python_method(type(descriptor), "__get__")
    return method and callee(method)


def looked_up(owner: Any, name: str, lookup: Any) -> Any:
    """What a compiled `__getattribute__` gives."""
    kind = type(owner)
    descriptor = member(kind, name)
    getter = _getter(descriptor)
    if getter and (_is_data(descriptor) or not kind.__dictoffset__ or name not in lookup(owner, "__dict__")):
        return getter(descriptor, owner, kind)
    return lookup(owner, name)


def _through_super(proxy: Any, name: str) -> Any:
    owner, kind = proxy.__self__, proxy.__self_class__
    if kind is not None and kind is not owner:
        descriptor = member(kind, name, proxy.__thisclass__)
        if getter := _getter(descriptor):
            return getter(descriptor, owner, kind)
    return getattr(proxy, name)


def _is_quiet(kind: type, descriptor: Any) -> bool:
    """Whether getting an attribute twice does no harm."""
    if type(descriptor) is GetSetDescriptorType:
        return package_of(descriptor.__objclass__.__module__) in ("builtins", "numpy")
    return package_of(type(descriptor).__module__) in ("builtins", "numpy") or not hasattr(type(descriptor), "__get__")


@quick_hook(partial(hooks.attribute, callee))
def attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if issubclass(kind, Array):
        return _of_array(owner, name)
    if kind is super:
        return _through_super(owner, name)
    if name in _MEMORY and issubclass(kind, np.ndarray) and not _getter(member(kind, name)):
        if (array := contents.bare(owner)) is not owner:
            return _of_array(array, name)
        loans.recall(owner)
        return getattr(owner, name)
    if adapter := adapters.of_type(kind):
        return adapter.call(getattr, (owner, name), {})
    lookup, fallback = member(kind, "__getattribute__"), python_method(kind, "__getattr__")
    descriptor = member(kind, name)
    if type(lookup) is not FunctionType and not fallback and not _getter(descriptor):
        if _is_quiet(kind, descriptor) and package_of(kind.__module__) != "weakref":
            _learn(HOLDERS, name, kind)
        return getattr(owner, name)
    if type(descriptor) is property and descriptor.fget and lookup is object.__getattribute__ and not fallback:
        _learn(PROPERTY_HOLDERS, name, kind)
    try:
        return callee(lookup)(owner, name) if type(lookup) is FunctionType else looked_up(owner, name, lookup)
    except AttributeError:
        if not fallback:
            raise
    return callee(fallback)(owner, name)


def _setter(descriptor: Any) -> Any:
    if isinstance(descriptor, property) and type(descriptor).__set__ is property.__set__ and descriptor.fset:
        return lambda found, owner, value: callee(found.fset)(owner, value)
    method = None if descriptor is MISSING else python_method(type(descriptor), "__set__")
    return method and callee(method)


def assign(value: Any, owner: Any, name: str, put: Any) -> None:
    """What a compiled `__setattr__` does."""
    descriptor = member(type(owner), name)
    if setter := _setter(descriptor):
        setter(descriptor, owner, value)
    else:
        put(owner, name, value)
        escapes.note(owner, name, value)


def _reshape_in_place(array: Any, shape: Any) -> None:
    new = array.reshape(shape)
    if new._base is not array._base:
        raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
    if type(array) is View:
        for name in "_base", "_lenses", "_derived", "_base_run", "_base_slot":
            setattr(array, name, getattr(new, name))
        return
    if not array.flags.c_contiguous or shadows.memory_of(array) is not None or type(array) is pinning.Pinned:
        raise refusals.no_rule("Assigning to the shape of this array")
    # An array does not know its views, and each of them needs the old shape back before its own lenses.
    back, value = ((lenses.reshape, array.shape), ()), new._value
    for view in gc.get_referrers(array):
        if type(view) is View and view._base is array:
            view._lenses = (back, *view._lenses)
    array._value, array.__class__ = value, type(cell(value))


@quick_hook(hooks.store_attribute)
def store_attribute(value: Any, owner: Any, name: str) -> None:
    kind = type(owner)
    if name in _ELEMENTS and issubclass(kind, np.ndarray | Array) and not _setter(member(kind, name)):
        items.store(value, getattr(owner, name), slice(None) if name == "flat" else ...)
    elif name == "shape" and issubclass(kind, Array) and not owner._is_scalar:
        _reshape_in_place(owner, value)
    elif kind is Flags and name == "writeable":
        pass  # an `Array` has no such flag, and a program that sets it does not go on to write
    elif adapter := adapters.of_type(kind):
        adapter.call(setattr, (owner, name, value), {})
    elif method := python_method(kind, "__setattr__"):
        callee(method)(owner, name, value)
    elif kind is FunctionType:
        setattr(owner, name, value)
        forget()  # its twin may have other defaults now
    else:
        if not _setter(member(kind, name)):
            _learn(SETTERS, name, kind)
        assign(value, owner, name, setattr)


HOOKS["attribute_target"] = hooks.target(attribute, store_attribute, QUICK)
