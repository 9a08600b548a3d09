"""`vmap` against a Python loop over NumPy."""

import itertools
import math

import numpy as np
import pytest

import undertow as ut
from undertow.arrays.array import apply, wrap
from undertow.autodiff.batching import batch
from undertow.ir import Graph, Kind, Primitive, Type, Var
from undertow.ir.checker import check
from undertow.primitives import elementwise
from undertow.primitives.reductions import summed_to
from undertow.primitives.rules import each
from undertow.primitives.stacks import stacking
from undertow.recording import batches

RANDOM = np.random.default_rng(0)
INDEX = np.array([[2, 0], [1, 2]])


@pytest.fixture(autouse=True)
def interpreted():
    with ut.config(compile="off"):
        yield


def written(a, b, index):
    a = a + 0 * b[0, 0]
    a[index] = b[index] * 2
    return a


# Functions of two matrices of shape (3, 4), at least one for each kind of primitive.
FUNCTIONS = {
    "elementwise": lambda a, b: np.where(a > b, np.exp(a), a * b[0]) + b[1, 2],
    "views": lambda a, b: np.broadcast_to(a.T[::-2, 1], (5, 2)) * b.reshape(6, 2)[1:],
    "join": lambda a, b: np.concatenate([a, b[:, :1], a], axis=1),
    "reductions": lambda a, b: np.max(a, axis=0) * np.prod(b) + np.mean(a * b),
    "matrix_matrix": lambda a, b: a @ b.T,
    "matrix_vector": lambda a, b: a @ b[0],
    "vector_matrix": lambda a, b: a[:, 0] @ b,
    "stack_matrix": lambda a, b: a.reshape(2, 2, 3) @ b,
    "matrix_stack": lambda a, b: a @ b.reshape(3, 4, 1),
    "gather": lambda a, b: a[INDEX] * b[INDEX, INDEX[0]][..., None],
    "window": lambda a, b: written(a, b, np.s_[1:, ::2]),
    "scatter": lambda a, b: written(a, b, INDEX),
    "library": lambda a, b: np.linalg.solve(a[:, :3], np.cumsum(b, axis=0)) * np.linalg.det(b[:, 1:]),
    "computed_index": lambda a, b: np.sort(a, axis=0)[np.argmax(b[:, 0])] * b[np.argsort(a[:, 0])],
    "masked_write": lambda a, b: np.where(a > 0, b, 0) + written(a, b, np.eye(3, 4, dtype=bool)),
}


def looped(function, in_axes, *arguments):
    count = next(x.shape[axis] for x, axis in zip(arguments, in_axes) if axis is not None)
    examples = (
        [x if axis is None else np.take(x, i, axis) for x, axis in zip(arguments, in_axes)] for i in range(count)
    )
    return np.stack([function(*example) for example in examples])


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 2)])
@pytest.mark.parametrize("count", [1, 3])
def test_values_and_gradients_match_a_loop(name, in_axes, count):
    function = FUNCTIONS[name]
    arguments = [RANDOM.normal(size=(3, 4) if axis is None else np.insert([3, 4], axis, count)) for axis in in_axes]
    mapped = ut.vmap(lambda a, b: function(ut.asarray(a), ut.asarray(b)), in_axes)
    np.testing.assert_allclose(mapped(*arguments), looped(function, in_axes, *arguments), rtol=1e-12, atol=1e-14)
    ut.check_grads(mapped, arguments)


def test_all_kinds_in_one_block(mode):
    def function(a, b):
        return sum(np.sum(np.sin(f(a, b))) for f in FUNCTIONS.values())

    a, b = RANDOM.normal(size=(2, 5, 3, 4))
    np.testing.assert_allclose(ut.vmap(function)(a, b), looped(function, (0, 0), a, b))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_examples(name):
    empty, example = np.zeros((0, 3, 4)), np.eye(3, 4)
    assert ut.vmap(FUNCTIONS[name])(empty, empty).shape == (0, *FUNCTIONS[name](example, example).shape)


def test_each_example_has_its_own_index():
    def function(x, table, index):
        x[index] = table[index] * np.array([1.0, 10.0])
        return x * x[index[0]]

    x, table, index = RANDOM.normal(size=(3, 4)), RANDOM.normal(size=4), np.array([[0, 3], [-1, 1], [2, 2]])
    mapped = ut.vmap(lambda x, table, index: function(x, ut.asarray(table), index), (0, None, 0))
    np.testing.assert_allclose(mapped(x, table, index), looped(function, (0, None, 0), x, table, index))
    ut.check_grads(lambda x, table: mapped(x, table, index), (x, table), order=2)
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        mapped(x, table, index + 1)


