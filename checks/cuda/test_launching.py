"""What the host asks of the GPU, counted on the simulated one: launches, transfers, waits and memory."""

import gc
import itertools
import signal
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import simulated
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from jobs import run_job
from undertow import optim
from undertow.backends.cuda import arithmetic, driver, kernels, stream
from undertow.recording.recorder import flush
from undertow.runtime import devices

pytestmark = pytest.mark.filterwarnings("error::undertow.CompileWarning")
random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def own_cache(tmp_path):
    with ut.config(cache_dir=tmp_path):
        yield


def gpu(*shape):
    return ut.asarray(random.standard_normal(shape), device="cuda")


@contextmanager
def counted():
    flush()
    calls, before = Counter(), simulated.CALLS.copy()
    yield calls
    flush()
    calls.update(simulated.CALLS - before)


def chain(xp, w, x, factor, steps):
    for _ in range(steps):
        y = xp.tanh(x @ w * factor)
        x = (y - y.mean(0)) * 0.5 + xp.sin(x) * 0.25 + xp.cos(y) * 0.125
    return xp.sum(x * x)


def test_a_recurring_queue_is_one_graph_on_any_buffers_and_scalars():
    step, kept = ut.value_and_grad(chain, 1), []
    for turn in range(5):
        w, x, factor = gpu(8, 8), gpu(5, 8), 1 + turn / 7
        kept.append(gpu(8, 8))  # so that the pool hands out other addresses
        with counted() as calls:
            found = step(np, w, x, factor, 12)
        for ours, expected in zip(found, step(np, np.array(w), np.array(x), factor, 12)):
            assert_allclose(ours, expected)
    assert (calls["graph"], calls["kernel"], calls["capture"], calls["download"], calls["wait"]) == (1, 0, 0, 0, 0)


def test_in_a_queue_that_does_not_recur_each_recurring_block_is_one_graph():
    w, x = gpu(8, 8), gpu(9000, 8)
    for steps in 12, 13:
        with counted() as calls:
            found = chain(np, w, x, 1.0, steps)
        assert_allclose(found, chain(np, np.array(w), np.array(x), 1.0, steps))
    assert calls["graph"] >= 11 and calls["bind"] <= 15


def test_frames_that_outgrow_their_place_are_sent_in_parts(monkeypatch):
    monkeypatch.setattr(stream, "FRAME_BYTES", 500)
    w, x = gpu(8, 8), gpu(5, 8)
    for _ in range(2):
        assert_allclose(chain(np, w, x, 0.5, 30), chain(np, np.array(w), np.array(x), 0.5, 30))


def test_cublas_is_called_between_graphs():
    def function(a):
        b = np.tanh(a - a.sum()) @ a
        return b / np.abs(b).max()

    for _ in range(4):
        a = gpu(150, 150)
        with counted() as calls:
            found = function(a)
        assert_allclose(found, function(np.array(a)), atol=1e-12)
    assert (calls["graph"], calls["gemm"], calls["kernel"], calls["bind"]) == (2, 1, 0, 1)


@pytest.mark.parametrize("make", [np.ones, lambda shape: ut.asarray(np.ones(shape))])
def test_a_constant_is_uploaded_once(make):
    constant, x = make((8, 8)), gpu(5, 8)
    with counted() as calls:
        for _ in range(3):
            x = np.tanh(x @ constant)
            flush()
    assert (calls["upload"], calls["download"]) == (1, 0)


def test_a_training_step_moves_only_its_seed():
    optimiser, x = optim.AdamW([gpu(8, 8), gpu(8)], lr=0.1, max_norm=1), gpu(5, 8)
    gradient = ut.grad(lambda params: np.sum(np.tanh(x @ params[0] + params[1])))
    for _ in range(3):
        with counted() as calls:
            optimiser.accumulate(gradient(optimiser.params))
            optimiser.step(gradient(optimiser.params))
    assert (calls["upload"], calls["download"], calls["copy"]) == (2, 0, 0)


