"""Calling a function of NumPy's or SciPy's.

Given plain values it runs as it is. Given an `Array` it is replaced by its rule in the table. If it has none, or if it
could meet an `Array` on its way, its own Python is rewritten like the user's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from undertow.arrays import shadows
from undertow.arrays.array import Array, holds_array
from undertow.arrays.dispatch import TABLE
from undertow.frontend import adapters, checking, compiled, contents, effects, reach, shortcuts, subclasses
from undertow.frontend.classes import package_of
from undertow.frontend.effects import Arguments, Keywords
from undertow.frontend.kinds import ARGUMENTS, CHECKING, RULED
from undertow.frontend.operands import ORDINARY, exposed, holds_objects
from undertow.frontend.twins import twin
from undertow.numpy.fallback import name_of
from undertow.recording.buffers import SHADOWS, WRITING

_POLYMORPHIC = ("numpy._core", "numpy.lib", "numpy.ma", "numpy.testing", "numpy.polynomial")
_MAX_QUICK = 8


def calling(function: Any) -> Callable[..., Any]:
    """What rewritten code calls in place of `function`."""
    rule = TABLE.find(function)
    if rule is not None and function in TABLE.stateful:
        return partial(_calling_method, function, rule)
    return quickly(function, function, rule, lambda *arguments, **keywords: carefully(function, arguments, keywords))


def quickly(function: Any, plain: Any, rule: Any, general: Callable[..., Any]) -> Callable[..., Any]:
    """`general`, but for a function's commonest calls: `plain` takes plain arguments, and `rule` takes `Array`s."""
    counts = range(_MAX_QUICK) if effects.is_known(function) else ()
    reading = next((n - 1 for n in counts if effects.written(function, n, ())), _MAX_QUICK - 1)
    call = shortcuts.numerical(plain, rule, reading, bool(counts), general)
    return shortcuts.ufunc(function, call) if type(function) is np.ufunc and rule is not None else call


