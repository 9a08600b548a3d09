"""The functions that a loop inlines, on dtypes other than float64. Compiled or not, they do what NumPy's do."""

import numpy as np
import pytest

import undertow as ut
from regions.harness import compiling, defined

CALLS = """
np.linalg.solve(M,v) np.linalg.solve(M,M.T) np.linalg.inv(M) np.linalg.det(M) np.linalg.slogdet(M)[0]
np.linalg.slogdet(M)[1] np.linalg.cholesky(M) np.vdot(v,v[::-1]) np.linalg.norm(M) np.linalg.norm(M,2)
np.linalg.norm(v,2) np.linalg.norm(M,axis=1) np.cross(v,M[0]) np.outer(v,v) np.trace(M) np.diff(v) np.diff(M)
np.flip(v) np.roll(v,1) np.cumsum(v) np.cumprod(v) np.var(v) np.std(M) np.clip(v,0.5,1.5) np.clip(v,None,1)
np.searchsorted(X,v[0]) np.searchsorted(v,1.1) np.interp(0.7,X,v) np.interp(9.0,X,v) np.interp(v[0],X,X) np.inner(v,v)
np.count_nonzero(v) np.flatnonzero(v) np.polyval(v,0.3) np.polyval(X,v) np.polyval(v,v[0]) np.linspace(v[0],v[1],4)
np.trapezoid(v) np.trapezoid(X,v) np.isclose(v,v[0]) np.allclose(v,1) np.hstack([v,X]) np.vstack([v,X])
np.column_stack([v,X]) np.append(v,1) special.logsumexp(v) special.softmax(v) special.log_softmax(M,1)
stats.norm.pdf(v) stats.norm.logpdf(X,v,2) linalg.solve(M,v) linalg.expm(M) linalg.det(M) linalg.inv(M) linalg.norm(v)
linalg.cholesky(M) linalg.solve_triangular(M,v) linalg.cho_solve((M,True),v) linalg.cho_solve((np.eye(3)+1,True),v)
math.prod(v) np.diff(M,axis=0) np.flip(M,1) np.roll(M,-4,1) np.roll(M,1) np.cumsum(M,1) np.var(M,0,ddof=1)
M.std(axis=1,keepdims=True) np.gradient(v,0.5) np.gradient(M,axis=1) np.convolve(v,M[0,:2])
np.convolve(v[:2],M.ravel(),'same') np.convolve(M.ravel()[:4],M.ravel(),'same') np.convolve(M.ravel(),v,mode='valid')
np.pad(v,2) np.pad(v,(4,1),'wrap') np.pad(M,(1,2),mode='edge') np.pad(M,1,constant_values=2.5) np.pad(M,((1,0),(0,2)))
np.pad(v,1,'reflect') np.tile(v,2) np.repeat(v,2) np.kron(M[:2],M[:,1:]) np.kron(v,v[1:])
np.block([[M,M[:,:1]],[v,1]]) np.linalg.matrix_power(M,3) M.swapaxes(0,-1)
np.linalg.norm(v,1) np.linalg.norm(M,np.inf,0) np.linalg.norm(M,1) np.linalg.norm(M,'fro') np.linalg.norm(v,3)
"""
PROGRAM = """
import math
import numpy as np
from scipy import linalg, special, stats

X = np.array([0.0, 1, 2.5])

def program(scale, M, v):
    total = 0.0
    for _ in range(2):
        found = np.ravel(({}) * np.ones(1))
        total += scale * ((found * (1 + 0.5j)).real * np.cos(np.arange(len(found)))).sum()
    return total
"""
MATRIX, VECTOR = np.array([[3.2, 0.4, -0.6], [0.7, 2.9, 0], [1.1, -0.3, 4.5]]), np.array([1.3, 0, 2.6])
OPERANDS = {
    "complex": (MATRIX + 0.4j * (MATRIX.T - MATRIX), VECTOR + 1j * VECTOR[::-1]),
    "int": (MATRIX.round().astype(int), VECTOR.round().astype(int)),
    "bool": (MATRIX > 0.5, VECTOR > 0.5),
    "single": (MATRIX.astype(np.float32), VECTOR.astype(np.float32)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("call", CALLS.split())
def test_a_call_gives_numpys_value_or_error(call):
    for name, operands in OPERANDS.items():
        program = defined(PROGRAM.format(call), f"{call} {name}")
        try:
            expected = program(1.0, *operands)
        except Exception as error:
            with compiling(), pytest.raises(type(error)):
                ut.grad(program)(1.0, *operands)
        else:
            with compiling():
                found = ut.grad(program)(1.0, *operands)  # it is linear in the scale
            np.testing.assert_allclose(found, expected, rtol=1e-5 if name == "single" else 1e-10, err_msg=name)
