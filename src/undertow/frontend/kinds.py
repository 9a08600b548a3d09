"""The types for which a hook, or a whole loop, can take a shortcut.

A set loses a type for as long as some thread needs the hooks to look closer at it.
"""

from __future__ import annotations

from collections import defaultdict
from types import EllipsisType, NoneType

import numpy as np

from undertow.arrays.array import Array, View, ZeroDimensional
from undertow.arrays.numbers import Number
from undertow.arrays.pinning import Pinned
from undertow.recording.buffers import READING, SHADOWS, WRITING, Alert, is_lent, owner_of

Kinds = set[type]

SCALARS = frozenset(
    {bool, int, float, complex, str, bytes, NoneType, EllipsisType, slice, range}
    | {np.dtype(code).type for code in np.typecodes["All"] if code not in "OV"}
)
_OBJECT = np.dtype(object)
ARRAY_TYPES = frozenset({Array, View, ZeroDimensional, Number, Pinned})
DESCRIPTORS = frozenset({type, *(type(np.dtype(code)) for code in np.typecodes["All"])})

# Floating-point errors are to be raised, so operations on an `Array` need checking.
CHECKING = Alert()

PLAIN: Kinds = set(SCALARS)  # it has no gradient, and no operator written in Python
INERT: Kinds = set(SCALARS)  # the same, or an `Array`, whose own operators do all that is needed
ARGUMENTS: Kinds = set(SCALARS | DESCRIPTORS)  # NumPy can be given it as it is
RULED: Kinds = set(SCALARS | DESCRIPTORS)  # a rule can be given it as it is, and cannot write to an ndarray through it
UNWATCHED: Kinds = set(SCALARS)  # an in-place operator may change it
BUILTINS: Kinds = {list, dict, str, set, tuple}  # most of its methods need no hook, given plain values
CONTAINERS: Kinds = {list, tuple, dict}  # indexing it has no side effect

for _kinds in PLAIN, INERT, ARGUMENTS:
    READING.govern(_kinds, [np.ndarray])
WRITING.govern(UNWATCHED, [np.ndarray])
for _kinds in INERT, RULED:
    CHECKING.govern(_kinds, ARRAY_TYPES)


def is_unshadowed(array: np.ndarray) -> bool:
    return id(owner_of(array)) not in SHADOWS and array.dtype is not _OBJECT


def is_unwatched(array: np.ndarray) -> bool:
    return id(owner_of(array)) not in SHADOWS and not is_lent(array)


# By the id of a set that may lose the type ndarray, the test of whether one particular ndarray still belongs.
SECOND_TESTS = {id(PLAIN): is_unshadowed, id(ARGUMENTS): is_unshadowed, id(UNWATCHED): is_unwatched}

# By the name of an attribute, the types that are known to run no Python code to get it, and to set it.
HOLDERS: defaultdict[str, Kinds] = defaultdict(set)
SETTERS: defaultdict[str, Kinds] = defaultdict(set)
# The same, for the types that were seen to have a plain property of that name.
PROPERTY_HOLDERS: defaultdict[str, Kinds] = defaultdict(set)
