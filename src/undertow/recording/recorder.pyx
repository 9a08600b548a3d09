"""The open block of each thread. This is the hottest code in the product, and runs no Python unless it misses.

Recording an operation follows one edge of the trie and makes a `Value`. Closing the block puts a run in the queue, and
an entry on the tape of each level that the block depends on. Read `Recorder.record` first, then `_queue_block`.

Where nothing listens, there are two shortcuts. A block stays *immediate* for as long as its operations are on single
numbers, and those are computed at once (`immediates`). And at a call site whose paths or shapes seldom repeat, an
operation is a block of its own, for any lengths (`recipes`).
"""

cimport cython
from cpython.list cimport PyList_New
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pystate cimport PyThreadState, PyThreadState_Get
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.limits cimport LLONG_MAX

from undertow.recording.entries cimport BaseRule, Taping, new_entry, newly_kept
from undertow.recording.immediates cimport Immediate
from undertow.recording.sites cimport root_here
from undertow.recording.steps cimport FEW_OPERANDS, MAX_NUMBERS, Edge, Ending, Recipe
from undertow.runtime cimport queue as native_queue
from undertow.runtime.runs cimport Run, hide, new_run
from undertow.runtime.values cimport Signature, data_of, hand_over, is_overwritable, new_token, pending, shaped

import os
import threading
import weakref
from time import sleep as _pause

import numpy as np

from undertow import observing, settings
from undertow.backends.memory import HOST
from undertow.errors import BatchingError, GradientError
from undertow.primitives.elementwise import identity
from undertow.recording import operations, recipes, rules, trie
from undertow.runtime import queue
from undertow.runtime.postponing import ARRAYS, Postponed
from undertow.runtime.queue import LOCK

cdef extern from "Python.h":
    PyObject** items_of "PySequence_Fast_ITEMS"(object)
    Py_ssize_t Py_REFCNT(PyObject*)
    unsigned long long PyThreadState_GetID(PyThreadState*)

cdef extern from *:
    """
    #define set_length(list, length) Py_SET_SIZE((PyVarObject*)(list), length)
    """
    void set_length(object, Py_ssize_t)

MAX_DEPTH = 32
NEVER = LLONG_MAX  # the start of a level on which nothing depends

# The levels that are active in any thread, by bit.
ACTIVE_LEVELS = {}
cdef dict _active_levels = ACTIVE_LEVELS
cdef dict _recipes = recipes.RECIPES
cdef dict _OBSERVING = vars(observing), _SETTINGS = vars(settings)
cdef object _LENGTH = recipes.LENGTH
cdef object _UNKNOWN = object()

cdef object _settings = None
cdef bint _is_on_host = False, _may_be_native = False


@cython.final
cdef class Batch:
    """What a value of one example of a `vmap` has for data. See `batches`."""

    cdef readonly object level
    cdef readonly Value twin

    def __init__(self, level, Value twin):
        self.level, self.twin = level, twin

    def refusal(self):
        if self.level not in current().levels:
            return BatchingError(
                "A value of one example was used outside the vmap that made it. Return it from the mapped function."
            )
        error = BatchingError(
            f"vmap: a value was read (by if, .item(), print, a mask or np.asarray) that has {self.level.count} "
            "answers, one for each example. Choose with np.where, or call the function in a Python loop."
        )
        self.level.failure = self.level.failure or error
        return error


