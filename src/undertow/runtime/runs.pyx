"""A run, and the parts of blocks and launches that native code reads."""

cimport cython

cdef extern from "Python.h":
    void PyObject_GC_Track(void*)
    void PyObject_GC_UnTrack(void*)
    bint PyObject_GC_IsTracked(object)

cdef long long _epoch = 1


cdef long long current_epoch() noexcept:
    return _epoch


def epoch():
    """A launch that was chosen under another number is out of date."""
    return _epoch


def forget_launches():
    global _epoch
    _epoch += 1


cdef class Launchable:
    """The base of `Block`. It knows the launch for each choice of wanted results."""

    cdef int weigh(self) except -1:
        if not self.is_weighed:
            self.nbytes, self.work, self.is_large = self.weight()
            self.is_weighed = True
        return 0


cdef class BaseLaunch:
    """`plan` is None until there is machine code for the host."""


@cython.final
@cython.freelist(64)
cdef class Run:
    """A block, bound to values.

    Attributes:
        sizes: Those of this run, if its block is one for any sizes.
        launch: How it is computed. `queue.prepare` chooses that.
        progress: After a failure, what it takes to restore the inputs or to carry on. See `postponing`.
    """

    def __init__(self, Launchable block not None, list inputs not None, list scalars not None, list results not None,
                 BaseLaunch launch=None, progress=None):
        self.code, self.inputs, self.scalars, self.results = block, inputs, scalars, results
        self.launch, self.progress = launch, progress

    @property
    def block(self):
        return self.code if self.sizes is None else self.code.at(self.sizes)


cdef Run new_run(Launchable code, tuple sizes, list inputs, list scalars, list results):
    cdef Run run = Run.__new__(Run)
    run.code, run.sizes, run.inputs, run.scalars, run.results = code, sizes, inputs, scalars, results
    return run


cdef void hide(Run run) noexcept:
    """Keep a run from the garbage collector. Runs that grow old in the queue would set off full collections."""
    PyObject_GC_UnTrack(<void*>run)
    PyObject_GC_UnTrack(<void*>run.inputs)
    PyObject_GC_UnTrack(<void*>run.results)


cdef void unhide(Run run) noexcept:
    """A run that is postponed is part of a cycle."""
    for part in run, run.inputs, run.results:
        if not PyObject_GC_IsTracked(part):
            PyObject_GC_Track(<void*>part)
