import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from undertow.backends.interpreter import Interpreter
from undertow.ir import Graph, Type, Var
from undertow.ir.checker import check
from undertow.ir.generalise import generalise, named_sizes
from undertow.ir.rewrite import clone, resizer
from undertow.ir.sizes import evaluate, substitute, symbol
from undertow.primitives.reductions import count, reduce_sum
from undertow.primitives.views import joined, reshaped

N, M = symbol("n"), symbol("m")


def graph_of(function, *shapes):
    inputs = [Var(Type(shape, np.dtype(np.float64))) for shape in shapes]
    return Graph.of(inputs, [], [function(*inputs)])


def test_equal_polynomials_have_one_form():
    assert len({(N + M) * (N - M), N * N - M * M}) == 1
    assert N * M == M * N != N + M
    assert type((N + 3) - N) is int and (N + 3) - N == 3


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(-9, 9), min_size=5, max_size=5))
def test_arithmetic_on_symbols_is_arithmetic_on_numbers(numbers):
    a, b, c, n, m = numbers

    def formula(n, m):
        return (a * n + m) * (b - n) * m + c

    assert evaluate(formula(N, M), {"n": n, "m": m}) == formula(n, m)
    assert substitute(formula(N, M), {"n": n}) == formula(n, M)


def test_only_lengths_that_must_be_equal_share_a_symbol():
    graph, sizes = generalise(graph_of(lambda a, b, bias: a @ b + bias, (4, 4), (4, 4), (4,)))
    check(graph)
    (rows, inner), (inner_again, columns), (bias,) = (var.shape for var in graph.inputs)
    assert (inner, columns) == (inner_again, bias)
    assert len({rows, inner, columns}) == 3
    assert graph.outputs[0].shape == (rows, columns)
    assert sizes == (4, 4, 4)


def test_graphs_that_differ_only_in_lengths_become_one():
    def key(*shapes):
        return generalise(graph_of(lambda a, b: a * b, *shapes))[0].key()

    assert key((3, 3), (3,)) == key((8, 2), (2,))
    assert len({key((3, 3), (3,)), key((3, 3), (1,)), key((0, 3), (3,))}) == 3


def test_a_generalised_graph_runs_at_other_sizes():
    def mean_of_both(a, b):
        both = joined([a, b], 0)
        return reshaped(reduce_sum(both, axes=(0,)) / count(both, (0,)), both.shape[1:])

    graph, _ = generalise(graph_of(mean_of_both, (2, 2), (2, 2)))
    _, sizes = generalise(graph_of(mean_of_both, (3, 5), (4, 5)))
    resized = clone(graph, resizer(named_sizes(sizes)))
    check(resized)
    rows = np.random.default_rng(0).random((7, 5))
    assert_allclose(Interpreter(resized)([rows[:3].copy(), rows[3:].copy()], [])[0], rows.mean(axis=0))
