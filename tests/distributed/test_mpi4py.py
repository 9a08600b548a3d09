import os
import re
from pathlib import Path

import numpy as np
import pytest

import undertow as ut
from differences import numeric_gradient
from jobs import run_job

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# Importing the cases would start MPI in this process.
CASES = re.findall(r"^@(?:case|differentiable|refused\(.*)\ndef (\w+)", (HERE / "programs.py").read_text(), re.M)


def run(ranks, *command, **environment):
    return run_job(ranks, *command, seconds=90, UNDERTOW_COMPILE="off", **environment)


def test_programs_on_three_ranks():
    job = run(3, HERE / "programs.py")
    assert (job.returncode, job.stdout.split()) == (0, CASES), job.stderr


@pytest.mark.parametrize(
    ("scenario", "cause", "reason"),
    [
        ("before_any_message", "ZeroDivisionError", "rank 1 raised an exception"),
        ("caught_between_messages", "ZeroDivisionError", "rank 1 raised an exception while other ranks wait"),
        ("caught_on_the_way_back", "ddot", "rank 1 failed in the backward pass"),
        ("outside_the_transform", "must call the same transform", "rank 0 has waited"),
    ],
)
def test_a_rank_that_leaves_others_waiting_ends_the_job(scenario, cause, reason):
    job = run(2, HERE / "failures.py", scenario, UNDERTOW_MPI_TIMEOUT="0.2" if "outside" in scenario else "")
    assert job.returncode != 0 and "went on" not in job.stdout
    assert cause in job.stderr and reason in job.stderr, job.stderr


def test_the_wave_example_has_one_gradient_on_four_ranks_two_and_one():
    path = os.pathsep.join([str(ROOT / "examples"), os.environ.get("PYTHONPATH", "")])
    job = run(4, HERE / "wave_gradient.py", PYTHONPATH=path)
    assert job.returncode == 0, job.stderr
    assert float(job.stdout) < 0.5


def test_the_script_in_the_manual_gives_the_gradient_of_the_whole_rod(tmp_path):
    def whole(conductivity):
        u = np.sin(np.arange(8))
        for _ in range(10):
            u = u + conductivity * (np.roll(u, 1) + np.roll(u, -1) - 2 * u)
        return u @ u

    script = tmp_path / "rod.py"
    script.write_text((ROOT / "docs" / "distributed.md").read_text("utf-8").split("```py\n")[1].split("```")[0])
    job = run(2, script)
    assert (job.returncode, job.stderr) == (0, "")
    np.testing.assert_allclose(np.array(job.stdout.split(), float), numeric_gradient(whole, np.full(8, 0.1)), atol=1e-6)


def test_a_program_without_mpi4py_imports_none_of_this():
    job = run(None, "-c", "import sys, undertow; undertow.grad(abs)(1.0); print(*sys.modules)")
    assert {"undertow.frontend", "undertow.frontend.mpi", "mpi4py"} & set(job.stdout.split()) == {"undertow.frontend"}


def test_per_rank_refuses_what_is_no_argument_of_the_transform():
    with pytest.raises(TypeError, match="around the function that the transform is given"):
        ut.grad(lambda x: ut.per_rank(np.sum)(2 * x))(np.ones(2))
