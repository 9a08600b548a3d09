"""What Python works out once, in forms that native code reads on every run."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcmp

from undertow.ir.sizes import terms_of


@cython.final
cdef class Patterns:
    """A bounded table by a string of flags, such as which results are wanted. The last key is the quickest to find."""

    def __init__(self, Py_ssize_t limit):
        self.known, self.limit = {}, limit

    cdef object find(self, char* pattern, Py_ssize_t length):
        cdef bytes last = self.last_pattern
        if last is not None and len(last) == length and memcmp(PyBytes_AS_STRING(last), pattern, length) == 0:
            return self.last_found
        key = PyBytes_FromStringAndSize(pattern, length)
        found = self.known.get(key)
        if found is not None:
            self.last_pattern, self.last_found = key, found
        return found

    cdef int enter(self, char* pattern, Py_ssize_t length, object found) except -1:
        if len(self.known) >= self.limit:
            self.known.clear()
        self.known[PyBytes_FromStringAndSize(pattern, length)] = found
        return 0


@cython.final
cdef class Formulas:
    """Polynomials in the sizes s0, s1, ... They are evaluated as doubles, which cannot overflow and are exact for any
    length that fits in memory.

    The code of each is its number of terms, and then for each term its coefficient, its degree and its symbols.
    """

    def __init__(self, dims):
        words = []
        for dim in dims:
            words.append(len(terms_of(dim)))
            for names, coefficient in terms_of(dim):
                words += [coefficient, len(names), *[int(name[1:]) for name in names]]
        self.code = <long long*>PyMem_Malloc(sizeof(long long) * len(words) + 1)
        if self.code == NULL:
            raise MemoryError
        for position, word in enumerate(words):
            self.code[position] = word
        self.count = len(dims)

    def __dealloc__(self):
        PyMem_Free(self.code)

    cdef void evaluate(self, double* symbols, double* results) noexcept:
        cdef long long* word = self.code
        cdef long long terms, factor
        cdef Py_ssize_t position
        cdef double term
        for position in range(self.count):
            results[position], terms = 0, word[0]
            word += 1
            while terms:
                term = word[0]
                for factor in range(word[1]):
                    term *= symbols[word[2 + factor]]
                results[position] += term
                word += 2 + word[1]
                terms -= 1
