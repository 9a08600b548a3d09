"""A batch of right-hand sides shares one factorisation, and a convolution keeps the method that was asked for."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg as sl
from numpy.testing import assert_allclose
from scipy import signal

import undertow as ut
from undertow.autodiff import batching
from undertow.ir import Kind
from undertow.recording import batches

RANDOM = np.random.default_rng(0)
N = 7
A = RANDOM.normal(size=(N, N)) + N * np.eye(N)
TALL = RANDOM.normal(size=(N, 4))

SOLVERS = {
    "solve": (np.linalg.solve, A),
    "solve of a stack": (lambda a, b: np.linalg.solve(a, np.stack([b, 2 * b], 1)), np.stack([A, A.T])),
    "lstsq": (lambda a, b: np.linalg.lstsq(a, b)[0], TALL),
    "scipy solve": (sl.solve, A),
    "scipy lstsq": (lambda a, b: sl.lstsq(a, b)[0], TALL),
    "solve_triangular": (sl.solve_triangular, A),
    "cho_solve": (lambda a, b: sl.cho_solve((a, True), b), A),
    "lu_solve": (lambda a, b: sl.lu_solve((a, np.arange(N)[::-1].clip(np.arange(N))), b), A),
    "solve_banded": (lambda a, b: sl.solve_banded((1, 1), a, b), RANDOM.normal(size=(3, N)) + np.c_[[0, 5, 0]]),
}


@pytest.fixture(autouse=True)
def interpreted():
    with ut.config(compile="off"):
        yield


@pytest.fixture
def batched_nodes(monkeypatch):
    """The nodes of each graph that is batched from here on. Every test has its own count, so that none is cached."""
    nodes = []

    def batch(*arguments):
        graph, flags = batching.batch(*arguments)
        nodes.extend(graph.nodes)
        return graph, flags

    monkeypatch.setattr(batches, "batch", batch)
    return nodes


def matrices_per_call(nodes):
    """For each library call, how many matrices it factorises or substitutes in."""
    calls = [node for node in nodes if node.primitive.kind is Kind.LIBRARY]
    return {int(np.prod(x.shape[:-2])) for node in calls for x in node.results}


@pytest.mark.parametrize("name", SOLVERS)
def test_right_hand_sides_share_a_matrix(name, batched_nodes):
    solve, a = SOLVERS[name]
    sides = RANDOM.normal(size=(11 + list(SOLVERS).index(name), N))
    mapped = ut.vmap(solve, (None, 0))
    assert_allclose(mapped(a, sides), [solve(a, b) for b in sides], atol=1e-12)
    assert max(matrices_per_call(batched_nodes)) == np.prod(a.shape[:-2])
    ut.check_grads(mapped, (a, sides))


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("repeats", [1, 20], ids=["reverse", "forward"])
def test_a_jacobian_shares_a_matrix(name, repeats, batched_nodes):
    solve, a = SOLVERS[name]
    b, pattern = RANDOM.normal(size=N), RANDOM.normal(size=a.shape)

    def function(p):
        return np.tile(solve(a + pattern * p, b * p[0]).ravel(), repeats)

    p, steps = np.full(a.shape[-1], 0.1), 1e-6 * np.eye(a.shape[-1])
    assert_allclose(ut.jacobian(function)(p).T, [(function(p + h) - function(p - h)) / 2e-6 for h in steps], atol=1e-7)
    assert max(matrices_per_call(batched_nodes), default=1) <= np.prod(a.shape[:-2])


def test_a_jacobian_of_least_squares_multiplies_no_two_matrices_for_each_row(batched_nodes):
    m, n = 30, 20
    ut.jacobian(lambda a: np.linalg.lstsq(a, np.ones(m))[0])(RANDOM.normal(size=(m, n)))
    products = [node for node in batched_nodes if node.primitive.kind is Kind.CONTRACTION]
    assert max(np.prod(node.result.shape) * node.operands[0].shape[-1] for node in products) == n * m * n


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_least_squares_to_second_order(shape):
    a, b = (RANDOM.normal(size=size) + 1j * RANDOM.normal(size=size) for size in (shape, (shape[0], 2)))
    ut.check_grads(lambda a, b: np.linalg.lstsq(a, b)[0], (a, b), order=2)


@pytest.fixture
def inverse_transforms(monkeypatch):
    calls, original = [], scipy.fft.irfftn
    monkeypatch.setattr(scipy.fft, "irfftn", lambda *given, **named: calls.append(1) or original(*given, **named))
    return calls


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "convolve", [signal.fftconvolve, signal.oaconvolve, signal.convolve, lambda *given: signal.convolve(*given, "fft")]
)
def test_a_long_convolution_takes_one_transform_each_way(convolve, mode, inverse_transforms):
    signals, kernel = RANDOM.normal(size=(3, 20_000)), RANDOM.normal(size=6000)
    directions = RANDOM.normal(size=signals.shape), RANDOM.normal(size=kernel.shape)

    def loss(signals, kernel):
        return np.sum(ut.vmap(lambda x: convolve(x, kernel, mode))(signals))

    def plain(signals, kernel):
        return sum(np.sum(signal.fftconvolve(x, kernel, mode)) for x in signals)

    value, gradients = ut.value_and_grad(loss, (0, 1))(signals, kernel)
    assert len(inverse_transforms) == 3
    assert_allclose(value, plain(signals, kernel))
    assert_allclose(np.vdot(gradients[0], directions[0]), plain(directions[0], kernel))
    assert_allclose(np.vdot(gradients[1], directions[1]), plain(signals, directions[1]))


@pytest.mark.parametrize(
    ("convolve", "shape"),
    [
        (np.convolve, (300,)),
        (signal.convolve2d, (20, 20)),
        (lambda a, b: signal.convolve(a, b, "full", "direct"), (9, 9)),
    ],
)
def test_a_direct_convolution_keeps_its_tails(convolve, shape):
    tails = np.logspace(0, -100, 2 * np.prod(shape)).reshape(2, *shape)
    assert_allclose(ut.vmap(convolve)(tails, tails), [convolve(x, x) for x in tails], rtol=1e-12)
