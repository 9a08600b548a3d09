"""The nodes of the trie, and the recipes of single operations, as the recorder reads them. `trie` and `recipes` make
them.

To compare a key without building it, each operand has a *part*: the address of its signature or class, or an odd
number for a value that the block has already.
"""

cimport cython
from libc.string cimport memcmp, memcpy

cdef enum:
    MAX_RECENT = 8

MAX_FORMULAS = MAX_NUMBERS


@cython.final
cdef class Ending:
    """The block that ends at a step.

    Attributes:
        inputs: The signature of each, for its levels and traits.
        rules: For the bit of each level, how the block is taped.
        derived: What `vmap` and `checkpoint` have made of the block.
        runs: How often it has been closed lately.
    """

    def __init__(self, Launchable block not None, list inputs not None):
        self.block, self.inputs, self.rules, self.derived = block, inputs, {}, {}


@cython.final
cdef class Edge:
    pass


cdef class Step:
    """A node of the trie: the operations on the path from its root.

    Attributes:
        cuts: The keys at which the block ends instead of going on, each with the root of the next block.
        signatures: Those of the results of the last operation.
        is_last: The block ends here whatever comes.
        largest: The bytes of the largest value on the path, if that is heavy.
        elements: Roughly how many the last operation goes through.
        entries: For a root, how often a block has begun at it.
        is_single: For a root, that its operation runs on its own, by a recipe. That ends after `single_until` entries.
    """

    def __init__(self, Step parent=None):
        self.parent, self.edges, self.cuts, self.signatures = parent, {}, {}, ()

    def keep(self, dict edges not None, dict cuts not None):
        """Forget every other way on from here."""
        self.edges, self.cuts, self.recent = edges, cuts, None

    cdef Edge recent_edge(self, object op, size_t* parts, Py_ssize_t count):
        cdef Edge edge = self.recent
        while edge is not None:
            is_alike = edge.count == count and memcmp(edge.parts, parts, count * sizeof(size_t)) == 0
            if is_alike and (edge.op is op or (type(op) is tuple and edge.op == op)):
                return edge
            edge = edge.next
        return None

    cdef Edge edge(self, tuple key, size_t* parts):
        """The edge or the cut for a key, if there is one. Unless `parts` is NULL it is among the recent ones next."""
        cdef Edge edge = Edge.__new__(Edge), earlier
        edge.target = self.edges.get(key)
        if edge.target is None:
            edge.target, edge.is_cut = self.cuts.get(key), True
            if edge.target is None:
                return None
        if parts != NULL:
            edge.op, edge.key, edge.count = key[0], key, len(key) - 1
            memcpy(edge.parts, parts, edge.count * sizeof(size_t))
            edge.next, self.recent = self.recent, edge
            earlier = edge
            for _ in range(MAX_RECENT - 1):
                earlier = earlier if earlier.next is None else earlier.next
            earlier.next = None
        return edge


@cython.final
cdef class Recipe:
    """One operation as a block of its own, for all the lengths that pass some tests.

    Args:
        tests: Each is a polynomial in the lengths, and how it has to compare with 0: "=", "!" or ">".
        results: The kind of each, and its shape in the lengths.
        sizes: Those of the ending's block, in the lengths.
    """

    def __init__(self, Ending ending, tests, results, sizes, bint gives_tuple, Immediate immediate):
        self.ending, self.gives_tuple, self.immediate, self.size_count = ending, gives_tuple, immediate, len(sizes)
        self.relations = "".join([relation for _, relation in tests]).encode()
        self.kinds = tuple([kind for kind, _ in results])
        lengths = [length for _, shape in results for length in shape]
        self.formulas = Formulas([*[formula for formula, _ in tests], *sizes, *lengths])
        if self.formulas.count > MAX_NUMBERS:
            raise OverflowError
