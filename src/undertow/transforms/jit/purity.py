"""The allow-list: which code may run unwatched in a call that is to be replayed, and which objects can be guarded.

Whatever is neither watched nor listed here makes the call run normally.
"""

from __future__ import annotations

import collections
import datetime
import decimal
import functools
import itertools
import operator
import pathlib
import re
import sys
import types
import typing
import warnings
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import numpy as np
import optree

from undertow.frontend.classes import package_of
from undertow.recording.callsites import installed_folders

F = typing.TypeVar("F", bound=Callable[..., Any])


class Role(Enum):
    """What a module's Python code is to a recording."""

    PROGRAM = auto()  # it is watched
    ENGINE = auto()  # it looks into containers and models, and reaches the rest through watched code
    LIBRARY = auto()  # its results depend on its arguments alone, of which it may read all
    SPEAKING = auto()  # it prints, and a replay leaves that out
    OTHER = auto()


_NUMPY = ("_core", "_array_api_info", "core", "dtypes", "emath", "exceptions", "fft", "lib", "linalg", "ma")
_SCIPY = ("_lib", "constants", "fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal", "sparse")
_STANDARD = (
    *("abc", "bisect", "cmath", "collections", "collections_abc", "contextlib", "copy", "dataclasses", "datetime"),
    *(
        "enum",
        "fractions",
        "functools",
        "heapq",
        "itertools",
        "json",
        "math",
        "numbers",
        "operator",
        "re",
        "statistics",
    ),
    *("string", "struct", "textwrap", "types", "typing", "argparse"),
)
# The longest prefix of a module's name decides.
_ROLES = {
    **dict.fromkeys(("undertow", "optree"), Role.ENGINE),
    **dict.fromkeys(("undertow.nn", "undertow.optim"), Role.PROGRAM),
    **dict.fromkeys(("logging", "warnings", "py_warnings", "pprint"), Role.SPEAKING),
    **dict.fromkeys((*_STANDARD, "ml_dtypes", "opt_einsum"), Role.LIBRARY),
    **{f"numpy.{name}": Role.LIBRARY for name in (*_NUMPY, "matrixlib", "polynomial")},
    **{f"scipy.{name}": Role.LIBRARY for name in (*_SCIPY, "_external", "spatial", "special", "stats")},
    **dict.fromkeys(("numpy", "scipy", "pandas", "llvmlite", "scipy.stats._qmc", "scipy.stats.qmc"), Role.OTHER),
    **{f"undertow.{name}": Role.OTHER for name in ("checkpoints", "counters", "distributed", "inspect")},
}

_BUILTINS = frozenset(
    {"abs", "all", "any", "ascii", "bin", "bool", "bytes", "chr", "complex", "dict", "divmod", "float", "format"}
    | {"frozenset", "hex", "int", "max", "min", "object", "oct", "ord", "pow", "range", "repr", "round", "set"}
    | {"slice", "sorted", "str", "sum", "classmethod", "staticmethod", "property"}
)

DRAWING = "draws random numbers or reads the clock. Pass the result in, or use nn.Generator or ut.afresh"
_DELEGATING = "hands work to another thread or process. Put jit around the function that runs there"
_LOCATING = "asks where an object lies in memory. Tell objects apart with `is`, or by a name"
_EVALUATING = "looks a name up by its text. Name the variable, or pass it in"
_FILES = "reads or writes a file. Do that outside, or in a function marked with ut.afresh"
UNKNOWN = "uses `{}`, whose state cannot be followed. Do that outside, or in a function marked with ut.afresh"

# The members of the libraries above that are not pure.
_EXCEPTIONS = {
    **dict.fromkeys(("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"), _FILES),
    **dict.fromkeys(("save", "savetxt", "savez", "savez_compressed", "tofile", "dump", "DataSource"), _FILES),
    **dict.fromkeys(("load_npz", "save_npz", "read_array", "write_array", "parse_args", "parse_known_args"), _FILES),
    **dict.fromkeys(("now", "today", "utcnow", "rvs"), DRAWING),
    **dict.fromkeys(("shares_memory", "may_share_memory", "byte_bounds", "as_strided"), _LOCATING),
    **{name: UNKNOWN.format(name) for name in ("seterr", "geterr", "seterrcall", "set_printoptions")},
}
# These only choose the words of a refusal.
_REASONS = {
    **dict.fromkeys(("random", "numpy.random", "secrets", "time", "uuid", "urandom"), DRAWING),
    **dict.fromkeys(("concurrent", "multiprocessing", "queue", "Thread"), _DELEGATING),
    **dict.fromkeys(("io", "pathlib", "scipy.io", "undertow.checkpoints", "open", "input"), _FILES),
    **dict.fromkeys(("globals", "locals", "eval", "exec", "__import__"), _EVALUATING),
    "id": _LOCATING,
}

CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque, types.MappingProxyType)
BASES_THAT_HOLD = (*CONTAINERS, collections.OrderedDict, collections.defaultdict)
BASES_THAT_STORE = (list, dict, collections.deque, collections.OrderedDict)
# Equal instances of these are interchangeable.
VALUES = (
    *(int, str, bytes, range, np.dtype, re.Pattern, pathlib.PurePath, optree.PyTreeSpec),
    *(datetime.date, datetime.time, datetime.timedelta, decimal.Decimal),
)
NUMBERS = (float, complex, np.number, np.bool_, np.datetime64, np.timedelta64)
# Instances of these hold nothing that can change, or only what is guarded when it is read or called.
CONSTANTS = (
    *(type, types.ModuleType, types.CodeType, types.NoneType, types.EllipsisType, types.NotImplementedType, Enum),
    *(property, staticmethod, classmethod, functools.cached_property, functools.partialmethod),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, type(vars(collections.namedtuple("Pair", "first"))["first"])),
    *(types.GenericAlias, types.UnionType, operator.attrgetter, operator.itemgetter, operator.methodcaller),
    *(np.ufunc, type(np.sum)),
)
_TRANSPARENT = (
    *(object, *CONTAINERS, collections.OrderedDict, collections.defaultdict),
    *(types.SimpleNamespace, typing.Generic, functools.partial),
)

# These move their arguments about, or ask for their types. They do not look at what the arguments hold.
_STRUCTURAL: tuple[Any, ...] = (
    *(len, isinstance, issubclass, type, callable, iter, next, reversed, enumerate, zip, list, tuple, super),
    *(collections.deque, types.SimpleNamespace, functools.partial, itertools.chain, itertools.islice, typing.cast),
    *(itertools.pairwise, itertools.product, itertools.repeat, itertools.zip_longest, operator.is_, operator.is_not),
)
STRUCTURAL = frozenset(map(id, _STRUCTURAL))
MOVING = frozenset(
    {"append", "appendleft", "clear", "copy", "extend", "get", "insert", "items", "keys", "pop", "popleft", "reverse"}
    | {"rotate", "setdefault", "values", "__setitem__", "__len__"}
)
# The same, but that they call their first argument.
HIGHER_ORDER = frozenset(map(id, (map, filter, functools.reduce, itertools.starmap)))

_SPEAKERS = frozenset(
    {"debug", "info", "warning", "warn", "warn_explicit", "error", "exception", "critical", "log", "getLogger"}
    | {"pprint", "simplefilter", "filterwarnings"}
)

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def _cached(function: F) -> F:
    return typing.cast("F", lru_cache(maxsize=2048)(function))


def _prefixes(module: str) -> list[str]:
    return list(itertools.accumulate(module.lstrip("_").split("."), "{}.{}".format))[::-1]


@_cached
def role_of(module: str | None) -> Role:
    package = package_of(module)
    if module is None or package == "__main__":
        return Role.PROGRAM
    if package in sys.stdlib_module_names:
        # A file of the user's may have the name of a standard module.
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and not file.startswith(installed_folders()):
            return Role.PROGRAM
    elif package not in _ROLES:
        return Role.PROGRAM
    found = next((_ROLES[prefix] for prefix in _prefixes(module) if prefix in _ROLES), Role.OTHER)
    return Role.LIBRARY if module == "numpy" else found


@_cached
def is_library(module: str) -> bool:
    """Whether a module's variables are taken never to change."""
    return package_of(module) in ("numpy", "scipy", "undertow") or role_of(module) is Role.LIBRARY


def only_speaks(name: str) -> bool:
    return name in _SPEAKERS


