"""What cannot be done raises, and says what can. Nothing loses a gradient silently."""

import collections
import io
import math

import numpy as np
import pytest
import scipy.sparse

import undertow as ut
import undertow.numpy as unp

X = np.array([0.5, -1.5, 2.0])
LEAKS = [
    "np.add(x, 1, out=plain)",
    "np.add(x, 1, plain)",
    "np.add(x, 1, out=plain, where=[True, False, True])",
    "np.modf(x, out=(plain, None))",
    "np.cumsum(x, 0, None, plain)",
    "np.sum(x[None], 0, out=plain)",
    "np.add.accumulate(x, out=plain)",
    "np.clip(x, 0, 1, plain)",
    "np.take(x, [0, 1, 2], out=plain)",
    "np.concatenate([x], out=plain)",
    "np.add.at(plain, [0, 1, 2], x)",
    "np.copyto(plain, x)",
    "np.put(plain, [0, 1, 2], x)",
    "np.putmask(plain, [True] * 3, x)",
    "np.place(plain, [True] * 3, x)",
    "np.put_along_axis(plain, np.arange(3), x, 0)",
    "np.fill_diagonal(np.eye(3), x)",
    "unp.fill_diagonal(np.eye(3), x)",
    "plain.fill(x[0])",
    "np.save(io.BytesIO(), x)",
    "np.frompyfunc(math.sin, 1, 1)(x)",
    "np.vectorize(math.sin)(x)",
    "np.quantile(x, 0.5, method='inverted_cdf', weights=[1, 2, 3])",
    "np.quantile(x, x[0], method='hazen')",
    "np.lexsort(collections.deque([x, x]))",
    "np.from_dlpack(x)",
    "np.asarray(x.flat)",
    "np.float32(x[0])",
    "np.random.default_rng(0).normal(x)",
    "x.astype(object)",
    "x.tobytes()",
    "x.data",
]


@pytest.mark.parametrize("source", LEAKS)
def test_with_no_source_a_gradient_that_would_be_lost_raises(source):
    plain = np.zeros(3)
    names = {"np": np, "unp": unp, "io": io, "math": math, "collections": collections, "plain": plain}
    with pytest.raises(ut.GradientError):
        ut.grad(lambda x: np.sum(eval(compile(source, "<no source>", "eval"), {**names, "x": x})))(X)
    assert not plain.any()


def test_a_function_with_no_rule_names_itself_once_a_gradient_reaches_it():
    def median(x):
        return np.quantile(x, 0.5, method="inverted_cdf", weights=[1, 1, 1])

    np.testing.assert_array_equal(ut.grad(lambda x: np.sum(x * (x > median(x))))(X), [0, 0, 1])
    with pytest.raises(ut.GradientError, match=r"quantile, called at .*test_refusals\.py.*stop_gradient"):
        ut.grad(median)(X)


def test_constants_may_be_written_into_an_ndarray():
    plain, x = np.zeros(3), ut.asarray(X)
    assert np.add(x, 1, out=plain) is plain
    np.add.at(plain, ut.asarray([0, 0]), x[:2])
    np.copyto(plain, x, where=x > 1)
    np.testing.assert_array_equal(plain, [0.5, -0.5, 2.0])


@pytest.mark.parametrize("size", [3, 2**18], ids=["copied", "locked"])
def test_an_in_place_operator_on_an_ndarray_that_only_one_name_sees(size):
    class Holder:
        pass

    def loss(x):
        local, holder, items, constant = np.ones(size, np.float32), Holder(), [np.ones(size)], np.ones(size)
        holder.total = np.ones(size)
        local += x
        holder.total *= x
        items[0] -= 3 * x
        constant += ut.stop_gradient(x)
        assert (local.dtype, type(constant)) == (np.float32, np.ndarray)
        return np.sum(local + holder.total + items[0]) * constant[0]

    assert ut.grad(loss)(1.0) == -2 * size


@pytest.mark.parametrize(
    "source",
    [
        "alias = total; total += x",
        "view = total[1:]; total += x",
        "total[:] += x",
        "total[[0, 1, 2]] += x",
        "total = total[:]; total += x",
        "total.__iadd__(x)",
    ],
)
def test_with_no_source_an_in_place_operator_on_an_ndarray_that_something_else_sees(source):
    def loss(x):
        exec(compile(f"total = np.zeros(3); {source}", "<no source>", "exec"), {"np": np, "x": x})

    with pytest.raises(ut.GradientError):
        ut.grad(loss)(X)


@pytest.mark.parametrize(
    ("source", "error", "remedy"),
    [
        ("x.shape = (3, 1)", AttributeError, "reshape"),
        ("x.resize(4)", TypeError, r"np\.resize"),
        ("x.setflags(write=False)", TypeError, "broadcast_to"),
        ("x.view(np.uint8)", TypeError, r"np\.asarray"),
        ("x.view(np.int64)[0] = 1", ValueError, "copy"),
        ("x.imag[0] = 1", ValueError, "read-only"),
        ("np.diag(np.outer(x, x))[0] = 1", ValueError, "read-only"),
        ("np.lib.stride_tricks.sliding_window_view(x, 2, writeable=True)", TypeError, "slices"),
        ("unp.r_['r', x]", TypeError, "atleast_2d"),
        ("unp.array([x], ndmax=1)", ValueError, "ndmax"),
        ("x * np.ma.ones(3)", TypeError, "filled"),
        ("x * np.ones((1, 3)).view(np.matrix)", TypeError, r"np\.asarray"),
    ],
)
def test_what_is_not_supported_names_a_way_round(source, error, remedy):
    x = ut.asarray(X)
    with pytest.raises(error, match=remedy):
        exec(source, {"np": np, "unp": unp, "x": x})
    np.testing.assert_array_equal(x, X)


def test_a_container_with_its_own_ufuncs_is_asked_and_not_converted():
    class Metres(np.lib.mixins.NDArrayOperatorsMixin):
        def __init__(self, data):
            self.data = data

        def __array__(self, dtype=None, copy=None):
            return np.asarray(self.data)

        def __array_ufunc__(self, ufunc, method, *inputs):
            return Metres(ufunc(*(x.data if isinstance(x, Metres) else x for x in inputs)))

    for product in lambda x: x * Metres(X), lambda x: np.multiply(x, Metres(X)):
        assert isinstance(product(ut.asarray(X)), Metres)
        np.testing.assert_array_equal(ut.grad(lambda x, product=product: product(x).data.sum())(X), X)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.coo_array, scipy.sparse.csc_matrix])
def test_products_with_a_sparse_matrix_keep_their_gradient(kind):
    dense = np.array([[1.0, 0, 2], [0, 3, 0], [4, 0, 0]])
    matrix = kind(dense)
    gradient = ut.grad(lambda x: X @ (matrix @ x) + (x @ matrix).sum())(X)
    np.testing.assert_allclose(gradient, X @ dense + dense.sum(1))