@cython.final
cdef class Recorder:
    """One thread's open block and active levels.

    Attributes:
        step: None between blocks.
        inputs: The values from outside the block.
        operations, elements: How many have been recorded, and how many elements those go through.
        comparisons: How many have been made on the spot, with nothing recorded.
        newest_start: The first token of the innermost level. The level bits of a later value need no checking.
        own_bits, foreign_bits: Those of this thread's levels, and all the others.
        batching: One of the levels is a `vmap`'s, which has no bit.
        interceptors, intercept, mode: See `intercepting`. The mode chooses the trie.
        transcript: What listens while `jit` records a call.
        made_signatures: Those that the parts of the latest key point to, and that no value keeps alive.
        is_busy: The open block is being changed, so a signal handler or a `__del__` method must leave it alone.
        must_stay_immediate: The program has seen a number of the block, or one has been stored in place. Machine code
            might round it otherwise, so it is not to be computed again.
    """

    def __init__(self):
        self.token, self.inputs, self.scalars, self.results, self.mode = new_token(), [], [], [], ()
        self.interceptors, self.made_signatures = (), []
        self.set_levels(())

    def set_levels(self, tuple levels not None):
        newest_start, foreign_bits, batching = NEVER, -1, False
        for level in levels:
            newest_start = level.start
            foreign_bits ^= level.bit
            batching |= not level.bit
        self.levels, self.newest_start, self.foreign_bits, self.batching = levels, newest_start, foreign_bits, batching
        self.own_bits = ~foreign_bits

    def within(self, level, function, *arguments):
        """Call a function with one more level. An interrupt at the end of a `with` would leave it behind."""
        outer = self.levels
        if len(outer) >= MAX_DEPTH:
            raise RecursionError(f"Transforms nest at most {MAX_DEPTH} deep. Check for one that calls itself.")
        self.close()
        if not outer:
            trie.begin_call()
        try:
            self.token = new_token()
            self.set_levels((*outer, level))
            return function(*arguments)
        finally:
            try:
                self.close()
            finally:
                self.set_levels(outer)

    def progress(self):
        """It differs after any operation on an `Array`, or any comparison."""
        return self.token, len(self.results), self.comparisons

    cpdef Py_ssize_t largest_value(self) noexcept:
        """The bytes of the largest value that is yet to be computed, if that is heavy."""
        return max(0 if self.step is None else self.step.largest, native_queue.largest_pending())

    cdef bint is_unobserved(self) except -1:
        """Whether nothing but the tapes needs to know of a block or of a read."""
        is_alone = not self.batching and self.transcript is None and self.intercept is None
        return is_alone and _OBSERVING["current"] is None

    cdef object record(self, object op, PyObject** operands, Py_ssize_t count, bint may_overwrite):
        """`may_overwrite` says that the first operand is that of a cell, which is about to hold the result instead."""
        cdef size_t[FEW_OPERANDS] few
        cdef size_t* parts = &few[0] if count <= FEW_OPERANDS else <size_t*>PyMem_Malloc(count * sizeof(size_t))
        if parts == NULL:
            raise MemoryError
        if self.is_busy:
            raise _reentered()
        self.is_busy = True
        try:
            result = _record(self, op, operands, count, parts, may_overwrite)
        finally:
            self.is_busy = False
            if parts != few:
                PyMem_Free(parts)
        if result is not None:
            return result
        return _intercepted(self, op, [<object>operands[position] for position in range(count)])

    cpdef close(self, reason="transform"):
        """End the open block."""
        if self.is_busy:
            raise _reentered()
        if self.step is not None:
            self.is_busy = True
            try:
                _close(self, reason)
            finally:
                self.is_busy = False


cdef object _reentered():
    return RuntimeError(
        "A signal handler or a __del__ method has computed with Arrays while another operation was half recorded. "
        "Have it set a flag, or raise an exception, and do the work in the program's own loop or except clause."
    )


# One operation


cdef inline size_t _known(Py_ssize_t number) noexcept:
    return <size_t>number << 1 | 1


cdef inline bint _has_foreign_bits(Recorder self, Signature signature) except -1:
    return signature.levels is not self.own_bits and signature.levels & self.foreign_bits != 0


cdef Signature _admitted(Recorder self, Value value):
    """The signature under which a value enters a block."""
    if value.memory == NULL:
        if value.content is None:
            if len(_recorders) > 1:
                _queue_maker(value)
        elif type(value.content) is Batch and (<Batch>value.content).level not in self.levels:
            raise value.content.refusal()
    cdef Signature signature = value.signature
    if signature.has_levels and (value.run < self.newest_start or _has_foreign_bits(self, signature)):
        levels = live_levels(value)
        if levels & self.foreign_bits:
            raise GradientError(
                "A value that another thread is differentiating was used here, where its gradient would be lost. "
                "Keep the work of one transform in one thread, or pass ut.stop_gradient(x)."
            )
        if levels != signature.levels:
            signature = signature.with_levels(levels)
            self.made_signatures.append(signature)
    return signature


