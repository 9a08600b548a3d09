"""Which arguments a function of NumPy's writes to."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np

from undertow.frontend import contents
from undertow.recording import loans

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

DISPATCHER = type(np.sum)
_METHOD = type(np.ndarray.sum)

_WRITING_FIRST = frozenset(
    {np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal}
    | {getattr(np.ndarray, name) for name in ("fill", "sort", "partition", "put", "resize", "byteswap", "setfield")}
)
_FIRST_NAMES = ("dst", "a", "arr", "x")
# These let a function use its first argument as scratch space.
_PERMISSIONS = ("overwrite_input", "copy")
WRITING_KEYWORDS = frozenset({"out", *_PERMISSIONS, *_FIRST_NAMES})
# Where `out` is, in the functions whose signature older versions of NumPy do not tell.
_OUT_POSITIONS = {
    **dict.fromkeys(("dot", "concatenate", "argmax", "argmin", "max", "min", "any", "all", "round", "choose"), 2),
    **dict.fromkeys(("sum", "prod", "mean", "var", "std", "cumsum", "cumprod", "clip", "take", "compress"), 3),
    **{"reduce": 3, "accumulate": 3, "reduceat": 4, "trace": 5},
}


@lru_cache(maxsize=1024)
def _parameters(function: Any) -> list[str]:
    """The names of those that can be given by position."""
    try:
        given = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return [""] * _OUT_POSITIONS[function.__name__] + ["out"] if function.__name__ in _OUT_POSITIONS else []
    return [each.name for each in given if each.kind <= each.POSITIONAL_OR_KEYWORD]


def written(function: Any, count: int, keywords: Collection[str]) -> list[int | str]:
    """The positions and names of the arguments that a call may write to. `function` may be a method of `np.ndarray`."""
    found: list[int | str] = ["out"] if "out" in keywords else []
    if type(function) is np.ufunc:
        return [*found, *range(function.nin, count)]
    first: list[int | str] = [0] if count else [name for name in _FIRST_NAMES if name in keywords]
    if type(getattr(function, "__self__", None)) is np.ufunc:
        position = _OUT_POSITIONS.get(function.__name__, count)
        return first if function.__name__ == "at" else [*found, position] if position < count else found
    given = _parameters(function)[:count]
    if "out" in given:
        found.append(given.index("out"))
    permissions = _PERMISSIONS if function is np.nan_to_num else _PERMISSIONS[:1]
    if function in _WRITING_FIRST or any(name in keywords or name in given for name in permissions):
        found += first
    return found


def is_known(function: Any) -> bool:
    """Whether `written` can tell what a function writes to."""
    if type(function) in (np.ufunc, DISPATCHER, _METHOD) or type(getattr(function, "__self__", 0)) is np.ufunc:
        return True
    return getattr(function, "__module__", None) == "numpy"


def targets(function: Any, arguments: Arguments, keywords: Keywords) -> list[np.ndarray]:
    places = written(function, len(arguments), keywords) if is_known(function) else ()
    given = [keywords[place] if type(place) is str else arguments[int(place)] for place in places]
    return [leaf for leaf in contents.leaves(given) if isinstance(leaf, np.ndarray)] if given else []


def recall(function: Any, arguments: Arguments, keywords: Keywords, reached: Any = None) -> None:
    """End the loans of what a call may write to. For an unknown function, that is all that it can reach."""
    if is_known(function):
        reached = targets(function, arguments, keywords)
    for thing in contents.leaves((arguments, keywords)) if reached is None else reached:
        if isinstance(thing, np.ndarray):
            loans.recall(thing)
