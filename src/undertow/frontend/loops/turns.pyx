"""The hook at the head of a loop. It counts what each turn records, and says when its site wants an attempt.

    for x in xs:                  for x in (turns := begin(site, iterated, xs)):
        total += f(x)                 if turns and turns.ran(locals(), globals()):
                                          if "total" in turns.results:
                                              total = turns.results["total"]
                                          continue
                                      total += f(x)
"""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF

from undertow.recording.recorder cimport Recorder, current

from numpy import ndenumerate

from undertow import observing, settings

cdef extern from "Python.h":
    PyObject* PyIter_Next(object) except? NULL
    Py_ssize_t PyObject_LengthHint(object, Py_ssize_t) except? -1

cdef enum:
    INNER_PATIENCE = 4  # an inner loop waits so much longer, in case the outer one can be taken
    A_RUN = 200  # what a region's run counts as, in operations, for the loops around it

cdef dict _SETTINGS = vars(settings), _OBSERVING = vars(observing)
# How many loops are under way that may yet be translated.
cdef Py_ssize_t _undecided = 0
# Those of earlier transforms do not count, though a traceback may keep them alive.
cdef long long _transform = 0


cdef class BaseSite:
    """
    Attributes:
        operations, elements: What its turns have recorded since it was last translated.
        due: With fewer operations than this it wants no attempt.
        least: Nor does it if the rest of the loop would record fewer than this.
    """

    cdef public long long operations, elements, due, least
    cdef public bint is_refused, may_leave
    cdef double all_operations, recorded_turns, all_turns, entries
    cdef object settings, observer

    cpdef double operations_a_turn(self) except -1:
        return self.all_operations / max(self.recorded_turns - 1, 1)

    def begin_again(self):
        self.operations = self.elements = 0


@cython.final
cdef class Combined:
    """A call such as `zip` at the head of a loop, with the arguments that its iterator would hide.

    Attributes:
        length: How many items it gives. If negative, as many as its first argument has.
    """

    cdef readonly object function, length
    cdef readonly tuple arguments
    cdef readonly dict keywords

    def __init__(self, function, tuple arguments not None, dict keywords not None, length=-1):
        self.function, self.arguments, self.keywords, self.length = function, arguments, keywords, length