cdef int _find_parts(Recorder self, PyObject** operands, Py_ssize_t count, size_t* parts) except -1:
    """This changes nothing that has to be undone."""
    cdef Py_ssize_t known = len(self.inputs), position, earlier
    cdef Value value
    if len(self.made_signatures):
        self.made_signatures = []
    for position in range(count):
        if type(<object>operands[position]) is not Value:
            parts[position] = <size_t>operands[position].ob_type
            continue
        value = <Value>operands[position]
        if value.run == self.token:
            parts[position] = _known(value.slot)
        elif value.input_hint < known and items_of(self.inputs)[value.input_hint] == operands[position]:
            parts[position] = _known(~value.input_hint)
        else:
            for earlier in range(position):
                if operands[earlier] == operands[position]:
                    parts[position] = _known(~_input_number(operands, parts, earlier, known))
                    break
            else:
                signature = _admitted(self, value)
                parts[position] = <size_t><PyObject*>signature
    return 0


cdef Py_ssize_t _input_number(PyObject** operands, size_t* parts, Py_ssize_t position, Py_ssize_t known) noexcept:
    """The number that a new input is to get."""
    for earlier in range(position):
        known += not parts[earlier] & 1 and type(<object>operands[earlier]) is Value
    return known


cdef tuple _key(object op, size_t* parts, Py_ssize_t count):
    return (op, *[<Py_ssize_t>parts[n] >> 1 if parts[n] & 1 else <object><PyObject*>parts[n] for n in range(count)])


cdef int _take_operands(Recorder self, PyObject** operands, Py_ssize_t count, size_t* parts) except -1:
    for position in range(count):
        if type(<object>operands[position]) is not Value:
            self.scalars.append(<object>operands[position])
        elif not parts[position] & 1:
            (<Value>operands[position]).input_hint = len(self.inputs)
            self.inputs.append(<object>operands[position])
    return 0


cdef int _begin(Recorder self, Step root) except -1:
    global _settings, _is_on_host, _may_be_native
    if _SETTINGS["current"] is not _settings:
        _settings = settings.current
        _is_on_host, _may_be_native = _settings.device == HOST, _settings.compile != "off" and not _settings.interpret
    self.step = root_here(self.mode, _settings) if root is None or root.is_forgotten else root
    self.step.entries += 1
    if self.step.entries == self.step.single_until:
        self.step.is_single = False
    self.is_plain = self.is_unobserved()
    for level in self.levels:
        self.is_plain = self.is_plain and (<Taping>level).repeatable is None and (<Taping>level).allowance >= 0
    self.is_immediate, self.must_stay_immediate = self.is_plain and _may_be_native, False
    return 0


cdef bint _can_compute(Immediate immediate, PyObject** operands, Py_ssize_t count, size_t* parts, bint may_overwrite):
    if immediate is None or not immediate.is_ready(operands, count):
        return False
    if not immediate.stores:
        return True
    # The cell and its method have a reference each, and so has the block if it has met the value.
    is_unseen = may_overwrite and Py_REFCNT(operands[0]) == 2 + <Py_ssize_t>(parts[0] & 1)
    return is_unseen and is_overwritable(<Value>operands[0]) and (<Value>operands[0]).mirror is None


cdef object _record(Recorder self, op, PyObject** operands, Py_ssize_t count, size_t* parts, bint may_overwrite):
    """None if the operation is for an interceptor."""
    cdef Step root = None, step
    cdef Edge edge
    while True:
        if self.step is None:
            _begin(self, root)
        step = self.step
        _find_parts(self, operands, count, parts)
        if step.is_single and self.is_plain and _is_on_host and count <= FEW_OPERANDS:
            result = _record_single(self, op, operands, count, parts, may_overwrite)
            if result is not None:
                return result
        edge = step.recent_edge(op, parts, count) if count <= FEW_OPERANDS else None
        if edge is None:
            key = _key(op, parts, count)
            edge = step.edge(key, parts if count <= FEW_OPERANDS else NULL)
            if edge is None and not step.is_last:
                if self.intercept is not None:
                    return None
                with LOCK:
                    trie.extend(step, key, self.mode)
                    edge = step.edge(key, NULL)
        if edge is not None and not edge.is_cut:
            if self.is_immediate and not _can_compute(edge.target.immediate, operands, count, parts, may_overwrite):
                self.is_immediate = self.must_stay_immediate
                if self.must_stay_immediate:
                    _close(self, "read")
                    root = None
                    continue
            self.elements += edge.target.elements
            return _advance(self, edge.target, edge.target.signatures, edge.target.gives_tuple, edge.target.immediate,
                            operands, count, parts)
        root = None if edge is None else edge.target
        _close(self, "loop")


