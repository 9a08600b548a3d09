"""All that a call could depend on, found anew for every call: its arguments, and what its code can reach from them,
from closures and from globals.

The survey is the cache key. Numbers and strings count by value, `Array`s by type, containers and objects by structure,
and whatever is met twice by where it was met first. Two calls with one key have corresponding `objects` and `arrays`,
so a recording refers to those by position and keeps none of them alive.
"""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property, partial, partialmethod, singledispatchmethod
from itertools import accumulate
from operator import attrgetter, methodcaller
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, TypeAlias

import numpy as np

from undertow.arrays.array import Array, View, ZeroDimensional
from undertow.arrays.numbers import Number
from undertow.recording.recorder import live_levels
from undertow.recording.transcripts import Refusal
from undertow.transforms.jit.mentions import Mentions, mentions_of
from undertow.transforms.jit.scopes import AFRESH, Scope

MAX_TOKENS = 100_000

Members: TypeAlias = list[tuple[Any, Any]]

# No two of these are equal unless they are the same, as 1, 1.0 and True are.
_PLAIN = frozenset({int, str, type(None)})
_METHODS = (FunctionType, staticmethod, classmethod, partialmethod, singledispatchmethod)
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_SELDOM_CALLED = frozenset({*_CONSTRUCTORS, "__init_subclass__", "__repr__", "__del__", "__annotate_func__"})
_END, _AGAIN, UNSET = object(), object(), object()


