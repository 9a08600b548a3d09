"""What the passes make of a graph. That the results are right is for `tests/fuzz` and the operation table."""

import numpy as np
import pytest

import undertow as ut
from graphs import every_step, graphs_of, scheduled
from undertow.compiler.loops import HostCall, Nest, Origin, Parallel, Product
from undertow.compiler.simplify import simplify
from undertow.ir.checker import check

MATRIX = np.ones((40, 24))


def kinds(schedule):
    return [type(step) for step in every_step(schedule)]


def test_a_repeated_expression_is_computed_once():
    (graph,) = graphs_of(lambda x: np.log(x) * np.log(x) + np.log(x), MATRIX)
    simpler = simplify(graph)
    check(simpler)
    assert [node.primitive.name for node in simpler.nodes] == ["log", "multiply", "add"]


def test_views_broadcasts_and_a_sum_make_one_nest_with_no_temporary():
    schedule = scheduled(lambda x, v: np.sum(np.exp(x.T[::2] * v + 1.5), axis=1), MATRIX, np.ones(40))
    assert kinds(schedule) == [Nest]
    assert schedule.arena_bytes == 0


def test_a_value_with_two_readers_stays_in_a_register():
    def both(x):
        h = np.tanh(x)
        return h * h + x, np.sum(h)

    schedule = scheduled(both, MATRIX)
    assert kinds(schedule) == [Nest]
    assert schedule.arena_bytes == 0


def test_a_skinny_product_fuses_and_a_square_one_does_not():
    assert kinds(scheduled(lambda w, x: w @ (x * 2.0), MATRIX, np.ones(24))) == [Nest]
    assert kinds(scheduled(lambda w: w.T @ w, MATRIX)) == [Product]


def test_a_sum_of_products_accumulates():
    schedule = scheduled(lambda a, b: a.T @ a + b.T @ b, MATRIX, MATRIX)
    assert [step.onto for step in schedule.steps] == [False, True]


def test_a_primitive_without_code_runs_between_kernels():
    assert kinds(scheduled(lambda x: np.exp(np.sort(x * 2.0)), MATRIX)) == [Nest, HostCall, Nest]


def test_softmax_needs_memory_for_a_few_rows_only():
    def softmax(x):
        weights = np.exp(x - x.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    x = np.ones((20_000, 100))
    schedule = scheduled(softmax, x)
    assert [type(step) for step in schedule.steps] == [Parallel]
    assert schedule.arena_bytes < x.nbytes / 50


def test_a_likelihood_and_its_gradient_pass_over_the_data_once():
    def loss(w, x, y):
        logits = x @ w
        return np.mean(np.logaddexp(0, logits) - y * logits)

    x = np.ones((100_000, 8))
    schedule = scheduled(ut.value_and_grad(loss), np.ones(8), x, np.ones(len(x)))
    assert sum(isinstance(step, Parallel) for step in schedule.steps) == 1
    assert schedule.arena_bytes < x.nbytes / 50


def test_a_stencil_and_its_adjoint_store_no_padded_copy():
    def laplacian(u):
        padded = np.concatenate([u[-1:], u, u[:1]])
        return padded[2:] + padded[:-2] - 2.0 * u

    u = np.ones((100, 100))
    assert scheduled(laplacian, u).arena_bytes == 0
    assert scheduled(lambda u, g: ut.vjp(laplacian, u)[1](g), u, u).arena_bytes == 0


def test_temporaries_that_are_never_live_together_share_memory():
    def chain(x):
        x = np.tanh(np.tanh(x @ x) @ x)
        x = np.tanh(np.tanh(x @ x) @ x)
        return np.sum(x)

    x = np.ones((32, 32))
    assert scheduled(chain, x).arena_bytes <= 3 * x.nbytes


def test_a_row_write_touches_a_row_though_the_old_table_is_read_afterwards():
    def replace_row(table, row):
        old = table.copy()
        table[5] = row
        return table, old[7] * 2.0

    schedule = scheduled(replace_row, np.ones((1000, 24)), np.ones(24))
    assert schedule.outputs[0].origin is Origin.UPDATED
    assert all(step.shape == (24,) for step in schedule.steps)


def test_a_result_may_take_the_place_of_the_input_that_it_is_made_from():
    assert scheduled(lambda x: x * 2.0 + 1.0, MATRIX).outputs[0].origin is Origin.REUSED
    assert scheduled(lambda x: x[::-1] + 1.0, MATRIX).outputs[0].origin is Origin.NEW


def test_the_gradient_of_a_row_that_is_read_very_often_is_summed_accurately(mode):
    weight = np.float32(0.1)
    for count in 3, 5, 1 << 18, 7:  # by the third, the length is an argument of the code
        rows = np.zeros(count, int)
        gradient = ut.grad(lambda x, rows: np.sum(x[rows] * weight))(np.ones((40, 2), np.float32), rows)
        np.testing.assert_allclose(gradient[0], [float(weight) * count] * 2, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_the_gradient_of_one_busy_row_among_many_is_summed_accurately(dtype, mode):
    rows, weight = np.zeros(200_000, int), np.float32(0.1)
    gradient = ut.grad(lambda x: np.sum(x[rows].real * weight))(np.ones(100_000, dtype))
    np.testing.assert_allclose(gradient[0], float(weight) * len(rows), rtol=1e-6)


def test_the_result_of_a_matrix_vector_product_is_saved_and_not_computed_again():
    _, backward = graphs_of(ut.value_and_grad(lambda v: np.sum(np.sin(MATRIX @ v))), np.ones(24))
    assert [node.primitive.name for node in backward.nodes].count("sparing_matmul") == 1


def test_an_update_from_many_large_parts_is_made_in_place_with_no_joined_copy():
    def step(flat, moment, *parts):
        joined = np.concatenate(parts)
        moment = 0.9 * moment + joined
        return flat - 0.1 * moment / (joined * joined + 1.0), moment

    parts = [np.ones(20_000 + 1000 * (position % 3)) for position in range(40)]
    schedule = scheduled(step, *[np.concatenate(parts)] * 2, *parts)
    assert [output.origin for output in schedule.outputs] == [Origin.REUSED] * 2
    assert (len(every_step(schedule)), schedule.arena_bytes) == (len(parts), 0)


def test_scaling_a_window_in_place_needs_no_temporary():
    def scale(x):
        x[:5] *= 2.0
        return x

    assert scheduled(scale, MATRIX).arena_bytes == 0


def test_complex_arithmetic_needs_no_call_to_numpy():
    z = MATRIX * (1 + 2j)
    assert set(kinds(scheduled(lambda z: np.sum((z * z[::-1].conj() + 1j).T, axis=0), z))) == {Nest}


def test_the_gradient_of_a_transposed_weight_is_written_by_the_product():
    *_, backward = graphs_of(ut.grad(lambda w: np.sum(np.tanh(MATRIX @ w.T))), MATRIX)
    assert simplify(backward).outputs[0].node.primitive.name == "sparing_matmul"