# Each fails for -1 alone.
FAILING = {
    "factorisation": lambda x: np.linalg.cholesky(np.eye(2) * x),
    "index": lambda x: np.arange(3.0)[(5 * (x < 0)).astype(int)],
    "math": lambda x: math.sqrt(x),
    "division": lambda x: 1 / float(x + 1),
    "check": lambda x: np.average(np.ones(2), weights=np.ones(2) + x),
    "errstate": np.errstate(invalid="raise")(lambda x: np.log(x)),
    "read": lambda x: 1.0 if x > 0 else 1 / 0,
}


@pytest.mark.parametrize("name", FAILING)
def test_one_examples_error_cannot_be_caught_for_all(name):
    def caught(function, x):
        try:
            return np.sum(function(x))
        except Exception:
            return 0.0

    mapped, x = ut.vmap(FAILING[name]), np.array([4.0, -1.0])
    with pytest.raises(ut.BatchingError):
        ut.vmap(caught, (None, 0))(FAILING[name], x)
    if name != "read":  # which fails whatever the values are
        with pytest.raises(ut.BatchingError):
            ut.vmap(caught, (None, 0))(mapped, np.stack([x, abs(x)]))
    assert caught(mapped, x) == 0


def test_an_error_that_all_examples_share_can_be_caught():
    def function(x, matrix):
        try:
            return np.linalg.cholesky(matrix)[0, 0] * x
        except np.linalg.LinAlgError:
            return 2 * np.linalg.solve(np.eye(1), x[None])[0]

    assert ut.vmap(function, (0, None))(np.array([1.0, np.inf]), ut.asarray(-np.eye(2))).tolist() == [2, np.inf]


def test_a_plain_total_can_be_added_to():
    def function(x):
        total = np.zeros(2)
        total += x
        return total

    assert ut.vmap(function)(np.eye(2)).tolist() == [[1, 0], [0, 1]]


def test_the_function_runs_once_on_one_example():
    shapes = []
    ut.vmap(lambda x: shapes.append(x.shape) or x)(np.zeros((5, 2)))
    assert shapes == [(2,)]


def test_containers_axes_and_keywords():
    w, x, shift = RANDOM.normal(size=(3, 2)), RANDOM.normal(size=(2, 4)), np.arange(4.0)

    def function(inputs, label, shift):
        return {label: inputs["w"] @ inputs["x"] + shift, "shared": inputs["w"].sum()}, 7

    mapped = ut.vmap(function, [{"w": None, "x": 1}, None], ({"y": -1, "shared": None}, 0))
    found, seven = mapped({"w": w, "x": x}, "y", shift=shift)
    np.testing.assert_allclose(found["y"], w @ x + shift)
    assert found["shared"] == w.sum()
    assert seven.tolist() == [7] * 4


def test_nested_maps_that_close_over_each_other():
    a, b = RANDOM.normal(size=(3, 2)), RANDOM.normal(size=(4, 2))
    np.testing.assert_allclose(ut.vmap(lambda x: ut.vmap(lambda y: x @ y)(b))(a), a @ b.T)
    np.testing.assert_array_equal(ut.vmap(lambda x: ut.vmap(lambda y: x)(b))(a), np.stack([a] * 4, 1))


def test_a_value_that_is_both_mapped_and_closed_over():
    x = np.array([1.0, 2.0, 4.0])
    np.testing.assert_allclose(ut.grad(lambda x: ut.vmap(lambda y, z: y * z * x.sum())(x, x).sum())(x), 14 * x + 21)


def test_the_border():
    x = np.arange(6.0).reshape(3, 2)

    def function(row, shared):
        row += 1
        shared[0] = 5
        return row, row

    shared = ut.asarray([0.0])
    first, second = ut.vmap(function, (0, None))(x, shared)
    assert isinstance(first, ut.Array) and shared[0] == 0
    first, second = ut.vmap(function, (0, None))(x, [0])
    first[0] = -1
    np.testing.assert_array_equal(second, np.arange(1.0, 7.0).reshape(3, 2))
    np.testing.assert_array_equal(x, second - 1)
    assert not np.shares_memory(ut.vmap(lambda row: row)(x), x)
    assert ut.vmap(lambda: 2.0, axis_size=3)().tolist() == [2.0] * 3


READS = {
    "if": lambda x: x if x[0] > 0 else -x,
    "int": lambda x: int(x[0]),
    "mask": lambda x: x[x > 0],
    "format": lambda x: f"{x[0]:.1f}",
    "integer store": lambda x: np.zeros(2, int).__setitem__(0, x[0]),
    "inner_gradient": lambda x: bool(ut.grad(lambda y: y * x[0])(1.0)),
}


@pytest.mark.parametrize("name", READS)
def test_reading_one_example_raises(name):
    with pytest.raises(ut.BatchingError, match="3 answers"):
        ut.vmap(READS[name])(np.ones((3, 2)))


def test_what_all_examples_share_can_be_read():
    def function(x, scale):
        y, doubled = x + 1, scale * 2
        return y * 10 if doubled > 3 else y

    assert ut.vmap(function, (0, None))(np.arange(2.0), ut.asarray(2.0)).tolist() == [10.0, 20.0]


