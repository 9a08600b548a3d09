"""Memory order, as far as a program can tell it. The table of operations has each function's; this has the rest."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
import undertow.numpy
from undertow.arrays.strides import MAX_LENSES

BLOCK = np.arange(1.0, 25.0).reshape(2, 3, 4)
PERMUTATIONS = list(itertools.permutations(range(3)))


def permuted(axes):
    """`BLOCK` with its axes in memory in this order."""
    return BLOCK.transpose(axes).copy().transpose(np.argsort(axes))


def assert_same(found, expected):
    assert_array_equal(found, expected)
    assert found.strides == expected.strides
    assert np.isfortran(found) == np.isfortran(expected)
    for order in "KA":
        assert_array_equal(found.ravel(order), expected.ravel(order))
    for order in "CF":
        assert np.shares_memory(found, found.ravel(order)) == np.shares_memory(expected, expected.ravel(order))


VIEWS = {
    "whole": lambda x: x,
    "steps": lambda x: x[::-1, :, ::2],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "windows": lambda x: sliding_window_view(x, 2, 1),
    "diagonal": np.diagonal,
    "split": lambda x: x.reshape(2, 3, 2, 2),
    "merged": lambda x: x.reshape(6, 4),
    "real": lambda x: (x * 1j).imag,
}
RESULTS = {
    "ufunc": lambda x: -x,
    "two operands": lambda x: x * x[..., :1],
    "copy": lambda x: x.copy(),
    "copy K": np.copy,
    "copy A": lambda x: x.copy("A"),
    "copy.copy": copy.copy,
    "astype": lambda x: x.astype(np.float32),
    "astype F": lambda x: x.astype(np.float32, "F"),
    "like": np.ones_like,
    "like, resized": lambda x: np.full_like(x, 2, shape=np.add(x.shape, 1)),
    "sum": lambda x: x.sum(0),
    "cumsum": lambda x: x.cumsum(1),
    "concatenate": lambda x: np.concatenate([x, x], 1),
    "long stack": lambda x: np.stack([x] * 70, 1),
    "columns": lambda x: x[:, [0, 1]],
    "einsum": lambda x: np.einsum("i...,j...->...ji", x, x),
    "ravel K": lambda x: x.ravel("K") + 0,
}


@pytest.mark.parametrize("result", RESULTS)
@pytest.mark.parametrize("view", VIEWS)
def test_a_result_follows_the_view_that_it_came_from(view, result):
    with ut.config(compile="off"):
        for x in map(permuted, PERMUTATIONS):
            assert_same(RESULTS[result](VIEWS[view](ut.asarray(x))), RESULTS[result](VIEWS[view](x)))


@pytest.mark.parametrize("view", ["whole", "broadcast"])
def test_a_plain_operand_has_its_say(view):
    with ut.config(compile="off"):
        for x, y in itertools.product(map(permuted, PERMUTATIONS), repeat=2):
            assert_same(ut.asarray(x) * VIEWS[view](y), x * VIEWS[view](y))
            assert_same(np.where(VIEWS[view](y) > 9, 0, ut.asarray(x)), np.where(VIEWS[view](y) > 9, 0, x))


def test_a_plain_operand_that_is_transposed_in_place_is_not_taken_for_its_old_self():
    plain, scalar = np.ones((3, 3)), ut.asarray(2.0)
    assert not np.isfortran(scalar * plain)
    plain.__setstate__(plain.T.__reduce__()[2])
    assert np.isfortran(plain)
    assert np.isfortran(scalar * plain)


def test_an_index_has_its_say():
    index = np.asfortranarray([[0, 1, 2], [2, 1, 0]])
    for given in index, ut.asarray(index):
        assert_same(ut.asarray(BLOCK[0, 0])[given], BLOCK[0, 0][index])


WRITES = [
    "x += BLOCK",
    "x[...] = BLOCK * 2",
    "x[0] = 0",
    "x[1] = (x[0] * 2).copy()",
    "x.T[0] = 0",
    "x[BLOCK > 9] = 0",
    "x[[1, 0]] = BLOCK",
    "np.add.at(x, [0, 0], 1)",
    "np.multiply(x.copy(), 2, out=x)",
    "x.ravel('K')[5] = 0",
    "x.ravel()[5] = 0",
    "x.sort(0)",
]


@pytest.mark.parametrize("statement", WRITES)
def test_a_write_keeps_the_order(statement, mode):
    for axes in (2, 1, 0), (1, 2, 0):
        theirs, ours = permuted(axes), ut.asarray(permuted(axes))
        flat = ours.ravel("K")
        for x in theirs, ours:
            exec(statement, {"np": np, "BLOCK": BLOCK, "x": x})
        assert_same(ours, theirs)
        assert_array_equal(flat, theirs.ravel("K"))


def test_a_long_chain_of_views_of_a_fortran_array():
    def run(x):
        view = x.T
        for _ in range(MAX_LENSES):
            view = view.reshape(-1)[::-1].reshape(4, 6)
        view[1, 2:] = 0
        return view[1:].T * 2

    theirs, ours = np.asfortranarray(BLOCK), ut.asarray(np.asfortranarray(BLOCK))
    assert_same(run(ours), run(theirs))
    assert_same(ours, theirs)


@pytest.mark.parametrize("make", ["zeros", "ones"])
def test_a_new_fortran_array_is_no_view(make):
    found = getattr(undertow.numpy, make)((2, 3), order="F")
    assert_same(found, getattr(np, make)((2, 3), order="F"))
    assert found.base is None


def test_pickling_keeps_what_numpy_keeps():
    for x in map(permuted, PERMUTATIONS):
        assert_same(pickle.loads(pickle.dumps(ut.asarray(x), 4)), pickle.loads(pickle.dumps(x, 4)))


def test_an_unknown_order_is_refused():
    x = ut.asarray(BLOCK)
    for call in x.copy, x.ravel, lambda order: np.zeros_like(x, order=order), lambda order: x.astype(int, order):
        with pytest.raises(ValueError, match="order must be one of"):
            call("X")


def test_a_write_to_the_ravel_of_a_transposed_result_is_lost(mode):
    def loss(x):
        y = x.T * 2
        y.ravel()[0] = 0
        return np.sum(y * y)

    assert_allclose(ut.grad(loss)(BLOCK), 8 * BLOCK)


def test_the_gradient_follows_the_order_k(mode):
    weights = np.arange(24.0)
    assert_allclose(ut.grad(lambda x: (x.T * 2).ravel("K") @ weights)(BLOCK), 2 * weights.reshape(BLOCK.shape))


def test_orders_share_their_machine_code():
    def run(x):
        return float(np.sum(np.tanh(x * 1.25) * x))

    with ut.config(compile="now"):
        run(ut.asarray(BLOCK))
        before = ut.stats().compiles
        for axes in PERMUTATIONS:
            run(ut.asarray(permuted(axes)))
        assert ut.stats().compiles == before