cdef object _advance(
    Recorder self, Step step, tuple signatures, bint gives_tuple, Immediate immediate, PyObject** operands,
    Py_ssize_t count, size_t* parts
):
    """Add an operation to the open block. Only a lack of memory can make this fail, and then nothing has changed."""
    cdef Py_ssize_t inputs = len(self.inputs), scalars = len(self.scalars), first = len(self.results)
    cdef Value value = None
    try:
        _take_operands(self, operands, count, parts)
        for signature in signatures:
            value = pending(<Signature>signature, self.token, len(self.results))
            self.results.append(value)
        if self.is_immediate:
            immediate.compute(operands, count, value)
            self.must_stay_immediate |= immediate.stores
    except BaseException:
        del self.inputs[inputs:], self.scalars[scalars:], self.results[first:]
        raise
    self.step = step
    self.operations += 1
    return tuple(self.results[first:]) if gives_tuple else value


cdef object _intercepted(Recorder self, op, list operands):
    results = self.intercept(op, operands)
    if results is not None:
        return results
    intercept, self.intercept = self.intercept, None
    try:
        results = self.record(op, items_of(operands), len(operands), False)
    finally:
        self.intercept = intercept
    return results


# Single operations


cdef Py_ssize_t _add_outline(list outline, object thing, double* lengths, Py_ssize_t count) except -1:
    """Describe a parameter without its lengths, which are appended to the others. Returns how many there are then."""
    if type(thing) is tuple:
        outline.append(~len(<tuple>thing))
        outline.append(tuple)
        for item in <tuple>thing:
            count = _add_outline(outline, item, lengths, count)
    elif type(thing) is int and thing > 1:
        outline.append(_LENGTH)
        if count < MAX_NUMBERS:
            lengths[count] = thing
        count += 1
    else:
        outline.append(thing)
    return count


cdef bint _passes(Recipe recipe, double* found) noexcept:
    cdef char* relations = recipe.relations
    for n in range(len(recipe.relations)):
        if not (found[n] == 0 if relations[n] == b"=" else found[n] != 0 if relations[n] == b"!" else found[n] > 0):
            return False
    return True


cdef tuple _whole_numbers(double* numbers, Py_ssize_t count):
    cdef tuple made = PyTuple_New(count)
    for position in range(count):
        number = <object><long long>numbers[position]
        Py_INCREF(number)
        PyTuple_SET_ITEM(made, position, number)
    return made


cdef object _record_single(Recorder self, op, PyObject** operands, Py_ssize_t count, size_t* parts, bint may_overwrite):
    """Record an operation as a block of its own. None if it has no recipe, as when its arrays are large."""
    cdef double[MAX_NUMBERS] lengths, found
    cdef list outline = []
    cdef Py_ssize_t known = _add_outline(outline, op, lengths, 0), length
    cdef Signature signature
    for position in range(count):
        if parts[position] & 1:
            outline.append(<Py_ssize_t>parts[position] >> 1)
        elif type(<object>operands[position]) is not Value:
            outline.append(<object><PyObject*>parts[position])
        else:
            signature = <Signature><PyObject*>parts[position]
            outline.append(signature.kind)
            for length in signature.shape:
                if length > 1:
                    if known < MAX_NUMBERS:
                        lengths[known] = length
                    known += 1
    if known > MAX_NUMBERS:
        return None

    cdef Recipe recipe = None
    key = tuple(outline)
    for recipe in <tuple>_recipes.get(key, ()):
        recipe.formulas.evaluate(lengths, found)
        if _passes(recipe, found):
            break
    else:
        with LOCK:
            recipe = recipes.learn(key, _key(op, parts, count))
        if recipe is not None:
            recipe.formulas.evaluate(lengths, found)
    if recipe is None or recipe.ending is None:
        return None

    cdef double* next_length = found + len(recipe.relations) + recipe.size_count
    cdef tuple sizes = _whole_numbers(found + len(recipe.relations), recipe.size_count)
    cdef list signatures = []
    for signature in recipe.kinds:
        signatures.append(shaped(signature, _whole_numbers(next_length, signature.ndim)))
        next_length += signature.ndim
    self.elements += recipe.elements
    self.is_immediate = self.is_immediate and _can_compute(recipe.immediate, operands, count, parts, may_overwrite)
    result = _advance(self, self.step, tuple(signatures), recipe.gives_tuple, recipe.immediate, operands, count, parts)
    try:
        is_due = _queue_block(self, recipe.ending, sizes, "loop")
    except BaseException:
        del self.inputs[:], self.results[:]  # no step describes them, and nothing has seen the results
        self.step, self.scalars, self.token = None, [], new_token()
        if self.is_immediate and recipe.immediate.stores:
            hand_over(result, <Value>operands[0])
        raise
    if is_due:
        native_queue.flush()
    return result