def test_a_value_that_escapes_cannot_be_used(mode):
    escaped = []
    ut.vmap(lambda x: escaped.append(x * 2) or x)(np.ones(3))
    for use in (lambda x: x, lambda x: x + 1, lambda x: ut.vmap(lambda y: x + y)(np.ones(3))):
        with pytest.raises(ut.BatchingError, match="outside the vmap"):
            np.asarray(use(escaped[0]))


@pytest.mark.parametrize("use", [lambda total: total, lambda total: total + 1])
def test_a_value_that_escapes_cannot_be_differentiated(use):
    def function(x):
        escaped = []
        ut.vmap(lambda y: escaped.append(y * 2) or y)(x)
        return use(escaped[0])

    with pytest.raises(ut.BatchingError, match="outside the vmap"):
        ut.grad(function)(np.ones(3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ut.vmap(np.add)(np.ones(2), np.ones(3)), ValueError, r"one length, got \[2, 3\]"),
        (lambda: ut.vmap(np.sin, axis_size=3)(np.ones(2)), ValueError, "one length"),
        (lambda: ut.vmap(np.sin)(1.0), ValueError, r"axis 0 of a value of shape \(\)"),
        (lambda: ut.vmap(np.sin, None)(np.ones(2)), ValueError, "no argument is mapped"),
        (lambda: ut.vmap(np.sin, (0, 0))(np.ones(2)), ValueError, "outer structure of the arguments"),
        (lambda: ut.vmap(np.sin, 0.5)(np.ones(2)), TypeError, "integers and None"),
        (lambda: ut.vmap(np.sin, out_axes=None)(np.ones(2)), ValueError, "differs between examples"),
        (lambda: ut.vmap(np.sin, out_axes=1)(np.ones(2)), ValueError, "out_axes names axis 1"),
        (lambda: ut.vmap(np.sin)("text"), TypeError, "got str"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


# Neither broadcasts as written: the first sums all that it is given, and the second has a positional axis.
weighted = Primitive(
    "test_weighted",
    Kind.LIBRARY,
    lambda x, y: (x * y.sum(), np.sin(y)),
    lambda x, y: [x, y],
    each(
        lambda g, _, x, y: None if g[0] is None else g[0] * summed_to(y, ()),
        lambda g, _, x, y: sum(
            ([] if g[0] is None else [summed_to(g[0] * x, ())]) + ([] if g[1] is None else [g[1] * elementwise.cos(y)]),
            y * 0,
        ),
    ),
)
rolled = stacking(Primitive("test_rolled", Kind.LIBRARY, lambda x, axis: np.roll(x, 1, axis), lambda x, axis: x))


def weighted_sum(x, y):
    first, second = weighted.apply(x, y)
    return first + second


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
def test_a_library_primitive_is_looped(in_axes, mode):
    arguments = [RANDOM.normal(size=(2,) if axis is None else (3, 2)) for axis in in_axes]
    mapped = ut.vmap(lambda x, y: apply(weighted_sum, x, y), in_axes)
    np.testing.assert_allclose(mapped(*arguments), looped(lambda x, y: x * y.sum() + np.sin(y), in_axes, *arguments))
    ut.check_grads(mapped, arguments, order=2 if mode == "off" else 1)


def test_a_stacking_primitive_is_not():
    x = Var(Type((2, 3), np.dtype(float)))
    graph, batched = batch(Graph.of([x], [], [rolled(x, axis=0)]), [True], 5)
    check(graph)
    assert batched == [True]
    assert [(node.primitive, node.params) for node in graph.nodes] == [(rolled, {"axis": 1})]


def test_for_each_example():
    def at_once(function, *arrays):
        return wrap(batches.for_each_example(function, [x._value for x in arrays])[0])

    a, b = RANDOM.normal(size=(3, 4)), RANDOM.normal(size=(2, 4))
    found = ut.vmap(lambda x: ut.vmap(lambda y: at_once(lambda *v: [np.argmax(v[0] * v[1])], x, y))(b))(a)
    assert found.ravel().tolist() == [np.argmax(x * y) for x, y in itertools.product(a, b)]
    with pytest.raises(ut.BatchingError, match="shape of a result depends"):
        ut.vmap(lambda x: at_once(np.nonzero, x))(np.tri(2))


def test_a_total_over_the_examples_is_nan_and_not_the_last_term():
    total, counts, last = np.zeros(2), np.zeros(2), np.zeros(2)

    def add(x):
        total[:1] += x
        np.add.at(counts, 0, x)
        last[0] = x
        return x

    ut.vmap(add)(np.array([1.0, 2.0]))
    np.testing.assert_array_equal([total, counts, last], [[np.nan, 0], [np.nan, 0], [2, 0]])
