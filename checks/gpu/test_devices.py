"""Where arrays are, how they move, and what goes through the host."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
import undertow.numpy as xp
from undertow.arrays import devices
from undertow.backends.cuda import driver

X = np.array([[0.5, -1.0, 2.0], [3.0, 0.25, -2.0]])


def gpu(array=X):
    return ut.asarray(array, device="cuda")


def test_an_array_moves_and_keeps_its_values():
    x = gpu()
    back = x.to_device("cpu")
    assert (x.device, back.device, x[0].device, x.sum().device) == ("cuda", "cpu", "cuda", "cuda")
    assert x.to_device("cuda") is x is ut.asarray(x) and ut.asarray(x, device="cpu").device == "cpu"
    x[0] = 0
    assert_array_equal(back, X)
    assert_array_equal(back.to_device("cuda") + x, [X[0], 2 * X[1]])
    assert (copy.deepcopy(x).device, pickle.loads(pickle.dumps(x)).device) == ("cuda", "cpu")


def test_creation_takes_a_device():
    made = [
        xp.zeros(3, device="cuda"),
        xp.full(3, 2.0, device="cuda"),
        xp.asarray([1, 2], device="cuda"),
        xp.arange(3, device="cuda"),
        xp.eye(2, device="cuda"),
        xp.linspace(0, 1, 3, device="cuda"),
        xp.fft.fftfreq(4, device="cuda"),
        xp.astype(ut.asarray(X), np.float32, device="cuda"),
        np.ones_like(gpu()),
        np.full_like(gpu(), 3),
    ]
    assert [x.device for x in made] == ["cuda"] * len(made)
    assert [x.sum().item() for x in made] == [0, 6, 3, 3, 2, 1.5, -0.5, 2.75, 6, 18]
    assert np.zeros_like(gpu(), device="cpu").device == "cpu"


def test_the_configured_device_is_for_new_arrays():
    old = ut.asarray(X)
    with ut.config(device="cuda"):
        made = [ut.asarray(X), xp.ones(2), old * 2, ut.asarray(X, device="cpu"), xp.ones(2, device="cpu")]
    assert [x.device for x in made] == ["cuda", "cuda", "cpu", "cpu", "cpu"]
    assert_array_equal(made[0] + made[2] + made[3], 4 * X)


def test_the_ndarray_may_be_refilled_at_once():
    buffer, total = np.zeros(300_000), 0
    for number in range(4):
        buffer[:] = number
        total = total + gpu(buffer) + buffer
    assert_array_equal(total, 12)


def test_gradients_come_back_on_the_device_of_their_input():
    def loss(a, b, unused):
        return np.sum(np.sin(a.to_device("cuda")) * b).to_device("cpu")

    value, gradients = ut.value_and_grad(loss, (0, 1, 2))(ut.asarray(X), gpu(2 * X), gpu())
    assert [x.device for x in (value, *gradients)] == ["cpu", "cpu", "cuda", "cuda"]
    assert_allclose(gradients, [2 * X * np.cos(X), np.sin(X), 0 * X])
    plain = ut.grad(lambda a: np.sum(a * gpu()))(X)
    assert type(plain) is np.ndarray and plain.flags.writeable
    assert_array_equal(plain, X)


def test_a_seed_on_the_host_is_moved():
    (gradient,) = ut.vjp(np.exp, gpu())[1](X)
    assert gradient.device == "cuda"
    assert_allclose(gradient, X * np.exp(X))


def test_a_primitive_with_no_kernel_runs_on_the_host_between_kernels():
    def function(x):
        return np.sum(np.tanh(np.sort(np.exp(x)) * np.arange(3)))

    before = ut.stats()
    y = function(gpu())
    assert y.device == "cuda"
    assert_allclose(y, function(X))
    assert ut.stats().interpreted_ops - before.interpreted_ops == 1
    assert_allclose(ut.grad(function)(gpu()), ut.grad(function)(X))


def test_explain_lists_each_transfer_and_its_cause():
    x, scale = gpu(), ut.asarray(X)
    with ut.explain() as report:
        np.asarray(np.sort(x * scale) + 1)
    events = [event for line in report.lines.values() for event in line.events.values() if event.kind == "transfer"]
    assert [(event.cause, event.count, event.detail.partition(": ")[2]) for event in events] == [
        ("cuda", 1, "an operand that is on the host"),
        ("cpu", 1, "sort has no GPU kernel"),
        ("cuda", 1, "the result of sort, which ran on the host"),
    ]


@pytest.mark.parametrize("setting", [{"compile": "off"}, {"interpret": "tanh,sum,slice"}])
def test_interpreting_on_request(setting):
    with ut.config(**setting):
        before = ut.stats()
        gradient = ut.grad(lambda x: np.sum(np.tanh(x[1:] * 2)))(gpu())
        assert gradient.device == "cuda"
        assert_allclose(gradient, [0 * X[0], 2 / np.cosh(2 * X[1]) ** 2])
        assert ut.stats().interpreted_ops > before.interpreted_ops


def test_errors_come_from_the_line_that_caused_them():
    with pytest.raises(IndexError):
        gpu()[gpu(np.array([0, 1])) + 1]
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.cholesky(-gpu(np.eye(2)))
    assert_array_equal(gpu()[gpu() > 1], [2, 3])


def test_a_constant_gives_writable_memory_under_a_transform():
    def loss(w):
        np.asarray(constant)[0] = 10
        return np.sum(w * constant)

    constant = gpu()
    assert_array_equal([ut.grad(loss)(gpu()), constant], [[[10] * 3, X[1]]] * 2)
    assert constant.device == "cuda"


def test_dlpack_with_cupy():
    x = gpu() * 2
    copied, shared, again = (driver.cupy.from_dlpack(x, copy=copy) for copy in (None, False, False))
    assert shared.data.ptr == again.data.ptr != copied.data.ptr
    back = xp.from_dlpack(copied)
    copied.fill(7)
    assert back.device == "cuda"
    assert_array_equal([back, x], [2 * X, 2 * X])
    x += 1  # which would otherwise be done in place
    assert_array_equal([x, shared.get()], [2 * X + 1, 2 * X])
    with pytest.raises(ValueError, match="unable to avoid a copy"):
        xp.from_dlpack(copied, copy=False)


def test_dlpack_to_the_host():
    assert_array_equal(np.from_dlpack(gpu(), device="cpu"), X)
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(gpu(), device="cpu", copy=False)
    with pytest.raises(ut.GradientError, match="DLPack"):
        ut.grad(lambda x: driver.cupy.from_dlpack(x))(gpu())


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_nccl_with_one_rank(dtype):
    ranks, x = devices.Ranks(1, 0, lambda identity: identity), gpu(X.astype(dtype)) * 2
    x._value = ranks.summed(x._value, lambda: None)
    assert_array_equal(x + 1, 2 * X + 1)


def test_the_examples_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text("utf-8")
    examples = re.findall(r"^```py\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    assert examples
    exec("".join(examples), {})
