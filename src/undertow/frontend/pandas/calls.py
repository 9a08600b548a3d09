"""The entry: a call in which the function or an argument is pandas'. With no differentiated value, it runs as it is."""

from __future__ import annotations

import operator
import re
from collections import deque
from collections.abc import Iterator, ValuesView
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd

from undertow.arrays.dispatch import TABLE
from undertow.errors import BatchingError, GradientError
from undertow.frontend import contents, effects
from undertow.frontend.classes import member, package_of
from undertow.frontend.kinds import SCALARS
from undertow.frontend.pandas import blocks, border, column, functions, loops, methods, operators, stores, windows
from undertow.frontend.pandas.blocks import TABLES
from undertow.frontend.pandas.border import Arguments, Keywords
from undertow.frontend.pandas.column import LABELLED
from undertow.recording import callsites
from undertow.recording.buffers import WRITING

# These call the functions that they are given. Elsewhere a function may be data.
_APPLYING = frozenset(
    {"apply", "applymap", "map", "agg", "aggregate", "transform", "pipe", "assign", "combine", "filter"}
    | {"where", "mask", "getitem", "setitem", "sort_values", "pivot_table"}
)
# What pandas raises when it meets a type that it did not expect.
_UNFORESEEN = (TypeError, ValueError, AttributeError, NotImplementedError, AssertionError)
_WRITING = frozenset({"setitem", "setattr", "__setitem__", "update", *(each.__name__ for each in operators.IN_PLACE)})
_WRITING |= {"iand", "ior", "ixor"}
_LOOPS = frozenset({"iter", "__iter__", "items", "itertuples"})
_INDEXERS = frozenset({"loc", "iloc", "at", "iat"})
_COLLECTING = frozenset({"Series", "DataFrame", "concat", "from_records", "from_dict"})
_PLAIN_ATTRIBUTES = frozenset({"plot", "style", "is_unique", "is_monotonic_increasing", "is_monotonic_decreasing"})


