"""Sparse matrices with differentiated entries. One entry of the samples is 0, and SciPy drops it wherever it can."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import undertow as ut
from sparse_checks import check

ROWS, COLUMNS = np.array([0, 2, 1, 0, 3, 2, 3]), np.array([1, 0, 1, 1, 3, 3, 2])
V = np.array([1.5, -0.7, 0.0, 0.4, 2.0, 1.1, -1.3])
DENSE = np.array([[2.0, 0, 0, 1], [0, 3, -1, 0], [0.5, 0, 4, 0], [0, 0, 0, 5]])
FORMATS = ("coo", "csr", "csc", "lil", "dok", "dia", "bsr")


def built(v, kind=sp.csr_array):
    return kind(sp.coo_array((v, (ROWS, COLUMNS)), shape=(4, 4)))


def without_zeros(v, kind=sp.csr_array):
    return kind(built(v).toarray())


CASES = {
    "triplets": lambda v: [kind((v, (ROWS, COLUMNS))) for kind in (sp.coo_matrix, sp.csr_matrix, sp.csc_array)],
    "lists": lambda v: sp.csr_array(([v[0], 2, v[1] * v[2]], ([0, 1, 1], [1, 0, 0])), shape=(2, 3)),
    "compressed": lambda v: [kind((v, COLUMNS, [0, 2, 4, 4, 6])) for kind in (sp.csr_array, sp.csc_matrix)],
    "by blocks": lambda v: sp.bsr_array((np.outer(v[:2], v[2:6]).reshape(2, 2, 2), [1, 0], [0, 1, 2])),
    "dense": lambda v: [getattr(sp, f"{name}_array")(v[:6].reshape(2, 3)) for name in FORMATS],
    "dia": lambda v: sp.dia_matrix((v[:6].reshape(2, 3), [-1, 1]), shape=(3, 4)).tocsr(),
    "diags": lambda v: (
        sp.diags([v[:3], v[3:], v[2]], [-1, 0, 2], format="csc"),
        sp.diags(v),
        sp.diags([v[2]], 1, (2, 3)),
    ),
    "diags_array": lambda v: sp.diags_array([1.0, v[0], v[2]], offsets=[-1, 0, 1], shape=(3, 5), format="csr"),
    "spdiags": lambda v: sp.spdiags([v[:3], v[3:6]], [0, -1], 3, 3, format="csr"),
    "bmat": lambda v: sp.bmat([[built(v), sp.eye(4)], [None, v[:4][None]]], format="csr"),
    "stacks": lambda v: (sp.hstack([built(v), without_zeros(v)]), sp.vstack((sp.csr_array(DENSE), built(v)))),
    "block_diag": lambda v: sp.block_diag([without_zeros(v), v[:4].reshape(2, 2), [[v[2]]]]),
    "kron": lambda v: (sp.kron(built(v), sp.eye(2)), sp.kron([[1, 2]], sp.diags(v[:3])), sp.kronsum(built(v), DENSE)),
    "conversions": lambda v: [without_zeros(v, sp.csr_matrix).asformat(name) for name in FORMATS],
    "dense results": lambda v: (built(v, sp.csc_matrix).todense() * v[:4, None], built(v).toarray(order="F")),
    "complex": lambda v: (
        z := built(v * (1 + 2j) + 1j),
        z.real,
        z.imag,
        z.conj().T @ z,
        abs(z),
        built(v).astype(complex),
    ),
    "transposes": lambda v: (
        without_zeros(v).T,
        built(v, sp.lil_matrix).transpose(),
        built(v * 1j, sp.csr_matrix).getH(),
    ),
    "reshape": lambda v: (built(v).reshape(2, 8), built(v).reshape((8, 2), order="F")),
    "triangles": lambda v: (sp.tril(built(v)), sp.triu(built(v), 1), built(v).diagonal(-1), without_zeros(v).trace()),
    "elements": lambda v: [
        without_zeros(v, kind)[1, 1] + built(v, kind)[0, -3] for kind in (sp.csc_array, sp.dok_matrix)
    ],
    "slices": lambda v: (a := without_zeros(v, sp.csr_matrix), a[1:, ::2], a[1], a[:, 1], a.getrow(1), a.getcol(-1)),
    "index arrays": lambda v: (
        (a := without_zeros(v, sp.csc_matrix))[[1, 1, 3], :][:, np.array([True, True, False, True])],
        a[np.ix_([0, 1], [1, 2])],
        a[[0, 1, 2], [1, 1, 2]],
    ),
    "rows": lambda v: list(without_zeros(v, sp.csc_matrix)),
    "sums": lambda v: (a := without_zeros(v), a + a.T, a - a, DENSE - a, a + v[:4], sum([a, sp.eye(4) * v[2]]), -a),
    "scaling": lambda v: (v[2] * sp.lil_array(DENSE), sp.csr_matrix(DENSE) * v[0], built(v) / v[0], 2 * built(v)),
    "elementwise": lambda v: (
        (a := without_zeros(v)) * a.T,
        a * v[:4],
        v[:4, None] * sp.csr_array(DENSE),
        a.multiply(a[[2]]),
        a / (2 + DENSE),
        built(v) / (1 + DENSE),
        sp.csr_array(sp.diags_array(v[:4]) + sp.eye_array(4, k=2)) / (1 + DENSE),
    ),
    "functions": lambda v: (a := built(v, sp.coo_array), a.power(2), a**3, a.sin(), np.expm1(a), abs(built(v + 0.1))),
    "reciprocal": lambda v: built(v + 0.1).power(-1),
    "extremes": lambda v: (a := built(v + 0.1), a.maximum(a.T), a.minimum(0), a.max(), a.min(axis=1), a.maximum(DENSE)),
    "reductions": lambda v: (a := without_zeros(v, sp.csr_matrix), a.sum(), a.sum(0), np.sum(a, axis=1), a.mean(1)),
    "with dense": lambda v: (
        (a := without_zeros(v, sp.csr_matrix)) @ v[:4],
        a * DENSE,
        DENSE @ a,
        a.dot([1, 2, v[0], 4]),
        sp.coo_array(DENSE).dot(v[3:]),
        a @ np.asmatrix(DENSE),
    ),
    "with sparse": lambda v: (a := without_zeros(v, sp.csc_matrix), a.T @ sp.diags(v[:4]) @ a, a * built(v), a**2),
    "find": lambda v: sp.find(built(v + 0.1))[2],
    "copies": lambda v: (a := built(v), a.copy(), copy.copy(without_zeros(v)), copy.deepcopy([without_zeros(v)])[0]),
}


@pytest.mark.parametrize("name", CASES)
def test_operations(name):
    check(CASES[name], V)


def test_second_derivatives():
    check(lambda v: (a := without_zeros(v), (a @ a.T + a)[1:].power(2), a @ v[:4]), V, order=2)


@pytest.mark.parametrize("kind", [sp.lil_matrix, sp.dok_array, sp.csr_matrix, sp.csc_array])
@pytest.mark.parametrize("start", [(4, 4), DENSE], ids=["empty", "constant"])
def test_stores(kind, start):
    def assembled(v):
        a = kind(start)
        for row, column, value in zip(ROWS, COLUMNS, v):
            a[row, column] += value
        a[-1, -1] = 3.0
        a[np.ix_([0, 2], [1, 2])] += v[:4].reshape(2, 2)
        a[3, :] = 0
        a[:2, 3:] = built(v)[:2, 1:2]
        a.setdiag(v[1:3], -2)
        a[3, 0] = a[1, 1] * v[0]
        return a

    check(assembled, V)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_matrix, sp.lil_array, sp.dok_matrix, sp.dia_array])
def test_changes_in_place(kind):
    def changed(v):
        a = alias = kind(DENSE)
        a *= v[0]
        a /= v[1]
        a += without_zeros(v)
        a.setdiag(v[2])
        a.resize((3, 5))
        return a, alias

    check(changed, V)


def test_rows_of_a_lil_matrix_are_replaced():
    def constrained(v):
        a = built(v, sp.lil_array)
        alias = sp.lil_array(a)
        a[1, 2] = v[0]
        a.rows[0], a.data[0] = [0, 3], [1.0, v[2]]
        a.data[2], a.rows[2] = [], []
        a[0, 3] *= v[1]
        return a, alias

    check(constrained, V)


def test_writes_to_data_reach_all_that_share_it():
    def shared(v):
        values = np.zeros(7)
        a = sp.csr_array((values, [1, 0, 1, 0, 3, 3, 2], [0, 2, 4, 5, 7]))
        values[:] = v
        b, first = a.T, a @ v[:4]
        a.data[1:3] *= v[0]
        a.sort_indices()
        c = 2 * a
        d = c.T
        c *= v[1]
        d.data = d.data**2
        return first, a, b, c, d, values

    check(shared, V)


def test_a_matrix_from_before_is_an_ordinary_one_afterwards():
    class Model:
        matrix = sp.csr_array(DENSE)

        def __call__(self, v):
            self.matrix.data[:] = v
            self.kept = [self.matrix @ self.matrix, self.matrix.tolil(), sp.coo_array((v * 2, (ROWS, COLUMNS)))]
            self.kept[1][0, 1] = v[0]
            return self.kept

    model = Model()
    check(model, V)
    expected = model(V)
    ut.grad(lambda v: model(v)[0].sum())(V)
    for found, wanted in zip(pickle.loads(pickle.dumps(model.kept)), expected):
        np.testing.assert_array_equal(found.toarray(), wanted.toarray())
    np.testing.assert_array_equal(model.matrix.data, V)


def test_data_lists_what_scipy_stores():
    def kernel(v):
        distances = np.zeros((4, 4))
        distances[ROWS, COLUMNS] = v + 0.1
        a = sp.csr_array(distances)
        a.setdiag(0)
        a.eliminate_zeros()
        a.data = np.exp(-a.data)
        return a

    check(kernel, V, order=2)


def test_data_has_no_derivative_in_an_entry_that_it_lacks():
    def total(v):
        return sp.csr_array(v[None]).data.sum()

    np.testing.assert_array_equal(ut.grad(total)(V), np.where(V == 0, np.nan, 1))
    assert np.isnan(ut.jvp(total, (V,), (np.ones(7),))[1])
    with pytest.raises(ut.GradientError, match="all 0"):
        ut.grad(total)(np.zeros(3))


def test_nor_has_such_an_entry_one_after_a_write_to_data():
    def doubled(v):
        a = sp.csr_array(v[None])
        a.data *= 2
        return a.T[2, 0]

    np.testing.assert_array_equal(ut.grad(doubled)(V), np.where(V == 0, np.nan, 0))


def test_reading_data_leaves_the_matrix_its_derivative():
    def checked(v):
        a = without_zeros(v)
        assert np.isfinite(a.data).all() and len(a.indices) == a.nnz
        return a

    check(checked, V)


def test_questions_get_scipys_answers():
    def answers(v):
        a = without_zeros(v, sp.csr_matrix)
        kinds = sp.issparse(a), sp.isspmatrix_csr(a), isinstance(a, sp.csr_matrix), type(a), a.dtype, a.format
        texts = str(a), repr(a), f"{a.todok()}", "%s" % a, "{}".format(a)  # noqa: UP031, UP032
        return *kinds, *texts, a.nnz, a.count_nonzero(), (a > 0).nnz, a.nonzero()[1].tolist()

    found = []
    ut.grad(lambda v: (found.append(answers(v)), v.sum())[1])(V)
    assert found == [answers(V)]


def test_errors_are_scipys():
    for error, function in [
        (ValueError, lambda v: built(v) @ v),
        (ValueError, lambda v: sp.coo_array((v, (ROWS, COLUMNS)), shape=(2, 2))),
        (IndexError, lambda v: built(v, sp.lil_array)[4, 0]),
        (NotImplementedError, lambda v: built(v) + v[0]),
    ]:
        with pytest.raises(error) as expected:
            function(V)
        with pytest.raises(error) as found:
            ut.grad(lambda v, function=function: function(v).sum())(V)
        assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: pickle.dumps(built(v)), "would lose"),
        (lambda v: built(v, sp.lil_array).data[0], "attribute data"),
        (lambda v: built(v, sp.dok_array).pop((0, 1)), "pop"),
        (lambda v: built(v) + v[2], "scalar"),
        (lambda v: type("Own", (sp.csr_array,), {})(built(v)), "subclass"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(ut.GradientError, match=message):
        ut.grad(function)(V)


def test_products_are_mapped_and_replayed():
    matrix, vectors = sp.csr_array(DENSE), V[:4] * np.arange(3)[:, None]
    np.testing.assert_allclose(ut.vmap(lambda x: matrix @ x)(vectors), vectors @ DENSE.T)
    jitted = ut.jit(lambda x: sp.diags_array([1.0, 2.0], offsets=[0, 1], shape=(4, 4)) @ x)
    with warnings.catch_warnings(action="error"):
        for x in vectors:
            np.testing.assert_allclose(jitted(x), x + 2 * np.append(x[1:], 0))


def test_building_is_refused_by_vmap_and_repeated_by_jit():
    def total(v):
        return (without_zeros(v) @ v[:4]).sum()

    with pytest.raises(ut.BatchingError, match="sparse matrix"):
        ut.vmap(total)(np.stack([V, V]))
    jitted = ut.jit(total)
    with warnings.catch_warnings(action="ignore"):
        for v in V, V + 1, V + 2:
            np.testing.assert_allclose(jitted(v), total(v))
    check(ut.checkpoint(total), V, order=2)
