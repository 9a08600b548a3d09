"""Inside a transform, arguments and results have the memory order that they have without it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut

MATRIX = np.arange(1.0, 7.0).reshape(2, 3)


def loss(x):
    return (x * x).ravel("K") @ np.arange(6.0) ** 2


def slope(x):
    return 2 * x * np.arange(6.0).reshape(x.shape, order="F" if np.isfortran(x) else "C") ** 2


def doubled(x):
    return x * 2


GRADIENTS = {
    "grad": lambda: ut.grad(loss),
    "jacobian": lambda: ut.jacobian(loss),
    "checkpoint": lambda: ut.grad(ut.checkpoint(loss)),
    "jit of grad": lambda: ut.jit(ut.grad(loss)),
    "grad of jit": lambda: ut.grad(ut.jit(loss)),
    "grad after jit": lambda step=ut.jit(doubled): ut.grad(lambda x: loss(step(x)) / 4),  # noqa: B008
    "nested": lambda: ut.grad(lambda x: ut.value_and_grad(loss)(x)[0]),
    "aux": lambda: ut.grad(lambda x: loss(ut.grad(lambda y: (y.sum(), y), has_aux=True)(x)[1])),
    "unmapped": lambda: ut.grad(lambda x: ut.vmap(lambda y, _: loss(y), (None, 0))(x, np.ones(2)).mean()),
}


@pytest.mark.parametrize("convert", [np.asarray, ut.asarray])
@pytest.mark.parametrize("name", GRADIENTS)
def test_an_argument_keeps_its_order(name, convert):
    gradient = GRADIENTS[name]()
    for order in "FFFCCCF":  # `jit` replays the later calls
        x = MATRIX.copy(order)
        assert_allclose(gradient(convert(x)), slope(x))


def test_an_example_has_the_order_of_its_slice(mode):
    for batch in np.stack([MATRIX, -MATRIX]), np.asfortranarray([MATRIX, -MATRIX]):
        assert_allclose(ut.vmap(loss)(batch), list(map(loss, batch)))
        assert_allclose(ut.vmap(ut.grad(loss))(batch), [slope(x.copy("K")) for x in batch])
        assert ut.vmap(doubled)(batch)[0].strides == doubled(batch[0]).strides


def test_a_result_leaves_in_its_order():
    step = ut.jit(lambda x: x.T * 2)
    for _ in range(3):
        assert step(MATRIX).strides == step(ut.asarray(MATRIX)).strides == (MATRIX.T * 2).strides
    assert np.asarray(ut.asarray(MATRIX).T * 2).strides == (MATRIX.T * 2).strides
    assert ut.vmap(doubled, out_axes=1)(MATRIX).strides == np.stack(list(map(doubled, MATRIX)), 1).strides


def test_a_large_operand_on_loan_keeps_its_order():
    large = np.ones((400, 400), order="F")

    def total(s):
        assert np.isfortran(s * large)
        return np.sum(s * large)

    assert ut.grad(total)(1.0) == large.size


SPACED = {
    "every other column": lambda a: a[0, :, ::2],
    "first columns": lambda a: a[0, :, :3],
    "first of wide rows": lambda a: a[:, 0, :4],
    "every other row": lambda a: a[:, ::2],
    "one column": lambda a: a[0, :, 1],
    "reversed": lambda a: a[0, ::-1, ::-1],
    "reversed rows": lambda a: a[0, ::-1],
    "transposed": lambda a: a[0, :, ::2].T,
    "broadcast": lambda a: np.broadcast_to(a[0, 0], (3, 6)),
    "broadcast number": lambda a: np.broadcast_to(a[0, 0, 1], (3, 2)),
    "dense": lambda a: a.transpose(1, 0, 2),
}
FLATTENINGS = [
    *(lambda x, order=order: x.ravel(order) for order in "CFAK"),
    *(lambda x, order=order: x.reshape(-1, order=order) for order in "CFA"),
    lambda x: x[..., ::2].reshape(-1),
    lambda x: x[::-1].ravel(),
]


def block(dtype=float):
    return np.arange(1, 49, dtype=dtype).reshape(2, 4, 6)


@pytest.mark.parametrize("dtype", [float, np.int16])
@pytest.mark.parametrize("convert", [np.asarray, ut.asarray])
@pytest.mark.parametrize("name", SPACED)
def test_an_argument_keeps_its_gaps(name, convert, dtype):
    expected = SPACED[name](block())

    def total(x):
        assert x.strides == expected.strides
        assert (x * 2).strides == (expected * 2).strides
        for flattened in FLATTENINGS:
            assert np.shares_memory(flattened(x), x) == np.shares_memory(flattened(expected), expected)
            assert flattened(x).tolist() == flattened(expected).tolist()
        return np.sum(x * x)

    assert_allclose(ut.grad(total)(SPACED[name](convert(block(dtype)))), 2 * expected)


@pytest.mark.parametrize("name", [name for name in SPACED if "broadcast" not in name])
def test_a_write_reaches_an_argument_with_gaps_as_in_numpy(name, mode):
    def total(x):
        x.ravel()[0] *= 2
        x.reshape(-1)[1] *= 3
        x[-1] *= 5
        turned = x
        for _ in range(20):  # enough for its lenses to be merged
            turned = turned[::-1].T
        turned.reshape(-1)[2] *= 7
        turned.ravel()[3] *= 11
        turned += turned
        return np.sum(x)

    factors = SPACED[name](np.ones(block().shape))
    total(factors)
    given = SPACED[name](block())
    for gradient in ut.grad(total), ut.grad(ut.jit(total)), ut.jacobian(total):
        for _ in range(3):
            assert_allclose(gradient(given), factors)
    assert_allclose(ut.jvp(total, (given,), (np.ones(given.shape),))[1], factors.sum())
    assert_allclose(given, SPACED[name](block()))
