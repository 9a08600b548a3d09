"""The `Array`s that a callback captures, and putting plain values in their places for a while.

This only saves time. An `Array` that is not found stays where it is, and operations on it are recorded as ever. What
must not happen is that the callback keeps a number that it has computed from the plain values, as a cache does, for
that number has no gradient. So all that is found is watched, and can be put back as it was.
"""

from __future__ import annotations

import dis
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from types import SimpleNamespace as Namespace
from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.backends.memory import HOST
from undertow.frontend import adapters, contents, escapes, reach
from undertow.frontend.calls import lasting_callee
from undertow.frontend.classes import MISSING, package_of
from undertow.frontend.items import store
from undertow.frontend.kinds import DESCRIPTORS, SCALARS
from undertow.recording import borrowing, loans
from undertow.recording.recorder import THREAD, peek
from undertow.recording.transcripts import is_unknown
from undertow.runtime.values import Value

# Looking through more than this would take longer than a solve. A container counts once more for so many items.
_MAX_OBJECTS, _ITEMS_PER_OBJECT = 1024, 32
_ATOMS = SCALARS | (DESCRIPTORS - {type}) | {np.ufunc, type(np.sum), type(MISSING)}
_COUNTS = (int, bool, str)
_NOT_THE_USERS = frozenset({*reach.LIBRARIES, *adapters.PACKAGES, *sys.stdlib_module_names, "undertow"})


def _is_users(module: Any) -> bool:
    return package_of(module) not in _NOT_THE_USERS or module.startswith("undertow.nn")


def _is_sparse(kind: type) -> bool:
    return kind.__module__.startswith("scipy.sparse") and adapters.of_type(kind) is not None


@lru_cache(maxsize=1024)
def _has_handler(code: CodeType) -> bool:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return any(step.opname == "PUSH_EXC_INFO" for step in dis.get_instructions(code)) or any(map(_has_handler, inner))


def _are_same(one: dict[Any, Any], other: dict[Any, Any]) -> bool:
    return len(one) == len(other) and all(map(operator.is_, one.values(), other.values()))


class _Holder:
    """A container, or some attributes or variables.

    Attributes:
        found: What it held, by key.
        standing: The same, with plain values.
    """

    def __init__(self, owner: Any, read: Callable[[], dict[Any, Any]], write: Callable[[dict[Any, Any]], None]) -> None:
        self.owner, self.read, self.write = owner, read, write
        self.found = self.standing = read()

    def has_changed(self) -> bool:
        """Counting the calls is no change."""
        now, before = self.read(), self.standing
        if _are_same(now, before):
            return False
        return now.keys() != before.keys() or any(x is not before[k] and type(x) not in _COUNTS for k, x in now.items())

    def restore(self) -> None:
        if self.standing is not self.found:
            found, standing = self.found, self.standing
            self.write({key: found[key] if x is standing.get(key, MISSING) else x for key, x in self.read().items()})


def _of_sequence(items: list[Any] | deque[Any]) -> _Holder:
    def write(new: dict[Any, Any]) -> None:
        items.clear()
        items.extend(new.values())

    return _Holder(items, lambda: dict(enumerate(items)), write)


def _of_dict(items: dict[Any, Any], keys: Iterable[Any] | None = None) -> _Holder:
    def read() -> dict[Any, Any]:
        return dict(items) if keys is None else {key: items[key] for key in keys if key in items}

    def write(new: dict[Any, Any]) -> None:
        for key in read().keys() - new.keys():
            del items[key]
        items.update(new)

    return _Holder(items, read, write)


def _of_attributes(owner: Any, names: Iterable[str]) -> _Holder:
    base: Any = type if isinstance(owner, type) else object

    def get(name: str) -> Any:
        try:
            return vars(owner)[name] if base is type else base.__getattribute__(owner, name)
        except (AttributeError, KeyError, ValueError):  # an empty slot or cell
            return MISSING

    def write(new: dict[Any, Any]) -> None:
        for name, value in new.items():
            if value is not get(name):
                base.__delattr__(owner, name) if value is MISSING else base.__setattr__(owner, name, value)

    return _Holder(owner, lambda: {name: get(name) for name in names}, write)


def _of_partial(function: Any) -> _Holder:
    def write(new: dict[Any, Any]) -> None:
        function.__setstate__((function.func, new["args"], function.keywords, vars(function)))

    return _Holder(function, lambda: {"args": function.args}, write)


