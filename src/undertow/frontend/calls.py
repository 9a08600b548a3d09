"""The hook at every call: `f(x)` becomes `callee(f)(x)`, and this file decides what `callee(f)` is.

| The function is | What is called |
|---|---|
| One with an entry in `RULES`, such as `float` or `math.log` | That entry |
| NumPy's or SciPy's | See `numerical` |
| Any other Python function | Its twin |
| A class, a method or an object | The same, for the functions that Python would call |
| Compiled, and Python's own | Itself: it handles an `Array` as any other object |
| mpi4py's | See `mpi` |
| Compiled, and anyone else's | See `compiled` |
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

import numpy as np

from undertow.arrays.array import Array, View, ZeroDimensional
from undertow.arrays.dispatch import TABLE
from undertow.arrays.numbers import Number
from undertow.bounded import remember
from undertow.frontend import adapters, compiled, contents, effects, escapes, numerical, reach, shortcuts, watching
from undertow.frontend.building import is_rewritten, quick_hook
from undertow.frontend.classes import MISSING, bound, member, package_of, python_method
from undertow.frontend.kinds import ARGUMENTS, CHECKING
from undertow.frontend.methods import ndarray_method, quick_method
from undertow.frontend.operands import real_ndarray
from undertow.frontend.twins import is_simple, twin
from undertow.models.changes import Changes
from undertow.numpy.fallback import name_of
from undertow.recording import loans, refusals
from undertow.recording.buffers import SHADOWS

F = TypeVar("F", bound=Callable[..., Any])

_MAX_KNOWN = 4096
# These parts of the standard library compute nothing, and some are in use while a function is being rewritten.
_LEFT_ALONE = frozenset(
    {"abc", "ast", "enum", "importlib", "inspect", "linecache", "os", "pathlib", "pickle", "posixpath", "re"}
    | {"threading", "traceback", "typing", "warnings", "weakref", "_py_warnings", "_frozen_importlib"}
)
_NDARRAY_METHODS = {name for name in vars(np.ndarray) if name[0] != "_"} | {"__copy__", "__deepcopy__"}
# What takes the place of a method of one of these depends on the class alone.
_LASTING = frozenset({list, dict, str, tuple, np.ndarray, Array, View, ZeroDimensional, Number})
# Foreign functions reach Python's callers through these.
_FOREIGN = frozenset({"ctypes", "_ctypes"})

# By the id of a function, what takes its place. Each function lives as long as the process.
RULES: dict[int, Callable[..., Any]] = {}
# By the name of a compiled method, the class that has it and what takes its place. That is given the bound method.
METHOD_RULES: dict[str, list[tuple[Any, Callable[..., Any]]]] = {}
# Each is asked about a callable that is neither a function nor a class, and gives what takes its place or None.
RECOGNISERS: list[Callable[[Any], Callable[..., Any] | None]] = []

# The same for the Python functions of NumPy and SciPy.
LIBRARY_RECOGNISERS: list[Callable[[Any], Callable[..., Any] | None]] = []

# By id. An entry keeps its function alive, or leaves when that dies. All leave when a transform ends, since a
# function's code and defaults can be changed.
_KNOWN: dict[int, Callable[..., Any]] = {}
_NUMERICAL: dict[int, Callable[..., Any]] = {}


def replaces(*functions: Any) -> Callable[[F], F]:
    def enter(rule: F) -> F:
        RULES.update(dict.fromkeys(map(id, functions), rule))
        return rule

    return enter


def replaces_method(kinds: Any, *names: str) -> Callable[[F], F]:
    def enter(rule: F) -> F:
        for name in names:
            METHOD_RULES.setdefault(name, []).append((kinds, rule))
        return rule

    return enter


def forget() -> None:
    _KNOWN.clear()
    reach.age()


@quick_hook(partial(shortcuts.callee, (_KNOWN, RULES, _NUMERICAL)))
def callee(function: Any) -> Any:
    kind = type(function)
    if kind is MethodType:
        return _of_method(function)
    if kind is MethodWrapperType or (kind is BuiltinFunctionType and _is_bound(function)):
        return _of_compiled_method(function)
    if kind is FunctionType:
        known = _of_function(function)
    elif isinstance(function, type):
        known = _of_class(function)
    elif kind in (BuiltinFunctionType, np.ufunc, effects.DISPATCHER):
        known = _of_compiled(function, "numpy" if kind is not BuiltinFunctionType else _module_of(function))
    else:
        return _of_object(function)
    return remembered(function, known)


def remembered(function: Any, replacement: F) -> F:
    """Enter a replacement that refers to its function, until the transform ends."""
    if watching.THREAD.watcher is not None:  # it may hold a watched twin
        return replacement
    if len(_KNOWN) >= _MAX_KNOWN:
        forget()
    _KNOWN[id(function)] = replacement
    return replacement


def lasting_callee(function: Any) -> Any:
    """As `callee`, which makes a new twin each time. This one serves every call until the transform ends."""
    known = callee(function)
    is_new_twin = id(function) not in _KNOWN and type(known) is FunctionType and is_rewritten(known.__code__)
    return remembered(function, _twin_while_alive(function)) if is_new_twin else known


def inside(function: F) -> F:
    """What to call in place of the user's function: its twin, if this thread is in a scope."""
    return function if refusals.THREAD.refusals is None else callee(function)


