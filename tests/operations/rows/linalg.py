"""numpy.linalg."""

import numpy as np
from numpy import linalg

from operations.table import call, complexes, integers, plain, reals, row


def regular(*shape, make=reals, **options):
    """Well-conditioned matrices."""
    a = make(*shape, low=-1, high=1, **options)
    return a + 3 * np.eye(*shape[-2:], dtype=a.dtype)


SQUARES = [
    regular(3, 3),
    regular(2, 1, 4, 4),
    regular(2, 3, 3, make=complexes),
    regular(3, 3, dtype=np.float32),
    regular(1, 1),
    regular(0, 0),
    regular(0, 2, 2),
    np.array([[2, 1], [1, 3]]),
    reals(2, 3),
    reals(3),
    regular(2, 2, dtype=np.float16),
]
RECTANGLES = [reals(5, 3), reals(2, 3, 5), complexes(2, 4, 2), complexes(2, 4), reals(3, 1), reals(0, 3), reals(2, 0)]
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


def adjoint(a):
    return a.conj().mT


def spread(n):
    return np.arange(1.0, n + 1)


def svd(a, **options):
    """What does not depend on the phases of the vectors. Real ones have none."""
    u, s, vh = linalg.svd(a, full_matrices=False, **options)
    return (abs(u), s, abs(vh), (u * spread(s.shape[-1])) @ vh) if a.dtype.kind == "c" else (u, s, vh)


def null_spaces(a):
    u, s, vh = linalg.svd(a)
    left, right = u[..., s.shape[-1] :], vh[..., s.shape[-1] :, :]
    return left @ adjoint(left), adjoint(right) @ right, abs(u[..., : s.shape[-1]])


def complete_qr(a):
    q, r = linalg.qr(a, "complete")
    k = min(a.shape[-2:])
    return q[..., :k], q[..., k:] @ adjoint(q[..., k:]), r


def cholesky(a, **options):
    return linalg.cholesky(a + adjoint(a), **options)


VECTOR_ORDERS = (None, 0, 1, 2, 3, 0.5, -1.5, np.inf, -np.inf, "fro")
MATRIX_ORDERS = (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf, 3)

