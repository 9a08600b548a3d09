"""NumPy's random generators, given differentiated values. Each uses up the stream just as it would without them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array, holds_array
from undertow.frontend import contents, effects, numerical
from undertow.frontend.calls import RECOGNISERS
from undertow.frontend.rules import mapped_draws
from undertow.numpy.fallback import anywhere


def _size(size: Any, *parameters: Any) -> Any:
    return np.broadcast_shapes(*(as_array(x).shape for x in parameters)) or None if size is None else size


def _check_scale(scale: Any) -> None:
    if anywhere(as_array(scale) < 0):
        raise ValueError("scale < 0")


def _normal(generator: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    _check_scale(scale)
    return as_array(loc) + as_array(scale) * generator.standard_normal(_size(size, loc, scale))


def _lognormal(generator: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_normal(generator, mean, sigma, size))


def _uniform(generator: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return as_array(low) + (as_array(high) - as_array(low)) * generator.random(_size(size, low, high))


def _exponential(generator: Any, scale: Any = 1.0, size: Any = None) -> Any:
    _check_scale(scale)
    return as_array(scale) * generator.standard_exponential(_size(size, scale))


def _permutation(generator: Any, x: Any, axis: int = 0) -> Any:
    return np.take(as_array(x), generator.permutation(as_array(x).shape[axis]), axis)


def _shuffle(generator: Any, x: Any, axis: int = 0) -> None:
    if isinstance(x, Array):
        x[...] = _permutation(generator, x, axis)
    else:
        generator.shuffle(x)  # a list


def _choice(generator: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None, **options: Any) -> Any:
    if not holds_array(a):
        return generator.choice(a, size, replace, contents.plain(p), **options)
    axis = options.pop("axis", 0)
    chosen = generator.choice(as_array(a).shape[axis], size, replace, contents.plain(p), **options)
    return np.take(as_array(a), chosen, axis)


def _refilled(method: Any, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
    """A draw into `out` only writes to it."""
    if not isinstance(target := contents.current(out), Array):
        keywords = keywords if out is None else keywords | {"out": out}
        effects.recall(method, arguments, keywords)
        return method(*arguments, **keywords)
    target[...] = method(*arguments, out=np.empty_like(target._skeleton()), **keywords)
    return out


_FILLERS = ("random", "standard_normal", "standard_exponential")
_RULES: dict[str, Callable[..., Any]] = {
    rule.__name__[1:]: rule for rule in (_normal, _lognormal, _uniform, _exponential, _permutation, _shuffle, _choice)
}


def _draw(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    rule = _RULES[method.__name__]
    if rule is not _shuffle or not isinstance([*arguments, *keywords.values()][0], list):
        given = contents.resolved((arguments, keywords))
        if holds_array([*given[0], *given[1].values()]):
            return rule(mapped_draws.for_examples(method.__self__), *given[0], **given[1])
    effects.recall(method, arguments, keywords)
    return getattr(mapped_draws.for_examples(method.__self__), method.__name__)(*arguments, **keywords)


def _other(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    generator, name = method.__self__, method.__name__
    if (mapped := mapped_draws.for_examples(generator)) is not generator:
        return getattr(mapped, name)(*arguments, **keywords)
    return (partial(_refilled, method) if name in _FILLERS else numerical.calling(method))(*arguments, **keywords)


def recognise(method: Any) -> Callable[..., Any] | None:
    if not isinstance(getattr(method, "__self__", None), np.random.Generator | np.random.RandomState):
        return None
    name, is_subclasses = getattr(method, "__name__", "_"), inspect.isfunction(getattr(method, "__func__", None))
    if is_subclasses or name.startswith("_") or name in ("get_state", "set_state"):
        return None
    return partial(mapped_draws.SEEDING.get(name) or (_draw if name in _RULES else _other), method)


RECOGNISERS.append(recognise)
