"""Calling compiled code that has no rule.

It gets plain values. Integers, booleans and text that it returns have no gradient, so code that only inspects its
arguments just works. Floating numbers that it returns or writes refuse a gradient that reaches them.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from undertow import observing
from undertow.arrays import pinning, shadows
from undertow.arrays.array import Array, cell, wrap
from undertow.arrays.dispatch import TABLE
from undertow.arrays.numbers import number
from undertow.frontend import contents
from undertow.numpy.fallback import name_of, refuser
from undertow.recording import borrowing, levels, loans, refusals
from undertow.recording.batches import is_batched
from undertow.recording.recorder import live_levels
from undertow.runtime.values import Value

_DISCRETE = (int, str, np.integer, np.bool, np.dtype, type, slice, type(None))


def _callback(thing: Any) -> Any:
    return TABLE.callee(thing) if type(thing) is FunctionType or type(thing) is MethodType else thing


def _with_memory(leaf: Any) -> Any:
    """The function may keep a pointer to a constant, and write through it later."""
    leaf = contents.bare(leaf)
    is_constant = isinstance(leaf, Array) and not contents.is_traced(leaf) and leaf.ndim
    # The shadow of a buffer has no memory but that buffer, which does not show its values.
    return pinning.ndarray_for(leaf) if is_constant and shadows.memory_of(leaf._base) is None else leaf


def _named(function: Any, call: Callable[[], Any]) -> Any:
    """If the call converts a differentiated value, such as one that a callback returns, blame the function."""
    noted = refusals.THREAD.refusals
    if noted is None or noted:
        return call()
    try:
        return call()
    finally:
        if noted and "has no gradient rule" not in str(noted[0]):
            cause = noted.pop()
            refusals.no_rule(name_of(function)).__cause__ = cause


def call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], has_callbacks: bool = True) -> Any:
    if has_callbacks:
        arguments, keywords = tuple(map(_callback, arguments)), {key: _callback(x) for key, x in keywords.items()}
    given = contents.mapped(_with_memory, (arguments, keywords))
    found = contents.leaves(given)
    ndarrays = [leaf for leaf in found if isinstance(leaf, np.ndarray)]
    for ndarray in ndarrays:
        loans.recall(ndarray)
    arrays = {id(leaf): leaf for leaf in found if isinstance(leaf, Array)}
    if not arrays:
        return _named(function, lambda: function(*given[0], **given[1]))
    operands = [array._value for array in arrays.values()]
    if any(map(is_batched, operands)):
        return TABLE.without_rule(function, *given)
    is_followed = any(map(live_levels, operands))
    with observing.calling(function, operands):
        copies = {key: contents.plain(array) for key, array in arrays.items()}
        targets: list[Any] = [(arrays[key], copy) for key, copy in copies.items() if type(copy) is np.ndarray]
        targets += [(x, x) for x in ndarrays if is_followed and x.dtype.kind in "fc" and x.flags.writeable]
        before = [memory.tobytes() for _, memory in targets]
        positional, named = contents.mapped(lambda leaf: copies.get(id(leaf), leaf), given)
        result = _named(function, lambda: function(*positional, **named))
    refuse = refuser(function) if is_followed else None
    changed = [pair for pair, content in zip(targets, before) if pair[1].tobytes() != content]
    stand_ins = {id(memory): target for target, memory in targets}
    for target, memory in changed:
        new = cell(_guarded(memory, operands, refuse))
        (target if isinstance(target, Array) else shadows.of(target))[...] = new
    if refuse is not None and result is None and not changed:
        refuse()  # it has kept the values, to use later

    def returned(thing: Any) -> Any:
        if id(thing) in stand_ins:
            return stand_ins[id(thing)]
        if type(thing) in (tuple, list):
            return type(thing)(map(returned, thing))
        if refuse is None or isinstance(thing, _DISCRETE):
            return thing
        if type(thing) in (float, complex):
            return number(_guarded(np.array(thing), operands, refuse))
        if not (type(thing) is np.ndarray or isinstance(thing, np.inexact)) or thing.dtype.kind in "OV":
            refuse()
        if thing.dtype.kind not in "fc":
            return thing
        return (cell if type(thing) is np.ndarray else wrap)(_guarded(np.asarray(thing), operands, refuse))

    return returned(result)


def _guarded(data: np.ndarray, operands: list[Value], refuse: Any) -> Value:
    value = borrowing.copied(data)
    return levels.attach(operands, [value], refuse)[0] if refuse and value.signature.inexact else value
