"""The program's own objects, modules and classes: their attributes, and making instances."""

from __future__ import annotations

import dataclasses
import inspect
import math
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import FunctionType, MemberDescriptorType, ModuleType, NoneType
from typing import Any

import numpy as np

from undertow.frontend.classes import MISSING, member, package_of, python_method
from undertow.frontend.loops import arrays, columns, functions, interpolators, methods, scalars, scipy_formulas, tables
from undertow.frontend.loops.context import Context, Member
from undertow.frontend.loops.guards import is_sequence
from undertow.frontend.loops.inputs import VARIABLES
from undertow.frontend.loops.values import (
    Field,
    Fields,
    Items,
    Known,
    Maybe,
    Method,
    NotTaken,
    Outside,
    Record,
    Roster,
    Scalar,
    Unfinished,
    Value,
    described,
)
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import FLOAT, INT

_GETTER, _FUNCTION = attrgetter("fget"), attrgetter("__func__")


def _is_stored(found: Any) -> bool:
    """Whether getting or setting it runs no code of the program's."""
    is_field = type(found) is MemberDescriptorType or type(found).__name__ == "_tuplegetter"
    return is_field or not hasattr(type(found), "__get__")


def _check_ordinary(kind: type, *special: str) -> None:
    is_library = package_of(kind.__module__) in ("numpy", "scipy", "pandas", "undertow", "weakref", "random")
    if is_library or any(python_method(kind, name) for name in special):
        raise NotTaken(f"an attribute of a {kind.__name__}")


def class_of(t: Context, value: Value) -> type | None:
    """That of an instance, a dict or a named tuple, wherever it was made."""
    return columns.kind_of(t, value) if isinstance(value, Record) else getattr(value, "kind", None) or t.type_of(value)


def of_class(t: Context, kind: type, name: str, part: Callable[[Any], Any] = columns.itself) -> Value:
    """What a class has, or some `part` of that."""
    return t.bound(t.inputs.at(VARIABLES, (kind, name, part), lambda _: part(member(kind, name))))


def _of_numbers(t: Context, owner: Any, name: str) -> Value:
    if isinstance(owner, Scalar) and name not in ("real", "imag", "conjugate"):
        t.build.check(owner.is_numpy, "a Python number lacks an attribute")
    return methods.attribute(t, owner, name) or Method(owner, name)


def _of_module(t: Context, owner: Outside, name: str) -> Value:
    t.shared.add(name)
    if name in ("pi", "e", "inf", "nan") and (module := t.inputs.things[owner.place]) in (math, np):
        return scalars.literal(t, getattr(module, name))
    return t.bound(t.inputs.at(owner.place, name, attrgetter(name)))


def _is_hidden_in_any(name: str, owners: list[Any]) -> bool:
    return any(name in getattr(owner, "__dict__", ()) for owner in owners)


def _own(t: Context, owner: Value, name: str) -> Value | None:
    """What the instance itself has stored. For an outside one that includes what its class has, if that is plain."""
    if isinstance(owner, Unfinished):
        return t.bound(t.state[key]) if (key := Field(owner.point, name)) in t.state else None
    if isinstance(owner, Fields | Items):
        names = owner.names if isinstance(owner, Fields) else getattr(owner.kind, "_fields", ())
        return owner.items[names.index(name)] if name in names else None
    is_stored = _is_stored(member(class_of(t, owner) or object, name))
    if isinstance(owner, Record):
        fetch = partial(_is_hidden_in_any, name)
        is_stored = is_stored or t.inputs.fact(owner.column, fetch, (_is_hidden_in_any, name))
        return columns.field(t, owner, name, True) if is_stored else None
    assert isinstance(owner, Outside)
    is_stored = is_stored or t.inputs.has_stored(owner, name)
    return t.member(Member(t.inputs.identity(owner), name, True)) if is_stored else None


def attribute(t: Context, owner: Value, name: str, call: Callable[..., Value]) -> Value:
    if arrays.is_array(owner) or isinstance(owner, Scalar):
        return _of_numbers(t, owner, name)
    if isinstance(owner, Known) and isinstance(owner.thing, ModuleType | np.ufunc):
        is_module = isinstance(owner.thing, ModuleType)
        return scalars.constant(t, getattr(owner.thing, name)) if is_module else Method(owner, name)
    kind = class_of(t, owner)
    if isinstance(owner, Roster) or kind in (list, dict, np.random.Generator, np.random.RandomState):
        return Method(owner, name)
    if isinstance(owner, Outside) and tables.is_table(t, owner):
        return tables.attribute(t, owner, name)
    if kind is ModuleType:
        return _of_module(t, owner, name)  # type: ignore[arg-type]
    if kind is None:
        raise NotTaken(f"the attribute {name} of {described(owner)}")
    if kind is type(getattr(sys.modules.get("scipy.stats"), "norm", ...)) and name in scipy_formulas.OF_NORMAL:
        return Known(scipy_formulas.OF_NORMAL[name])
    _check_ordinary(kind, "__getattribute__", "__getattr__")
    found = member(kind, name)
    if type(found) is property and type(found.fget) is FunctionType:
        return call(of_class(t, kind, name, _GETTER), [owner], {})
    if (own := _own(t, owner, name)) is not None:
        return own
    if type(found) is FunctionType:
        return Method(owner, of_class(t, kind, name))
    if type(found) is staticmethod:
        return of_class(t, kind, name, _FUNCTION)
    if found is MISSING or hasattr(type(found), "__get__"):
        raise NotTaken(f"the attribute {name} of a {kind.__name__}")
    return of_class(t, kind, name)


