"""What only whole processes can show: resuming, being killed, several ranks, and memory over a long run."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from jobs import run_job
from undertow import checkpoints

RUNS = Path(__file__).with_name("runs.py")


def printed_by(*arguments, ranks=None, mode="now"):
    job = run_job(ranks, RUNS, *arguments, UNDERTOW_COMPILE=mode)
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout)


def contents(path):
    return {name: tensor.tobytes() for name, tensor in checkpoints.read(path).items()}


def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(tmp_path):
    whole, first, second, third = (tmp_path / name for name in ("whole", "first", "second", "third"))
    unbroken = printed_by("resume", 0, 40, whole)
    # Each later process starts from another seed, so whatever the checkpoint lacked would differ.
    broken = printed_by("resume", 0, 1, first)
    broken += printed_by("resume", 1, 17, second, first)
    broken += printed_by("resume", 2, 40, third, second)
    assert broken == unbroken and len(broken) == 40
    assert contents(third) == contents(whole) != contents(second)
    print(f"\n40 losses and {len(contents(whole))} tensors are identical after resuming at steps 1 and 17")


def test_a_process_killed_during_a_save_leaves_the_last_checkpoint_whole(tmp_path):
    kills, interrupted = 12, 0
    for attempt in range(kills):
        folder = tmp_path / str(attempt)
        folder.mkdir()
        path = folder / "run.safetensors"
        with subprocess.Popen([sys.executable, RUNS, "keep_saving", path], stdout=subprocess.PIPE) as saver:
            try:
                saver.stdout.readline()
                start = time.perf_counter()
                saver.stdout.readline()
                time.sleep((time.perf_counter() - start) * (attempt + 0.5) / kills)
            finally:
                saver.kill()
            last_reported = 1 + len(saver.stdout.readlines())
        tensors = [np.empty(1 << 20, np.int32) for _ in range(16)]
        number = checkpoints.load(path, tensors)["number"]
        assert number in (last_reported, last_reported + 1)
        assert all(np.all(tensor == number) for tensor in tensors)
        interrupted += any(folder.glob(".*.partial"))
        shutil.rmtree(folder)
    assert interrupted >= kills // 3
    print(f"\nthe checkpoint was whole after {kills} kills, of which {interrupted} left a save unfinished")


def test_two_ranks_with_half_the_batch_each_match_one_process(tmp_path):
    alone = printed_by("share_batches", tmp_path / "alone")
    together = printed_by("share_batches", tmp_path / "rank", ranks=2)
    assert contents(tmp_path / "rank0") == contents(tmp_path / "rank1")
    got, wanted = (np.concatenate([*checkpoints.read(tmp_path / name).values()], None) for name in ("rank0", "alone0"))
    errors = np.max(np.abs(np.divide(together, alone) - 1)), np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    assert max(errors) < 1e-4
    print("\nafter 30 steps the relative error is {:.1e} in the losses and {:.1e} in the parameters".format(*errors))


@pytest.mark.parametrize("mode", ["background", "now"])
def test_memory_is_flat_over_2000_steps(mode):
    resident = printed_by("watch_memory", 2000, mode=mode)
    growth = max(resident) - resident[0]
    print(f"\nresident memory grew by {growth / 1e6:.2f} MB from {resident[0] / 1e6:.0f} MB")
    assert len(resident) == 21 and growth < 1e6
