"""scipy.linalg, fft, signal and sparse. Given ndarrays, these functions are SciPy's."""

import numpy as np
import scipy.sparse

from operations.table import call, complexes, integers, reals, row
from undertow.scipy import fft, linalg, signal, sparse


def regular(*shape, make=reals, **options):
    a = make(*shape, low=-1, high=1, **options)
    return a + 3 * np.eye(*shape[-2:], dtype=a.dtype)


def hermitian(a):
    return a + a.conj().mT


def cho_solve(a, b, lower):
    return linalg.cho_solve(linalg.cho_factor(hermitian(a), lower), b), linalg.cholesky(hermitian(a), lower)


def lu_solve(a, b, trans):
    factors = linalg.lu_factor(a)
    return linalg.lu_solve(factors, b, trans), factors


def eigh(a, b=None, **options):
    w, v = linalg.eigh(a, b, **options)
    return w, abs(v), linalg.eigvalsh(a, b, **options)


def fourier(names, *calls):
    return row(lambda *a, **k: [getattr(fft, name)(*a, **k) for name in names.split()], *calls, name=names.split()[0])


IS_RECENT = np.lib.NumpyVersion(scipy.__version__) >= "1.15.0"
SQUARES = regular(3, 3), regular(3, 3, make=complexes), regular(1, 1), 2 * np.eye(3), reals(2, 3)
MATRIX = scipy.sparse.coo_array(([1.0, 2.0, -3.0, 4.0, 0.5], ([0, 0, 2, 2, 0], [1, 3, 0, 3, 1])), shape=(3, 4))
MODES = ("full", "same", "valid")