# Closing a block


cdef int _close(Recorder self, reason) except -1:
    cdef Step step = self.step
    if not self.results:
        self.step = None
        return 0
    if step.ending is None:
        with LOCK:
            if step.ending is None:
                trie.end(step)
    if _queue_block(self, step.ending, None, reason):
        native_queue.flush()
    return 0


cdef int _note(
    Taping level, Ending ending, tuple sizes, long long token, list inputs, list scalars, list results, bint is_plain
) except -1:
    rule = ending.rules.get(level.bit, _UNKNOWN)
    if rule is _UNKNOWN:
        rule = ending.rules[level.bit] = rules.rule_for(ending, level.bit)
    if rule is not None:
        entry = new_entry(<BaseRule>rule, token, sizes, inputs, scalars, results, is_plain)
        if is_plain:
            level.tape.append(entry)
            level.allowance -= newly_kept(entry.saved, level.bit)
        else:
            level.add(entry, ending, inputs)
    return 0


cdef list _roomy(Py_ssize_t count):
    """An empty list that need not grow for so many items. The next block is most often like the last."""
    made = PyList_New(count)
    set_length(made, 0)
    return <list>made


cdef bint _queue_block(Recorder self, Ending ending, tuple sizes, reason) except -1:
    """Returns whether it is time to flush.

    Until the block is queued, an interrupt leaves it open. Taping it twice does no harm: the later entry counts.
    """
    cdef list inputs = self.inputs, scalars = self.scalars, results = self.results
    cdef Py_ssize_t largest = self.step.largest
    ending.runs += 1
    for level in reversed(self.levels):
        if isinstance(level, Taping):
            _note(<Taping>level, ending, sizes, self.token, inputs, scalars, results, self.is_plain)
        else:
            ending, inputs, results = level.rewritten(ending, inputs, results)
    cdef Run run = None if self.is_immediate else new_run(ending.block, sizes, inputs, scalars, results)
    if run is not None and not self.is_plain and observing.current is not None:
        with LOCK:
            is_long = reason == "loop" and len(self.step.path()) >= trie.MAX_BLOCK
            observing.current.closed(run, "long" if is_long else reason)
    self.inputs, self.scalars, self.results = _roomy(len(inputs)), _roomy(len(scalars)), _roomy(len(results))
    self.step, self.token = None, new_token()
    if run is None:
        return False
    if self.is_plain:
        hide(run)
    is_due = native_queue.enqueue(run, largest)
    if self.transcript is not None:
        self.transcript.add_run(ending.block, inputs, scalars, results)
    return is_due


cdef _queue_maker(Value value):
    """If `value` is a result of an open block, which is another thread's, queue that block as far as it has come.

    Doing so as soon as the value is used means that the inputs of every open block are queued already.
    """
    cdef Recorder other
    for other in list(_recorders):
        while other.token == value.run and not other.batching and other.step is not None and other.results:
            step = other.step
            if step.parent is None:  # a single operation, which is about to be queued
                _pause(0)
            elif step.ending is None:
                with LOCK:
                    trie.end(step)
            else:
                run = new_run(step.ending.block, None, other.inputs[:], other.scalars[:], other.results[:])
                native_queue.enqueue(run, 0)
                break


# Threads


class _Life:
    """Lasts as long as its thread. `Thread.is_alive` knows nothing of one that a C library has started."""


# By recorder, a weak reference to its life.
RECORDERS = {}
cdef dict _recorders = RECORDERS


class _PerThread(threading.local):
    def __init__(self):
        cdef Recorder ended
        self.recorder, self.life = Recorder(), _Life()
        with LOCK:
            for ended in [recorder for recorder, life in _recorders.items() if life() is None]:
                if ended.step is not None and ended.step.parent is not None:
                    _close(ended, "flush")
                del _recorders[ended]
            _recorders[self.recorder] = weakref.ref(self.life)


