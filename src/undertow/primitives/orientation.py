"""The signs that SciPy gives to eigenvectors and singular vectors. Importing this module imports SciPy.

Each of LAPACK's drivers picks its own, and a program that uses the vectors has to see those of the driver that it
called. A sign is constant between its jumps, so these have no gradient.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from undertow.ir import Primitive, Type
from undertow.primitives import elementwise as e
from undertow.primitives.library import batch_of, matrix_by_matrix, matrix_call


def _row_type(vectors: Type, *matrices: Type, **options: Any) -> Type:
    return Type((*batch_of("signs", vectors, *matrices), 1, vectors.shape[-1]), e.real_dtype(vectors.dtype))


def _signs(name: str, theirs: Callable[..., Any]) -> Primitive:
    """Declare `(vectors, *matrices)` to the row of signs that turns those columns into `theirs(*matrices)`."""

    def of_one(vectors: Any, *matrices: Any, **options: Any) -> Any:
        if not all(np.isfinite(x).all() for x in matrices):
            return 1
        return np.where((vectors.conj() * theirs(*matrices, **options)).real.sum(0) < 0, -1, 1)

    return matrix_call(name, matrix_by_matrix(of_one, _row_type), _row_type, None)


eigenvector_signs = _signs("eigenvector_signs", lambda *pencil, **options: scipy.linalg.eigh(*pencil, **options)[1])
left_vector_signs = _signs("left_vector_signs", lambda a, **options: scipy.linalg.svd(a, False, **options)[0])
