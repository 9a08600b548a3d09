import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sl
from scipy.optimize import least_squares
from scipy.sparse import csgraph

import undertow as ut
from sparse_checks import check
from undertow.frontend.solvers.sparse import direct

N = 6
B = np.cos(np.arange(N))
# The second parameter puts zeros in the matrices, which SciPy drops.
P = np.array([1.3, 0.0, 0.4])
TIGHT = {"rtol": 1e-12}


def symmetric(p):
    diagonal = 2 + p[0] * np.arange(N)
    return sp.diags_array([p[1], -p[2], diagonal, -p[2], p[1]], offsets=range(-2, 3), shape=(N, N), format="csc")


def general(p):
    return (symmetric(p) + p[2] * sp.eye_array(N, k=1)).tocsc()


def mass(p):
    return sp.diags_array([0.1 * p[0], 1 + p[2] * B, 0.1 * p[0]], offsets=[-1, 0, 1], shape=(N, N), format="csc")


LU = sl.splu(general(P))
DIRECT = {
    "spsolve": lambda p: (sl.spsolve(general(p), B * p[0]), sl.spsolve(general(p).tocsr(), np.outer(B, p))),
    "other formats": lambda p: (sl.spsolve(general(p).tolil(), B[:, None]), sl.spsolve(general(p).toarray(), list(B))),
    "constant matrix": lambda p: (sl.spsolve(general(P), B**2 * p[0] ** 2), LU.solve(B * p[2], "T")),
    "sparse right side": lambda p: (sl.spsolve(general(p), mass(p)[:, :2]), sl.inv(general(p))),
    "complex": lambda p: (sl.spsolve(general(p) + 1j * mass(p), B), sl.spsolve(general(p), B * 1j * p[0])),
    "splu": lambda p: [sl.splu(general(p) + 1j * mass(p)).solve(B * p[0], trans) for trans in "NTH"],
    "factorized": lambda p: (solve := sl.factorized(general(p)))(solve(B)),
    "triangular": lambda p: (
        sl.spsolve_triangular(sp.tril(general(p), format="csr"), B * p[0]),
        sl.spsolve_triangular(sp.triu(general(p), format="csr"), B, lower=False, unit_diagonal=True),
    ),
}


@pytest.mark.parametrize("name", DIRECT)
def test_direct_solvers(name):
    check(DIRECT[name], P, order=2 if name in ("spsolve", "splu", "triangular") else 1)


def test_third_derivative():
    def entry(k):
        return sl.spsolve(sp.diags_array([k, 2.0], format="csc"), np.ones(2))[0]

    np.testing.assert_allclose(ut.grad(ut.grad(ut.grad(entry)))(2.0), -6 / 2**4)


def stepped(p):
    u = B
    for step in range(6):
        u = sl.spsolve(general(p) + step % 2 * mass(p), u)
    return u.sum()


def test_a_matrix_is_factorised_once(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        direct.original, "splu", lambda a, *rest, splu=sl.splu: (sizes.append(a.nnz), splu(a, *rest))[1]
    )
    ut.hessian(stepped)(P)
    assert len(sizes) == 2


def test_factors_that_had_to_make_room_are_computed_again(monkeypatch):
    monkeypatch.setattr(direct, "_MAX_FACTOR_BYTES", 1)
    check(stepped, P)


def test_nothing_is_made_dense():
    n = 200_000  # a dense matrix would take 320 GB

    def total(k):
        a = sp.diags_array(k, format="csr")
        return sl.spsolve((a @ a.T + sp.eye_array(n))[1:, 1:], np.ones(n - 1)).sum()

    with ut.config(compile="off"):
        np.testing.assert_allclose(ut.grad(total)(np.ones(n))[1:], -0.5)


def test_right_sides_are_mapped():
    def total(p):
        return ut.vmap(lambda b: sl.spsolve(general(p), b))(np.eye(N)).sum()

    expected = ut.grad(lambda p: np.linalg.inv(general(p).toarray()).sum())(P)
    np.testing.assert_allclose(ut.grad(total)(P), expected)


def test_a_singular_matrix_gives_nan():
    with pytest.warns(sl.MatrixRankWarning):
        gradient = ut.grad(lambda p: sl.spsolve(sp.diags_array(p, format="csc"), np.ones(3))[0])(P)
    assert np.isnan(gradient).all()


def test_a_determinant_from_the_factors():
    def logarithm(p):
        lu = sl.splu(general(p)[::-1])
        assert isinstance(lu, sl.SuperLU) and lu.shape == (N, N)
        return np.log(abs(lu.U.diagonal())).sum() + np.log(lu.L.diagonal()).sum()

    def dense(p):
        return np.linalg.slogdet(general(p).toarray())[1]

    check(logarithm, P)
    np.testing.assert_allclose(ut.jvp(logarithm, (P,), (P + 1,)), ut.jvp(dense, (P,), (P + 1,)))
    np.testing.assert_allclose(ut.hessian(logarithm)(P), ut.hessian(dense)(P))