class Survey:
    """
    Attributes:
        arrays: The `Array`s, the bases of views included.
        objects: Whatever else has an identity that the function could see or change.
        positions: That of each of the above in its list, by id; `~n` for `arrays[n]`.
        containers: The lists and dicts, all of whose items were looked at.
        owners: Each other object with the members that were: attributes, or the variables of a cell or of globals.
        is_tracked: A transform is differentiating one of the arrays.
    """

    def __init__(self, scope: Scope, roots: Sequence[Any]) -> None:
        self.scope = scope
        growths = -1
        while growths != scope.growths:  # new code may mention attributes of objects that were passed already
            growths = scope.growths
            self.tokens: list[Any] = []
            self.arrays: list[Array] = []
            self.objects: list[Any] = []
            self.positions: dict[int, int] = {}
            self.containers: list[Any] = []
            self.owners: list[tuple[Any, Members]] = []
            self.is_tracked = False
            self._each(roots)

    def _each(self, things: Iterable[Any]) -> None:
        tokens = self.tokens
        for thing in things:
            kind = type(thing)
            if kind in _PLAIN:
                tokens.append(thing)
            else:
                _VISITS.get(kind, Survey._other)(self, thing)
        tokens.append(_END)
        if len(tokens) > MAX_TOKENS:
            raise Refusal(f"can reach more than {MAX_TOKENS:,} Python values. Keep data in Arrays")

    def _named(self, owner: Any, members: Members, names: Mentions | Scope | None) -> None:
        if owner is not None:
            self.owners.append((owner, members))
        tokens = self.tokens
        for name, member in members:
            tokens.append(name)
            kind = type(member)
            try:
                if kind in _PLAIN:
                    tokens.append(member)
                else:
                    _VISITS.get(kind, Survey._other)(self, member)
            except Refusal as refusal:
                refusal.source = refusal.source or (names.lines.get(name) if names else None)
                raise
        tokens.append(_END)

    def _is_new(self, thing: Any) -> bool:
        count = len(self.objects)
        position = self.positions.setdefault(id(thing), count)
        if position == count:
            self.objects.append(thing)
            return True
        self.tokens += _AGAIN, position
        return False

    # Values

    def _constant(self, thing: Hashable) -> None:
        self.tokens += type(thing), thing

    def _number(self, number: Any) -> None:
        # Equality would confuse 0.0 with -0.0, and would tell a NaN from itself.
        self.tokens += type(number), number.hex() if type(number) is float else np.asarray(number).tobytes()

    def _array(self, array: Array) -> None:
        position = self.positions.setdefault(id(array), ~len(self.arrays))
        if position != ~len(self.arrays):
            self.tokens += _AGAIN, position
            return
        self.arrays.append(array)
        if type(array) is View:
            # Where a view starts is left out, so that a moving window on a data set is one key.
            self.tokens += View, tuple([op for op, _ in array._lenses])
            self._array(array._base)
            return
        signature = array._value.signature
        if signature.levels:
            levels = live_levels(array._value)
            signature = signature.with_levels(levels)
            self.is_tracked |= bool(signature.levels)
        self.tokens += type(array), signature

    # Containers

    def _tuple(self, items: tuple[Any, ...]) -> None:
        if _PLAIN.issuperset(map(type, items)):
            self.tokens += type(items), tuple(items)
        else:
            self.tokens.append(type(items))
            self._each(items)

    def _items(self, container: Any) -> None:
        self.containers.append(container)
        self._each(container)
        if isinstance(container, dict | MappingProxyType):
            self._each(container.values())
        if isinstance(container, defaultdict):
            self._each([container.default_factory])

    def _container(self, container: Any) -> None:
        if self._is_new(container):
            self.tokens.append(type(container))
            self._items(container)

    def _parts(self, thing: Any, names: tuple[str, ...]) -> None:
        self.tokens.append(type(thing))
        self._each([getattr(thing, name) for name in names])

    def _reference(self, reference: weakref.ref[Any] | ContextVar[Any]) -> None:
        self.tokens.append(type(reference))
        self._each([reference.get(UNSET) if isinstance(reference, ContextVar) else reference()])

    # Code

    def _getter(self, getter: Any) -> None:
        self.scope.widen(is_reflective=True)
        self._constant(getter)

    def _cell(self, cell: CellType) -> None:
        if self._is_new(cell):
            self._named(cell, [("cell_contents", attribute_of(cell, "cell_contents"))], None)

    def _function(self, function: FunctionType) -> None:
        if not self._is_new(function):
            return
        scope, code, namespace, own = self.scope, function.__code__, function.__globals__, vars(function)
        if not scope.is_library(namespace.get("__name__")):
            mentions = scope.enter(code)
            self.tokens.append(mentions)
            if function.__closure__:
                cells = zip(code.co_freevars, function.__closure__)
                # `super()` needs the class, but constructs nothing.
                self._named(None, [(name, cell) for name, cell in cells if name != "__class__"], mentions)
            if variables := [(name, namespace[name]) for name in mentions.globals if name in namespace]:
                self._is_new(namespace)
                self._named(namespace, variables, mentions)
            if mentions.imports:
                self._named(None, _imported(mentions.imports, namespace.get("__package__")), mentions)
            if function.__defaults__ or function.__kwdefaults__ or own:
                self._each((function.__defaults__, function.__kwdefaults__))
                self._mentioned(function)
        elif AFRESH in own and not scope.is_afresh:
            self.tokens.append(mentions_of(own[AFRESH]))
        else:
            scope.trust(namespace["__name__"], function.__name__)
            self.tokens.append(weakref.ref(function))
            if AFRESH in own:
                scope.enter(own[AFRESH])
            if "__wrapped__" not in own:
                self._each(function.__closure__ or ())
            if own:
                self._mentioned(function, ("registry",))  # that of `singledispatch`

    def _builtin(self, function: BuiltinFunctionType) -> None:
        if module := getattr(function, "__module__", None):
            self.scope.is_library(module)
            self.scope.trust(module, function.__name__)
        owner = getattr(function, "__self__", None)
        self.tokens.append(function if owner is None or type(owner) is ModuleType else function.__qualname__)
        self._each([owner])

    def _mentioned(self, owner: Any, also: Container[str] = ()) -> None:
        """The members of a module, class or function that code could get at."""
        lines, is_open = self.scope.lines, self.scope.is_reflective
        members = [
            (name, member)
            for name, member in vars(owner).items()
            if name in lines
            # Python calls special methods without their names.
            or (
                isinstance(member, _METHODS) and name not in _SELDOM_CALLED
                if name[:2] == "__"
                else (is_open or name in also) and name[:4] != "_abc"
            )
        ]
        self._named(owner, members, self.scope)

    def _class_method(self, method: classmethod[Any, Any, Any]) -> None:
        self.scope.widen(is_constructing=True)
        self._parts(method, ("__func__",))

    def _module(self, module: ModuleType) -> None:
        self.tokens.append(module)
        if not self.scope.is_library(module.__name__) and self._is_new(module):
            self._mentioned(module)

    def _class(self, kind: type, own_bases: list[type], overrides: Container[str], is_called: bool) -> None:
        self.tokens.append(kind)
        for base in own_bases:
            if self._is_new(base):
                self._mentioned(base, overrides)
            if is_called:
                self._each(map(vars(base).get, _CONSTRUCTORS))

    def _other(self, thing: Any) -> None:
        if isinstance(thing, type):
            if self.scope.is_library(thing.__module__):
                self.scope.trust(thing.__module__, thing.__name__)
            self._class(thing, *self.scope.bases(thing), is_called=True)
        elif isinstance(thing, np.generic):
            self._number(thing)
        elif isinstance(thing, np.dtype):
            self._constant(thing)
        elif isinstance(thing, ModuleType):
            self._module(thing)
        elif type(thing).__name__ == "cython_function_or_method":
            self._builtin(thing)
        elif self._is_new(thing):
            self._instance(thing)

    def _instance(self, thing: Any) -> None:
        scope = self.scope
        own_bases, overrides, slots, is_container, is_compared, is_open, hidden = scope.treatment(type(thing))
        self._class(type(thing), own_bases, overrides, scope.is_constructing)
        if is_container:
            self._items(thing)
        elif is_compared:
            self.tokens.append(thing)
        lines = scope.lines
        members = [*getattr(thing, "__dict__", {}).items(), *[(name, attribute_of(thing, name)) for name in slots]]
        self._named(thing, [(n, x) for n, x in members if n in lines or (is_open and n not in hidden)], scope)