def test_writes_are_made_in_place_unless_another_array_would_see_them():
    x = gpu(1000, 50)
    expected = np.array(x)
    for is_shared in False, True:
        other = x.copy() if is_shared else None
        with counted() as calls:
            x[3] += 1
        assert calls["copy"] == is_shared
    expected[3] += 1
    assert_array_equal(other, expected)
    del other
    address = x._value.data.memory.ptr
    x *= 2
    flush()
    assert x._value.data.memory.ptr == address


def test_memory_goes_back_to_the_pool():
    def work():
        return float(ut.value_and_grad(chain, 1)(np, gpu(8, 8), gpu(500, 8), 1.0, 12)[0])

    work()
    gc.collect()
    before = simulated.MemoryPointer.live_bytes
    for _ in range(4):
        work()
    assert simulated.MemoryPointer.live_bytes == before


def test_code_comes_back_from_the_disk():
    x, before = gpu(11), ut.stats()
    first = np.array(np.arctan(x) * np.cbrt(x))
    devices._libraries.clear()
    with counted() as calls:
        second = np.array(np.arctan(x) * np.cbrt(x))
    assert (ut.stats().compiles - before.compiles, ut.stats().disk_hits - before.disk_hits, calls["sm_90"]) == (1, 1, 0)
    assert_array_equal(first, second)


def test_a_block_that_fails_to_compile_runs_on_the_host_with_one_warning(monkeypatch):
    x = gpu(13)
    np.asarray(x + 1)
    monkeypatch.setattr(driver, "compiled", lambda source, _: simulated.nvrtc_compiled(source + "nonsense", "sm_90"))
    with pytest.warns(ut.CompileWarning, match="could not be compiled for the GPU") as caught:
        for _ in range(3):
            y = np.arcsinh(x)
            assert_allclose(y, np.arcsinh(np.array(x)))
    assert len(caught) == 1 and y.device == "cuda"


def test_running_out_of_memory_loses_no_value_of_the_block():
    x = gpu(4) * 1.0
    expected = 2 * np.array(x)
    x *= 2
    huge = np.broadcast_to(np.sort(x), (1 << 30, 4)) + 1
    for array in x, huge:
        with pytest.raises(MemoryError):
            np.asarray(array)
    assert_array_equal(x, expected)


@pytest.mark.parametrize("passed_over", range(3))
def test_ctrl_c_between_launches_loses_no_value(passed_over, monkeypatch):
    def launch(*arguments):
        if next(launches) == passed_over:
            signal.raise_signal(signal.SIGUSR1)
        original(*arguments)

    x, launches, original = gpu(9000, 8) * 1.0, itertools.count(), driver.Driver.launch
    expected = np.array(x)
    for array in x, expected:
        array += 1
        array -= array.mean(0) * passed_over
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver.Driver, "launch", launch)
        patch.setattr(stream, "_RECURRING", 100)
        flush()
    assert signal.signal(signal.SIGUSR1, before) is signal.default_int_handler
    assert_allclose(x, expected, atol=1e-12)


def test_values_whose_launch_has_failed_say_so(monkeypatch):
    x = gpu(4)
    y = x * 3
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(driver.Driver, "launch", lambda *_: 1 / 0)
        flush()
    for lost in y, y + 1:
        with pytest.raises(ut.FailedRunError):
            np.asarray(lost)
    assert_array_equal(x * 3, 3 * np.array(x))


def test_the_pool_gives_memory_back_for_code_graphs_and_cublas(monkeypatch):
    a = gpu(151, 151)
    monkeypatch.setattr(stream.the_stream().driver, "_blas", None)
    for _ in range(4):
        monkeypatch.setattr(simulated.FULL, "by_pool", True)
        with counted() as calls:
            found = np.cos(a - a.sum()) @ a
        assert_allclose(found, np.cos(np.array(a) - np.array(a).sum()) @ np.array(a), atol=1e-9)
    assert calls["graph"] == 1


def test_code_that_finds_no_memory_is_not_taken_for_a_failed_compile(monkeypatch):
    x = gpu(9001, 8)
    expected = np.sinh(np.array(x) - np.array(x).mean())
    for turn in range(5):
        y = np.sinh(x - x.mean())
        with monkeypatch.context() as patch:
            patch.setattr(simulated.FULL, "by_others", turn != 1)
            with nullcontext() if turn else pytest.raises(MemoryError, match="no memory left for the code"):
                flush()  # the last turns find none for a graph, and need none
        before = ut.stats().interpreted_ops
        assert_allclose(y, expected)
        assert ut.stats().interpreted_ops == before