TABLE.callee = inside


def _is_bound(function: Any) -> bool:
    return function.__self__ is not None and type(function.__self__) is not ModuleType


def _module_of(function: Any) -> Any:
    return getattr(function, "__module__", None) or getattr(getattr(function, "__self__", None), "__name__", None)


def _numerical(function: Any) -> Callable[..., Any]:
    # An inner function may close over differentiated values, whatever its arguments are.
    is_inner = type(function) is FunctionType and function.__closure__ and "<locals>" in function.__qualname__
    if is_inner and TABLE.find(function) is None and reach.of_library([function]) is None:
        return _twin_while_alive(function)
    call = numerical.calling(function)
    # A closure may hold the user's data, so it is not kept past the transform.
    return call if getattr(function, "__closure__", None) else remember(_NUMERICAL, id(function), call, _MAX_KNOWN)


def _of_function(function: Any) -> Callable[..., Any]:
    module = function.__globals__.get("__name__")
    package = package_of(module)
    if watching.follows(function):
        return twin(function)
    # Layers are programs like the user's, and call the user's own.
    if package == "undertow" and not module.startswith("undertow.nn"):
        return _of_engine(function)
    if adapter := adapters.of_module(module):
        return partial(_adapted, adapter, function)
    if package in reach.LIBRARIES and package_of(function.__module__) in reach.LIBRARIES:
        return _recognised(function, LIBRARY_RECOGNISERS) or _numerical(function)
    if package in _LEFT_ALONE:
        return function
    new = _twin_while_alive(function)
    # A recogniser may want to see a method of the standard library's each time.
    if is_simple(function) and package not in sys.stdlib_module_names:
        shortcuts.route_function(function, new)
    return new


def _twin_while_alive(function: Any) -> Callable[..., Any]:
    """A twin does not keep its function alive, and the next function may get the same id."""
    new, key = twin(function), id(function)
    vars(new)["original"] = weakref.ref(function, partial(_KNOWN.pop, key))
    return new


