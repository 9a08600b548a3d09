"""Rule 1: NumPy is the specification, except at the border."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut

DTYPES = [np.bool_, np.uint8, np.int32, np.int64, np.float32, np.float64]
GRID = np.arange(12.0).reshape(3, 4)


def assert_same(found, expected):
    assert isinstance(found, ut.Array)
    assert (found.shape, found.dtype) == (np.shape(expected), expected.dtype)
    assert_allclose(np.asarray(found), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_promotion_is_numpy_2s(dtype):
    def results(x):
        weak, strong = [True, 3, 2.5], [np.int8(3), np.float32(2.5), np.float64(2.5), np.array(2.5)]
        others = [*weak, *strong, *(np.ones(3, other) for other in DTYPES)]
        return [y for other in others for y in (x + other, other * x, x / other, x < other, np.where(x > 1, x, other))]

    x = np.array([1, 2, 5], dtype)
    with ut.config(compile="off"):
        for found, expected in zip(results(ut.asarray(x)), results(x), strict=True):
            assert_same(found, expected)


def views_alias(x):
    row, column, flat, turned = x[1], x[:, 2], x.reshape(-1), x.T
    row += 10
    column[::2] = -1
    flat[::5] *= 2
    turned[0] = turned[3]
    return x, row, column, flat, turned


def copies_do_not_alias(x):
    picked, flat, same, scalar = x[[0, 1]], x.T.reshape(-1), x.copy(), x[0, 1]
    picked += 1
    flat += 2
    scalar += 3
    x *= 2
    return x, picked, flat, same, scalar


def in_place_keeps_identity_and_dtype(x):
    y = alias = x.astype(np.float32)
    y += x
    y **= 2
    assert y is alias
    return (alias,)


def overlapping_assignments(x):
    x[1:] = x[:-1]
    x[:, ::-1] += x
    x[0], x[1] = x[1], x[0]
    return (x,)


def results_are_fixed_when_computed(x):
    before, total = x * 1, x.sum()
    x[...] = 0
    return before, total, x


def out_writes_through_a_view(x):
    row = x[0]
    assert np.multiply(x[1], x[2], out=row) is row
    return x, row


def repeated_indices(x):
    x[[0, 0, 2], [1, 1, 3]] = np.array([5.0, 6.0, 7.0])
    x[[1, 1]] += 1
    np.add.at(x, ([2, 2], [0, 0]), 1.0)
    x[x > 8] = 0.5
    return (x,)


@pytest.mark.parametrize(
    "program",
    [
        views_alias,
        copies_do_not_alias,
        in_place_keeps_identity_and_dtype,
        overlapping_assignments,
        results_are_fixed_when_computed,
        out_writes_through_a_view,
        repeated_indices,
    ],
)
def test_views_and_writes(program, mode):
    for found, expected in zip(program(ut.asarray(GRID)), program(GRID.copy()), strict=True):
        assert_same(found, expected)


def test_in_place_operators_refuse_what_numpy_refuses():
    x = ut.asarray([1, 2, 3])
    with pytest.raises(TypeError, match="same_kind"):
        x += 0.5
    with pytest.raises(ValueError, match="non-broadcastable"):
        x += np.ones((2, 3), int)
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(x, (2, 3))[0] = 1
    assert_array_equal(x, [1, 2, 3])


def test_asarray_copies(mode):
    source = np.ones(3)
    x = ut.asarray(source)
    source[0] = 5
    x[1] = 7
    assert_array_equal(x, [1, 7, 1])
    assert_array_equal(source, [5, 1, 1])


def test_converting_gives_a_read_only_snapshot(mode):
    x = ut.asarray(GRID) * 2
    snapshot = np.asarray(x)
    with pytest.raises(ValueError, match="read-only"):
        snapshot[0] = 1
    x[0] = -1
    x += 1
    assert_array_equal(x[0], 0)
    assert_array_equal(snapshot, GRID * 2)


def test_np_array_gives_a_writable_copy():
    x = ut.asarray(GRID)
    np.array(x)[...] = 0
    assert_array_equal(x, GRID)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_pickles_are_independent(duplicate):
    x = ut.asarray(GRID) + 1
    other = duplicate(x[1:])
    other[0] = 0
    assert_same(x, GRID + 1)
    assert_array_equal(other, [[0, 0, 0, 0], GRID[2] + 1])


@pytest.mark.parametrize("convert", [np.array, ut.asarray])
@pytest.mark.parametrize("size", [4, 200_000])
def test_a_transform_never_writes_into_its_arguments(convert, size, mode):
    def loss(x):
        x *= 3
        x[0] = 0
        return np.sum(x)

    x = convert(np.ones(size))
    assert_array_equal(ut.grad(loss)(x), [0] + [3] * (size - 1))
    assert_array_equal(x, 1)


@pytest.mark.parametrize("size", [4, 200_000])
def test_returned_ndarrays_are_writable_and_share_nothing(size, mode):
    def loss(a, b):
        doubled = a + a
        return np.sum(a + b), (a, doubled, doubled, doubled[1:])

    def call():
        gradients, aux = ut.grad(loss, (0, 1), has_aux=True)(x, x)
        return [*gradients, *aux]

    x = np.ones(size)
    arrays = [x, *call(), *call()]
    for number, array in enumerate(arrays):
        assert type(array) is np.ndarray
        array[...] = number
    for number, array in enumerate(arrays):
        assert_array_equal(array, number)
    x[...] = 1
    assert [array[0] for array in call()] == [1, 1, 1, 2, 2, 2]


def test_writing_to_a_result_or_a_cotangent_does_not_change_a_pullback(mode):
    result, pullback = ut.vjp(lambda x: (np.exp(x), x), np.zeros(3))
    result[0][...] = 9
    cotangent = np.ones(3)
    (first,) = pullback((cotangent, cotangent))
    cotangent[...] = 5
    assert_array_equal(first, 2)
    first[...] = 7
    assert_array_equal(pullback((np.ones(3), np.zeros(3)))[0], 1)


@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, lambda x: x[::-1, ::2], lambda x: x.astype(">f8"), lambda x: np.broadcast_to(x[1], x.shape)],
)
def test_any_layout_is_accepted(layout, mode):
    x = layout(GRID)
    assert_allclose(ut.grad(lambda y: np.sum(y * y * x))(x), 2 * x * x)


def test_computed_results_have_numpys_strides():
    result = ut.asarray(GRID).T * 2
    assert result.strides == np.asarray(result).strides == (GRID.T * 2).strides