@cython.final
cdef class Turns:
    """One execution of a loop. For a `for` loop it is also the iterator.

    Attributes:
        position: That of the present turn.
        limit: If not 0, how many turns one run has memory for.
        misses: The recorder's count of them at the first attempt.
        is_open: The rest of the loop has not been run as a region.
        results, has_broken, has_returned, returned: How that region has ended.
    """

    cdef BaseSite site
    cdef Recorder recorder
    cdef object iterator
    cdef readonly object source, returned
    cdef readonly dict results
    cdef readonly Py_ssize_t position
    cdef public Py_ssize_t limit, misses
    cdef readonly bint is_open, has_broken, has_returned
    cdef bint is_undecided, is_given_up, is_comprehension
    cdef Py_ssize_t next_attempt, attempts
    cdef long long operations, elements, transform

    def __dealloc__(self):
        self.decide()

    def __iter__(self):
        return self

    def __next__(self):
        if not self.is_open:
            raise StopIteration
        if (item := PyIter_Next(self.iterator)) == NULL:
            self.count()
            self.close()
            raise StopIteration
        if self.is_comprehension:
            self.count_turn()
        found = <object>item
        Py_XDECREF(item)
        return found

    cdef void count(self) noexcept:
        cdef long long operations = self.recorder.operations - self.operations
        self.site.operations += operations
        self.site.all_operations += operations
        self.site.elements += self.recorder.elements - self.elements
        self.operations, self.elements = self.recorder.operations, self.recorder.elements

    cdef void count_turn(self) noexcept:
        self.count()
        self.site.all_turns += 1
        self.site.recorded_turns += 1

    cdef void close(self) noexcept:
        """A comprehension's variable stays in the frame, and is to keep nothing alive."""
        self.decide()
        self.is_open, self.source, self.iterator = False, None, None

    def __bool__(self):
        """A turn begins, or a whole comprehension. Whether it is time for an attempt."""
        self.position += 1
        if not self.is_comprehension:
            self.count_turn()
        if self.site.operations < self.site.due or self.position < self.next_attempt or self.is_given_up:
            return False
        if self.expected_operations() < self.site.least:
            self.next_attempt = 2 * self.position + 1
            return False
        return True

    cpdef double expected_operations(self) except -1:
        """How many the rest of the loop would record."""
        cdef BaseSite site = self.site
        cdef double left = -1 if self.iterator is None else _length_of(self.source)
        cdef double usual = max(site.all_turns / site.entries, self.position)
        left = usual if left < 0 else min(left - self.position, usual) if site.may_leave else left - self.position
        return left * site.operations_a_turn()

    def patience(self):
        return INNER_PATIENCE if _undecided > self.is_undecided else 1

    def ran(self, variables, namespace):
        # After a failure the next few turns may get past its cause, as when a state begins at 0.
        self.next_attempt = self.position + (1 << min(self.attempts, 40))
        self.attempts += 1
        try:
            return (<object>self.site).attempt(self, dict(variables), namespace)
        finally:
            if self.site.is_refused:
                self.decide()
            if type(variables) is dict:  # before Python 3.13 the frame keeps it, and with it the old values
                variables.clear()

    cdef void decide(self) noexcept:
        global _undecided
        _undecided -= self.is_undecided and self.transform == _transform
        self.is_undecided = False

    def put_off(self):
        """The attempt was made too early to count as one."""
        self.attempts -= 1
        self.next_attempt = self.position + 1 + self.position // 4

    def give_up(self):
        self.is_given_up = True
        self.decide()

    def finish(
        self, dict results not None, Py_ssize_t count, bint is_paused, bint has_broken, bint has_returned, returned
    ):
        """A region has run `count` turns, of which the present one was the first."""
        self.results, self.has_broken, self.has_returned, self.returned = results, has_broken, has_returned, returned
        self.site.recorded_turns -= not self.is_comprehension
        self.site.all_turns += count - 1
        if not is_paused:
            self.close()
        elif self.iterator is None:  # the next turn's test has passed already
            self.position += count
        else:
            for _ in range(count - 1):
                next(self.iterator)
            self.position += count - 1
        self.attempts, self.next_attempt = 0, self.position + 1 + (self.iterator is not None)
        self.operations, self.elements = self.recorder.operations, self.recorder.elements
        self.recorder.operations += A_RUN
        self.operations += A_RUN

    def result(self):
        found, self.returned = self.returned, None
        return found


cdef double _length_of(source) except? -1:
    """-1 if that cannot be told without running the program's code."""
    while type(source) is Combined and source.length < 0 and source.arguments:
        if source.function is ndenumerate:
            return source.arguments[0].size if type(source.arguments[0]).__module__ in _ARRAYS else -1
        source = source.arguments[0]
    if type(source) is Combined:
        return min(source.length, 1 << 62)
    is_sized = hasattr(type(source), "__len__") and type(source).__module__ in _SIZED
    return PyObject_LengthHint(source, -1) if is_sized else -1


cdef frozenset _ARRAYS = frozenset({"numpy", "undertow.arrays.array"}), _SIZED = _ARRAYS | {"builtins"}


def begin(BaseSite site not None, iterated=None, source=None, bint is_comprehension=False):
    """`iterated` gives what to loop over in place of the source of a `for` loop."""
    global _undecided, _transform
    cdef Turns turns = Turns.__new__(Turns)
    turns.iterator = None if iterated is None else iter(iterated(source))
    if site.settings is not _SETTINGS["current"] or site.observer is not (_OBSERVING["current"] is None):
        site.settings, site.observer = _SETTINGS["current"], _OBSERVING["current"] is None
        (<object>site).review()
    turns.site, turns.source, turns.position, turns.is_open = site, source, -1, True
    turns.recorder, turns.is_comprehension = current(), is_comprehension
    turns.operations, turns.elements = turns.recorder.operations, turns.recorder.elements
    turns.transform = turns.recorder.levels[0].start if len(turns.recorder.levels) else 0
    if turns.transform != _transform:
        _transform, _undecided = turns.transform, 0
    turns.is_undecided = not site.is_refused
    _undecided += turns.is_undecided
    site.entries += 1
    return turns
