"""What a backward graph holds, and what a forward run saves for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from undertow.autodiff.expand import Port, Tracking, expand
from undertow.autodiff.saving import choose_saved
from undertow.backends.interpreter import Interpreter
from undertow.ir import Graph, Source, Type, Var, located
from undertow.ir.checker import check
from undertow.ir.generalise import generalise
from undertow.ir.sizes import Size
from undertow.primitives.elementwise import exp, floor, sin, stop_gradient, tanh
from undertow.primitives.reductions import count, reduce_sum
from undertow.primitives.views import narrowed, reshaped


def variables(*shapes):
    return [Var(Type(shape, np.dtype(np.float64))) for shape in shapes]


def tracking(positions):
    return Tracking(positions, dict.fromkeys(positions, 0))


def saved_for(graph, positions):
    return choose_saved(graph, tracking(positions))


def backward_of(graph, tracked, seeded, carrying=()):
    backward = expand(graph, tracking(tracked), saved_for(graph, tracked), [*map(Port, seeded)], carrying)
    check(backward.graph)
    return backward


def names(backward):
    return [node.primitive.name for node in backward.graph.nodes]


def run(graph, tracked, arrays, seeds, carried=None):
    """The cotangents, from just the saved values. `seeds` and `carried` are dicts by position."""
    carried = carried or {}
    values = dict(zip(graph.inputs + graph.outputs, arrays + Interpreter(graph)(list(arrays), [])))
    backward = backward_of(graph, tracked, list(seeds), list(carried))
    saved = [values[var] for var in saved_for(graph, tracked)]
    offered = [*saved, *seeds.values(), *map(carried.get, range(len(tracked)))]
    return Interpreter(backward.graph)([offered[pick] for pick in backward.picks], [])


def test_cotangents_are_summed_over_uses_and_broadcasts():
    x, y = variables((2, 3), (3,))
    graph = Graph.of([x, y], [], [sin(x * y) + y])
    rng = np.random.default_rng(0)
    a, b, seed, earlier = rng.random((2, 3)), rng.random(3), rng.random((2, 3)), rng.random(3)
    for_x, for_y = run(graph, [0, 1], [a, b], {0: seed}, {1: earlier})
    assert_allclose(for_x, seed * np.cos(a * b) * b)
    assert_allclose(for_y, earlier + np.sum(seed * (np.cos(a * b) * a + 1), axis=0))


def test_an_output_with_no_cotangent_costs_nothing():
    x, y = variables((3,), (3,))
    backward = backward_of(Graph.of([x, y], [], [-x, sin(x) * exp(y)]), tracked=[0, 1], seeded=[0])
    assert names(backward) == ["negative"]
    assert backward.reaches == (0,)
    assert len(backward.graph.inputs) == 1


@pytest.mark.parametrize("constant", [stop_gradient, floor])
def test_a_zero_cotangent_is_never_built(constant):
    (x,) = variables((3,))
    graph = Graph.of([x], [], [exp(constant(sin(x)))])
    backward = backward_of(graph, tracked=[0], seeded=[0])
    assert (backward.reaches, backward.graph.nodes, saved_for(graph, [0])) == ((), (), [])


def test_an_untracked_input_costs_nothing():
    w, x = variables((4, 3), (3, 2))
    graph = Graph.of([w, x], [], [w @ x])
    assert names(backward_of(graph, tracked=[0], seeded=[0])).count("sparing_matmul") == 1
    assert names(backward_of(graph, tracked=[0, 1], seeded=[0])).count("sparing_matmul") == 2


def test_constants_that_no_rule_reads_go():
    x, offset = variables((3,), (3,))
    backward = backward_of(Graph.of([x, offset], [], [(x + offset * 5.0 + 7.0) * 2.0]), tracked=[0], seeded=[0])
    assert [node.params["value"] for node in backward.graph.nodes if "value" in node.params] == [2.0]
    assert len(backward.graph.inputs) == 1


def test_the_gradient_of_a_row_is_added_to_the_total_so_far():
    (table,) = variables((1000, 3))
    backward = backward_of(Graph.of([table], [], [narrowed(table, 0, 5, 1)]), tracked=[0], seeded=[0], carrying=[0])
    assert [node.primitive.name for node in backward.graph.nodes if node.result.shape == table.shape] == ["update_add"]


def test_no_rule_builds_in_a_length():
    (x,) = variables((7, 5))
    graph, _ = generalise(Graph.of([x], [], [reduce_sum(x, axes=(0,)) / count(x, (0,))]))
    backward = backward_of(graph, tracked=[0], seeded=[0]).graph
    assert all(dim == 1 or isinstance(dim, Size) for var in backward.variables() for dim in var.shape)
    assert all(node.params.get("value", 1) == 1 for node in backward.nodes)


def test_backward_nodes_keep_the_line_of_their_forward_node():
    (x,) = variables((3,))
    with located(Source("model.py", 7)):
        y = sin(x)
    backward = backward_of(Graph.of([x], [], [y]), tracked=[0], seeded=[0])
    assert {node.source for node in backward.graph.nodes} == {Source("model.py", 7)}


def test_only_what_rules_read_is_saved():
    w, x, bias = variables((4, 3), (3, 2), (4, 2))
    product = w @ x
    shifted = product + bias
    result = tanh(shifted)
    graph = Graph.of([w, x, bias], [], [product, shifted, result])
    assert set(saved_for(graph, [0])) == {x, result}
    assert set(saved_for(graph, [1])) == {w, result}
    assert set(saved_for(graph, [2])) == {result}


def test_a_cheap_value_is_computed_again_instead_of_saved():
    x, y = variables((3,), (3,))
    product = x * y
    assert set(saved_for(Graph.of([x, y], [], [product, sin(product)]), [0, 1])) == {x, y}


def test_a_row_is_saved_and_not_its_table():
    (table,) = variables((1000, 3))
    row = reshaped(narrowed(table, 0, 5, 1), (3,))
    assert saved_for(Graph.of([table], [], [row, sin(row)]), [0]) == [row]


def test_a_broadcast_is_saved_as_its_smaller_operands():
    column, row = variables((100, 1), (1, 100))
    apart = column - row
    assert set(saved_for(Graph.of([column, row], [], [apart, apart * apart]), [0, 1])) == {column, row}
