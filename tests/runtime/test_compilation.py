"""When blocks are compiled, what happens if they cannot be, and the disk cache."""

import os
import subprocess
import sys

import numpy as np
import pytest

import undertow as ut
from undertow.backends.cpu import linker
from undertow.runtime import background, compilation, disk

PROGRAM = """
import numpy as np, undertow as ut
w = np.linspace(0, 1, 900).reshape(30, 30)
gradient = ut.grad(lambda w: np.sum(np.tanh(w @ w)))(w)
slope = 1 - np.tanh(w @ w) ** 2
np.testing.assert_allclose(gradient, slope @ w.T + w.T @ slope, atol=1e-12)
print(ut.stats().compiles, ut.stats().disk_hits)
"""


def in_new_process(folder, mode="now", program=PROGRAM):
    environment = {**os.environ, "UNDERTOW_CACHE_DIR": str(folder), "UNDERTOW_COMPILE": mode}
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", program], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return tuple(map(int, done.stdout.split()))


def test_a_small_gradient_taken_once_compiles_nothing(tmp_path):
    program = PROGRAM + "import sys; assert 'llvmlite' not in sys.modules"
    assert in_new_process(tmp_path, "background", program) == (0, 0)


def test_a_second_process_compiles_nothing_unless_the_cache_is_damaged(tmp_path):
    compiles, hits = in_new_process(tmp_path)
    assert compiles > 0 == hits
    assert in_new_process(tmp_path) == (0, compiles)
    for position, path in enumerate((tmp_path / "kernels").iterdir()):
        content = path.read_bytes()
        path.write_bytes(content[:-9] if position % 2 else content[:100] + bytes(64) + b"x" + content[165:])
    assert in_new_process(tmp_path) == (compiles, 0)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert in_new_process(tmp_path / "file")[0] > 0


def test_the_cache_is_private_and_a_shared_one_is_not_used(tmp_path):
    key = disk.key_of("text")
    disk.store(tmp_path, key, b"code")
    assert (tmp_path / "kernels").stat().st_mode & 0o077 == 0
    assert disk.load(tmp_path, key) == b"code"
    (tmp_path / "kernels").chmod(0o777)
    assert disk.load(tmp_path, key) is None


def test_an_entry_under_another_name_is_not_used(tmp_path):
    disk.store(tmp_path, disk.key_of("one"), b"code")
    (tmp_path / "kernels" / disk.key_of("one")).rename(tmp_path / "kernels" / disk.key_of("other"))
    assert disk.load(tmp_path, disk.key_of("other")) is None


def test_the_cache_is_bounded_and_keeps_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 3500)
    monkeypatch.setattr(disk, "_TRIM_ONE_IN", 1)
    keys = [disk.key_of(str(number)) for number in range(4)]
    for age, key in enumerate(keys[:3]):
        disk.store(tmp_path, key, bytes(1000))
        os.utime(tmp_path / "kernels" / key, (age, age))
    disk.load(tmp_path, keys[0])
    disk.store(tmp_path, keys[3], bytes(1000))
    assert [disk.load(tmp_path, key) is not None for key in keys] == [True, False, True, True]


def test_a_block_that_recurs_is_compiled_in_the_background():
    x = ut.asarray(np.linspace(0, 1, 50_001))
    with ut.config(compile="background"):
        native = ut.stats().native_ops
        for _ in range(10_000):
            total = float(np.sum(np.tanh(x) * np.exp(x) - x))
            background.finish()
            if ut.stats().native_ops > native:
                break
    assert ut.stats().native_ops > native
    assert total == pytest.approx(np.sum(np.tanh(np.asarray(x)) * np.exp(np.asarray(x)) - np.asarray(x)))


