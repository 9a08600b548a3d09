"""Versions of Python's builtins that see through traced values. Plain containers need no replacement here."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from undertow import Array
from undertow.transforms.trees import is_scalar

__all__ = ["DictBox", "SequenceBox", "dict", "isinstance", "list", "tuple", "type"]

dict, list, tuple = builtins.dict, builtins.list, builtins.tuple


class DictBox:
    """For annotations. A differentiated dict is an ordinary dict of `Array`s, so nothing has this type."""


class SequenceBox:
    """For annotations, as `DictBox` is."""


def type(thing: Any) -> Any:
    """The type that `thing` would have outside a transform."""
    if not builtins.isinstance(thing, Array):
        return builtins.type(thing)
    return thing.dtype.type if is_scalar(thing) else np.ndarray


def isinstance(thing: Any, kinds: Any) -> bool:
    """Whether `thing` would be an instance outside a transform."""
    return issubclass(type(thing), kinds) if builtins.isinstance(thing, Array) else builtins.isinstance(thing, kinds)
