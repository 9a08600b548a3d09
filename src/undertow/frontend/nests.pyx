"""Walks through lists, tuples and dicts, which most hooks begin with."""

from collections import deque
from itertools import islice

from undertow.arrays.array import Array
from undertow.frontend.kinds import SCALARS

cdef enum:
    MAX_DEPTH = 40  # NumPy's arrays nest no deeper in practice, and a list may hold itself
    GLANCE = 12

cdef frozenset _SCALARS = SCALARS
cdef object _Array = Array, _deque = deque


cdef inline bint _is_nest(thing) except -1:
    kind = type(thing)
    return kind is list or kind is tuple or kind is dict or (isinstance(thing, tuple) and hasattr(kind, "_fields"))


cdef inline bint _is_scalar(thing) except -1:
    return type(thing) is float or type(thing) is int or type(thing) in _SCALARS


cdef _mapped(function, thing, int depth):
    if not _is_nest(thing):
        return thing if _is_scalar(thing) else function(thing)
    if depth > MAX_DEPTH:
        return thing
    cdef list new = None
    cdef Py_ssize_t position = 0
    items = tuple((<dict>thing).values() if type(thing) is dict else thing)
    for item in items:
        changed = item if item is thing or _is_scalar(item) else _mapped(function, item, depth + 1)
        if changed is not item:
            new = list(items) if new is None else new
            new[position] = changed
        position += 1
    if new is None:
        return thing
    kind = type(thing)
    return dict(zip(thing, new)) if kind is dict else new if kind is list else tuple.__new__(kind, new)


def mapped(function, thing):
    """`thing` with `function` of each leaf that is not a scalar. A container in which nothing changes is kept."""
    return _mapped(function, thing, 0)


cdef int _collect(list found, thing, int depth) except -1:
    if not _is_nest(thing):
        if not _is_scalar(thing):
            found.append(thing)
    elif depth <= MAX_DEPTH:
        for item in (<dict>thing).values() if type(thing) is dict else thing:
            if item is not thing:
                _collect(found, item, depth + 1)
    return 0


def leaves(thing):
    """Those that are not scalars."""
    found = []
    _collect(found, thing, 0)
    return found


cpdef bint shows_array(thing, int depth=3) except -1:
    """A glance at the first items and the last, since a long list may be stored again and again."""
    if isinstance(thing, _Array):
        return True
    if not depth:
        return False
    if isinstance(thing, dict):
        items = dict.values(thing)
    elif _is_nest(thing) or type(thing) is _deque:
        items = thing
    else:
        return False
    for item in items if len(items) <= GLANCE else [*islice(items, GLANCE), next(reversed(items))]:
        if shows_array(item, depth - 1):
            return True
    return False
