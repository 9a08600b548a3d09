"""Machine code stays inside its buffers. A stray access here ends the process, with a traceback from `faulthandler`."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import undertow as ut
from fuzz import guards
from undertow.arrays.array import apply
from undertow.primitives import indexing

RNG = np.random.default_rng(0)


@contextmanager
def guarded(threads=1):
    with guards.guarded(threads) as launches:
        yield
    assert launches, "Nothing ran as machine code."


def agrees(function, *arrays):
    for ours, numpys in zip(function(*map(ut.asarray, arrays)), function(*arrays), strict=True):
        tolerance = 1e-4 if numpys.dtype.char in "fF" else 1e-11
        np.testing.assert_allclose(ours, numpys, tolerance, tolerance, strict=True)


def tails(x):
    return [x * x + x, x[::-1] + x, x[::2].sum(), np.max(x), (x > 1) & (x[::-1] < 3)]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int32"])
def test_vector_tails_of_every_length(dtype):
    # The first length is a constant of the code, and the rest are an argument.
    with guarded():
        for length in (37, *range(4, 70)):
            agrees(tails, RNG.uniform(0, 5, length).astype(dtype))


@pytest.mark.parametrize("narrow", ["int8", "int16", "int32"])
@pytest.mark.parametrize("wide", ["float32", "float64", "int64"])
def test_a_narrowed_tail_of_one_lane_leaves_its_neighbours_alone(wide, narrow):
    def function(x, y):
        y = y.copy()
        y[:, : x.shape[1]] = (y[:, : x.shape[1]] + x).astype(narrow)
        return [y]

    for columns in 9, 17, 33:
        with guarded():
            agrees(function, np.full((7, columns), 3, wide), np.ones((7, 50), narrow))


@pytest.mark.parametrize("threads", [1, 3])
def test_the_edges_of_products_and_tiles(threads):
    def layer(x, w):
        h = np.tanh(x @ w)
        h = h - h.max(1, keepdims=True)
        return [h @ w.T, x.T @ h, h.sum(0)]

    with guarded(threads):
        for rows, inner, columns in [(23, 17, 19), *RNG.integers(7, 40, (25, 3)), (390, 385, 387)]:
            agrees(layer, RNG.random((rows, inner)) / inner, RNG.random((inner, columns)))


def test_negative_and_zero_strides():
    def function(x, v):
        wide = np.broadcast_to(v[::-1], x.shape)
        x = x * 1
        x[::-1, ::-2] += wide[:, ::2]
        return [x[::-1, ::-1] * wide, wide.T @ x[::-1], x[::-3].sum(0), (wide * v[0]).max(1), np.cumsum(x[:, ::-1], 1)]

    with guarded():
        for rows, columns in (13, 19), (9, 11), (17, 33):
            agrees(function, RNG.random((rows, columns)), RNG.random(columns))


def test_the_routines_for_small_matrices_and_searches():
    def function(a, b):
        positive, ordered = a @ a.mT + np.eye(3), np.sort(b.ravel())
        found = [np.searchsorted(ordered, a * 2 - 0.5, side) for side in ("left", "right")]
        return [np.linalg.solve(positive, b), np.linalg.cholesky(positive) * 2, np.linalg.det(positive) * 2, *found]

    with guarded():
        agrees(function, RNG.random((5, 3, 3)), RNG.random((5, 3, 2)))


def in_fenced_memory(x, dtype, at_end, slack=0):
    """`x` against an inaccessible page, or `slack` bytes from it."""
    memory = guards.Fenced(x.nbytes + slack, at_end).bytes
    fenced = (memory[: x.nbytes] if at_end else memory[slack:]).view(dtype).reshape(x.shape)
    fenced[...] = x
    return fenced


# The longer is past the size from which an operand is lent, if it may be, and not copied.
@pytest.mark.parametrize("length", [37, 140_003])
def test_the_callers_memory_may_be_unaligned_swapped_reversed_or_repeated(length):
    x = RNG.random(length)
    with guarded():
        for at_end in True, False:
            plain = in_fenced_memory(x, x.dtype, at_end)
            unaligned = in_fenced_memory(x, x.dtype, at_end, slack=1)
            swapped = in_fenced_memory(x, x.dtype.newbyteorder(), at_end)
            assert not unaligned.flags.aligned
            for given in plain, unaligned, swapped, plain[::-1], np.broadcast_to(plain[-1:], length):
                value, gradient = ut.value_and_grad(lambda y, z: np.sum(y * y * z))(given, given)
                np.testing.assert_allclose(value, np.sum(given**3))
                np.testing.assert_allclose(gradient, 2 * given**2)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0)])
def test_empty_arrays(shape):
    def function(x, v):
        y = np.concatenate([x.ravel(), v, v[7:]]) * 2
        y[3:3] = x.ravel()
        y[np.arange(0)] += 1
        return [x * 2, x.sum(0) + 1, x.sum(1) + 1, x @ x.T + v[0], x.T @ x - v[1], np.tanh(y), y[np.arange(0)]]

    with guarded():
        agrees(function, np.ones(shape), RNG.random(7))


WILD = [7, -8, 2**31, 2**32 + 1, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("index", WILD)
def test_an_index_out_of_range_is_refused_by_a_block_that_is_compiled_already(index):
    def pick(x, i):
        y = x * 2
        y[i] += 1
        return np.sum(y[i])

    ways = pick, lambda x, i: pick(x, np.array([0, i])), lambda x, i: ut.vmap(x.__getitem__)(np.array([0, i])).sum()
    with guarded():
        for way in ways:
            ut.grad(way)(np.ones(7), 3)
            with pytest.raises(IndexError):
                ut.grad(way)(np.ones(7), index)


def test_an_index_that_escaped_the_check_stays_inside_the_array():
    x, indices = np.arange(7.0), np.array(WILD * 3)
    with guarded():
        assert set(np.asarray(apply(indexing.gather, x, indices))) <= set(x)
        assert np.sum(apply(indexing.scatter_add, x, np.ones(len(indices)), indices)) == x.sum() + len(indices)


# Reading and writing a buffer one element off changes no result, so only a guard page can tell.
_OVERRUN = """
import resource
import numpy as np
import undertow as ut
from fuzz.guards import guarded
from undertow.backends.cpu import assembler, blocks

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
address, load = blocks._StepEmitter.address, assembler.Val.load