def test_a_block_that_fails_to_compile_is_interpreted_with_one_warning(monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("no code today")

    x = np.linspace(0, 1, 77)
    with ut.config(compile="now"):
        float(ut.asarray(x).sum())
        with monkeypatch.context() as patch, pytest.warns(ut.CompileWarning, match="no code today") as caught:
            patch.setattr(linker, "object_code", refuse)
            results = [np.asarray(np.cos(ut.asarray(x)) * x - 77.0) for _ in range(3)]
        before = ut.stats()
        float(np.sum(np.sin(ut.asarray(x)) * x))
    assert len(caught) == 1
    assert __file__ in str(caught[0].message)
    np.testing.assert_allclose(results, [np.cos(x) * x - 77] * 3)
    assert ut.stats().interpreted_ops == before.interpreted_ops


def test_a_primitive_that_is_named_runs_through_numpy():
    x = np.linspace(0, 1, 9)
    with ut.config(compile="now", interpret="tanh"):
        before = ut.stats()
        result = np.asarray(np.tanh(ut.asarray(x) * x) + x)
    after = ut.stats()
    assert (after.interpreted_ops - before.interpreted_ops, after.native_ops - before.native_ops) == (1, 2)
    np.testing.assert_array_equal(result, np.tanh(x * x) + x)


def test_running_out_of_memory_fails_one_run_and_no_other(mode):
    x = ut.asarray(np.ones(3))
    huge = np.broadcast_to(x, (1 << 55, 3)) * 2.0
    for index in ..., ..., 0:
        with pytest.raises(MemoryError):
            np.asarray(huge[index])
    assert float(np.sum(x + 1.0)) == 6


def test_results_do_not_depend_on_which_thread_ran_a_part():
    x = ut.asarray(np.random.default_rng(0).standard_normal((30_001, 37)).astype(np.float32))
    with ut.config(compile="now", threads=5):
        sums = {np.asarray(np.sum(np.tanh(x), axis=0)).tobytes() for _ in range(50)}
    assert len(sums) == 1
    exact = np.tanh(np.asarray(x, np.float64)).sum(axis=0)
    np.testing.assert_allclose(np.frombuffer(sums.pop(), np.float32), exact, atol=1e-3)


def test_a_huge_block_is_compiled_before_its_first_run():
    x = ut.asarray(np.linspace(0, 1, 6000))
    with ut.config(compile="background"):
        before = ut.stats().interpreted_ops
        total = float(np.sum((x[:, None] - x) ** 2))
    assert ut.stats().interpreted_ops == before
    assert total == pytest.approx(2 * 6000**2 * np.var(np.linspace(0, 1, 6000)))


@pytest.mark.parametrize("code", "?bhilqBHIfdFD")
def test_a_numpy_scalar_of_every_type_arrives_whole(code, mode):
    x, number = np.arange(3, dtype=np.int8), np.array(101.5 + 2j if code in "FD" else 101.5).astype(code)[()]
    np.testing.assert_array_equal(ut.asarray(x) * number, x * number, strict=True)


def test_a_tile_takes_no_more_memory_than_the_rows_that_there_are(monkeypatch):
    arenas, plan_for = [], compilation.plan_for

    def noting(*arguments):
        plan = plan_for(*arguments)
        arenas.append(plan.arena_bytes)
        return plan

    monkeypatch.setattr(compilation, "plan_for", noting)
    with ut.config(compile="now", threads=2):
        for rows, columns in (300, 400), (200, 500), (2, 100_000):
            x, w = np.ones((rows, 30)), np.full((30, columns), 0.01)
            np.testing.assert_allclose(np.tanh(ut.asarray(x) @ ut.asarray(w)).sum(1), np.tanh(x @ w).sum(1))
    assert arenas[-1] <= 1.1 * (x @ w).nbytes


def test_an_array_too_large_to_address_fails_one_run_and_no_other(mode):
    x = ut.asarray(np.ones(1100))
    huge = np.sort(np.broadcast_to(x, (1100,) * 5)[..., None] * x[:700]).sum()
    with pytest.raises((ValueError, MemoryError)):
        float(huge)
    assert float(np.sum(x + 1.0)) == 2200
