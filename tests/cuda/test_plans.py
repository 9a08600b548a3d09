"""Placement, kernels and launch plans, as data. Running them is for `make check-cuda`."""

import random

import numpy as np
import pytest

from undertow.backends.cuda import arithmetic
from undertow.backends.cuda.grouping import Kernel
from undertow.backends.cuda.pipeline import lowered
from undertow.backends.cuda.plans import Chain, Gemm, plan_for
from undertow.backends.interpreter import Interpreter
from undertow.compiler.loops import Origin
from undertow.compiler.placement import DEVICES, Move, Stage, place
from undertow.ir import Graph, Type, Var
from undertow.ir.sizes import symbol
from undertow.primitives import elementwise as e
from undertow.primitives import views
from undertow.primitives.contraction import swapped
from undertow.primitives.ordering import sort
from undertow.primitives.reductions import reduce_max, reduce_sum

SINGLE = np.dtype(np.float32)


def graph_of(function, *shapes):
    inputs = [Var(Type(shape, SINGLE)) for shape in shapes]
    outputs = function(*inputs)
    return Graph.of(inputs, (), outputs if isinstance(outputs, list) else [outputs])


def outline(function, inputs, outputs):
    """The steps in words, once it has been seen that, interpreted, they give what the whole graph does."""
    graph = graph_of(function, *[(6,)] * len(inputs))
    placement = place(graph, inputs, outputs, arithmetic.obstacle)
    arrays = list(np.random.default_rng(0).standard_normal((len(inputs), 6), SINGLE))
    registers, words = dict(enumerate(zip(inputs, arrays))), []
    for step in placement.constants + placement.steps:
        devices, given = [registers[n][0] for n in step.operands], [registers[n][1].copy() for n in step.operands]
        if isinstance(step, Move):
            assert devices != [step.transfer.to]
            registers[step.results[0]] = step.transfer.to, given[0]
            words.append(str(step.transfer))
        else:
            assert isinstance(step, Stage) and set(devices) <= {step.device}
            registers.update((n, (step.device, x)) for n, x in zip(step.results, Interpreter(step.graph)(given, [])))
            words.append(f"{step.device}: " + " ".join(node.primitive.name for node in step.graph.nodes))
    for register, device, expected in zip(placement.outputs, outputs, Interpreter(graph)(arrays, []), strict=True):
        assert registers[register][0] == device
        np.testing.assert_array_equal(registers[register][1], expected)
    return words


def test_a_primitive_with_no_kernel_runs_between_kernels():
    assert outline(lambda x: e.tanh(sort(e.exp(x))) + e.sin(x), ["cuda"], ["cuda"]) == [
        "cuda: exp sin",
        "float32[6] to cpu: sort has no GPU kernel",
        "cpu: sort",
        "float32[6] to cuda: the result of sort, which ran on the host",
        "cuda: tanh add",
    ]


def test_an_operand_moves_once_and_a_result_goes_where_it_belongs():
    assert outline(lambda x, y: [x * y, e.exp(y) + x], ["cuda", "cpu"], ["cuda", "cpu"]) == [
        "float32[6] to cuda: an operand that is on the host",
        "cuda: multiply exp add",
        "float32[6] to cpu: a result that belongs on the host",
    ]


def test_work_for_the_host_alone_stays_there():
    assert outline(lambda x, y: [e.exp(x) * 2, e.sin(y) * 2], ["cuda", "cpu"], ["cuda", "cpu"]) == [
        "cpu: sin constant multiply",
        "cuda: exp constant multiply",
    ]


def test_nothing_goes_back_and_forth_between_two_calls_on_the_host():
    assert "cpu: sort negative sort" in outline(lambda x: sort(-sort(x)), ["cuda"], ["cuda"])


def test_a_batch_is_selected_before_it_moves_and_a_seed_is_broadcast_after():
    def function(data, seed):
        return views.narrowed(data, 0, 2, 3) * views.broadcasted(views.reshaped(seed, (6, 1)), (6, 3))

    words = outline(function, ["cpu", "cpu"], ["cuda"])
    assert words[1:] == [
        "cpu: size slice",
        "float32[3] to cuda: the result of slice, which ran on the host",
        "cuda: reshape broadcast multiply",
    ]