def _calling_method(function: Any, rule: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """The rule looks into the instance itself, which is quicker than a search of all that the instance holds."""
    given = (*arguments[1:], *keywords.values())
    if not CHECKING.causes and all(type(x) in RULED or (type(x) is np.ndarray and x.dtype != object) for x in given):
        result = rule(*contents.resolved(arguments), **contents.resolved(keywords))
        if result is not NotImplemented:
            return result
    return carefully(function, arguments, keywords)


def _unlabelled(thing: Any) -> Any:
    """A rule computes by position, where a container's operators would align labels and skip NaN."""
    return np.asarray(thing) if hasattr(thing, "__array__") and adapters.of_type(type(thing)) else thing


def carefully(function: Any, arguments: Arguments, keywords: Keywords, rule: Any = None, may_defer: bool = True) -> Any:
    """Make a call that has anything but plain values among its arguments.

    Args:
        rule: It takes the place of the table's.
        may_defer: The class of an argument may take the call over.
    """
    originals = (*arguments, *keywords.values())
    given = arguments, keywords
    if SHADOWS:
        given = contents.resolved(given)
    found = contents.leaves(given)
    if others := [leaf for leaf in found if type(leaf) not in ORDINARY and type(leaf) not in ARGUMENTS]:
        adapter = next(filter(None, (adapters.of_type(type(leaf)) for leaf in others)), None)
        if adapter is not None and effects.is_known(function):
            return adapter.call(function, *given)
        is_numpys = type(function) is FunctionType and package_of(function.__module__) == "numpy"
        if adapter is not None and is_numpys and function not in TABLE.methods:
            return twin(function)(*arguments, **keywords)  # it may use the container's own methods, and keep its labels
        if may_defer and _is_dispatched(function) and "like" not in keywords:
            result = subclasses.overridden(function, *given)
            if result is not NotImplemented:
                return result
        if subclasses.are_concerned(found):
            return _with_subclasses(function, *given, rule)
    # Python code with no rule gets its objects as they are, and converts them itself.
    converted = given
    is_converting = any(map(holds_objects, found)) and rule is None and not effects.targets(function, *given)
    if is_converting or (others and (rule or _has_rule(function, arguments))):
        converted = contents.mapped(exposed, given)
    if holds_array(found if converted is given else contents.leaves(converted)):
        bare: tuple[Arguments, Keywords] = contents.mapped(_unlabelled, converted) if others else converted
        result = _with_arrays(function, *bare, rule)
        if result is not NotImplemented:
            return _as_given(result, originals)
    elif may_defer and (reached := reach.of_library(found)) is not None:
        if WRITING.causes:
            effects.recall(function, *given, reached)
        return function(*given[0], **given[1])
    elif TABLE.find(function) and function in TABLE.stateful:
        result = _with_arrays(function, *converted, rule)
        if result is not NotImplemented:
            return result
    return _without_rule(function, *(given if type(function) is FunctionType else converted), may_defer)


def _has_rule(function: Any, arguments: Arguments) -> bool:
    if type(function) is not FunctionType or TABLE.find(function):
        return True
    return bool(arguments) and arguments[0] is not None and TABLE.find(MethodType(function, arguments[0])) is not None


def _is_dispatched(function: Any) -> bool:
    return type(function) in (np.ufunc, effects.DISPATCHER) or type(getattr(function, "__self__", 0)) is np.ufunc


def _implementation(function: Any) -> Any:
    is_dispatcher = type(function) is effects.DISPATCHER
    return function._implementation if is_dispatcher else function


def _is_polymorphic(implementation: Any, function: Any) -> bool:
    return implementation.__globals__["__name__"].startswith(_POLYMORPHIC) or TABLE.find(function) is None


def _with_subclasses(function: Any, arguments: Arguments, keywords: Keywords, rule: Any) -> Any:
    implementation = _implementation(function)
    # NumPy's own Python knows how to treat a subclass. The rest converts to a plain ndarray first, or wraps its result.
    if type(implementation) is FunctionType and rule is None and _is_polymorphic(implementation, function):
        return twin(implementation)(*arguments, **keywords)

    def on_ndarrays(*positional: Any, **named: Any) -> Any:
        return carefully(function, positional, named, rule)

    targets = effects.targets(function, arguments, keywords)
    return subclasses.inherited(name_of(function), implementation, on_ndarrays, arguments, keywords, targets)


def _as_given(result: Any, originals: Arguments) -> Any:
    """An ndarray that comes back, as `out` does, is the caller's own object and not its shadow."""
    if SHADOWS:
        for original in originals:
            if type(original) is np.ndarray and contents.current(original) is result:
                return original
    return result


def _with_arrays(function: Any, arguments: Arguments, keywords: Keywords, rule: Any) -> Any:
    targets = [x for x in effects.targets(function, arguments, keywords) if type(x) is np.ndarray]
    if targets and contents.is_traced((arguments, keywords)):
        for target in targets:
            if target.dtype.kind in "fc" and target.flags.writeable:
                shadows.of(target, accumulates=getattr(function, "__name__", "") == "at")
        arguments, keywords = contents.resolved((arguments, keywords))
    rule = function if isinstance(keywords.get("like"), Array) else rule or TABLE.find(function)
    if rule is None and type(function) is FunctionType and arguments:
        method = TABLE.find(MethodType(function, arguments[0])) if arguments[0] is not None else None
        rule = method and (lambda _, *others, **named: method(*others, **named))
    if rule is None and type(function) is effects.DISPATCHER:
        rule = partial(_at_once, function)
    if rule is None:
        return NotImplemented
    return checking.checked(function, rule, arguments, keywords) if CHECKING.causes else rule(*arguments, **keywords)


def _at_once(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return TABLE.without_rule(function, arguments, keywords)


def _without_rule(function: Any, arguments: Arguments, keywords: Keywords, may_defer: bool) -> Any:
    implementation = _implementation(function)
    is_claimed = may_defer and implementation is not function and any(map(_dispatches, contents.leaves(arguments)))
    if type(implementation) is FunctionType and not is_claimed:
        return twin(implementation)(*arguments, **keywords)
    if effects.is_known(function) and not holds_array([*arguments, *keywords.values()]):
        effects.recall(function, arguments, keywords)
        return (function if may_defer else implementation)(*arguments, **keywords)
    return compiled.call(function, arguments, keywords)


def _dispatches(thing: Any) -> bool:
    own = np.ndarray.__array_function__
    return getattr(type(thing), "__array_function__", own) is not own and not isinstance(thing, Array)
