"""The runs that have been recorded and not yet computed.

A result is wanted if anything but its own run refers to it when the queue is flushed.

No failure loses a value. A run stays in its list until its results are stored, and one that fails either leaves its
inputs as they were or has its `progress`. See `postponing`.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject

from undertow.runtime.runner cimport Allocation, execute
from undertow.runtime.runs cimport Launchable, current_epoch, unhide
from undertow.runtime.tables cimport Patterns
from undertow.runtime.values cimport Value

import threading
from contextlib import suppress

from undertow import observing
from undertow.backends.cpu import frames
from undertow.errors import FailedRunError
from undertow.runtime import launches, merging, postponing
from undertow.runtime.postponing import ARRAYS, Postponed
from undertow.runtime.programs import LONG_WORK

cdef extern from "Python.h":
    PyObject** items_of "PySequence_Fast_ITEMS"(object)
    Py_ssize_t Py_REFCNT(PyObject*)

cdef enum:
    FEW_RESULTS = 512
    MAX_PATTERNS = 64  # of wanted results, for one block

MAX_RUNS = 512
MAX_HELD_BYTES = 64 << 20
HEAVY_BYTES = 32 << 20

# Guards the queue, the trie and the caches of programs.
LOCK = threading.RLock()

cdef object _acquire = LOCK.acquire, _release = LOCK.release
cdef Py_ssize_t _max_runs = MAX_RUNS, _max_held_bytes = MAX_HELD_BYTES, _max_merged = merging.MAX_RUNS
cdef double TURN_WORK = frames.TURN_WORK
cdef list _pending = []
cdef Py_ssize_t _largest = 0, _held_bytes = 0
# Runs on their way to being postponed. Should a second interrupt come, they wait here.
cdef list _abandoned = []
cdef object _NOTHING = object()


class _PerThread(threading.local):
    is_winding_up = False


_THREAD = _PerThread()


cdef bint enqueue(Run run, Py_ssize_t largest) except -1:
    """Returns whether it is time to flush. `largest` is the bytes of the run's largest value, if that is heavy."""
    global _largest
    _pending.append(run)
    _largest = max(_largest, largest)
    return len(_pending) > _max_runs


def add(Run run not None):
    enqueue(run, 0)


cpdef Py_ssize_t largest_pending() noexcept:
    """The bytes of the largest value that a pending forward run makes, if that is heavy."""
    return _largest


cpdef bint hold(Py_ssize_t nbytes) noexcept:
    """Count an array that pending runs may keep alive. Returns whether it is time to flush."""
    global _held_bytes
    _held_bytes += nbytes
    return _held_bytes > _max_held_bytes


cdef list _taken():
    global _pending
    runs, _pending = _pending, []
    return runs


cpdef flush():
    """Compute every pending run. If one fails, it and the rest are postponed."""
    global _held_bytes, _largest
    _acquire()
    try:
        _held_bytes = _largest = 0
        if _abandoned:
            _postpone_abandoned()
        if _pending:
            runs = _taken()
            try:
                prepare(runs)
                _launch_all(runs)
            except BaseException:
                _abandoned.extend(runs)
                _postpone_abandoned()
                raise
    finally:
        _release()


def run(list runs not None, commit=None):
    """Compute runs that are prepared already, after those that are pending.

    `commit` makes others depend on their results, and can be done twice. If a run then fails, it and the rest are
    postponed, as in a flush.
    """
    with LOCK:
        flush()
        try:
            if commit is not None:
                commit()
            _launch_all(runs)
        except BaseException:
            if commit is not None:
                _abandoned.extend(runs)
                commit()
                _postpone_abandoned()
            raise


cdef _postpone_abandoned():
    while _abandoned:
        if _abandoned[-1] is not None:
            unhide(_abandoned[-1])
            postponing.postpone(_abandoned[-1])
        del _abandoned[-1]


def catch_up(values):
    """Compute those that are postponed. If that fails, they stay so."""
    if _THREAD.is_winding_up:
        raise failure()
    with LOCK:
        for run in postponing.runs_for(values):
            _launch([run])
        postponing.collect(values)
    if any([type(value.data) is Postponed for value in values]):
        raise failure()


def is_heavy():
    """Whether the pending runs may well run out of memory, or take long enough to be interrupted on purpose."""
    cdef double nbytes = 0, work = 0
    cdef Run run
    for run in _pending[:]:
        run.code.weigh()
        nbytes += run.code.nbytes
        work += run.code.work
    return nbytes >= HEAVY_BYTES or work >= LONG_WORK


def wind_up(clean_up):
    """Clean up after an interrupt or a `MemoryError`, without beginning or repeating a heavy computation.

    Reading a value that would take one raises `FailedRunError`, which goes no further than this.
    """
    with LOCK:
        if is_heavy():
            _abandoned.extend(_taken())
            _postpone_abandoned()
    try:
        _THREAD.is_winding_up = True
        with suppress(FailedRunError):
            clean_up()
    finally:
        _THREAD.is_winding_up = False