def test_the_rest_of_the_factors_has_no_derivative():
    with pytest.raises(ut.GradientError, match="other than its diagonal"):
        ut.grad(lambda p: sl.splu(general(p)).U.sum())(P)
    with pytest.raises(ut.GradientError, match="spilu"):
        ut.grad(lambda p: sl.spilu(general(p)).solve(B).sum())(P)


@pytest.mark.parametrize(
    "name", ["cg", "minres", "gmres", "lgmres", "gcrotmk", "bicg", "bicgstab", "cgs", "qmr", "tfqmr"]
)
def test_iterative_solvers(name):
    matrix = symmetric if name in ("cg", "minres") else general
    check(lambda p: getattr(sl, name)(matrix(p), B * p[0], **TIGHT)[0], P, order=1 + (name == "gmres"))


def stencil(p):
    def matvec(x):
        y = (2 + p[0]) * x
        y[1:] -= p[2] * x[:-1]
        y[:-2] += p[1] * x[2:]
        return y

    return sl.LinearOperator((N, N), matvec)


def changing(p):
    """The operator's variable has another value by the time of the backward pass."""
    u, operator = B, sl.LinearOperator((N, N), lambda x: weight * x + np.roll(x, 1), dtype=float)
    for weight in 2 + p:  # noqa: B007
        u = sl.bicgstab(operator, u, **TIGHT)[0]
    return u


def watched(p):
    norms = []
    x, _ = sl.cg(symmetric(p), B, callback=lambda x: norms.append(np.linalg.norm(x)), **TIGHT)
    return x * len(norms)


ITERATIVE = {
    "operator": lambda p: sl.gmres(stencil(p), B, **TIGHT)[0],
    "changing operator": changing,
    "composed": lambda p: sl.cg(sl.aslinearoperator(symmetric(p)) * p[0] + sl.aslinearoperator(mass(p)), B, **TIGHT)[0],
    "dense": lambda p: sl.cg(symmetric(p).toarray(), B, **TIGHT)[0],
    "jacobi": lambda p: sl.cg(a := symmetric(p), B, M=sp.diags_array(1 / a.diagonal()), **TIGHT)[0],
    "ilu": lambda p: sl.gmres(a := general(p), B, M=sl.LinearOperator((N, N), sl.spilu(a).solve), **TIGHT)[0],
    "exact guess": lambda p: sl.cg(symmetric(p), B, sl.spsolve(symmetric(P), B), **TIGHT)[0],
    "zero right side": lambda p: sl.cg(symmetric(p), B * p[1], **TIGHT)[0],
    "shift": lambda p: sl.minres(symmetric(P), B, shift=p[0], **TIGHT)[0],
    "complex": lambda p: sl.bicgstab(general(p) + 1j * mass(p), B, **TIGHT)[0],
    "callback": watched,
}


@pytest.mark.parametrize("name", ITERATIVE)
def test_iterative_options(name):
    check(ITERATIVE[name], P, order=1 + (name == "operator"))


def test_a_solve_that_did_not_converge_has_no_derivative():
    def rough(p):
        x, info = sl.cg(symmetric(p), B, maxiter=1)
        assert info == 1
        return x.sum()

    with pytest.raises(ut.GradientError, match=r"cg.*info=1"):
        ut.grad(rough)(P)


@pytest.mark.parametrize("solver", [sl.cg, sl.minres])
def test_nor_has_one_whose_transposed_system_has_no_solution(solver):
    singular = sp.csr_array([[1.0, -1.0], [-1.0, 1.0]])
    with pytest.raises(ut.GradientError, match="singular"):
        ut.grad(lambda b: solver(singular, b)[0][0])(np.array([1.0, -1.0]))


def tall(p):
    return sp.vstack([general(p), mass(p)[:2]]).tocsr()


