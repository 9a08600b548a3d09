"""The walk back along a tape. Cotangents wait in an inbox, by the origins of their values."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF

from undertow.recording.entries cimport BasePlan, BaseRule, Entry
from undertow.recording.recorder cimport Recorder, current, is_live, record1, record2
from undertow.runtime cimport queue
from undertow.runtime.runs cimport Run, hide, new_run
from undertow.runtime.values cimport Signature, Value, new_token, pending, without_levels

from undertow import observing
from undertow.autodiff.zeros import hardened
from undertow.primitives.elementwise import add
from undertow.primitives.traits import ROUGH
from undertow.recording.recorder import record

cdef dict _OBSERVING = vars(observing)

Origin = tuple[int, int]  # of a value: its run's token and its slot


def origin(Value value not None):
    return value.run, value.slot


def from_outside(Value cotangent not None, Signature of not None):
    """A cotangent that no backward graph has made, ready for the walk. See `autodiff.zeros`."""
    return record1(hardened, cotangent) if of.traits & ROUGH else cotangent


def seed(Value result not None, Value cotangent not None):
    return origin(result), from_outside(cotangent, result.signature)


@cython.final
cdef class Opaque:
    """An entry whose gradient is a Python function, from the cotangents of the first `results` slots of a run."""

    cdef readonly object pullback, origins
    cdef readonly Py_ssize_t results
    cdef readonly long long token

    def __init__(self, pullback, Py_ssize_t results, long long token, origins):
        self.pullback, self.results, self.token, self.origins = pullback, results, token, origins


def used_up(list tape not None):
    """The entries, last first, each leaving the tape so that its saved values are freed after their last reader."""
    while tape:
        yield tape.pop()


cdef struct Slot:
    long long run
    long long slot
    PyObject* value  # NULL if the slot is free


@cython.final
cdef class _Inbox:
    """A hash table with linear probing. A dict would spend longer on its keys than the walk does on all the rest."""

    cdef Slot* slots
    cdef size_t capacity, count

    def __dealloc__(self):
        for position in range(self.capacity):
            Py_XDECREF(self.slots[position].value)
        PyMem_Free(self.slots)

    cdef inline size_t home(self, long long run, long long slot) noexcept:
        cdef unsigned long long mixed = (<unsigned long long>run * 1031 + slot) * 0x9E3779B97F4A7C15ULL
        return <size_t>(mixed >> 32) & (self.capacity - 1)

    cdef inline Slot* find(self, long long run, long long slot) noexcept:
        cdef size_t position = self.home(run, slot)
        while self.slots[position].value != NULL:
            if self.slots[position].run == run and self.slots[position].slot == slot:
                break
            position = (position + 1) & (self.capacity - 1)
        return &self.slots[position]

    cdef int grow(self) except -1:
        cdef Slot* old = self.slots
        cdef size_t before = self.capacity, after = max(64, 4 * before)
        cdef Slot* new = <Slot*>PyMem_Calloc(after, sizeof(Slot))
        if new == NULL:
            raise MemoryError
        self.slots, self.capacity = new, after
        for position in range(before):
            if old[position].value != NULL:
                self.find(old[position].run, old[position].slot)[0] = old[position]
        PyMem_Free(old)
        return 0

    cdef inline Value get(self, long long run, long long slot):
        cdef PyObject* value = self.find(run, slot).value
        return None if value == NULL else <Value>value

    cdef int put(self, long long run, long long slot, Value value) except -1:
        if 2 * self.count >= self.capacity:
            self.grow()
        cdef Slot* place = self.find(run, slot)
        cdef PyObject* old = place.value
        Py_INCREF(value)
        place[0] = Slot(run, slot, <PyObject*>value)
        self.count += old == NULL
        Py_XDECREF(old)
        return 0

    cdef Value take(self, long long run, long long slot):
        cdef Slot* place = self.find(run, slot)
        if place.value == NULL:
            return None
        cdef Value value = <Value>place.value
        cdef size_t mask = self.capacity - 1, free = place - self.slots, position = (free + 1) & mask
        Py_XDECREF(place.value)
        # What follows moves up, unless that would put it before its home.
        while self.slots[position].value != NULL:
            home = self.home(self.slots[position].run, self.slots[position].slot)
            if (position - home) & mask >= (position - free) & mask:
                self.slots[free], free = self.slots[position], position
            position = (position + 1) & mask
        self.slots[free].value = NULL
        self.count -= 1
        return value

    cdef int deliver(self, tuple where, Value part) except -1:
        total = self.get(where[0], where[1])
        return self.put(where[0], where[1], part if total is None else record2(add, total, part))


def pull_back(entries, seeds, sources):
    """Queue the backward runs of `entries`, which come last first. Returns the cotangent, if any, of each source."""
    cdef Recorder recorder = current()
    cdef _Inbox inbox = _Inbox.__new__(_Inbox)
    cdef bytearray pattern = bytearray()
    inbox.grow()
    for where, cotangent in seeds:
        inbox.deliver(where, cotangent)
    recorder.close()
    for entry in entries:
        if type(entry) is Opaque:
            _through_opaque(inbox, entry)
            recorder.close()
        elif _through_run(recorder, inbox, entry, pattern):
            entry = None
            queue.flush()
            PyErr_CheckSignals()
    return [inbox.get(run, slot) for run, slot in sources]


cdef _through_opaque(_Inbox inbox, Opaque entry):
    cotangents = [inbox.take(entry.token, slot) for slot in range(entry.results)]
    for where, part in zip(entry.origins, entry.pullback(cotangents) if any(cotangents) else ()):
        if where is not None and part is not None:
            inbox.deliver(where, part)


cdef bint _through_run(Recorder recorder, _Inbox inbox, Entry entry, bytearray pattern) except -1:
    """Each backward block adds to the totals so far, which lets it do so in place. Returns whether a flush is due."""
    cdef BaseRule rule = entry.rule
    cdef Py_ssize_t seedable = rule.seedable.count, tracked = rule.tracked.count, n
    if len(pattern) < seedable + tracked:
        pattern.extend(bytes(seedable + tracked))
    cdef char* flags = pattern
    cdef Py_ssize_t saved = len(entry.saved), pick
    cdef list offered = []
    for n in range(seedable):
        cotangent = inbox.take(entry.token, rule.seedable.items[n])
        flags[n] = cotangent is not None
        if cotangent is not None:
            offered.append(cotangent)
    if not len(offered):
        return False
    for n in range(tracked):
        cotangent = inbox.get(entry.sources[n].run, entry.sources[n].slot)
        flags[seedable + n] = cotangent is not None
        offered.append(cotangent)

    cdef BasePlan plan = rule.plans.find(flags, seedable + tracked)
    if plan is None:
        seeded = [rule.seedable.items[n] for n in range(seedable) if flags[n]]
        plan = rule.plan(tuple(seeded), tuple([n for n in range(tracked) if flags[seedable + n]]))
        rule.plans.enter(flags, seedable + tracked, plan)
    if not plan.reaches.count:
        return False
    cdef list inputs = [None] * plan.picks.count
    for n in range(plan.picks.count):
        pick = plan.picks.items[n]
        inputs[n] = entry.saved[pick] if pick < saved else offered[pick - saved]

    cdef list results
    cdef bint is_due = False
    if len(recorder.levels) and (recorder.batching or _is_any_live(inputs)):
        # An outer level is to differentiate or batch this run, so it is recorded like any other.
        results = list(record(plan.op(entry.sizes), *inputs, *entry.scalars))
        recorder.close()
    else:
        results = _results(plan, entry)
        is_due = _queue(recorder, entry, new_run(plan.block, entry.sizes, inputs, entry.scalars, results))
    for n in range(plan.reaches.count):
        inbox.put(entry.sources[plan.reaches.items[n]].run, entry.sources[plan.reaches.items[n]].slot, results[n])
    return is_due


cdef bint _is_any_live(list values) except -1:
    for value in values:
        if is_live(value):
            return True
    return False


cdef list _results(BasePlan plan, Entry entry):
    cdef long long token = new_token()
    if entry.sizes is None:
        return [pending(plan.signatures[n], token, n) for n in range(plan.reaches.count)]
    cdef tuple own = entry.signatures
    return [pending(without_levels(own[plan.reaches.items[n]]), token, n) for n in range(plan.reaches.count)]


cdef bint _queue(Recorder recorder, Entry entry, Run run) except -1:
    if _OBSERVING["current"] is not None:
        observing.current.pulled(run, entry.token)
    is_due = queue.enqueue(run, 0)
    if recorder.transcript is not None:
        recorder.transcript.add_run(run.block, run.inputs, run.scalars, run.results)
    else:
        hide(run)
    return is_due
