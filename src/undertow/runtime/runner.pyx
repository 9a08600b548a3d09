"""One run of a block's machine code: find memory for its outputs, fill its frame, and call it.

`backends.cpu.frames` describes the frame. Behind its scalars this file keeps the array of each output, or NULL for one
in bare memory, and behind that lies the arena.

A run that fails has changed nothing, unless it had begun to overwrite its inputs, which only a failed host call can
end. Such a run gets a `Progress`, and when it is launched again it carries on from that call.
"""

cimport cython
cimport numpy as cnp
from cpython.complex cimport PyComplex_AsCComplex, Py_complex
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.string cimport memcmp, memcpy, memset

from undertow.runtime.tables cimport Formulas
from undertow.runtime.values cimport Value, is_overwritable, reserve, store

import ctypes

import numpy as np

from undertow.backends.cpu import frames
from undertow.compiler.loops import Origin
from undertow.counters import COUNTERS

cdef extern from "Python.h":
    PyObject** items_of "PySequence_Fast_ITEMS"(object)
    Py_ssize_t Py_REFCNT(PyObject*)
    PyObject* PyErr_Occurred()

cdef extern from "numpy/arrayobject.h":
    """
    #define empty_array(ndim, lengths, dtype) PyArray_Empty(ndim, lengths, (PyArray_Descr*)Py_NewRef(dtype), 0)
    """
    object PyDataMem_SetHandler(object)
    object empty_array(int, cnp.npy_intp*, PyObject*)

cnp.import_array()

ctypedef unsigned char (*Code)(long long*) noexcept nogil
ctypedef void* (*Malloc)(void*, size_t) noexcept
ctypedef void (*Free)(void*, void*, size_t) noexcept

cdef enum:
    SMALL_BYTES = 4096  # an output of up to this size lies in bare memory
    STACK_BYTES = 16384  # a frame and its arena go on the stack if they fit
    MAX_NUMBERS = 256  # the most sizes, and the most formulas, of a plan for any sizes
    LINE = 64

MAX_FORMULAS = MAX_NUMBERS

cdef int ARENA = frames.ARENA, HOST = frames.HOST, SIZES = frames.SIZES, STEP = frames.STEP
cdef int NO_RETURN = frames.NO_RETURN, FIRST_INPUT = frames.FIRST_INPUT, SCALAR_WORDS = frames.SCALAR_WORDS
cdef int NEW = Origin.NEW, UPDATED = Origin.UPDATED, PASSED = Origin.PASSED, REPEATED = Origin.REPEATED
cdef double TURN_WORK = frames.TURN_WORK

cdef long long* _native_ops = <long long*><size_t>(ctypes.addressof(COUNTERS) + type(COUNTERS).native_ops.offset)
cdef long long* _host_ops = <long long*><size_t>(ctypes.addressof(COUNTERS) + type(COUNTERS).interpreted_ops.offset)
cdef object _handler = None
cdef Malloc _malloc = NULL
cdef Free _free = NULL


def use_allocator(handler, size_t malloc, size_t free):
    """NumPy's capsule for the allocator of native runs, and the addresses of two of its functions."""
    global _handler, _malloc, _free
    _handler, _malloc, _free = handler, <Malloc>malloc, <Free>free


cdef void count_native(long long operations) noexcept:
    _native_ops[0] += operations


@cython.final
cdef class Allocation:
    """While it has begun, NumPy takes the memory of new arrays from our allocator. Switching is slow, so it lasts."""

    cdef int begin(self) except -1:
        if self.previous is None:
            self.previous = PyDataMem_SetHandler(_handler)
        return 0

    cdef int end(self) except -1:
        previous, self.previous = self.previous, None
        if previous is not None:
            PyDataMem_SetHandler(previous)
        return 0


cdef struct Output:
    int origin
    bint may_take
    Py_ssize_t source, slot, ndim
    Py_ssize_t numbers  # where its bytes, and then its lengths, lie among the plan's numbers
    PyObject* dtype


