"""Watching what a call calls.

| The function is | What happens |
|---|---|
| The program's | It is watched in turn |
| A logger's, or `print` | It runs unwatched, and a replay leaves it out |
| One that only moves its arguments about, as `zip` does | It runs as it is |
| Any other that `purity` allows | It is given stand-ins, and all that it can reach is exposed |
| Anything else | The call is refused |
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

from undertow.arrays.array import Array
from undertow.frontend import contents, protocols, watching
from undertow.frontend.classes import member
from undertow.frontend.kinds import ARRAY_TYPES
from undertow.recording.callsites import user_frame
from undertow.transforms.jit import purity, reads
from undertow.transforms.jit.exposure import AFRESH, Reader, is_watched
from undertow.transforms.jit.guards import Read
from undertow.transforms.jit.purity import Role
from undertow.transforms.jit.watchers import Hook, Watcher, is_logger

_GENERIC_FUNCTION = reads.CODE(functools.singledispatch(len))


def _is_generated(function: Any) -> bool:
    return type(function) is FunctionType and purity.is_generated(function.__code__, function.__globals__)


class CallWatcher(Watcher):
    def __init__(self, add_array: Callable[[Array, int], None]) -> None:
        super().__init__(add_array)
        self._callees: dict[int, tuple[Any, Any]] = {}  # by the id of a function: it, and what takes its place

    def _overwrite_attribute(self, owner: Any, name: str) -> None:
        self._callees.pop(id(owner), None)  # its twin may have other defaults now
        super()._overwrite_attribute(owner, name)

    def callee(self, hook: Hook, function: Any) -> Any:
        if (known := self._callees.get(id(function))) is not None:
            return known[1]
        found = self._callee(hook, function)
        # What takes the place of any other function depends on what that holds, which the call may change.
        is_constant = not isinstance(function, type) and reads.is_constant(function)
        if is_constant or (is_watched(function) and self.reads.knows(function)):
            self._callees[id(function)] = function, found
        return found

    def _callee(self, hook: Hook, function: Any) -> Any:
        kind = type(function)
        inner = function.__func__ if kind is MethodType else function
        if type(inner) is FunctionType and AFRESH in vars(inner):
            self._noting(self.reads.read, Read.APPLIED, inner, reads.CODE)
            return function
        if is_logger(type(getattr(function, "__self__", None))) if kind is MethodType else _speaks(function):
            return self._speaking(hook, function)
        if is_watched(inner) and not _is_generated(inner):
            return hook(function)
        if kind is MethodWrapperType and function.__name__ == "__call__" and not isinstance(function.__self__, type):
            return self.callee(hook, function.__self__)
        if kind is partial or kind is staticmethod:
            return partial(self._call_wrapped, hook, function)
        if type(inner) is FunctionType and inner.__code__ is _GENERIC_FUNCTION:
            return partial(self._call_generic, hook, function)
        if isinstance(function, type):
            return self._of_class(hook, function)
        if purity.own_bases(kind) and (method := member(kind, "__call__")) and hasattr(type(method), "__get__"):
            return self.callee(hook, method.__get__(function, kind))
        return self._reflective(hook, function) or self._unwatched(hook, function)

    def _speaking(self, hook: Hook, function: Any) -> Any:
        if function is not print and not purity.only_speaks(function.__name__):
            self.refuse(purity.UNKNOWN.format(function.__qualname__))
        return partial(watching.unwatched, partial(hook, function))

    def _call_wrapped(self, hook: Hook, wrapper: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if type(wrapper) is staticmethod:
            return self.callee(hook, wrapper.__func__)(*arguments, **keywords)
        given, named, function = (self.seen(None, x) for x in (wrapper.args, wrapper.keywords, wrapper.func))
        return self.callee(hook, function)(*given, *arguments, **named | keywords)

    def _call_generic(self, hook: Hook, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self.attribute(getattr, function, "registry")
        chosen = function.dispatch(contents.apparent_type(arguments[0])) if arguments else function.__wrapped__
        return self.callee(hook, chosen)(*arguments, **keywords)

    def _of_class(self, hook: Hook, kind: type) -> Any:
        if not purity.own_bases(kind):
            return self._unwatched(hook, kind)
        self._noting(self.reads.constant, kind)
        new, initialise = kind.__new__, member(kind, "__init__")
        for field in dataclasses.fields(kind) if _is_generated(initialise) else ():
            self._noting(self.reads.constant, field.default)
            self.expose([field.default_factory], Reader.ENGINE)
        is_own = all(x is object.__new__ or x is object.__init__ or is_watched(x) for x in (new, initialise))
        if is_own and purity.is_transparent(kind):
            return hook(kind)
        if not (purity.is_transparent(kind) or issubclass(kind, (BaseException, Enum, *purity.NUMBERS, str, int))):
            self.refuse(purity.UNKNOWN.format(kind.__name__))
        return partial(self._call, hook(kind), None, Reader.LIBRARY)

    def _reflective(self, hook: Hook, function: Any) -> Any:
        """For the functions that get at an attribute by its name."""
        name = getattr(function, "__name__", None)
        if function is getattr or function is hasattr or name == "__getattribute__":
            note = self._read_attribute
        elif function is setattr or name == "__setattr__":
            note = self._overwrite_attribute
        elif function is vars:
            return self._vars
        else:
            return None
        owner = [function.__self__] if name[0] == "_" and hasattr(function, "__self__") else []  # type: ignore[index]

        def call(*arguments: Any) -> Any:
            given: list[Any] = [*owner, *arguments, None, None]
            thing, key = given[:2]
            if type(key) is str and (function is not setattr or not is_watched(member(type(thing), "__setattr__"))):
                self._noting(note, self.seen(None, thing), key)
            return hook(function)(*arguments)

        return call

    def _vars(self, *owner: Any) -> Any:
        if owner:
            vars(*owner)  # it raises for what has no attributes
            return self.attribute(getattr, owner[0], "__dict__")
        self.refuse(purity.objection_to_call(locals) or "")
        return user_frame().f_locals

    def _unwatched(self, hook: Hook, function: Any) -> Any:
        kind = type(function)
        if id(function) in purity.STRUCTURAL:
            return hook(function)
        if id(function) in purity.HIGHER_ORDER:
            return partial(self._call_higher_order, hook, function)
        owner = getattr(function, "__self__", None) if kind in reads.PARTS else None
        if type(owner) in ARRAY_TYPES and function.__name__ not in ("tofile", "dump"):
            return partial(self._call, hook(function), owner, Reader.LIBRARY)
        if kind is not MethodType and type(owner) in purity.BASES_THAT_HOLD and function.__name__ in purity.MOVING:
            return hook(function)
        if kind in reads.READ_BY_CALLING or (type(owner) in reads.READ_BY_CALLING and function.__name__ == "get"):
            return function
        inner = function.__func__ if kind is MethodType else function
        if objection := None if _is_generated(inner) else purity.objection_to_call(inner):
            self.refuse(objection)
        # A builtin may look at the frame of its caller.
        if self.is_over or (objection and purity.home_of(inner)[0] == "builtins"):
            return hook(function)
        is_engine = purity.role_of(purity.home_of(inner)[0]) is Role.ENGINE
        reader = Reader.ENGINE if is_engine else Reader.LIBRARY
        self.expose([inner, None if type(owner) is ModuleType else owner], reader)
        return partial(self._call, hook(function), owner, reader)

    def _call_higher_order(self, hook: Hook, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not arguments or arguments[0] is None:
            return self._call(hook(function), None, Reader.LIBRARY, *arguments, **keywords)

        def call(*given: Any) -> Any:
            return self.seen(None, self.callee(hook, arguments[0])(*given))

        iterables = [protocols.iterated(self.seen(None, x)) for x in arguments[1:2]]
        others = arguments[2:] if function is functools.reduce else map(partial(self.seen, None), arguments[2:])
        if function is itertools.starmap:
            iterables = [self.each_taken_apart(hook, x, ()) for x in iterables]
        return hook(function)(call, *iterables, *others, **keywords)

    def _call(self, function: Hook, owner: Any, reader: Reader, /, *arguments: Any, **keywords: Any) -> Any:
        if self.ignores.issuperset(map(type, (*arguments, *keywords.values()))):
            try:
                return function(*arguments, **keywords)
            finally:
                self.note_writes([owner, arguments, keywords])
        copies: list[tuple[Any, Any]] = []
        arguments = tuple(self._operand(x, copies, reader) for x in arguments)
        keywords = {name: self._operand(x, copies, reader) for name, x in keywords.items()}
        before = [_held(copy) for _, copy in copies]
        try:
            return function(*arguments, **keywords)
        finally:
            originals = {id(copy): original for original, copy in copies}
            for (original, copy), items in zip(copies, before):
                if list(map(id, _held(copy))) != list(map(id, items)):
                    _copy_back(copy, original, originals)
            self.note_writes([owner, arguments, keywords])


def _held(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _copy_back(copy: Any, original: Any, originals: dict[int, Any]) -> None:
    original.clear()
    if type(copy) is dict:
        original.update({key: originals.get(id(x), x) for key, x in copy.items()})
    else:
        original.extend(originals.get(id(x), x) for x in copy)


def _speaks(function: Any) -> bool:
    is_function = type(function) in (FunctionType, type(print))
    return function is print or (is_function and purity.role_of(purity.home_of(function)[0]) is Role.SPEAKING)