class Stores:
    """What some functions have stored, which has been withdrawn.

    Attributes:
        values: Each new value of a variable, an attribute or an item, and the new contents of each array.
    """

    def __init__(self, holders: list[_Holder], arrays: list[tuple[Any, np.ndarray]]) -> None:
        states = [(holder, holder.read()) for holder in holders]
        self._states = [(holder, now) for holder, now in states if not _are_same(now, holder.found)]
        self._places = [(x, now, k) for x, now in self._states for k in now if now[k] is not x.found.get(k, MISSING)]
        self._arrays = [array for array, _ in arrays]
        self.values = [*(now[key] for _, now, key in self._places), *(data for _, data in arrays)]

    def make(self, values: list[Any]) -> None:
        """Make them again, with these in place of `self.values`."""
        for (holder, now, key), value in zip(self._places, values):
            now[key] = value
            escapes.note(holder.owner, key, value)
        for holder, now in self._states:
            holder.write(now)
        for array, value in zip(self._arrays, values[len(self._places) :]):
            store(value, array, ...)


class Captures:
    """What some functions can reach through closures, defaults, globals, attributes and containers.

    Attributes:
        is_complete: Everything in which they could keep a number is watched.
        may_catch: One of the functions has an `except`, a `finally` or a `with`.
        arrays: Each `Array` that has been found, once.
        matrices: Each sparse matrix that keeps its values in one array.
    """

    def __init__(self, things: list[Any]) -> None:
        self.is_complete, self.may_catch = True, False
        self.arrays: list[Array] = []
        self.matrices: list[Any] = []
        self._holders: list[_Holder] = []
        self._buffers: list[np.ndarray] = []
        self._contents: list[tuple[np.ndarray, Value]] = []
        self._originals: dict[int, Array] = {}  # by the id of the plain value that stands for each
        self._names = {"__call__", "__getattr__", "__getitem__"}
        self._namespaces: dict[Any, set[str]] = {}  # each class and module, and the names looked up in it so far
        self._waiting = [things]
        self._search()

    def _search(self) -> None:
        seen, budget = set(), _MAX_OBJECTS
        while self._waiting and self.is_complete:
            thing = self._waiting.pop()
            if id(thing) not in seen:
                seen.add(id(thing))
                budget -= 1 + (len(thing) // _ITEMS_PER_OBJECT if type(thing) in (list, tuple, dict) else 0)
                if budget < 0:
                    self.is_complete = False
                else:
                    self._visit(thing)
            if not self._waiting:
                self._look_up_names()

    def _follow(self, things: Iterable[Any]) -> None:
        self._waiting += [thing for thing in things if type(thing) not in _ATOMS]

    def _watch(self, holder: _Holder) -> None:
        self._holders.append(holder)
        self._follow(holder.found.values())

    def _look_up_names(self) -> None:
        for owner, done in self._namespaces.items():
            if names := (self._names & vars(owner).keys()) - done:
                done |= names
                self._watch(_of_attributes(owner, names) if isinstance(owner, type) else _of_dict(vars(owner), names))

    def _visit(self, thing: Any) -> None:
        kind = type(thing)
        if isinstance(thing, Array):
            self.arrays.append(thing)
        elif kind is CellType:
            self._watch(_of_attributes(thing, ("cell_contents",)))
        elif kind is FunctionType:
            self._visit_function(thing)
        elif isinstance(thing, np.ndarray):
            self._visit_ndarray(thing)
        elif isinstance(thing, tuple):
            self._follow(thing)
            self._visit_class(kind)
        elif kind is MethodType or kind is BuiltinFunctionType:
            self._follow([thing.__self__, getattr(thing, "__func__", None)])
        elif kind is partial:
            self._watch(_of_partial(thing))
            self._follow([thing.func, thing.keywords])
        elif kind is property:
            self._follow([thing.fget, thing.fset])
        elif isinstance(thing, type):
            self._visit_class(thing)
        elif kind is ModuleType:
            if _is_users(thing.__name__):
                self._namespaces.setdefault(thing, set())
        elif kind is staticmethod or kind is classmethod:
            self._follow([thing.__func__])
        elif _is_sparse(kind):
            self.matrices += [thing] if thing.format not in ("lil", "dok") else []
        elif hasattr(kind, "_captured"):  # a class of Undertow's names the attributes that may be made plain
            self._watch(_of_attributes(thing, kind._captured))
        elif hasattr(kind, "cache_info"):  # what `functools.cache` holds cannot be seen
            self.is_complete = False
        else:
            self._visit_object(thing)

    def _visit_function(self, function: Any) -> None:
        self._follow(function.__closure__ or ())  # a decorator of anyone's may hold a function of the user's
        if not _is_users(function.__globals__.get("__name__")):
            return
        names = reach.names_in(function.__code__)
        self._names |= names
        self.may_catch |= _has_handler(function.__code__)
        self._watch(_of_dict(function.__globals__, names & function.__globals__.keys()))
        if function.__defaults__ or function.__kwdefaults__:
            # A twin copies the defaults when it is made, so it is the twin's that change, and never the function's.
            twin = lasting_callee(function)
            if twin is not function and twin.__code__.co_name == function.__code__.co_name:
                self._watch(_of_attributes(twin, ("__defaults__", "__kwdefaults__")))

    def _visit_ndarray(self, array: np.ndarray) -> None:
        if (shadow := contents.current(array)) is not array:
            self.arrays.append(shadow)
        elif array.dtype.hasobject:
            self._follow(array.flat if array.dtype == object and array.size < _MAX_OBJECTS else ())
        elif array.dtype.kind in "fc" and array.flags.writeable and contents.bare(array) is array:
            self._buffers.append(np.ndarray.view(array, np.ndarray) if type(array) is not np.ndarray else array)

    def _visit_class(self, kind: type) -> None:
        if kind not in self._namespaces:
            self._namespaces |= {
                x: set() for x in kind.__mro__ if _is_users(x.__module__) and x not in self._namespaces
            }

    def _visit_object(self, thing: Any) -> None:
        kind = type(thing)
        if isinstance(thing, dict):
            self._watch(_of_dict(thing))
        elif isinstance(thing, list | deque):
            self._watch(_of_sequence(thing))
        # A `LinearOperator` holds functions and matrices, and an interpolator its data.
        is_holder = kind is Namespace or kind.__module__.startswith(("scipy.sparse.linalg", "scipy.interpolate"))
        if not is_holder and not _is_users(kind.__module__):
            return
        self._visit_class(kind)
        if kind.__dictoffset__:
            self._follow([object.__getattribute__(thing, "__dict__")])
        bases = [base for base in kind.__mro__ if "__slots__" in vars(base)]
        if slots := [name for base in bases for name, x in vars(base).items() if type(x) is MemberDescriptorType]:
            self._watch(_of_attributes(thing, slots))

    def make_plain(self) -> None:
        """Put NumPy's and Python's own values in the places of the `Array`s, until `restore` or `undo`."""
        # An `Array` from before the transform is the program's own choice.
        start = min((level.start for level in THREAD.recorder.levels), default=np.inf)
        values = {id(array): (array, array._value) for array in self.arrays}
        plain = {
            key: contents.plain(array)
            for key, (array, value) in values.items()
            if value.run >= start and value.signature.device == HOST and not is_unknown(value)
        }
        self._originals = {id(x): values[key][0] for key, x in plain.items()}
        buffers = self._buffers + [x for x in plain.values() if type(x) is np.ndarray]
        for matrix in self.matrices:  # a change to its structure could not be undone, so even a constant is copied
            standing = plain[id(matrix)] = adapters.stopped(matrix).copy()
            self._holders.append(_of_attributes(standing, ("data",)))
            buffers.append(standing.data)
        self._contents = [(buffer, borrowing.borrow(buffer)) for buffer in buffers]

        def replaced(thing: Any) -> Any:
            if isinstance(thing, tuple):
                items = list(map(replaced, thing))
                return thing if all(map(operator.is_, items, thing)) else tuple.__new__(type(thing), items)
            return plain.get(id(contents.current(thing)), thing)

        for holder in self._holders:
            new = {key: x if type(x) in _ATOMS else replaced(x) for key, x in holder.found.items()}
            if not _are_same(new, holder.found):
                holder.standing = new
                holder.write(new)

    def _written(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The buffers that have been written to, each with what it held. A write would have ended a loan."""
        kept = [(buffer, peek(value)) for buffer, value in self._contents if not loans.is_on_loan(value)]
        return [(buffer, before) for buffer, before in kept if buffer.tobytes() != before.tobytes()]

    def has_changed(self) -> bool:
        """Whether anything has been stored since `make_plain`."""
        return any(holder.has_changed() for holder in self._holders) or bool(self._written())

    def restore(self) -> None:
        """Put the `Array`s back."""
        for holder in reversed(self._holders):
            holder.restore()
        reach.forget()

    def withdraw(self) -> Stores:
        """As `undo`, but the stores can be made again."""
        arrays = [(self._originals.get(id(buffer), buffer), buffer.copy()) for buffer, _ in self._written()]
        self.restore()
        stores = Stores(self._holders, arrays)
        self.undo()
        return stores

    def undo(self) -> None:
        """Put everything back as it was found."""
        for holder in reversed(self._holders):
            if not _are_same(holder.read(), holder.found):
                holder.write(holder.found)
                reach.forget()
        for buffer, before in self._written():
            if contents.current(buffer) is buffer:
                loans.recall(buffer)
                buffer[...] = before