THREAD = _PerThread()
cdef unsigned long long _last_thread = 0
cdef Recorder _last_recorder = None


cpdef Recorder current():
    """This thread's recorder."""
    global _last_thread, _last_recorder
    cdef unsigned long long thread = PyThreadState_GetID(PyThreadState_Get())
    if thread != _last_thread:
        recorder = THREAD.recorder
        _last_thread, _last_recorder = thread, recorder
    return _last_recorder


def record(op, *operands):
    """Record `op` on values and numbers. Returns a `Value`, or a tuple of them if the op gives a tuple."""
    return current().record(op, items_of(operands), len(operands), False)


cpdef Value record1(object op, Value x):
    cdef PyObject* operand = <PyObject*>x
    return current().record(op, &operand, 1, False)


cpdef Value record2(object op, object x, object y):
    cdef (PyObject*)[2] operands = [<PyObject*>x, <PyObject*>y]
    return current().record(op, operands, 2, False)


cpdef object live_levels(Value value):
    """The bits of the active levels that `value` depends on. Bits are reused, so a value's own may be out of date."""
    if not value.signature.has_levels:
        return 0
    live = 0
    for bit, level in _active_levels.items():
        if value.run >= (<Taping>level).start and value.signature.levels & bit:
            live |= bit
    return live


cdef bint is_live(Value value) except -1:
    return value.signature.has_levels and (value.run >= current().newest_start or live_levels(value) != 0)


# Reading


cpdef flush():
    """Compute everything that this thread has recorded."""
    current().close("flush")
    native_queue.flush()


def ends_runs(error):
    """Whether it is an interrupt or a `MemoryError`, after which the program is not to wait for heavy computations."""
    return isinstance(error, MemoryError) or not isinstance(error, Exception)


def wind_up(error, clean_up):
    """Clean up while `error` passes."""
    if ends_runs(error):
        current().close("flush")
        queue.wind_up(clean_up)
    else:
        clean_up()


cdef int _compute(Recorder recorder, Value value, reason) except -1:
    if value.memory != NULL:
        if value.run == recorder.token:
            if recorder.is_immediate:
                recorder.must_stay_immediate = True
            else:
                recorder.close(reason)
    elif value.content is None:
        recorder.close(reason)
        if len(_recorders) > 1:
            _queue_maker(value)
        native_queue.flush()
    return 0


cdef char* scalar_memory(Value value) except? NULL:
    """The elements of a value, computed now if need be. NULL if only `read` can tell, or has to know of it."""
    cdef Recorder recorder = current()
    if not recorder.is_unobserved():
        return NULL
    _compute(recorder, value, "read")
    return value.memory


def computed(Value value not None, reason="transform"):
    """The data of a value, wherever it lies, computed now if need be."""
    _compute(current(), value, reason)
    if value.memory != NULL:
        return data_of(value)
    if type(value.content) is Postponed:
        queue.catch_up([value])
    data = data_of(value)
    if isinstance(data, ARRAYS):
        return data
    raise data.refusal() if type(data) is Batch else queue.failure()


def peek(Value value not None):
    """As `read`, for a use that `jit` need not know of."""
    if value.memory == NULL and value.content is None and observing.current is not None:
        with observing.current.reading():
            computed(value, "read")
            return read(value)  # for a device, the wait is in the download
    data = computed(value, "read")
    return data if isinstance(data, np.ndarray) else data.downloaded()


cpdef object read(Value value):
    """The array of a value, on the host. The caller must not write to it."""
    data = peek(value)
    cdef Recorder recorder = current()
    if recorder.transcript is not None:
        recorder.transcript.note_read(value)
    for interceptor in recorder.interceptors:
        interceptor.see_read(value)
    return data


def moved(Value value not None, device):
    """`value` on a device. Its gradient comes back to where it is now."""
    return value if value.signature.device == device else record1((operations.placed, (device,), identity), value)


def _after_fork_in_child():
    # The other threads are gone, and so are their transforms.
    own = current().levels
    for bit in [bit for bit, level in _active_levels.items() if level not in own]:
        del _active_levels[bit]
    LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_after_fork_in_child)