cdef _merge(list runs):
    cdef Run run
    cdef int large = 0
    for run in runs:
        run.code.weigh()
        large += run.code.is_large
    if large > 1 and merging.is_worth_merging(runs) and (together := merging.merged(runs)):
        if observing.current is not None:
            observing.current.merged(runs, together[0])
        runs[:] = together


cdef object _launch_for(Run run, char* wanted):
    cdef Launchable block = run.code
    cdef Py_ssize_t count = len(run.results), slot
    cdef PyObject** results = items_of(run.results)
    for slot in range(count):
        wanted[slot] = Py_REFCNT(results[slot]) > 1 and (<Value>results[slot]).memory == NULL
    if block.epoch != current_epoch():
        block.launches, block.epoch = Patterns(MAX_PATTERNS), current_epoch()
    launch = block.launches.find(wanted, count)
    if launch is None:
        slots = {slot for slot in range(count) if wanted[slot]}
        launch = launches.choose(block, slots) if slots else _NOTHING
        block.launches.enter(wanted, count, launch)
    return launch


cpdef prepare(list runs):
    """Merge the runs if that pays, give each its launch, and put None in place of those that nobody wants."""
    cdef char[FEW_RESULTS] few
    cdef char* wanted
    cdef Run run
    if 1 < len(runs) <= _max_merged:
        _merge(runs)
    # Last first: a run that nobody wants lets go of its inputs, which may leave earlier runs unwanted too.
    for position in range(len(runs) - 1, -1, -1):
        run = runs[position]
        wanted = &few[0] if len(run.results) <= FEW_RESULTS else <char*>PyMem_Malloc(len(run.results))
        if wanted == NULL:
            raise MemoryError
        try:
            launch = _launch_for(run, wanted)
        finally:
            if wanted != few:
                PyMem_Free(wanted)
        if launch is _NOTHING:
            runs[position] = None
        else:
            run.launch = launch


cdef bint _is_on_host(list values) noexcept:
    cdef PyObject** items = items_of(values)
    for position in range(len(values)):
        if (<Value>items[position]).memory == NULL:
            return False
    return True


cdef _launch(list runs):
    """Each run is replaced by None once it is over, which frees its inputs."""
    cdef Py_ssize_t position = 0
    cdef double work = 0
    cdef Allocation allocation = Allocation.__new__(Allocation)
    cdef Run run
    try:
        while position < len(runs):
            run = runs[position]
            if run is None:
                position += 1
            elif run.launch.plan is not None and _is_on_host(run.inputs):
                work += execute(run, allocation)
                runs[position] = run = None
                if work >= TURN_WORK:
                    work = 0
                    allocation.end()
                    PyErr_CheckSignals()
            else:
                allocation.end()
                run = None
                position = _launch_otherwise(runs, position)
    finally:
        allocation.end()


cdef Py_ssize_t _launch_otherwise(list runs, Py_ssize_t position) except -1:
    """Take one step with a run that has no plan or lacks an input. Returns where to go on."""
    cdef Run run = runs[position]
    obstacles = [x for x in run.inputs if (<Value>x).memory == NULL and not isinstance((<Value>x).content, ARRAYS)]
    if obstacles:
        _pass(obstacles, runs, position)
    elif run.launch.is_on_device:
        return run.launch.run_queue(runs, position)
    elif not run.launch.is_native() or not _is_on_host(run.inputs):
        run.launch.interpret(run)
        runs[position] = None
    return position


cdef _pass(list obstacles, list runs, Py_ssize_t position):
    """Deal with inputs that have no array. If one has a marker of the recorder's instead, so do the run's results."""
    if any([value.data is None for value in obstacles]):
        raise failure()
    if lacking := [value.data for value in obstacles if type(value.data) is not Postponed]:
        for slot in runs[position].launch.slots:
            runs[position].results[slot].data = lacking[0]
        runs[position] = None
    else:
        catch_up(obstacles)


cdef _launch_all(list runs):
    observer = observing.current
    if observer is None:
        return _launch(runs)
    for position in range(len(runs)):
        if runs[position] is not None:
            observer.starting(runs[position], runs[position].launch.is_native())
            alone, runs[position] = [runs[position]], None
            try:
                _launch(alone)
            finally:
                runs[position] = alone[0]
                observer.finished()


def failure():
    """The error for reading a value that has no array after a flush."""
    return FailedRunError(
        "This value cannot be computed. If a signal handler has asked for it, it is being computed already: have the "
        "handler set a flag or raise instead. Otherwise an operand was lost to an earlier error: compute it again."
    )