def test_uploads_keep_little_pinned_memory(monkeypatch):
    monkeypatch.setattr(driver, "_MAX_STAGED_BYTES", 10_000)
    np.asarray(gpu(1))
    simulated.PINNED.clear()
    arrays = [random.standard_normal(size) for size in (20_000, *[520] * 30)]
    uploaded = [ut.asarray(array, device="cuda") for array in arrays]
    assert 0 < sum(size * count for size, count in simulated.PINNED.items()) <= 20_000
    assert_array_equal(np.concatenate(list(map(np.asarray, uploaded))), np.concatenate(arrays))


def test_a_negative_float_is_not_given_to_the_conversion_that_clamps():
    """The host's compiler wraps it around in any case, so this reads what NVRTC makes of the conversion."""
    conversion, nvrtc = arithmetic.converted("*x", np.dtype("d"), np.dtype("L")), driver.cupy.cuda.nvrtc
    source = f"{kernels._prelude()} __global__ void check(double* x, u64* y) {{ *y = {conversion}; }}"
    program = nvrtc.createProgram(source, "check.cu", (), ())
    nvrtc.compileProgram(program, ("--gpu-architecture=compute_90", *driver.OPTIONS))
    assert b"cvt.rzi.s64.f64" in nvrtc.getPTX(program)
    nvrtc.destroyProgram(program)


def test_the_users_stream_and_gpu_stay_current():
    own, runtime = simulated.Stream(), driver.cupy.cuda.runtime
    w, x = gpu(8, 8), gpu(6, 8)
    try:
        own.use()
        runtime.setDevice(1)
        with counted() as calls:
            for _ in range(4):
                float(chain(np, w, x, 1.0, 12))
        assert calls["capture"] and runtime.getDevice() == 1
        runtime.setDevice(0)
        assert simulated.get_current_stream() is own
    finally:
        runtime.setDevice(0)
        simulated.Stream.null.use()


@pytest.mark.parametrize("device_type", [2, 13], ids=["on the GPU", "managed"])
def test_an_import_waits_for_the_stream_that_writes_the_array(device_type):
    theirs = simulated.from_dlpack(gpu(5))
    theirs._device_type = device_type
    with simulated.Stream(non_blocking=True):
        theirs.fill(7)
        ours = ut.numpy.from_dlpack(theirs)
    assert ours.device == "cuda"
    assert_array_equal(ours, 7)


def test_threads_take_turns():
    arrays, results = [(gpu(8, 8), gpu(5, 8)) for _ in range(3)], {}

    def work(number):
        results[number] = [np.array(ut.grad(chain, 1)(np, *arrays[number], 1.0, 12)) for _ in range(4)]

    threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number, pair in enumerate(arrays):
        assert_allclose(results[number], [ut.grad(chain, 1)(np, *map(np.array, pair), 1.0, 12)] * 4)


def test_ranks_average_over_nccl(tmp_path):
    job = run_job(2, simulated.HERE / "ranks.py", "agree", UNDERTOW_CACHE_DIR=str(tmp_path))
    assert (job.returncode, job.stdout) == (0, "agreed\n"), job.stderr


def test_a_rank_that_exits_does_not_leave_the_other_in_a_collective(tmp_path):
    job = run_job(2, simulated.HERE / "ranks.py", "exit", UNDERTOW_CACHE_DIR=str(tmp_path))
    assert job.returncode != 0 and "waits for rank 1, which has exited" in job.stderr


def test_a_replayed_training_step_is_one_graph():
    def step(w, x):
        w -= 0.01 * ut.grad(chain, 1)(np, w, x, 1.0, 12)

    w, replayed = gpu(8, 8), ut.jit(step)
    expected = ut.asarray(w, device="cpu")
    for _ in range(6):
        x = gpu(5, 8)
        with counted() as calls:
            replayed(w, x)
        step(expected, np.array(x))
    assert_allclose(w, expected)
    assert (calls["graph"], calls["kernel"], calls["upload"], calls["download"]) == (1, 0, 0, 0)