def call(function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    if function is getattr:
        return _attribute(*arguments)
    if function is operator.getitem and _is_simple(arguments[1]) and _is_plain(arguments[0]):
        return function(*arguments)
    name = getattr(function, "__name__", "")
    if name in _COLLECTING:
        arguments, keywords = tuple(map(_collected, arguments)), {key: _collected(x) for key, x in keywords.items()}
    elif name in ("query", "eval"):
        keywords = _with_variables(arguments, keywords)
    leaves = _leaves(arguments, keywords)
    is_differentiated = True in [border.is_differentiated(leaf) for leaf in leaves]
    first = arguments[0] if arguments else None
    if WRITING.causes:
        _recall(function, name, arguments, keywords)
    if name in _APPLYING and any(map(callable, leaves)) and _calls_back(name, arguments, keywords):
        return _applying(function, name, arguments, keywords)
    if name == "iterrows":
        return loops.rows(first, function)
    is_loop = name in _LOOPS and isinstance(first, pd.DataFrame if name == "itertuples" else pd.Series)
    if is_loop and any(values.dtype.kind in "fc" for values in blocks.buffers(first)):
        return loops.guarded(partial(_started, function, arguments, keywords), first)
    if isinstance(first, windows.WINDOW) and windows.has_decay(first):
        is_differentiated = True
    if not is_differentiated and not (_is_numpys(function) and any(type(x) is FunctionType for x in leaves)):
        return function(*arguments, **keywords)
    try:
        return border.serving(function, lambda: _differentiated(function, name, arguments, keywords))
    except _UNFORESEEN as error:
        if not isinstance(error, GradientError | BatchingError) and not any(type(x) is FunctionType for x in leaves):
            _refuse_if_valid(function, arguments, keywords, error)
        raise


def _refuse_if_valid(function: Any, arguments: Arguments, keywords: Keywords, error: Exception) -> None:
    """An error that pandas would not raise for plain values is a refusal, which the program must not catch."""
    positional, named = contents.mapped(border.plain_copy, (arguments, keywords))
    function(*positional, **named)
    raise column.refusal(function) from error


def _is_simple(key: Any) -> bool:
    return type(key) in SCALARS or (type(key) is tuple and SCALARS.issuperset(map(type, key)))


def _is_plain(owner: Any) -> bool:
    """A short way to tell, for the lookups that a loop makes again and again."""
    table = owner.obj if isinstance(owner, blocks.INDEXER) else owner
    return isinstance(table, TABLES) and not blocks.awake(table)


def _collected(data: Any) -> Any:
    """Data in a list or a dict, which are the containers that can be searched for differentiated values."""
    if isinstance(data, Iterator | ValuesView | deque):
        return list(data)
    return dict(data) if isinstance(data, dict) and type(data) is not dict else data


def _leaves(arguments: Arguments, keywords: Keywords) -> list[Any]:
    found = []
    for thing in (*arguments, *keywords.values()) if keywords else arguments:
        if isinstance(thing, list | tuple | dict):
            found += contents.leaves(dict(thing) if isinstance(thing, dict) else thing)
        elif type(thing) not in SCALARS:
            found.append(thing)
    return found


def _calls_back(name: str, arguments: Arguments, keywords: Keywords) -> bool:
    if name == "setitem":  # a function that is stored is data
        return any(map(callable, contents.leaves(arguments[1])))
    return keywords.get("engine") in (None, "python", "cython")  # Numba must see a function as its author wrote it


def _is_numpys(function: Any) -> bool:
    if type(function) is np.ufunc or type(getattr(function, "__self__", None)) is np.ufunc:
        return True
    return package_of(getattr(getattr(function, "__objclass__", function), "__module__", None)) == "numpy"


def _recall(function: Any, name: str, arguments: Arguments, keywords: Keywords) -> None:
    if _is_numpys(function):
        effects.recall(function, arguments, keywords)
        blocks.recall(keywords.get("out"))
    elif arguments and (name in _WRITING or keywords.get("inplace")):
        blocks.recall(arguments[0])
        effects.recall(function, arguments[:1], {})


def _started(function: Any, arguments: Arguments, keywords: Keywords) -> Iterator[Any]:
    start = partial(function, *arguments, **keywords)
    return border.serving(function, start) if blocks.awake(arguments[0]) else start()


def _attribute(owner: Any, name: str) -> Any:
    if name in _INDEXERS and isinstance(owner, TABLES):  # getting one reads nothing
        return getattr(owner, name)
    descriptor = member(type(owner), name)
    if type(descriptor) is FunctionType:
        return getattr(owner, name)
    if type(descriptor) is property and package_of(getattr(descriptor.fget, "__module__", "pandas")) != "pandas":
        return TABLE.callee(descriptor.fget)(owner)  # that of a subclass
    if not border.is_differentiated(owner):
        return getattr(owner, name)
    if name in _PLAIN_ATTRIBUTES:
        return getattr(border.plain(owner), name)
    if isinstance(owner, TABLES) and name == "values":
        return border.serving(pd.DataFrame.to_numpy, lambda: functions.values(owner))
    if isinstance(owner, pd.DataFrame) and name == "T":
        return call(type(owner).transpose, (owner,), {})
    if isinstance(owner, pd.DataFrame) and name == "dtypes":
        return pd.Series(border.outward(list(owner.dtypes)), owner.columns, dtype=object)
    if isinstance(owner, windows.WINDOW) and windows.has_decay(owner) and name in owner.obj:
        raise column.refusal()
    return border.serving(getattr(descriptor, "fget", getattr), lambda: getattr(owner, name))


def _with_variables(arguments: Arguments, keywords: Keywords) -> Keywords:
    """Pandas looks for the variables of an expression in its caller's frame, which would be one of the adapter's."""
    frame: Any = callsites.user_frame()
    for _ in range(keywords.get("level", 0)):
        frame = frame.f_back
    text = " ".join(x for x in (*arguments, keywords.get("expr")) if isinstance(x, str))
    names = set(re.findall(r"\w+", text))
    scopes = {"local_dict": frame.f_locals, "global_dict": frame.f_globals}
    given = {key: keywords.get(key) or scope for key, scope in scopes.items()}
    return keywords | {key: {name: scope[name] for name in names if name in scope} for key, scope in given.items()}


def _as_term(frame: Any, variable: Any) -> Any:
    given = border.inward(variable)
    if isinstance(frame, pd.DataFrame) and type(given) in (column.Element, column.Column):
        return methods.constructed(pd.Series, variable, frame.index)
    return given


def _applying(function: Any, name: str, arguments: Arguments, keywords: Keywords) -> Any:
    """The program's functions run rewritten, and may return differentiated values even if they are given none."""
    raised: list[Exception] = []
    # `pipe` and `assign` read nothing while a function runs.
    buffers = [] if name in ("pipe", "assign") else blocks.buffers(arguments[0])

    def wrapped(leaf: Any) -> Any:
        is_known = type(leaf) is np.ufunc or (name != "map" and _is_known_to_pandas(leaf))
        if not callable(leaf) or isinstance(leaf, blocks.INDEXER) or is_known:
            return leaf
        return border.callback(leaf, buffers, raised)

    if name == "pipe" and callable(arguments[1]):
        return TABLE.callee(arguments[1])(arguments[0], *arguments[2:], **keywords)
    kept = 2 if name == "setitem" else len(arguments)
    arguments = (arguments[0], *contents.mapped(wrapped, arguments[1:kept]), *arguments[kept:])
    keywords = contents.mapped(wrapped, keywords)
    if name == "setitem":
        table = blocks.tables_in(arguments[0])[0]
        key = contents.mapped(lambda part: part(table) if callable(part) else part, arguments[1])
        return call(function, (arguments[0], key, arguments[2]), {})
    if name in ("where", "mask"):
        arguments, keywords = contents.mapped(lambda x: x(arguments[0]) if callable(x) else x, (arguments, keywords))
        return call(function, border.outward(arguments), border.outward(keywords))
    try:
        return border.serving(function, lambda: _differentiated(function, name, arguments, keywords))
    except _UNFORESEEN as error:
        # The program's functions cannot be run again to see whether plain values would have failed too.
        if not raised and not isinstance(error, GradientError | BatchingError) and blocks.THREAD.tables:
            raise column.refusal(function) from error
        raise


def _is_known_to_pandas(function: Any) -> bool:
    """Before version 3, pandas calls its own method in place of a function such as `np.std`."""
    return not blocks.IS_RECENT and any(function is known for known in pd.core.common._cython_table)


def _differentiated(function: Any, name: str, arguments: Arguments, keywords: Keywords) -> Any:
    first = arguments[0] if arguments else None
    if function is operator.getitem:
        if isinstance(first, windows.WINDOW) and windows.has_decay(first):
            raise column.refusal()  # the new window would have the plain rate
        return first[border.plain(arguments[1])]  # type: ignore[index]
    if function is operator.setitem:
        return stores.set_item(*arguments)
    if function is setattr:
        return stores.set_attribute(*arguments)
    if function in operators.BINARY:
        return operators.binary(function, *arguments)
    if function in operators.IN_PLACE:
        return operators.in_place(function, *arguments)
    if function is operator.matmul:
        return operators.product(*arguments)
    if _is_numpys(function):
        return functions.call(function, arguments, keywords)
    if name in ("query", "eval"):
        # The parser checks the types of its terms, and knows no `Element`.
        for key in "local_dict", "global_dict":
            keywords[key] = {label: _as_term(first, x) for label, x in keywords[key].items()}
        keywords["engine"] = "python"
    if function in TABLES:
        return methods.constructed(function, *arguments, **keywords)
    if isinstance(first, windows.WINDOW):
        return windows.method(function, first, arguments[1:], keywords)
    rule = methods.RULES.get(name)
    if rule is not None and (isinstance(first, LABELLED) or getattr(pd, name, None) is function):
        result = rule(function, *arguments, **keywords)
    else:
        result = border.converting(function, arguments, keywords)
    if isinstance(first, TABLES) and result is None:  # it has been changed in place
        blocks.tidy(first)
    return result