def _and_parents(module: str) -> Iterable[str]:
    return accumulate(module.split("."), "{}.{}".format)


def _imported(names: Sequence[str], package: str | None) -> Members:
    """The modules that imports may name, relative or not, and the packages that hold them."""
    relative = [f"{parent}.{name}".rstrip(".") for parent in _and_parents(package or "") for name in names]
    full_names = [*names, *filter(sys.modules.__contains__, relative)]
    return [(each, sys.modules.get(each)) for name in full_names for each in _and_parents(name)]


def attribute_of(owner: Any, name: str) -> Any:
    """An attribute as it is stored, or `UNSET`."""
    stored = getattr(owner, "__dict__", {})
    try:
        return stored[name] if name in stored else getattr(owner, name, UNSET)
    except ValueError:  # an empty cell
        return UNSET


def _by_parts(*names: str) -> Callable[[Survey, Any], None]:
    return partial(Survey._parts, names=names)


_VISITS: dict[type, Callable[[Survey, Any], None]] = {
    **dict.fromkeys((Array, View, ZeroDimensional, Number), Survey._array),
    **dict.fromkeys((float, complex), Survey._number),
    **dict.fromkeys((bool, bytes, range, frozenset, object, np.ufunc), Survey._constant),
    **dict.fromkeys((list, set, deque, dict, MappingProxyType), Survey._container),
    **dict.fromkeys((weakref.ref, weakref.KeyedRef, weakref.WeakMethod, ContextVar), Survey._reference),
    **dict.fromkeys((attrgetter, methodcaller), Survey._getter),
    **dict.fromkeys((partial, partialmethod), _by_parts("func", "args", "keywords")),
    staticmethod: _by_parts("__func__"),
    classmethod: Survey._class_method,
    singledispatchmethod: _by_parts("dispatcher"),
    MethodWrapperType: _by_parts("__name__", "__self__"),
    tuple: Survey._tuple,
    slice: _by_parts("start", "stop", "step"),
    CellType: Survey._cell,
    FunctionType: Survey._function,
    BuiltinFunctionType: Survey._builtin,
    ModuleType: Survey._module,
    MethodType: _by_parts("__func__", "__self__"),
    property: _by_parts("fget", "fset"),
    cached_property: _by_parts("func"),
}
