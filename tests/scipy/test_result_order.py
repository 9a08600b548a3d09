"""Results have the strides that the installed SciPy gives them, for stacks and options that the table leaves out."""

import numpy as np
import pytest
import scipy

import undertow as ut
from undertow.scipy import fft, linalg, signal

RANDOM = np.random.default_rng(0)
MODES = ("full", "same", "valid")


def assert_same_strides(function, *arrays):
    for order in "CF":
        given = [x.copy(order) for x in arrays]
        found, expected = function(*map(ut.asarray, given)), function(*given)
        for ours, theirs in zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]:
            assert ours.shape == theirs.shape
            assert all(n == 1 or x == y for n, x, y in zip(ours.shape, ours.strides, theirs.strides)), order


ON_MATRICES = {
    **{name: getattr(linalg, name) for name in ("cholesky", "lu", "lu_factor", "inv", "pinv", "det", "qr", "svd")},
    **{name: getattr(linalg, name) for name in ("eigh", "eigvalsh", "svdvals", "expm", "sqrtm", "logm")},
    "cho_factor": lambda a: linalg.cho_factor(a, True)[0],
    "cho_solve": lambda a: linalg.cho_solve((a, True), a),
    "solve": lambda a: linalg.solve(a, a),
    "solve_pos": lambda a: linalg.solve(a, a, assume_a="pos"),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a),
    "solve_for_a_vector": lambda a: linalg.solve_triangular(a, np.ones(4)),
    "solve_sylvester": lambda a: linalg.solve_sylvester(a, a, a),
    "gesvd": lambda a: linalg.svd(a, lapack_driver="gesvd"),
    "evd": lambda a: linalg.eigh(a, driver="evd"),
}


@pytest.mark.parametrize("stack", [(), (2, 3)])
@pytest.mark.parametrize("name", ON_MATRICES)
def test_linalg(name, stack):
    if stack and np.lib.NumpyVersion(scipy.__version__) < "1.16.0":
        pytest.skip("This SciPy takes no stacks.")
    a = RANDOM.random((*stack, 4, 4))
    assert_same_strides(ON_MATRICES[name], a + a.mT + 8 * np.eye(4))


@pytest.mark.parametrize("dtype", [float, complex, int, np.float16])
@pytest.mark.parametrize("options", [{}, {"n": 6}, {"axis": 0}, {"overwrite_x": True}])
def test_cosine_transforms(dtype, options):
    assert_same_strides(lambda x: fft.dct(x, **options), np.ones((2, 3, 4), dtype))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shapes", [((4, 5), (2, 3)), ((2, 3), (4, 5)), ((4, 5), (1, 1)), ((20, 20), (30, 30))])
def test_convolutions(shapes, dtype):
    a, b = (np.ones(shape, dtype) for shape in shapes)
    for mode in MODES:
        assert_same_strides(lambda x, y, mode=mode: signal.fftconvolve(x, y, mode), a, b)
        for function in signal.convolve, signal.correlate:
            for method in "auto", "direct", "fft":
                assert_same_strides(lambda x, y, f=function, options=(mode, method): f(x, y, *options), a, b)
