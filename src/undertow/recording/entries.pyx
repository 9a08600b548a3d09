"""What a tape holds for one run, and the parts of rules and levels that native code reads.

An entry knows a value by its origin, `(run, slot)`, so the tape keeps alive only what it saves. The slot of any
cotangent but the plain one is moved up by its channel; see `rules`.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memcpy

from undertow.runtime.values cimport Value

cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void*)

cdef enum:
    MIN_COUNTED_BYTES = 1024


@cython.final
cdef class Positions:
    def __init__(self, numbers):
        self.items = <long long*>PyMem_Malloc(sizeof(long long) * len(numbers) + 1)
        if self.items == NULL:
            raise MemoryError
        self.count = len(numbers)
        for position, number in enumerate(numbers):
            self.items[position] = number

    def __dealloc__(self):
        PyMem_Free(self.items)


cdef class BaseRule:
    """How one block is taped at one level.

    Args:
        tracked, offsets: For each cotangent of the inputs, the input's position and what its channel adds to the slot.
        saved: Positions among the inputs and then the results.
        seedable: The slots at which a cotangent of a result may wait.
    """

    def __init__(self, tracked, offsets, saved, seedable, max_plans):
        self.tracked, self.offsets = Positions(tracked), Positions(offsets)
        self.saved, self.seedable, self.plans = Positions(saved), Positions(seedable), Patterns(max_plans)


cdef class BasePlan:
    """A backward block, for one pattern of cotangents.

    Args:
        picks: Where each input is among the saved values, then the seeds, then the totals so far.
        reaches: For each result, which of the rule's tracked cotangents it is.
        signatures: Those of the results. For a block of any sizes, they follow the entry's instead.
    """

    def __init__(self, Launchable block not None, picks, reaches, tuple signatures not None):
        self.block, self.picks, self.reaches, self.signatures = block, Positions(picks), Positions(reaches), signatures


@cython.final
cdef class Entry:
    """A run: where its tracked inputs came from, and the values that its backward graph reads."""

    def __dealloc__(self):
        PyMem_Free(self.sources)

    @property
    def origins(self):
        return [(self.sources[n].run, self.sources[n].slot) for n in range(self.rule.tracked.count)]

    def saving(self, list values):
        """A copy that has the saved values from the run's inputs and results, or none for None."""
        cdef Entry entry = _blank(self.rule, self.token, self.scalars)
        memcpy(entry.sources, self.sources, sizeof(Origin) * self.rule.tracked.count)
        entry.saved = () if values is None else _saved(self.rule, values, [])
        return entry


cdef Entry _blank(BaseRule rule, long long token, list scalars):
    cdef Entry entry = Entry.__new__(Entry)
    entry.rule, entry.token, entry.scalars = rule, token, scalars
    entry.sources = <Origin*>PyMem_Malloc(sizeof(Origin) * rule.tracked.count)
    if entry.sources == NULL:
        raise MemoryError
    return entry


cdef tuple _saved(BaseRule rule, list inputs, list results):
    cdef tuple saved = PyTuple_New(rule.saved.count)
    cdef Py_ssize_t position
    for n in range(rule.saved.count):
        position = rule.saved.items[n]
        value = inputs[position] if position < len(inputs) else results[position - len(inputs)]
        Py_INCREF(value)
        PyTuple_SET_ITEM(saved, n, value)
    return saved


cdef Entry new_entry(
    BaseRule rule, long long token, tuple sizes, list inputs, list scalars, list results, bint is_plain
):
    """`is_plain` says that no value has a marker for its data, so that the entry cannot be part of a cycle."""
    cdef Entry entry = _blank(rule, token, scalars)
    cdef Value value
    for n in range(rule.tracked.count):
        value = inputs[rule.tracked.items[n]]
        entry.sources[n] = Origin(value.run, value.slot + rule.offsets.items[n])
    entry.saved = _saved(rule, inputs, results)
    if sizes is not None:
        entry.sizes = sizes
        entry.signatures = tuple([(<Value>inputs[rule.tracked.items[n]]).signature for n in range(rule.tracked.count)])
    if is_plain:  # the garbage collector would spend longer on a long tape than the walk back does
        PyObject_GC_UnTrack(<void*>entry)
        PyObject_GC_UnTrack(<void*>scalars)
        if entry.saved:
            PyObject_GC_UnTrack(<void*>entry.saved)
        if sizes is not None:
            PyObject_GC_UnTrack(<void*>entry.signatures)
    return entry


cdef class Taping:
    """The base of `Level`."""


cpdef double newly_kept(values, bit) except -1:
    """The bytes of those that the level with a bit has not counted before. Dropping a tiny one would save nothing."""
    cdef double nbytes = 0
    cdef Value value
    for value in values:
        if value.signature.nbytes >= MIN_COUNTED_BYTES and not value.counted_by & <unsigned int>(bit & 0xFFFFFFFF):
            value.counted_by |= <unsigned int>(bit & 0xFFFFFFFF)
            nbytes += value.signature.nbytes
    return nbytes
