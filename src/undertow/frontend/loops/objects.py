"""Attributes of the program's own objects, modules and classes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from undertow.frontend.classes import MISSING, member, package_of, python_method
from undertow.frontend.loops import arrays, functions, scalars
from undertow.frontend.loops.context import Context, Member
from undertow.frontend.loops.values import Formula, Known, Method, NotTaken, Outside, Scalar, Tensor, Value, described


def _of_class(name: str, owner: Any) -> Any:
    """What the class has, unless the instance hides it."""
    return MISSING if name in getattr(owner, "__dict__", ()) else member(type(owner), name)


def _getter(name: str, owner: Any) -> Any:
    return member(type(owner), name).fget


def _is_stored(found: Any) -> bool:
    """Whether getting or setting it runs no code of the program's."""
    is_field = type(found) is MemberDescriptorType or type(found).__name__ == "_tuplegetter"
    return is_field or not hasattr(type(found), "__get__")


def _check_ordinary(kind: type, *special: str) -> None:
    is_library = package_of(kind.__module__) in ("numpy", "scipy", "pandas", "undertow", "weakref", "random")
    if is_library or any(python_method(kind, name) for name in special):
        raise NotTaken(f"an attribute of a {kind.__name__}")


def attribute(t: Context, owner: Value, name: str, call: Callable[..., Value]) -> Value:
    if arrays.is_array(owner) or isinstance(owner, Scalar):
        assert isinstance(owner, Scalar | Tensor | Formula)
        if isinstance(owner, Scalar) and name not in ("real", "imag", "conjugate"):
            t.build.check(owner.is_numpy, "a Python number lacks an attribute")
        return functions.attribute(t, owner, name) or Method(owner, name)
    if isinstance(owner, Known) and isinstance(owner.thing, ModuleType | np.ufunc):
        return Known(getattr(owner.thing, name)) if isinstance(owner.thing, ModuleType) else Method(owner, name)
    if not isinstance(owner, Outside):
        raise NotTaken(f"the attribute {name} of {described(owner)}")
    thing = t.inputs.things[owner.place]
    if type(thing) in (list, np.random.Generator):
        return Method(owner, name)
    if type(thing) is ModuleType:
        t.shared.add(name)
        if name in ("pi", "e", "inf", "nan") and thing in (math, np):
            return scalars.literal(t, getattr(thing, name))
        return t.bound(t.inputs.at(owner.place, name, attrgetter(name)))
    _check_ordinary(type(thing), "__getattribute__", "__getattr__")
    found = member(type(thing), name)
    if type(found) is property and type(found.fget) is FunctionType:
        return call(t.inputs.at(owner.place, (property, name), partial(_getter, name)), [owner], {})
    if type(found) is FunctionType and _of_class(name, thing) is found:
        return Method(owner, t.inputs.at(owner.place, (MethodType, name), partial(_of_class, name)))
    if not _is_stored(found) and type(found) is not staticmethod and _of_class(name, thing) is found:
        raise NotTaken(f"the attribute {name} of a {type(thing).__name__}")
    return t.member(Member(t.inputs.identity(owner), name, True))


def store_attribute(t: Context, owner: Value, name: str, value: Value) -> None:
    thing = t.inputs.things[owner.place] if isinstance(owner, Outside) else None
    kind = type(thing)
    found = member(kind, name)
    is_settable = type(found) is MemberDescriptorType or (
        hasattr(thing, "__dict__") and not hasattr(type(found), "__get__")
    )
    if not isinstance(owner, Outside) or kind in (ModuleType, FunctionType) or not is_settable:
        raise NotTaken(f"a store into the attribute {name}")
    _check_ordinary(kind, "__setattr__", "__getattribute__", "__getattr__")
    t.lasting.add(key := Member(t.inputs.identity(owner), name, True))
    t.state[key] = arrays.stored(t, value)
