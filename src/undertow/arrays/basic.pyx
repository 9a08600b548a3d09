"""Basic indices: integers, slices, None and an ellipsis. Each is known to be in range before it is recorded."""

from cpython.object cimport PyObject
from cpython.slice cimport PySlice_GetIndicesEx

from undertow.recording.recorder cimport current

import numpy as np

from undertow.arrays import lenses
from undertow.recording.recorder import record
from undertow.recording.transcripts import is_unknown

cdef enum:
    STENCIL_REACH = 4
    FEW = 8

cdef object NEW = lenses.NEW, PICK = lenses.PICK, WHOLE = lenses.WHOLE, INDEX = lenses.index
cdef object _INTEGERS = (int, np.integer), _INT64 = np.int64
cdef list _PICKING = [(INDEX, (PICK,) * axes) for axes in range(FEW)]
cdef object WRITE = lenses.KINDS[INDEX].write
cdef list _WRITING = [(WRITE, layout) for _, layout in _PICKING]


def out_of_bounds(position, axis, length):
    valid = f"use one from {-length} to {length - 1}" if length else "the axis is empty"
    return IndexError(f"index {position} is out of bounds for axis {axis} with size {length}; {valid}.")


cdef _too_many(shape, used):
    return IndexError(f"too many indices for array: array is {len(shape)}-dimensional, but {used} were indexed.")


cdef bint _is_integer(item) except -1:
    if type(item) is _INT64 or isinstance(item, _INTEGERS):
        return not isinstance(item, bool)
    return getattr(item, "_is_scalar", False) and item.dtype.kind in "iu" and not is_unknown(item._value)


def ellipsis_length(items, shape, used):
    if sum([item is ... for item in items]) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise _too_many(shape, used)
    return len(shape) - used


cdef object picking(Py_ssize_t axes):
    """The op for so many integers. It is always the same object, which the recorder compares soonest."""
    return _PICKING[axes]


cdef object writing(tuple op):
    """The op that writes where a basic index's op reads."""
    cdef Py_ssize_t axes = len(<tuple>op[1])
    return _WRITING[axes] if axes < FEW and op is _PICKING[axes] else (WRITE, op[1])


cpdef tuple basic(tuple items, tuple shape):
    """The lens for a basic index. None if it holds anything else."""
    cdef list layout = [], numbers = []
    cdef Py_ssize_t axis = 0, picks = 0, length, start = 0, stop = 0, step = 0, count = 0
    for item in items:
        if type(item) is not slice and type(item) is not int:
            if item is None:
                layout.append(NEW)
                continue
            if item is ...:
                if not all([x is None or x is ... or type(x) is slice or _is_integer(x) for x in items]):
                    return None
                count = ellipsis_length(items, shape, sum([other is not None for other in items]) - 1)
                layout += [WHOLE] * count
                axis += count
                continue
            if not _is_integer(item):
                return None
            item = item.__index__()
        if axis == len(shape):
            raise _too_many(shape, sum([other is not None and other is not ... for other in items]))
        length = shape[axis]
        if type(item) is slice:
            PySlice_GetIndicesEx(item, length, &start, &stop, &step, &count)
            if count == length and step == 1:
                layout.append(WHOLE)
            elif not count:
                layout.append((0, 1, 0))
            elif item.start is None or item.stop is None or STENCIL_REACH < count >= length - STENCIL_REACH:
                # This start says little that the count does not, and knowing it lets a stencil fuse.
                layout.append((count, step if count > 1 else 1, start))
            else:
                layout.append((count, step if count > 1 else 1, None))
                numbers.append(start)
        elif -length <= item < length:
            layout.append(PICK)
            numbers.append(item + length if item < 0 else item)
            picks += 1
        else:
            raise out_of_bounds(item, axis, length)
        axis += 1
    return _PICKING[picks] if picks == len(layout) < FEW else (INDEX, tuple(layout)), numbers


cdef Value applied(object op, Value value, object new, object numbers, bint may_overwrite):
    """Record the op of a lens on a value, what is to be written unless that is None, and the lens's numbers."""
    cdef (PyObject*)[FEW + 2] operands
    cdef Py_ssize_t count = 1 + (new is not None)
    if len(numbers) > FEW:
        return record(op, value, *numbers) if new is None else record(op, value, new, *numbers)
    operands[0], operands[1] = <PyObject*>value, <PyObject*>new
    for number in numbers:
        operands[count] = <PyObject*>number
        count += 1
    return current().record(op, operands, count, may_overwrite)


cdef Value look(Value value, tuple lens):
    """What a lens shows of a value."""
    return applied(lens[0], value, None, lens[1], False)
