"""The types for which rewritten code can skip its hooks.

Rewritten code holds these very sets, and tests `type(x) in ...` before it takes its fast path. A set loses a type for
as long as some thread needs the hooks to see it.
"""

from __future__ import annotations

from collections import defaultdict
from types import EllipsisType, NoneType

import numpy as np

from undertow.tracing import loans
from undertow.tracing.array import Array, View, ZeroDimensional
from undertow.tracing.buffers import READING, SHADOWS, WRITING, Alert, owner_of
from undertow.tracing.numbers import Number
from undertow.tracing.pinning import Pinned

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
STORES: Kinds = {list, dict}  # a plain value may be stored in it
BUILTINS: Kinds = {list, dict, str, set, tuple}  # most of its methods need no hook, given plain values
CONTAINERS: Kinds = {list, tuple, dict}  # indexing it has no side effect

for _kinds in PLAIN, INERT, ARGUMENTS:
    READING.govern(_kinds, [np.ndarray])
for _kinds in UNWATCHED, STORES:
    WRITING.govern(_kinds, [np.ndarray])
for _kinds in INERT, RULED:
    CHECKING.govern(_kinds, ARRAY_TYPES)


def is_unshadowed(array: np.ndarray) -> bool:
    return id(array if array.base is None else owner_of(array)) not in SHADOWS and array.dtype is not _OBJECT


def is_unwatched(array: np.ndarray) -> bool:
    owner = id(array if array.base is None else owner_of(array))
    return owner not in SHADOWS and not loans.is_lent(owner)


# By the id of a set that may lose the type ndarray, the test of whether one particular ndarray still belongs.
SECOND_TESTS = {id(kinds): is_unshadowed for kinds in (PLAIN, INERT, ARGUMENTS)}
SECOND_TESTS |= {id(kinds): is_unwatched for kinds in (UNWATCHED, STORES)}

# By the name of an attribute, the types that are known to run no Python code to get it, and to set it.
HOLDERS: defaultdict[str, Kinds] = defaultdict(set)
SETTERS: defaultdict[str, Kinds] = defaultdict(set)
