"""Random draws under `vmap`. A generator from outside the function draws once for each example."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from undertow.arrays import examples
from undertow.arrays.array import Array
from undertow.arrays.numbers import number
from undertow.errors import BatchingError
from undertow.frontend import contents, numerical
from undertow.frontend.calls import LIBRARY_RECOGNISERS, RULES, replaces_method
from undertow.numpy.fallback import without_rule
from undertow.recording.batches import note_failure
from undertow.recording.recorder import THREAD

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator)


def _source(generator: Any) -> Any:
    """What holds the state, and may lie under several generators."""
    return getattr(generator, "_bit_generator", generator)


def _refuse(name: str, example: Array, remedy: str) -> BatchingError:
    error = BatchingError(f"vmap: {name} would give all the examples one draw. {remedy}")
    note_failure([example._value], error)
    return error


def _each(function: Any, example: Array, /, *arguments: Any, **keywords: Any) -> Any:
    if function.__name__ == "shuffle" or keywords.get("out") is not None:
        raise _refuse(f"{function.__name__} in place", example, "Use a function that returns its draws.")

    is_float = False

    @wraps(function)
    def draw(_: Any, /, *positional: Any, **named: Any) -> Any:
        nonlocal is_float
        drawn = function(*positional, **named)
        is_float = type(drawn) is float
        return np.asarray(drawn)[()] if isinstance(drawn, int | float) else drawn

    result = without_rule(draw, (example, *contents.resolved(arguments)), contents.resolved(keywords))
    return number(result._value) if is_float else result


class _ForExamples:
    def __init__(self, generator: Any, example: Array) -> None:
        self._generator, self._example = generator, example

    def __getattr__(self, name: str) -> Any:
        return partial(_each, getattr(self._generator, name), self._example)


def for_examples(generator: Any) -> Any:
    """A NumPy generator, or what stands in for it where the examples are to get different draws."""
    example = examples.number(_source(generator))
    return generator if example is None else _ForExamples(generator, example)


def _note_seed(generator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    seed = next(iter((*arguments, *keywords.values())), None)
    if seed is not None:
        examples.note_seeded(_source(generator), _source(seed) if isinstance(seed, _GENERATORS) else None)


def _made(make: Any, /, *arguments: Any, **keywords: Any) -> Any:
    generator = numerical.carefully(make, arguments, keywords)
    _note_seed(generator, arguments, keywords)
    return generator


def _seeded(method: Any, /, *arguments: Any, **keywords: Any) -> None:
    method(*arguments, **keywords)
    _note_seed(method.__self__, arguments, keywords)


def _spawned(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    children = method(*arguments, **keywords)
    for child in children:
        examples.note_seeded(_source(child), _source(method.__self__))
    return children


def _seed_global(*arguments: Any, **keywords: Any) -> None:
    np.random.seed(*arguments, **keywords)
    _note_seed(np.random.mtrand._rand, arguments, keywords)


SEEDING = {"seed": _seeded, "spawn": _spawned}

RULES[id(np.random.seed)] = _seed_global
for _name in ("default_rng", "RandomState", "PCG64", "PCG64DXSM", "Philox", "SFC64", "MT19937"):
    RULES[id(getattr(np.random, _name))] = partial(_made, getattr(np.random, _name))


def _of_rvs(function: Any) -> Callable[..., Any] | None:
    """SciPy's distributions draw in code that is not rewritten unless it is given an `Array`."""
    if function.__name__ != "rvs" or "." not in function.__qualname__:
        return None
    call = numerical.calling(function)

    def rvs(distribution: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if THREAD.recorder.batching and not contents.has_arrays([vars(distribution), arguments, keywords]):
            generator = keywords.get("random_state")
            generator = getattr(distribution, "random_state", None) if generator is None else generator
            if isinstance(generator, _GENERATORS) and (example := examples.number(_source(generator))) is not None:
                return _each(function.__get__(distribution), example, *arguments, **keywords)
        return call(distribution, *arguments, **keywords)

    return rvs


LIBRARY_RECOGNISERS.append(_of_rvs)

# All of Python's own draws, and all its seeding, end in these compiled methods.
replaces_method(random.Random, "seed")(_seeded)


@replaces_method(random.Random, "random", "getrandbits")
def _python_draw(method: Any, /, *arguments: Any) -> Any:
    if (example := examples.number(method.__self__)) is not None:
        raise _refuse("Python's random module", example, "Draw with NumPy or with an nn.Generator.")
    return method(*arguments)
