"""The benchmark's ratios are right, and it notices a result that is missing or wrong."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import report


def result(warm_ms, check=(1.0, 2.0)):
    return {
        "import_s": 0.1,
        "cold_s": 1,
        "warm_ms": warm_ms,
        "import_mb": 30,
        "peak_mb": 42,
        "code_mb": 5,
        "check": list(check),
    }


def results(**workloads):
    engines = list(next(iter(workloads.values())))
    return {"machine": "", "quick": False, "engines": engines, "workloads": workloads, "growth": {}, "tables": {}}


def test_ratios_are_over_the_fastest_peer():
    def row(autograd, jax_jit):
        own = {"undertow": result(2), "undertow_numpy": result(1), "numpy_forward": result(0.1, check=[1.0])}
        return own | {"autograd": autograd, "jax_jit": jax_jit}

    run = results(lstm=row(result(16), {"failure": "over 150 s"}), mlp=row(result(4), result(1)))
    lines = report.markdown(run).splitlines()
    assert "| lstm | 2.00 | 1.00 | 0.10 | 16.00 | over 150 s | 8.00x | 16.00x |" in lines
    assert "| mlp | 2.00 | 1.00 | 0.10 | 4.00 | 1.00 | 0.50x | 4.00x |" in lines
    assert "| geometric mean of the yardstick (2) |  |  |  |  |  | 2.00x | 8.00x |" in lines
    assert not report.faults(run)


@pytest.mark.parametrize(
    "ours", [result(1, check=[1.0, 2.1]), result(1, check=[1.0, float("nan")]), {"failure": "fails"}]
)
def test_a_wrong_or_missing_result_is_a_fault(ours):
    assert report.faults(results(lstm={"undertow": ours, "autograd": result(5)}))


def test_the_command_runs_engines_side_by_side(tmp_path):
    script, saved = Path(report.__file__).with_name("compare.py"), tmp_path / "results.json"
    command = [sys.executable, script, "undertow,autograd", "hmc", "--quick", "--save", saved]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.strip() == report.markdown(json.loads(saved.read_text())).strip()
    assert list(report.finished(json.loads(saved.read_text())["workloads"]["hmc"])) == ["undertow", "autograd"]