def store_attribute(t: Context, owner: Value, name: str, value: Value) -> None:
    if not isinstance(owner, Outside | Unfinished):
        raise NotTaken(f"a store into the attribute {name} of an object that the loop has made, or one of a long list")
    kind: Any = class_of(t, owner)
    found = member(kind, name)
    is_settable = type(found) is MemberDescriptorType or (kind.__dictoffset__ and not hasattr(type(found), "__get__"))
    if kind in (ModuleType, FunctionType) or not is_settable or interpolators.is_interpolator(kind):
        raise NotTaken(f"a store into the attribute {name}")
    _check_ordinary(kind, "__setattr__", "__getattribute__", "__getattr__")
    if isinstance(owner, Unfinished):
        t.state[Field(owner.point, name)] = arrays.stored(t, value)
    else:
        t.assign(Member(t.inputs.identity(owner), name, True), arrays.stored(t, value))


def _generated_fields(kind: Any) -> tuple[str, ...] | None:
    """Those of a named tuple or a dataclass, if making one does no more than store its arguments."""
    if is_sequence(kind) and issubclass(kind, tuple):
        is_plain = kind.__new__.__globals__["__name__"].startswith("namedtuple_") and not python_method(
            kind, "__init__"
        )
        return kind._fields if is_plain else None
    if (
        not hasattr(kind, "__dataclass_params__")
        or hasattr(kind, "__post_init__")
        or kind.__new__ is not object.__new__
    ):
        return None
    init, names = python_method(kind, "__init__"), tuple(x.name for x in dataclasses.fields(kind))
    if not init or init.__code__.co_filename != "<string>" or tuple(inspect.signature(init).parameters)[1:] != names:
        return None
    is_plain = kind.__dataclass_params__.frozen or not python_method(kind, "__setattr__")
    return names if is_plain and all(_is_stored(member(kind, name)) for name in names) else None


def constructed(
    t: Context, kind: Any, arguments: list[Value], keywords: dict[str, Value], call: Callable[..., Value]
) -> Value:
    if python_method(type(kind), "__call__") or hasattr(kind, "__del__") or inspect.isabstract(kind):
        raise NotTaken(f"a call of {kind.__name__}")
    if (names := _generated_fields(kind)) is not None:
        try:
            given = inspect.signature(kind).bind(*arguments, **keywords).arguments
            items = tuple(arrays.stored(t, given[name]) for name in names)
        except (TypeError, KeyError):
            raise NotTaken(f"a call of {kind.__name__} that does not give each field") from None
        return Items(items, kind) if issubclass(kind, tuple) else Fields(items, kind, t.new_identity(), names)
    if kind.__new__ is not object.__new__ or not python_method(kind, "__init__"):
        raise NotTaken(f"a call of {kind.__name__}")
    call(of_class(t, kind, "__init__"), [Unfinished(kind, t.path), *arguments], keywords)
    fields = [key for key in t.state if isinstance(key, Field) and key.point == t.path]
    items = tuple(t.bound(t.state.pop(key)) for key in fields)
    return Fields(items, kind, t.new_identity(), tuple(key.name for key in fields))


def is_same(t: Context, first: Value, second: Value) -> Var:
    """`first is second`."""
    nones = [isinstance(x, Known) and x.thing is None for x in (first, second)]
    if isinstance(first, Maybe) and nones[1]:
        return t.build.apply(e.invert, first.is_bound)
    if any(nones):
        return t.flag(all(nones))
    if isinstance(first, Outside) and isinstance(second, Outside) and t.type_of(first) not in (tuple, FunctionType):
        return t.flag(t.inputs.is_same(first, second))
    if isinstance(first, Record) and isinstance(second, Record) and first.column == second.column:
        t.build.check(t.inputs.fact(first.column, columns.are_distinct), "a long list has one object twice")
        return t.build.apply(e.equal, first.position, second.position)
    raise NotTaken("`is` between such objects")


@functions.translates(isinstance)
def is_instance(t: Context, value: Value, classes: Value) -> Scalar:
    kinds = tuple(t.known(x, "a class") for x in (classes.items if isinstance(classes, Items) else [classes]))
    if isinstance(value, Scalar) and value.dtype in (INT, FLOAT) and not t.inputs.narrow:
        (a, b), (c, d) = (
            [t.flag(issubclass(x, kinds)) for x in pair] for pair in ((np.float64, np.int64), (float, int))
        )
        choose = partial(t.build.apply, e.where)
        found = choose(value.is_numpy, choose(value.is_float, a, b), choose(value.is_float, c, d))
        return t.element(found, is_numpy=False)
    kind = np.ndarray if arrays.is_array(value) else list if isinstance(value, Roster) else class_of(t, value)
    if isinstance(value, Known) and type(value.thing) in (str, NoneType):
        kind = type(value.thing)
    if kind is None:
        raise NotTaken(f"isinstance of {described(value)}")
    return scalars.literal(t, issubclass(kind, kinds))