CLOSELY = {"atol": 1e-14, "btol": 1e-14}
START = np.cos(np.arange(24.0) ** 2).reshape(12, 2)
OTHERS = {
    "lsqr": lambda p: sl.lsqr(tall(p), np.arange(8) * p[0], p[2], x0=B * p[0], iter_lim=99, **CLOSELY)[0],
    "lsmr, too few equations": lambda p: sl.lsmr(tall(p).T, B, maxiter=99, **CLOSELY)[0],
    "lsqr in one step": lambda p: sl.lsqr(sp.eye_array(N) + p[1] * general(P), B, **CLOSELY)[0],
    "steady state": lambda p: sl.expm_multiply(
        sp.diags_array(p[1] * B) + 9 * (sp.eye_array(N, k=1) - sp.eye_array(N)), B
    ),
    "times": lambda p: sl.expm_multiply(-1j * symmetric(p), B, p[1], p[2], 3),
    "no time": lambda p: (sl.expm_multiply(general(P) * p[1], B), sl.expm(general(P).toarray() * p[1])),
    "expm": lambda p: sl.expm(-general(p)),
    "norms": lambda p: (sl.norm(general(p)), sl.norm(sp.csr_matrix(general(p + 0.1)), 1)),
    "lobpcg": lambda p: sl.lobpcg(sp.block_diag([symmetric(p), mass(p)]), START, tol=1e-10, maxiter=99)[0],
    "as a Jacobian": lambda p: (
        least_squares(
            lambda u, a: a @ u + u**3 - B, B, lambda u, a: a + sp.diags(3 * u**2), args=(general(p),), gtol=1e-14
        ).x
    ),
    "svds": lambda p: sl.svds(tall(p), 2, v0=B)[1],
    "graph": lambda p: csgraph.laplacian(a := symmetric(p + 0.1).tocsr()).tocsr()[csgraph.reverse_cuthill_mckee(a) < 9],
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_functions(name):
    check(OTHERS[name], P)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: sl.lsqr(tall(p), np.ones(8), iter_lim=1)[0], "istop=7"),
        (lambda p: sl.lsqr(tall(p), np.ones(8))[3], "only the solution"),
        (lambda p: sl.lsqr(tall(p)[:, [0, 1, 1]], np.ones(8))[0], "singular"),
        (lambda p: sl.eigs(general(p), 2)[0].real, "eigs"),
        (lambda p: csgraph.shortest_path(abs(general(p)))[0], "shortest_path"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(ut.GradientError, match=message):
        ut.grad(lambda p: np.sum(function(p)))(P)


def test_iterations_are_not_recorded():
    def operations(rtol):
        def total(p):
            a = symmetric(p)
            operator = sl.LinearOperator((N, N), lambda x: a @ x + p[0] * x, dtype=float)
            return sl.cg(operator, B, rtol=rtol)[0].sum()

        before = ut.stats().interpreted_ops
        with ut.config(compile="off"):
            ut.vjp(total, P)
        return ut.stats().interpreted_ops - before

    assert operations(1e-12) == operations(1e-1)


def modes(a, **options):
    """What does not depend on the sign or phase of a vector."""
    w, v = sl.eigsh(a, 2, **options)
    return w, v * v[0].conj()


def hermitian(p):
    return symmetric(p) + 1j * p[2] * (sp.eye_array(N, k=1) - sp.eye_array(N, k=-1))


def shift_inverted(p):
    solve = sl.factorized(symmetric(p) - mass(p))
    return modes(symmetric(p), M=mass(p), sigma=1.0, OPinv=sl.LinearOperator((N, N), solve))


EIGEN = {
    "largest": lambda p: modes(symmetric(p)),
    "generalised": lambda p: modes(symmetric(p), M=mass(p), which="SA"),
    "shift-invert": lambda p: modes(symmetric(p), M=mass(p), sigma=p[0]),
    "own inverse": shift_inverted,
    "buckling": lambda p: modes(symmetric(p), M=mass(p), sigma=1.0, mode="buckling"),
    "operator": lambda p: modes(sl.LinearOperator((N, N), symmetric(p).dot)),
    "complex": lambda p: (w := modes(hermitian(p), sigma=0))[1][:, np.argsort(w[0])],
    "values": lambda p: [sl.eigsh(symmetric(p), 3, sigma=sigma, return_eigenvectors=False) for sigma in (None, 4.0)],
}


@pytest.mark.parametrize("name", EIGEN)
def test_eigsh(name):
    check(EIGEN[name], P, order=1 + (name == "shift-invert"))


def test_a_repeated_eigenvalue():
    def membrane(p):
        line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(4, 4))
        return sp.kronsum(p[0] * line, p[1] * line, format="csc")

    def lowest(p, count):
        return sl.eigsh(membrane(p), count, sigma=0)

    check(lambda p: (lowest(p, 3)[0][1:].sum(), lowest(p, 3)[1][:, 0] ** 2), np.ones(2))
    # The other vector of the same value is not among those computed.
    assert np.isnan(ut.grad(lambda p: lowest(p, 2)[1][0, 1] ** 2)(np.ones(2))).all()


def test_an_inverse_of_another_matrix_is_refused():
    def lowest(p):
        inverse = sl.LinearOperator((N, N), sl.factorized(symmetric(p)))
        return sl.eigsh(sp.eye_array(N), 1, sigma=0, OPinv=inverse)[0][0]

    with pytest.raises(ut.GradientError, match="OPinv"):
        ut.grad(lowest)(P)