ROWS = [
    row(
        linalg.solve_triangular,
        call(regular(3, 3), reals(3)),
        *(
            call(regular(3, 3, make=complexes), complexes(3, 2), trans, lower)
            for trans in ("N", 1, "C")
            for lower in (False, True)
        ),
        call(regular(3, 3), reals(3), lower=True, unit_diagonal=True, check_finite=False),
        call(regular(3, 3, dtype=np.float32), reals(3, dtype=np.float32)),
        call(np.zeros((2, 2)), reals(2)),
        call(regular(3, 3), reals(2)),
    ),
    row(
        cho_solve,
        call(regular(3, 3), reals(3), True),
        *(call(regular(3, 3, make=complexes), complexes(3, 2), lower) for lower in (False, True)),
        call(-np.eye(2), reals(2), True),
    ),
    row(
        linalg.lu,
        reals(4, 4),
        complexes(3, 3),
        call(reals(4, 4), permute_l=True),
        call(reals(4, 4), p_indices=True),
        tolerance=10,
    ),
    row(lu_solve, *(call(regular(4, 4, make=complexes)[[2, 0, 3, 1]], reals(4, 2), trans) for trans in range(3))),
    row(
        linalg.solve,
        call(regular(3, 3), reals(3)),
        call(regular(3, 3), reals(3, 2), transposed=True),
        *(
            call(regular(3, 3), reals(3), lower, assume_a=kind)
            for kind in ("sym", "her", "lower triangular")[: 3 if IS_RECENT else 2]
            for lower in (False, True)
        ),
    ),
    row(lambda a, b: linalg.solve(hermitian(a), b, assume_a="pos"), call(regular(3, 3), reals(3)), name="solve_pos"),
    row(
        linalg.solve_banded,
        call((1, 1), reals(3, 5) + np.array([[0], [7], [0]]), reals(5)),
        call((2, 1), complexes(4, 5) + np.array([[0], [9], [0], [0]]), complexes(5, 2)),
        call((0, 2), reals(3, 4) + np.array([[0], [0], [7]]), reals(4)),
        call((1, 1), np.zeros((3, 3)), reals(3)),
        call((1, 2), reals(3, 3), reals(3)),
    ),
    row(
        linalg.solve_sylvester,
        call(regular(3, 3), regular(2, 2), reals(3, 2)),
        call(regular(2, 2, make=complexes), regular(3, 3, make=complexes), complexes(2, 3)),
    ),
    *(
        row(f, call(regular(3, 3) / 6, reals(3, 3)), call(regular(2, 2, make=complexes) / 6, complexes(2, 2)))
        for f in (linalg.solve_continuous_lyapunov, linalg.solve_discrete_lyapunov)
    ),
    row(linalg.expm, reals(3, 3), reals(2, 2, 2), complexes(2, 2), np.zeros((2, 2)), np.eye(3, k=1), reals(2, 3)),
    # Older SciPy gives a complex root in extended precision.
    row(linalg.sqrtm, *(a for a in SQUARES if IS_RECENT or a.dtype.kind != "c")),
    *(row(f, *SQUARES) for f in (linalg.logm, linalg.inv, linalg.det)),
    row(linalg.sqrtm, np.diag([-1.0, 4.0]), name="complex_sqrtm", order=0),
    row(linalg.pinv, reals(4, 2), call(complexes(2, 3), rtol=1e-9, return_rank=True)),
    row(linalg.lstsq, call(reals(5, 2), reals(5)), call(reals(5, 2), reals(5, 3))),
    row(lambda b: linalg.lstsq(np.ones((4, 2)), b, cond=1e-6)[:3], reals(4), reals(4, 3), name="lstsq_of_low_rank"),
    row(linalg.norm, call(reals(3, 2), 1, 0)),
    row(linalg.qr, reals(3, 3), call(reals(4, 2), mode="economic"), call(reals(4, 2), mode="r")),
    row(lambda a: [abs(x) for x in linalg.svd(a, False)] + [linalg.svdvals(a)], reals(4, 3), name="svd"),
    row(
        eigh,
        call(reals(3, 3), regular(3, 3)),
        call(complexes(3, 3), regular(3, 3), lower=False),
        call(reals(4, 4), subset_by_index=(1, 2)),
        tolerance=10,
    ),
    row(linalg.block_diag, call(reals(2, 3), reals(2), reals(), integers(2, 1))),
    row(linalg.toeplitz, reals(4), complexes(3), call(reals(2), reals(4))),
    row(linalg.circulant, reals(4)),
    fourier("fft ifft hfft irfft", complexes(2, 5), call(complexes(4, 2), 5, 0, "ortho", workers=1)),
    fourier("rfft ihfft", reals(2, 5), call(reals(4, 2), 6, 0, "forward")),
    fourier("fftn ifftn fft2 ifft2 hfftn hfft2 irfftn irfft2", complexes(2, 3, 3), call(complexes(3, 4), (2, 5))),
    fourier("rfftn rfft2 ihfftn ihfft2 fftshift ifftshift", reals(2, 3, 4)),
    fourier(
        "dct idct dst idst",
        *(
            call(reals(2, 5), kind, norm=norm, orthogonalize=choice)
            for kind in (2, 1, 3, 4)
            for norm, choice in ((None, None), ("ortho", None), ("forward", True), ("ortho", False))
        ),
        call(complexes(4, 2), 2, 3, 0),
        call(reals(3, dtype=np.float32), n=5),
        call(reals(3), 5),
    ),
    fourier("dctn idctn dstn idstn", reals(3, 4), call(reals(2, 3, 4), 1, (5, 2), (0, 2), "ortho")),
    *(
        row(
            function,
            *(
                call(make(*first), make(*second), mode)
                for make, first, second in ((reals, (5, 6), (2, 3)), (complexes, (2, 3), (4, 5)), (reals, (3,), (6,)))
                for mode in MODES
            ),
            call(reals(2, 5), reals(3, 3), "valid"),
            call(reals(2, 5), reals(3)),
        )
        for function in (signal.convolve, signal.correlate)
    ),
    *(
        row(
            function,
            *(call(reals(2, 5, 4), reals(1, 2, 3), mode, (1, 2)) for mode in MODES),
            *(call(reals(2, 1), reals(5, 3), mode, 0) for mode in MODES),
        )
        for function in (signal.fftconvolve, signal.oaconvolve)
    ),
    row(
        signal.convolve2d,
        *(
            call(reals(4, 5), reals(2, 3), mode, boundary, 0.5)
            for mode in MODES
            for boundary in ("fill", "wrap", "symm")
        ),
    ),
    row(
        lambda x, y: (MATRIX @ x, y @ MATRIX, MATRIX.tocsr().dot(x)),
        call(reals(4), reals(2, 3)),
        name="sparse_operators",
    ),
    row(
        sparse.matmul,
        call(MATRIX.tocsr(), reals(4)),
        call(MATRIX, complexes(4, 2)),
        call(reals(3), MATRIX.tocsc()),
        call(reals(2, 3, dtype=np.float32), scipy.sparse.csr_matrix(MATRIX)),
        call(scipy.sparse.csr_array((2, 3)), reals(3)),
        call(MATRIX, reals(3)),
    ),
]