def is_generated(code: types.CodeType, namespace: dict[str, Any]) -> bool:
    """Whether it is a method that `dataclass` or `namedtuple` has written. Those read only their arguments."""
    is_of_tuple = str(namespace.get("__name__")).startswith("namedtuple_")
    return code.co_filename == "<string>" and (is_of_tuple or code.co_qualname.startswith("__create_fn__."))


def role_of_function(function: types.FunctionType) -> Role:
    return role_of(function.__globals__.get("__name__"))


def is_compiled(kind: type) -> bool:
    has_constructor = type(vars(kind).get("__new__")) is types.BuiltinFunctionType
    return has_constructor or kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE


@_cached
def own_bases(kind: type) -> list[type]:
    """The classes of the program among those that `kind` inherits from."""
    return [base for base in kind.__mro__ if role_of(base.__module__) is Role.PROGRAM and not is_compiled(base)]


@_cached
def library_bases(kind: type) -> list[type]:
    """Those whose unwatched methods may read any attribute of an instance."""
    bases = [base for base in kind.__mro__ if base not in _TRANSPARENT and base.__module__ != "abc"]
    return [base for base in bases if role_of(base.__module__) is Role.LIBRARY]


@_cached
def is_transparent(kind: type) -> bool:
    """Whether all the state of an instance is in its attributes and items, and only known code changes it."""
    return all(
        base in _TRANSPARENT
        or (issubclass(base, tuple) and is_compiled(base))
        or (not is_compiled(base) and role_of(base.__module__) in (Role.PROGRAM, Role.ENGINE, Role.LIBRARY))
        for base in kind.__mro__
    )


def _reason(module: str, name: str) -> str:
    known = next((_REASONS[key] for key in (name, *_prefixes(module)) if key in _REASONS), None)
    return known or UNKNOWN.format(f"{module}.{name}".removeprefix("builtins."))


def objection_to_instance(thing: Any) -> str:
    kind = type(thing)
    if isinstance(thing, Iterator):
        return f"uses an iterator from outside, a {kind.__name__}. Take the next item outside, and pass it in"
    if hasattr(kind, "__array__"):
        return f"uses a {package_of(kind.__module__)}.{kind.__name__} from outside. Use a plain ndarray of its numbers"
    foreign = next((base for base in kind.__mro__ if base not in own_bases(kind)), kind)
    return _reason(foreign.__module__, foreign.__name__)


def home_of(function: Any) -> tuple[str, str]:
    """The module and the name of a function, a class, or a compiled method."""
    if type(function) is types.FunctionType:
        return function.__globals__.get("__name__") or "", function.__name__
    if type(function) is np.ufunc:
        return "numpy", "ufunc"
    if type(function).__name__ == "fortran":  # which does not say where it is from
        homes = [name for name in ("scipy.linalg.blas", "scipy.linalg.lapack") if name in sys.modules]
        return next((x for x in homes if any(y is function for y in vars(sys.modules[x]).values())), "f2py"), "routine"
    if not isinstance(function, type) and not is_compiled(type(function)):
        return type(function).__module__, type(function).__name__
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(function, type):
        return function.__module__, name
    if owner is not None and (module := getattr(function, "__module__", None)):
        return module, name
    if owner is not None:
        kinds = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
        return next((base for base in kinds if name in vars(base)), type(owner)).__module__, name
    defining = getattr(function, "__objclass__", None)
    module = defining.__module__ if defining else getattr(function, "__module__", None)
    return module or type(function).__module__, name or type(function).__name__


def objection_to_call(function: Any) -> str | None:
    """Why a function that is not watched cannot be left out of a replay, if it cannot."""
    module, name = home_of(function)
    if module == "builtins":
        owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
        is_method = owner is not None and type(owner) is not types.ModuleType
        is_error = isinstance(function, type) and issubclass(function, BaseException)
        is_listed = name in _BUILTINS or id(function) in STRUCTURAL or id(function) in HIGHER_ORDER
        return None if is_method or is_error or is_listed else _reason(module, name)
    if role_of(module) in (Role.LIBRARY, Role.ENGINE):
        return _EXCEPTIONS.get(name)
    if package_of(module) == "pathlib" and hasattr(pathlib.PurePath, name) and name[0] != "_":
        return None
    return None if function is warnings.catch_warnings else _reason(module, name)