def _adapted(adapter: adapters.Adapter, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return adapter.call(function, arguments, keywords)


def _of_engine(function: Any) -> Callable[..., Any]:
    original = getattr(function, "__wrapped__", None)
    is_mirror = original is not None and package_of(function.__module__) == "undertow" and TABLE.find(original)

    def call(*arguments: Any, **keywords: Any) -> Any:
        if is_mirror and (SHADOWS or CHECKING.causes or not _is_simple(original, arguments, keywords)):
            if contents.has_arrays((arguments, keywords)):
                return numerical.carefully(original, arguments, keywords)
            effects.recall(original, arguments, keywords)
        elif SHADOWS:
            return _with_shadows(function, (arguments, keywords))
        return function(*arguments, **keywords)

    if not is_mirror:
        return call
    return remember(_NUMERICAL, id(function), numerical.quickly(original, function, function, call), _MAX_KNOWN)


def _with_shadows(function: Any, given: Any) -> Any:
    """A list or dict that holds a shadowed ndarray is passed as a copy, which the user's function may change."""
    resolved = contents.resolved(given)
    changes = Changes(given, resolved)
    try:
        return function(*resolved[0], **resolved[1])
    finally:
        changes.rebind(escapes.note)


def _is_simple(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Whether a call cannot write to an ndarray."""
    if type(function) is np.ufunc:
        return len(arguments) == function.nin and not keywords
    return np.ndarray not in map(type, arguments) and np.ndarray not in map(type, keywords.values())


def _of_method(method: Any) -> Callable[..., Any]:
    owner, function = method.__self__, method.__func__
    if isinstance(owner, Array):
        return _of_array_method(method, _array_method_name(type(owner), function))
    return _recognised(method) or MethodType(callee(function), owner)


def _of_array_method(method: Any, name: str) -> Callable[..., Any]:
    if name.startswith("__") and not CHECKING.causes:
        return _by_name(method, method.__self__) or method
    return _by_name(method, method.__self__) or _of_ndarray_method(method, name)


def _of_ndarray_method(method: Any, name: str) -> Callable[..., Any]:
    owner = method.__self__
    if name.startswith("__") or type(owner) not in _LASTING or (quick := quick_method(name)) is None:
        return partial(ndarray_method, name, owner)
    shortcuts.route_method(method, quick, takes_owner=True)
    return MethodType(quick, owner)


def _recognised(thing: Any, recognisers: list[Any] = RECOGNISERS) -> Callable[..., Any] | None:
    return next(filter(None, (recognise(thing) for recognise in recognisers)), None)


def _array_method_name(kind: type, function: Any) -> str:
    name = function.__name__
    if getattr(kind, name, None) is function:
        return name
    return next((each for each in dir(kind) if getattr(kind, each) is function), name)


def _by_name(method: Any, owner: Any) -> Callable[..., Any] | None:
    for kinds, rule in METHOD_RULES.get(method.__name__, ()):
        if isinstance(owner, kinds):
            if type(owner) in _LASTING and type(method) is not MethodWrapperType:
                shortcuts.route_method(method, rule)
            return partial(rule, method)
    return None


def _of_compiled_method(method: Any) -> Callable[..., Any]:
    owner = method.__self__
    kind = type(owner)
    if issubclass(kind, Array):
        return _of_array_method(method, method.__name__)
    if method.__name__ in METHOD_RULES and (found := _by_name(method, owner)):
        return found
    if kind is np.ndarray or (issubclass(kind, np.ndarray) and method.__name__ in _NDARRAY_METHODS):
        return _of_ndarray_method(method, method.__name__)
    if kind is list or kind is dict or kind is str or isinstance(owner, type):
        if kind in _LASTING and type(method) is BuiltinFunctionType:
            shortcuts.route_method(method, None)
        return method
    if (array := contents.current(owner)) is not owner:
        return getattr(array, method.__name__)
    if found := _recognised(method):
        return found
    defining = next((base for base in kind.__mro__ if method.__name__ in vars(base)), kind)
    return _of_compiled(method, getattr(method, "__module__", None) or defining.__module__)


def _of_compiled(function: Any, module: Any) -> Callable[..., Any]:
    package = package_of(module)
    if package in reach.LIBRARIES:
        is_lasting = getattr(function, "__self__", None) is None or type(function.__self__) is ModuleType
        return _numerical(function) if is_lasting else shortcuts.plainly(function, partial(_passing, function))
    if adapter := adapters.of_package(package):
        return partial(_adapted, adapter, function)
    if package == "mpi4py":
        return adapters.LOADERS["mpi"]().callee(function)
    # optree, which takes the arguments of a transform apart, handles any object too.
    if (package in sys.stdlib_module_names and package not in _FOREIGN) or package == "optree":
        return shortcuts.plainly(function, partial(_standard, function))
    return partial(foreign, function)


def _passing(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return numerical.calling(method)(*arguments, **keywords)


def _standard(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    for argument in arguments:
        if type(argument) is np.ndarray or type(argument) is memoryview:
            loans.recall(argument)  # it may be written to as a buffer
    if SHADOWS:
        arguments = tuple(map(contents.current, arguments))
    if function is memoryview and arguments and not contents.is_traced(arguments[0]):
        arguments = (real_ndarray(arguments[0]), *arguments[1:])
    try:
        return function(*arguments, **keywords)
    except TypeError as error:
        # It wanted a real float or buffer, and says what it got instead.
        if any(isinstance(x, Array) and type(x).__name__ in str(error) and contents.is_traced(x) for x in arguments):
            raise refusals.no_rule(name_of(function)) from error
        raise


def foreign(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    # An object may have kept a pointer to any array.
    is_stateless = type(function) is BuiltinFunctionType and not _is_bound(function)
    if not (is_stateless or hasattr(function, "__code__")) or not ARGUMENTS.issuperset(map(type, arguments)):
        loans.recall_all()
    return compiled.call(function, arguments, keywords)


def _of_class(kind: type) -> Callable[..., Any]:
    package = package_of(kind.__module__)
    if package in _LEFT_ALONE or (issubclass(kind, BaseException) and not python_method(kind, "__init__")):
        return kind
    if adapter := adapters.of_module(kind.__module__):
        return partial(_adapted, adapter, kind)
    if package == "undertow" and not kind.__module__.startswith("undertow.nn"):
        return _of_engine(kind)
    if method := python_method(type(kind), "__call__"):
        return MethodType(callee(method), kind)
    if python_method(kind, "__init__") or type(kind.__new__) is FunctionType:
        return partial(_of_library_class if package in reach.LIBRARIES else constructed, kind)
    compiled_base = next(base for base in kind.__mro__ if "__new__" in vars(base))
    return _of_compiled(kind, compiled_base.__module__)


def _of_library_class(kind: type, /, *arguments: Any, **keywords: Any) -> Any:
    reached = reach.of_library([*arguments, *keywords.values()])
    if reached is None:
        return (TABLE.find(kind) or partial(constructed, kind))(*contents.resolved(arguments), **keywords)
    for array in reached:
        loans.recall(array)
    return kind(*arguments, **keywords)


def constructed(kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """What `type.__call__` does."""
    new = kind.__new__
    instance = (new if new is object.__new__ else callee(new))(kind, *arguments, **keywords)
    if kind in type(instance).__mro__:
        result = callee(bound(member(type(instance), "__init__"), instance))(*arguments, **keywords)
        if result is not None:
            raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def _unbound(descriptor: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a compiled method through its class, as in `np.ndarray.sum(x)`."""
    if not arguments or not issubclass(contents.apparent_type(arguments[0]), descriptor.__objclass__):
        return descriptor(*arguments, **keywords)
    owner, *others = arguments
    if isinstance(owner, Array):
        return callee(getattr(owner, descriptor.__name__))(*others, **keywords)
    if owner is None:  # which `__get__` would take for no instance
        return descriptor(*arguments, **keywords)
    return callee(descriptor.__get__(owner))(*others, **keywords)


def _of_object(thing: Any) -> Any:
    kind = type(thing)
    if kind is MethodDescriptorType or kind is WrapperDescriptorType:
        return partial(_unbound, thing)
    if found := _recognised(thing):
        return found
    method = member(kind, "__call__")
    if method is MISSING or isinstance(thing, Array):
        return thing  # calling it raises
    if type(method) is not WrapperDescriptorType:
        return callee(bound(method, thing))
    # A named callable, such as Cython's or f2py's, speaks for itself. Any other belongs where its class does.
    module = getattr(thing, "__module__", None) if hasattr(thing, "__name__") else method.__objclass__.__module__
    return _of_compiled(thing, module)
