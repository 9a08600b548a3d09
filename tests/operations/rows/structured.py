"""scipy.linalg's banded and Toeplitz matrices, and its Riccati equations."""

import numpy as np

from operations.merging import merged
from operations.table import call, complexes, reals, row
from undertow.scipy import linalg

UPPER, LOWER = np.array([[0], [0], [9]]), np.array([[9], [0], [0]])


def riccati(solver):
    def solved(a, b, q, r, **others):
        return solver(a, b, q @ q.conj().T + np.eye(len(q)), r @ r.conj().T + np.eye(len(r)), **others)

    shapes = (3, 3), (3, 2), (3, 3), (2, 2)
    general = {"e": complexes(3, 3) / 5 + np.eye(3), "s": complexes(3, 2) / 9}
    samples = call(*(reals(*x) for x in shapes)), call(*(complexes(*x) for x in shapes), **general)
    return row(solved, *samples, name=solver.__name__, tolerance=10)


ROWS = [
    merged(
        "systems",
        row(
            linalg.solveh_banded,
            call(reals(3, 5) + UPPER, reals(5)),
            call(complexes(3, 4) + LOWER, complexes(4, 2), lower=True),
            call(reals(3, 4) - UPPER, reals(4)),
        ),
        row(
            linalg.cholesky_banded,
            call(reals(3, 100) + LOWER, lower=True),
            complexes(3, 4) + UPPER,
            reals(3, 4) - UPPER,
        ),
        row(
            lambda factor, lower, b: linalg.cho_solve_banded((factor, lower), b),
            call(reals(3, 5) + UPPER, False, reals(5)),
            call(complexes(3, 4) + LOWER, True, complexes(4, 2)),
            name="cho_solve_banded",
        ),
        row(
            linalg.solve_toeplitz,
            call((reals(4) + 6 * np.eye(4)[0], reals(4)), reals(4, 2)),
            call(complexes(3) + 6 * np.eye(3)[0], reals(3)),
            call(np.zeros(2), reals(2)),
        ),
    ),
    merged(
        "eigenpairs",
        row(
            linalg.eigh_tridiagonal,
            call(reals(5), reals(4), select="i", select_range=(1, 2)),
            call(reals(3), reals(2), lapack_driver="stev"),
            call(reals(3), reals(3)),
        ),
        row(linalg.eigvalsh_tridiagonal, call(reals(4), reals(3), "v", (0.0, 9.0))),
        row(linalg.eig_banded, reals(3, 5)),
        row(linalg.eigvals_banded, call(reals(3, 4), lower=True)),
    ),
    merged("riccati", riccati(linalg.solve_discrete_are), riccati(linalg.solve_continuous_are)),
]
