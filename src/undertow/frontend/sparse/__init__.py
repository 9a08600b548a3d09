"""The adapter for `scipy.sparse`.

A differentiated sparse matrix is two things. One is the *plain* matrix that SciPy makes from the same numbers, so
class, format, structure, warnings and errors are all SciPy's own. The other is its *entries*: positions, and an `Array`
of the values there. Every operation is done to both. The entries include those that SciPy drops because their value is
0, since their derivative need not be.

Reading order: `entries` is their algebra, and `slots` their indexing. `matrices` ties them to the object that the
program holds. `operations` has a rule for each of SciPy's operations, and `calls` applies those. The solvers are in
`solvers/sparse`.
"""

from undertow.frontend.sparse.calls import call
from undertow.frontend.sparse.matrices import array, buffers, stopped

__all__ = ["array", "buffers", "call", "stopped"]