@cython.final
cdef class Plan:
    """A `backends.cpu.plans.Plan`, as the runner reads it. Its numbers are the arena's bytes, then each output's."""

    cdef readonly object description
    cdef Code code
    cdef double work
    cdef long long no_return, native_ops, host_ops
    cdef bint may_be_resumed
    cdef object host
    cdef bytes letters
    cdef Py_ssize_t output_count
    cdef Output* outputs
    cdef Formulas formulas
    cdef cnp.ndarray sizes, numbers

    def __init__(self, description):
        self.description = description
        self.code = <Code><size_t>description.kernel.address
        self.work, self.no_return, self.host = description.work, description.no_return, description.host
        self.native_ops, self.host_ops = description.native_ops, description.host_ops
        self.letters = description.letters
        self.may_be_resumed = bool(description.kernel.host_calls) and any([x.may_take for x in description.outputs])
        self.output_count = len(description.outputs)
        self.outputs = <Output*>PyMem_Malloc(sizeof(Output) * self.output_count + 1)
        if self.outputs == NULL:
            raise MemoryError
        numbers = [description.arena_bytes]
        for position, x in enumerate(description.outputs):
            self.outputs[position] = Output(
                x.origin, x.may_take, x.source, x.slot, len(x.shape), len(numbers), <PyObject*>x.dtype
            )
            numbers += [x.nbytes, *x.shape]
        if description.sizes is None:
            if len(numbers) > MAX_NUMBERS:
                raise OverflowError
            self.formulas = Formulas(numbers)
        else:
            self.sizes, self.numbers = np.array(description.sizes, np.int64), np.array(numbers, np.intp)

    def __dealloc__(self):
        PyMem_Free(self.outputs)


@cython.final
cdef class Progress:
    """The frame of a run that has to be carried on, with its arena and its outputs."""

    cdef long long* frame
    cdef PyObject** arrays
    cdef Py_ssize_t count

    def __dealloc__(self):
        if self.frame != NULL:
            _release(self.arrays, self.count)
            _free(NULL, self.frame, 0)


cdef void _release(PyObject** arrays, Py_ssize_t count) noexcept:
    for position in range(count):
        Py_XDECREF(arrays[position])


cdef int _read_scalars(Plan plan, list scalars, long long* words) except -1:
    cdef char* letters = plan.letters
    cdef Py_complex parts
    for position in range(len(plan.letters)):
        number = scalars[position]
        if letters[position] == b"f":
            (<double*>words)[0] = number
        elif letters[position] == b"i":
            words[0] = number
        elif letters[position] == b"b":
            words[0] = 1 if number else 0
        else:
            parts = PyComplex_AsCComplex(number)
            (<double*>words)[0], (<double*>words)[1] = parts.real, parts.imag
        words += SCALAR_WORDS
    return 0


cdef inline bint _is_bare(Plan plan, Run run, Output* output, cnp.npy_intp* numbers):
    if plan.may_be_resumed or output.slot < 0 or numbers[output.numbers] > SMALL_BYTES:
        return False
    cdef Value result = run.results[output.slot]
    return result.signature is not None and result.memory == NULL and result.content is None


cdef bint _may_become(PyObject* given, Output* output, cnp.npy_intp* lengths) noexcept:
    """Whether the array of an input may be an output's too."""
    if (<Value>given).content is None:
        return False
    if output.origin == PASSED:
        return cnp.PyArray_CHKFLAGS(<cnp.ndarray>(<Value>given).content, cnp.NPY_ARRAY_OWNDATA)
    if not output.may_take or Py_REFCNT(given) != 1 or not is_overwritable(<Value>given):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>(<Value>given).content
    if cnp.PyArray_NDIM(array) != output.ndim or array.dtype != <object>output.dtype:
        return False
    return memcmp(cnp.PyArray_DIMS(array), lengths, output.ndim * sizeof(cnp.npy_intp)) == 0


cdef int _make_outputs(
    Plan plan, Run run, cnp.npy_intp* numbers, long long* words, PyObject** arrays, Allocation allocation
) except -1:
    cdef Output* output
    cdef PyObject* given
    cdef cnp.npy_intp* lengths
    for position in range(plan.output_count):
        output = &plan.outputs[position]
        lengths = numbers + output.numbers + 1
        given = items_of(run.inputs)[output.source] if output.origin != NEW and output.origin != REPEATED else NULL
        if _is_bare(plan, run, output, numbers):
            words[position] = <long long>reserve(run.results[output.slot], lengths[-1])
        else:
            if output.origin == REPEATED and arrays[output.source] != NULL:
                array = <object>arrays[output.source]
            elif given != NULL and _may_become(given, output, lengths):
                array = (<Value>given).content
            else:
                allocation.begin()
                array = empty_array(output.ndim, lengths, output.dtype)
            Py_INCREF(array)
            arrays[position], words[position] = <PyObject*>array, <long long>cnp.PyArray_DATA(array)
            array = None
        if (output.origin == UPDATED or output.origin == PASSED) and <char*>words[position] != (<Value>given).memory:
            memcpy(<char*>words[position], (<Value>given).memory, lengths[-1])
    return 0


