"""The normal sampler of `np.random.RandomState`, which NumPy's C interface leaves out. NEP 19 freezes its stream."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport log, sqrt
from numpy.random cimport bitgen_t

cdef struct Source:
    bitgen_t bits  # first, so that NumPy's samplers can take a pointer to the whole
    bint has_spare
    double spare


cdef class PairedBits:
    """A bit generator, and the second number of the last pair that was drawn, if that has not been used."""

    cdef Source source
    cdef object bits

    def __cinit__(self, bits):
        self.bits = bits
        self.source.bits = (<bitgen_t*>PyCapsule_GetPointer(bits.capsule, "BitGenerator"))[0]

    @property
    def address(self):
        return <size_t>&self.source

    @property
    def state(self):
        """In the form of `RandomState.get_state(legacy=False)`."""
        return self.bits.state | {"has_gauss": int(self.source.has_spare), "gauss": self.source.spare}

    @state.setter
    def state(self, state):
        self.bits.state, self.source.has_spare, self.source.spare = state, state["has_gauss"], state["gauss"]


cdef double _paired_normal(Source* source) noexcept nogil:
    """Marsaglia's polar method."""
    cdef double x = 0, y = 0, squared = 0, stretch, found = source.spare
    if source.has_spare:
        source.has_spare, source.spare = False, 0
        return found
    while not 0 < squared < 1:
        x = 2 * source.bits.next_double(source.bits.state) - 1
        y = 2 * source.bits.next_double(source.bits.state) - 1
        squared = x * x + y * y
    stretch = sqrt(-2 * log(squared) / squared)
    source.has_spare, source.spare = True, stretch * x
    return stretch * y


PAIRED_NORMAL = <size_t>&_paired_normal