def test_what_is_moved_by_hand_is_computed_on_the_gpu():
    assert "cuda: identity exp" in outline(lambda x: e.exp(e.identity(x)), ["cpu"], ["cpu"])


def test_an_array_made_from_nothing_is_made_where_it_belongs():
    words = outline(lambda x: [views.full((6,), 1, SINGLE)] * 2 + [x], ["cuda"], ["cuda", "cpu", "cuda"])
    assert words == ["cpu: constant broadcast", "cuda: constant broadcast"]


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_on_any_devices_gives_what_the_interpreter_does(seed):
    choice = random.Random(seed).choice
    moves = [sort, e.sin, e.identity, e.add, e.multiply, lambda x: views.narrowed(x, 0, 5, 6, -1)]

    def function(*pool):
        for _ in range(12):
            move = choice([*moves, lambda x: views.full((6,), 2, SINGLE)])
            pool = (*pool, move(*(choice(pool) for _ in range(1 + (move in (e.add, e.multiply))))))
        return [choice(pool) for _ in range(4)]

    assert outline(function, *([choice(DEVICES) for _ in range(count)] for count in (3, 4)))


def planned(function, *shapes, **sizes):
    graph = graph_of(function, *shapes)
    made = lowered(graph, dict.fromkeys(sizes, 4096))
    return [step.tasks for step in made.steps if isinstance(step, Kernel)], plan_for(graph, made, sizes)


def softmax(x):
    weights = e.exp(x - reduce_max(x, axes=(1,)))
    return weights / reduce_sum(weights, axes=(1,))


@pytest.mark.parametrize(("rows", "blocks"), [(4096, 1024), (301, 76)])
def test_softmax_is_one_kernel_with_its_rows_in_shared_memory(rows, blocks):
    ((task,),), plan = planned(softmax, (symbol("s0"), 512), s0=rows)
    assert (task.each, len(task.shared), [loop.waits for loop in task.loops]) == (4, 3, [False, True, True])
    assert [call.blocks for call in plan.steps[0].calls] == [blocks] and plan.sizes == (rows,)


def test_a_split_sum_is_cleared_added_to_atomically_and_rounded():
    kernels, plan = planned(lambda x: reduce_sum(x * x, axes=(0,)), (1 << 20,))
    assert [[loop.is_atomic for loop in task.loops] for (task,) in kernels] == [[False], [True], [False]]
    (chain,) = plan.steps
    assert [call.blocks for call in chain.calls] == [1, 512, 1]


def test_small_steps_share_a_block_and_independent_ones_a_kernel():
    kernels, _ = planned(lambda x, w, y: [e.tanh(e.tanh(x @ w) @ w), e.exp(y)], (1, 32), (32, 32), (100_000,))
    assert [[len(task.loops) for task in tasks] for tasks in kernels] in ([[4, 1]], [[1, 4]])


def test_a_large_product_goes_to_cublas_as_it_lies():
    _, plan = planned(lambda a, b, c: c + a @ swapped(b), (200, 300), (100, 300), (200, 100))
    (gemm,) = plan.steps
    assert (gemm.batch, gemm.rows, gemm.columns, gemm.inner, gemm.onto) == (1, 200, 100, 300, True)
    assert [(x.is_turned, x.leading) for x in (gemm.a, gemm.b, gemm.c)] == [(False, 300), (True, 300), (False, 100)]
    assert [(result.origin, result.source) for result in plan.results] == [(Origin.UPDATED, 2)]


def test_an_operand_that_cublas_cannot_read_is_copied_first():
    _, plan = planned(lambda a, b: views.narrowed(a, 0, 199, 200, -1) @ b, (200, 300), (300, 100))
    assert list(map(type, plan.steps)) == [Chain, Gemm] and plan.arena_bytes == 200 * 300 * 4