cdef int _deliver(Plan plan, Run run, cnp.npy_intp* numbers, long long* words, PyObject** arrays) except -1:
    cdef Output* output
    cdef Value result
    for position in range(plan.output_count):
        output = &plan.outputs[position]
        if output.origin == REPEATED and words[position] != words[output.source]:
            memcpy(<char*>words[position], <char*>words[output.source], numbers[output.numbers])
        if output.slot >= 0:
            result = run.results[output.slot]
            if arrays[position] == NULL:
                result.memory = <char*>words[position]
            elif result.memory == NULL:  # a number that was computed when it was recorded stays as it has been seen
                store(result, <object>arrays[position])
    return 0


cdef int _raise() except -1:
    """Pass on the exception that Python has raised under machine code."""
    return -1


cdef double execute(Run run, Allocation allocation) except -1:
    """Compute a run that has a plan, and whose inputs are all in the host's memory. Returns the work done."""
    cdef Plan plan = run.launch.plan
    cdef long long[MAX_NUMBERS] own_sizes
    cdef cnp.npy_intp[MAX_NUMBERS] own_numbers
    cdef double[MAX_NUMBERS] symbols, evaluated
    cdef long long* sizes = own_sizes
    cdef cnp.npy_intp* numbers = own_numbers
    cdef Py_ssize_t position
    if plan.formulas is None:
        sizes, numbers = <long long*>cnp.PyArray_DATA(plan.sizes), <cnp.npy_intp*>cnp.PyArray_DATA(plan.numbers)
    else:
        for position in range(len(run.sizes)):
            own_sizes[position] = run.sizes[position]
            symbols[position] = own_sizes[position]
        plan.formulas.evaluate(symbols, evaluated)
        for position in range(plan.formulas.count):
            own_numbers[position] = <cnp.npy_intp>evaluated[position]

    cdef Py_ssize_t inputs = len(run.inputs), outputs = plan.output_count
    cdef Py_ssize_t first_scalar = FIRST_INPUT + inputs + outputs
    cdef Py_ssize_t first_array = first_scalar + len(plan.letters) * SCALAR_WORDS
    cdef Py_ssize_t frame_bytes = ((first_array + outputs) * 8 + LINE - 1) & -LINE
    cdef char[STACK_BYTES + LINE] stack
    cdef Progress progress = run.progress if type(run.progress) is Progress else None
    cdef bint is_resumed = progress is not None
    cdef long long* frame
    if is_resumed:
        frame = progress.frame
    elif plan.may_be_resumed or frame_bytes + numbers[0] > STACK_BYTES:
        progress = Progress.__new__(Progress)
        frame = progress.frame = <long long*>_malloc(NULL, frame_bytes + numbers[0])
        if frame == NULL:
            raise MemoryError
    else:
        frame = <long long*>((<size_t>stack + LINE - 1) & -LINE)
    cdef PyObject** arrays = <PyObject**>(frame + first_array)
    cdef long long* words = frame + FIRST_INPUT + inputs
    cdef long long step = frame[STEP] if is_resumed else 0
    memset(frame, 0, FIRST_INPUT * 8)
    frame[STEP], frame[NO_RETURN], frame[SIZES] = step, plan.no_return, <long long>sizes
    frame[ARENA], frame[HOST] = <long long>(<char*>frame + frame_bytes), <long long><PyObject*>plan.host
    for position in range(inputs):
        frame[FIRST_INPUT + position] = <long long>(<Value>items_of(run.inputs)[position]).memory

    cdef unsigned char went_well
    if not is_resumed:
        memset(arrays, 0, outputs * 8)
        if progress is not None:
            progress.arrays, progress.count = arrays, outputs
    try:
        if not is_resumed:
            _read_scalars(plan, run.scalars, frame + first_scalar)
            _make_outputs(plan, run, numbers, words, arrays, allocation)
        if plan.work < TURN_WORK:  # getting the GIL back from a busy thread takes milliseconds
            went_well = plan.code(frame)
        else:
            allocation.end()
            with nogil:
                went_well = plan.code(frame)
        if not went_well & 1:
            if frame[STEP] > plan.no_return and plan.may_be_resumed:
                run.progress = progress
            _raise()
        _deliver(plan, run, numbers, words, arrays)
    finally:
        if progress is None:
            _release(arrays, outputs)
    _native_ops[0] += plan.native_ops
    _host_ops[0] += plan.host_ops
    return plan.work
