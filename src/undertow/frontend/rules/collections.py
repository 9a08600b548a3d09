"""The builtins that loop, call back or store, and the functions of `operator`."""

from __future__ import annotations

import bisect
import functools
import heapq
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import GeneratorType, SimpleNamespace
from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.frontend import attributes, contents, escapes, items, operators, shortcuts, unhooked, watching
from undertow.frontend.calls import RECOGNISERS, callee, replaces, replaces_method
from undertow.frontend.classes import python_method
from undertow.frontend.kinds import BUILTINS, INERT, PLAIN
from undertow.frontend.protocols import consumed, iterated, resumed
from undertow.recording import loans
from undertow.recording.buffers import SHADOWS

Rule = Callable[..., Any]


def _called(function: Any) -> Any:
    return function if function is None else callee(function)


def _same(thing: Any) -> Any:
    return thing


def _adapt(function: Any, *hooks: Rule, rest: Rule = _same) -> None:
    """Pass each positional argument through its hook, and a `key` through `callee`."""

    @replaces(function)
    def adapted(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords.keys() & ("key", "func") if keywords else ():
            keywords[name] = _called(keywords[name])
        return function(*map(operator.call, itertools.chain(hooks, itertools.repeat(rest)), arguments), **keywords)


_function: Any
for _function in list, tuple, set, frozenset, any, all, deque:
    _adapt(_function, consumed)
for _function in enumerate, itertools.islice, itertools.pairwise, itertools.cycle, itertools.tee:
    _adapt(_function, iterated)
for _function in itertools.combinations, itertools.permutations, itertools.combinations_with_replacement:
    _adapt(_function, consumed)
for _function in zip, itertools.chain, itertools.product, itertools.zip_longest, itertools.compress:
    _adapt(_function, rest=iterated)
for _function in map, filter, itertools.takewhile, itertools.dropwhile, itertools.filterfalse:
    _adapt(_function, _called, rest=iterated)
_adapt(functools.reduce, _called, iterated)
_adapt(itertools.starmap, _called, lambda rows: map(consumed, iterated(rows)))


@replaces(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, **keywords: Any) -> Any:
    return itertools.accumulate(iterated(iterable), callee(func or operator.add), **keywords)


_adapt(itertools.groupby, iterated, _called)
_adapt(functools.cmp_to_key, _called)


@replaces_method(type, "from_iterable")
def from_iterable(method: Any, iterables: Any, /) -> Any:
    return method(map(iterated, iterated(iterables)) if method.__self__ is itertools.chain else iterables)


def _ordering(function: Rule, /, *arguments: Any, **keywords: Any) -> Any:
    if "key" in keywords:
        keywords["key"] = _called(keywords["key"])
    if len(arguments) == 1:
        candidates = consumed(arguments[0])
        if type(candidates) is not np.ndarray and not isinstance(candidates, Array):
            candidates = list(candidates)  # a generator may make shadows
        return unhooked.discretely(function, candidates, **keywords)
    return unhooked.discretely(function, *map(contents.current, arguments), **keywords)


for _function in min, max:
    replaces(_function)(shortcuts.extreme(_function, partial(_ordering, _function)))
replaces(sorted)(partial(_ordering, sorted))
for _function in (
    *(heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop),
    *(bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right),
):
    replaces(_function)(partial(unhooked.discretely, _function))
replaces_method(GeneratorType, "__next__", "send", "throw")(resumed)


@replaces_method((list, tuple, deque), "index", "count", "remove")
def search(method: Any, /, *arguments: Any) -> Any:
    return unhooked.discretely(lambda _, *others: method(*others), method.__self__, *arguments)


@replaces(len)
@partial(shortcuts.length, BUILTINS)
def length(thing: Any, /) -> int:
    kind = type(thing)
    method = None if kind in BUILTINS or kind in INERT else python_method(kind, "__len__")
    return len(range(callee(method)(thing))) if method and (SHADOWS or watching.follows(method)) else len(thing)


@replaces(SimpleNamespace)
def namespace(*arguments: Any, **keywords: Any) -> Any:
    new = SimpleNamespace(*arguments, **keywords)
    for name, value in vars(new).items():
        escapes.note(new, name, value)
    return new


@replaces(sum)
def total(iterable: Any, /, start: Any = 0) -> Any:
    terms, first_other = iter(consumed(iterable)), []

    def ordinary() -> Iterator[Any]:
        for term in terms:
            if type(term) not in INERT:
                first_other.append(term)
                return
            yield term

    result = sum(ordinary(), start) if type(start) in INERT else start
    for term in itertools.chain(first_other, terms):
        result = operators.binary(operator.add, result, term)
    return result


@replaces(reversed)
def backwards(sequence: Any, /) -> Any:
    if type(sequence) is np.ndarray and sequence.ndim:
        return iter(iterated(sequence[::-1]))
    method = python_method(type(sequence), "__reversed__")
    return callee(method)(sequence) if method else reversed(sequence)


@replaces(iter)
def iterator(*arguments: Any) -> Any:
    if len(arguments) != 1:
        return iter(*map(_called, arguments[:1]), *arguments[1:])
    (thing,) = arguments
    return iter(thing if hasattr(type(thing), "__next__") and type(thing) is not np.flatiter else iterated(thing))


@replaces(next)
def following(source: Any, /, *default: Any) -> Any:
    if python_method(type(source), "__next__"):
        source = map(operator.call, itertools.repeat(callee(source.__next__)))
    elif type(source) is GeneratorType:
        source = iterated(source)
    return next(source, *default)


for _function in operators.COMPARISONS:
    replaces(_function)(partial(operators.binary, _function))
for _function, _hook in operators.QUICK.items():
    replaces(_function)(_hook)
replaces(operator.getitem)(items.item)
replaces(operator.setitem)(lambda owner, index, value, /: items.store(value, owner, index))
replaces(operator.call)(lambda function, /, *arguments, **keywords: callee(function)(*arguments, **keywords))


def _of_getter(getter: Any) -> Rule | None:
    kind = type(getter)
    if kind is not operator.itemgetter and kind is not operator.attrgetter and kind is not operator.methodcaller:
        return None
    recipe: Any = getter.__reduce__()
    maker, given = recipe
    if kind is operator.methodcaller:
        name, *arguments = list(getattr(maker, "args", ())) + list(given)
        return lambda thing: callee(attributes.attribute(thing, name))(*arguments, **getattr(maker, "keywords", {}))

    def one(thing: Any, key: Any) -> Any:
        if kind is operator.itemgetter:
            return items.item(thing, key)
        return functools.reduce(attributes.attribute, key.split("."), thing)

    return lambda thing: one(thing, given[0]) if len(given) == 1 else tuple(one(thing, key) for key in given)


RECOGNISERS.append(_of_getter)


@replaces_method((list, deque), "append")
@shortcuts.append
def append(method: Any, *arguments: Any, **keywords: Any) -> None:
    method(*arguments, **keywords)
    if type(arguments[0]) not in PLAIN:
        owner = method.__self__
        escapes.note(owner, 0 if isinstance(owner, deque) else list.__len__(owner) - 1, arguments[0])


@replaces_method((list, deque), "insert", "appendleft", "extendleft")
def insert(method: Any, *arguments: Any) -> None:
    method(*arguments)
    escapes.note(method.__self__, 0, arguments[-1])


@replaces_method((list, deque), "extend")
def extend(method: Any, iterable: Any, /) -> None:
    owner = method.__self__
    new, first = list(consumed(iterable)), list.__len__(owner) if isinstance(owner, list) else 0
    method(new)
    escapes.note(owner, first, new)


@replaces_method(list, "sort")
def sort(method: Any, *arguments: Any, key: Any = None, **keywords: Any) -> None:
    unhooked.discretely(lambda _: method(*arguments, key=_called(key), **keywords), method.__self__)


@replaces_method(dict, "update")
def update(method: Any, /, *arguments: Any, **keywords: Any) -> None:
    method(*arguments, **keywords)
    for given in (*arguments, keywords):
        for key, value in dict.items(given if isinstance(given, dict) else method.__self__):
            escapes.note(method.__self__, key, value)


@replaces_method(dict, "setdefault")
def setdefault(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    value = method(*arguments, **keywords)
    if arguments:
        escapes.note(method.__self__, arguments[0], value)
    return value


@replaces_method((dict, list, np.ndarray, Array), "__setitem__")
def set_item(method: Any, index: Any, value: Any, /) -> None:
    if type(method.__self__) is np.ndarray or isinstance(method.__self__, Array):
        items.store(value, method.__self__, index)
    else:
        items.store_directly(value, method.__self__, index, lambda _, *rest: method(*rest))


def _of_ndarray(function: Rule, is_reflected: bool = False) -> Rule:
    """A special method that is called by its name."""

    def call(method: Any, *others: Any) -> Any:
        operands = (method.__self__, *others)
        ordered = operands[:: -1 if is_reflected else 1]
        if not contents.has_arrays(operands):
            if function in operators.IN_PLACE:
                loans.recall(operands[0])
            return method(*others)
        if type(operands[0]) is np.ndarray:
            return callee(function)(*ordered)
        if function is iter:
            return map(partial(items.item, *operands), range(len(*operands)))
        if function is operator.getitem:
            return items.item_directly(*operands)
        is_declined = others and getattr(type(others[0]), "__array_ufunc__", True) is None
        return NotImplemented if is_declined else operators.as_ufunc(function, *ordered)

    return call


for _function, (_, _forward, _reflected) in operators.BINARY.items():
    replaces_method(np.ndarray, _reflected)(_of_ndarray(_function, is_reflected=True))
for _function, _name in (
    *((f, names[1]) for f, names in (operators.BINARY | operators.COMPARISONS).items()),
    *((f, names[0]) for f, names in operators.IN_PLACE.items()),
    *operators.UNARY.items(),
    (operator.getitem, "__getitem__"),
    (iter, "__iter__"),
):
    replaces_method(np.ndarray, _name)(_of_ndarray(_function))