def shift(by, in_tiles):
    def shifted(self, buffer, offset):
        is_chosen = buffer in self.schedule.offsets and in_tiles == bool(self.tile_symbols)
        return address(self, buffer, offset + by * is_chosen)
    blocks._StepEmitter.address = shifted

def unmask():
    assembler.Val.load = lambda self, kind="i64", lanes=1, mask=None: load(self, kind, lanes)

def run():
    with guarded({threads}):
        x = ut.asarray(np.ones((37, 19)))
        np.asarray({expression})

run()
print("intact", flush=True)
{plant}
run()
"""


@pytest.mark.parametrize(
    ("plant", "expression", "threads"),
    [
        ("unmask()", "x.sum()", 1),
        ("unmask()", "x.reshape(-1)[::-1] @ x.reshape(-1)[::-1]", 1),
        ("shift(1, False)", "x - x.sum(0)", 1),
        ("shift(-1, False)", "x - x.sum(0)", 1),
        ("shift(1, True)", "x - x.sum(1, keepdims=True)", 2),
    ],
    ids=["after an input", "before an input", "after a temporary", "before a temporary", "after a tile"],
)
def test_the_guard_catches_an_overrun(plant, expression, threads):
    script = _OVERRUN.format(plant=plant, expression=expression, threads=threads)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert ended.stdout == "intact\n", ended.stderr
    assert -ended.returncode in (signal.SIGSEGV, signal.SIGBUS)
