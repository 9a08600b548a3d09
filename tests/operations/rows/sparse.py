"""scipy.sparse and its solvers. tests/scipy/test_sparse_*.py go through their formats and options."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sl

from operations.merging import merged
from operations.table import call, complexes, reals, row

POSITIONS = np.array([0, 1, 2, 1]), np.array([1, 2, 0, 2])


def matrix(v):
    return (sp.coo_array((np.array(v), POSITIONS), shape=(3, 3)) + 9 * sp.eye_array(3)).tocsc()


def solving(name, solve, *samples):
    return row(lambda v, b: solve(matrix(v), np.array(b)), call(reals(4), reals(3)), *samples, name=name, maps=False)


ROWS = [
    merged(
        "systems",
        solving("spsolve", sl.spsolve, call(complexes(4), reals(3, 2)), call(reals(4, dtype=np.float32), reals(3))),
        solving("splu", lambda a, b: sl.splu(a).solve(b, "T")),
        solving("spsolve_triangular", lambda a, b: sl.spsolve_triangular(sp.tril(a, format="csr"), b)),
        solving("cg", lambda a, b: sl.cg(a + a.T, b, rtol=1e-13)[0]),
        solving("gmres", lambda a, b: sl.gmres(a, b, rtol=1e-13)[0]),
        solving("eigsh", lambda a, b: sl.eigsh(a + a.T, 1)[0]),
    ),
]