ROWS = [
    row(
        linalg.solve,
        call(regular(3, 3), reals(3)),
        call(regular(2, 3, 3), reals(3)),
        call(regular(3, 3), reals(2, 3, 4)),
        call(regular(2, 1, 3, 3, make=complexes), reals(4, 3, 2)),
        call(regular(3, 3), complexes(3)),
        call(regular(3, 3, dtype=np.float32), reals(3, 2, dtype=np.float32)),
        call(regular(3, 3, dtype=np.float32), integers(3)),
        call(regular(0, 0), reals(0)),
        call(regular(3, 3), reals(3, 0)),
        call(regular(2, 3, 3), reals(2, 3)),
        call(SINGULAR, reals(2)),
    ),
    row(linalg.inv, *SQUARES, SINGULAR, np.stack([np.eye(2), SINGULAR])),
    row(linalg.det, *SQUARES, SINGULAR, np.zeros((2, 2)), np.outer(complexes(3), reals(3)), np.zeros((1, 1))),
    row(linalg.slogdet, *SQUARES, -regular(3, 3)),
    row(
        cholesky,
        *SQUARES[:8],
        call(regular(3, 3, make=complexes), upper=True),
        -np.eye(2),
        covers=linalg.cholesky,
    ),
    row(linalg.qr, *RECTANGLES, *SQUARES, call(reals(4, 3), "r"), call(reals(2, 2), "whole")),
    row(complete_qr, *RECTANGLES[:5]),
    *(
        row(
            function, *SQUARES, call(complexes(4, 4), "U"), call(reals(3, 3), "u"), call(reals(2, 2), "X"), tolerance=10
        )
        for function in (linalg.eigh, linalg.eigvalsh)
    ),
    *(
        row(function, reals(4, 4), np.triu(reals(3, 3)) + 0.01, *SQUARES, np.full((2, 2), np.nan), tolerance=10)
        for function in (linalg.eig, linalg.eigvals)
    ),
    row(svd, *RECTANGLES, *SQUARES[:8], call(reals(3, 3), hermitian=True), covers=linalg.svd, tolerance=10),
    row(null_spaces, *RECTANGLES[:5], tolerance=10),
    row(
        linalg.svd, *RECTANGLES, call(reals(3, 2), compute_uv=False), np.full((2, 2), np.nan), name="full_svd", order=0
    ),
    row(linalg.svdvals, *RECTANGLES, *SQUARES),
    row(
        linalg.pinv,
        *RECTANGLES,
        *SQUARES[:8],
        np.eye(3),
        np.eye(4, 2),
        call(np.diag([3.0, 2.0, 0.5]) + reals(3, 3) / 20, 0.4),
        call(np.diag([3.0, 2.0, 0.5, 0])[:3] + complexes(3, 4) / 20, rtol=0.4),
        call(regular(3, 3), hermitian=True),
        call(reals(2, 4, 3), rcond=plain([1e-9, 1e-8])),
        tolerance=10,
    ),
    row(lambda a, b: linalg.pinv(a @ b, 1e-10), call(regular(4, 2), regular(2, 3)), name="pinv_of_low_rank"),
    row(
        linalg.lstsq,
        call(reals(6, 3), reals(6)),
        call(complexes(5, 2), reals(5, 3)),
        call(reals(2, 4), reals(2), rcond=-1),
        call(regular(3, 3, dtype=np.float32), reals(3, dtype=np.float32)),
        call(np.diag([3.0, 2.0, 0.5]) + reals(3, 3) / 20, reals(3), 0.4),
        call(reals(3, 0), reals(3)),
        call(reals(3, 2), reals(4)),
        tolerance=10,
    ),
    row(
        linalg.norm,
        call(reals(4, 3), axis=1),
        *(reals(2, 3, 2), reals(), reals(0), integers(3), reals(3, dtype=np.float32), complexes(2, 2)),
        *(call(make(5), order) for order in VECTOR_ORDERS for make in (reals, complexes)),
        *(call(make(3, 4), order) for order in MATRIX_ORDERS for make in (reals, complexes)),
        *(call(reals(3, 2, 4), order, (2, 0), True) for order in MATRIX_ORDERS),
        call(reals(3, 2, dtype=np.float32), 3, 0, True),
        call(reals(2, 2, 2), 1),
        call(reals(2, 2), axis=(0, 0)),
    ),
    row(
        linalg.vector_norm, reals(2, 3), call(reals(2, 3, 2), axis=(0, 2), ord=3, keepdims=True), call(reals(0), ord=1)
    ),
    row(linalg.matrix_norm, reals(2, 3, 2), call(reals(2, 3, 2), ord="nuc", keepdims=True), reals(3)),
    row(linalg.cond, *SQUARES[:3], reals(3, 2), *(call(regular(3, 3), p) for p in (1, -2, "fro", np.inf)), reals(0, 0)),
    row(linalg.cond, call(SINGULAR, 1), np.zeros((2, 2)), name="singular_cond", order=0),
    row(linalg.matrix_rank, *RECTANGLES[:5], SINGULAR, reals(3), call(regular(3, 3), 3.0), call(SINGULAR, rtol=0.1)),
    row(
        linalg.matrix_power,
        *(call(reals(2, 3, 3) / 2, n) for n in (5, 0, 1, 2, 6)),
        call(regular(3, 3), -3),
        call(integers(2, 2), 3),
        call(reals(2, 3), 2),
        call(reals(2, 2), 1.5),
    ),
    row(
        linalg.tensorsolve,
        call(regular(6, 6).reshape(6, 2, 3), reals(6)),
        call(regular(6, 6).reshape(2, 3, 6), reals(6), (0, 1)),
        call(reals(2, 3), reals(2)),
    ),
    row(linalg.tensorinv, regular(6, 6).reshape(2, 3, 6), call(regular(4, 4).reshape(4, 2, 2), 1)),
    row(linalg.matmul, call(reals(2, 3), reals(3))),
    row(linalg.matrix_transpose, reals(2, 3, 4)),
    row(linalg.diagonal, call(reals(2, 3, 4), offset=1)),
    row(linalg.trace, call(reals(2, 3, 4), offset=-1)),
    row(linalg.outer, call(reals(2), reals(3)), call(reals(2, 2), reals(3))),
    row(linalg.cross, call(reals(2, 3), reals(3)), call(reals(2), reals(2))),
    row(linalg.tensordot, call(reals(2, 3), reals(3, 2), axes=1)),
    row(linalg.vecdot, call(reals(3, 2), complexes(3, 2), axis=0)),
]
