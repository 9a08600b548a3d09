from pathlib import Path

import pytest

from jobs import run_job
from undertow import checkpoints, distributed

RANKS = Path(__file__).with_name("ranks.py")


@pytest.mark.parametrize("ranks", [None, 2])
def test_ranks_that_take_different_branches_match_one_process(ranks):
    job = run_job(ranks, RANKS, "agree", UNDERTOW_COMPILE="off", UNDERTOW_THREADS="")
    assert (job.returncode, job.stdout) == (0, "agreed\n"), job.stderr


@pytest.mark.parametrize(
    ("ranks", "scenario", "message"),
    [
        (2, "raise", "ZeroDivisionError"),
        (2, "return", "rank 0 waits for rank 1, which has exited"),
        (3, "exit", "rank 2 waits for rank 1, which has exited"),
        (2, "kill", "signal 9"),
        (2, "absent", "Timeout"),
        (2, "differ", "rank 1's parameters differ from rank 0's"),
    ],
)
def test_a_rank_that_fails_ends_the_job(ranks, scenario, message):
    job = run_job(ranks, RANKS, scenario, UNDERTOW_COMPILE="off")
    assert job.returncode != 0 and "went on" not in job.stdout
    assert message in job.stdout + job.stderr


@pytest.mark.parametrize(
    ("everyones", "share"),
    [([{0, 1}, {2, 3}], 2), ([set(range(9))] * 3, 3), ([{0, 1}] * 3, 1), ([{0, 1, 2}, {1, 2}], 2)],
)
def test_ranks_share_the_cores_that_they_have_in_common(everyones, share):
    assert distributed._share_of_cores(everyones[0], everyones) == share


def test_the_script_in_the_manual_trains(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs" / "distributed.md"
    (tmp_path / "train.py").write_text(page.read_text("utf-8").split("```py\n")[2].split("```")[0])
    monkeypatch.chdir(tmp_path)
    job = run_job(2, "train.py", UNDERTOW_COMPILE="off")
    assert job.returncode == 0, job.stderr
    assert float(job.stdout) < 0.01 and checkpoints.read("run.safetensors")["steps"] == 100
