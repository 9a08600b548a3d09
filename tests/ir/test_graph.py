import numpy as np
import pytest

from undertow.ir import Graph, Kind, Node, Primitive, Source, Type, Var, located
from undertow.ir.checker import MalformedGraphError, check
from undertow.ir.printer import show
from undertow.ir.rewrite import clone
from undertow.primitives.elementwise import exp, tanh
from undertow.primitives.reductions import reduce_sum

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def variable(*shape, dtype=FLOAT64):
    return Var(Type(shape, dtype))


def graph_of(function, shape=(2, 3), dtype=FLOAT64):
    x, y = variable(*shape, dtype=dtype), variable(*shape, dtype=dtype)
    return Graph.of([x, y], [], [function(x, y)])


def names(graph):
    return [node.primitive.name for node in graph.nodes]


def test_a_graph_has_the_nodes_that_its_outputs_need_in_order():
    x = variable(3)
    first, unused, second = exp(x), -x, tanh(x)
    graph = Graph.of([x], [], [second + first, unused])
    assert names(graph) == ["exp", "negative", "tanh", "add"]
    assert names(graph.with_outputs(graph.outputs[:1])) == ["exp", "tanh", "add"]


def test_a_long_chain_needs_no_recursion():
    x = y = variable(3)
    for _ in range(5000):
        y = -y
    graph = clone(Graph.of([x], [], [y]))
    check(graph)
    assert len(graph.nodes) == 5000


def test_the_printer():
    x, rate = variable(2, 3), variable()
    with located(Source("model.py", 7)):
        scaled = x * rate
    graph = Graph.of([x], [rate], [reduce_sum(scaled, axes=(1,)), x])
    assert show(graph).splitlines() == [
        "graph(%0: float64[2, 3]; %1: float64[]):",
        "  %2: float64[2, 3] = multiply(%0, %1)",
        "  %3: float64[2, 1] = sum(%2, axes=(1,))",
        "  return %3, %0",
    ]
    assert show(clone(graph), sources=True).splitlines()[1].endswith("multiply(%0, %1)  # model.py:7")


def test_users_are_listed_once_for_each_use():
    x, unused = variable(3), variable(3)
    square = x * x
    total = square + x
    assert Graph.of([x, unused], [], [total]).users() == {
        x: [square.node, square.node, total.node],
        unused: [],
        square: [total.node],
        total: [],
    }


def test_the_key_ignores_identity_and_source_lines():
    first = graph_of(lambda x, y: x * np.nan + y)
    with located(Source("model.py", 7)):
        second = graph_of(lambda x, y: x * np.nan + y)
    assert len({first.key(), second.key(), clone(first).key()}) == 1


def test_the_key_tells_every_other_difference():
    x, y = variable(), variable()
    graphs = [
        *map(graph_of, (lambda x, y: x - y, lambda x, y: y - x, lambda x, y: x - x, lambda x, y: x + y)),
        *map(graph_of, (lambda x, y: x * 0.0, lambda x, y: x * -0.0, lambda x, y: x, lambda x, y: y)),
        graph_of(lambda x, y: x - y, shape=(3, 2)),
        graph_of(lambda x, y: x - y, dtype=FLOAT32),
        graph_of(lambda x, y: reduce_sum(x, axes=(0,)), shape=(1, 1)),
        graph_of(lambda x, y: reduce_sum(x, axes=(1,)), shape=(1, 1)),
        Graph.of([x, y], [], [x - y]),
        Graph.of([x], [y], [x - y]),
    ]
    assert len({graph.key() for graph in graphs}) == len(graphs)


def test_the_checker_rejects_each_broken_invariant():
    x, stray = variable(3), variable(3)
    first = exp(x)
    second = tanh(first)
    mistyped = Node(exp, (x,), {}, [Type((3,), FLOAT32)])
    check(Graph((x,), (), (first.node, second.node), (second,)))
    for message, graph in {
        "defined twice": Graph((x,), (), (first.node, first.node), (first,)),
        "not defined before": Graph((x,), (), (second.node, first.node), (second,)),
        "output is not defined": Graph((x,), (), (), (stray,)),
        "scalar input has a shape": Graph((), (x,), (), ()),
        "its rule gives": Graph((x,), (), (mistyped,), ()),
    }.items():
        with pytest.raises(MalformedGraphError, match=message):
            check(graph)


def test_a_primitive_is_declared_once():
    with pytest.raises(ValueError, match="declared already"):
        Primitive("exp", Kind.ELEMENTWISE, np.exp, lambda x: x)


def test_a_variable_cannot_steer_python():
    with pytest.raises(TypeError, match="where"):
        bool(variable() > 0)
