import os
import subprocess
import sys

import numpy as np
import pytest

from undertow.runtime import disk

SCRIPT = """\
import os, sys
import numpy as np
import undertow as ut
from beside import loss

assert __name__ == "__main__"
print("arguments:", sys.argv[1:])
os.chdir(os.sep)
ut.grad(loss)(np.ones(3))
if "raise" in sys.argv:
    raise KeyError("on purpose")
sys.exit(3)
"""
BESIDE = """\
def loss(x):
    for _ in range(500):
        x = x * 0.5
        if x.max() > 9:
            break
    return x.sum()
"""


@pytest.fixture
def undertow(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "train.py").write_text(SCRIPT)
    (tmp_path / "project" / "beside.py").write_text(BESIDE)

    def run(*arguments):
        settings = {"UNDERTOW_CACHE_DIR": str(tmp_path / "cache"), "UNDERTOW_THREADS": "3", "UNDERTOW_COMPILE": "off"}
        command = [sys.executable, "-m", "undertow", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)

    return run


def test_explain_runs_a_script_as_python_would(undertow, tmp_path):
    done = undertow("explain", "--html", "report.html", "project/train.py", "--all", "-h")
    assert (done.returncode, done.stderr) == (3, "")
    assert done.stdout.startswith("arguments: ['--all', '-h']\n")
    assert "1. beside.py:4" in done.stdout and "if x.max() > 9:" in done.stdout
    page = (tmp_path / "report.html").read_text()
    assert "ut.grad(loss)(np.ones(3))" in page and str(tmp_path) not in page


def test_a_script_that_fails_is_explained_too(undertow):
    done = undertow("explain", "--all", "project/train.py", "raise")
    assert done.returncode == 1 and "500 times, a value is read" in done.stdout
    assert done.stderr.count("File ") == 1 and done.stderr.endswith("KeyError: 'on purpose'\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "No such file"),
        (["--html", "absent/report.html", "project/train.py"], "No such file"),
        (["--html", "project/train.py", "project/train.py"], "names the script itself"),
    ],
)
def test_a_slip_in_a_path_is_caught_before_the_script_runs(undertow, tmp_path, arguments, message):
    done = undertow("explain", *arguments)
    assert (done.returncode, done.stdout) == (1, "") and message in done.stderr and "Traceback" not in done.stderr
    assert (tmp_path / "project" / "train.py").read_text() == SCRIPT


def test_info(undertow):
    facts = dict(line.split(maxsplit=1) for line in undertow("info").stdout.splitlines())
    assert (facts["numpy"], facts["threads"], facts["compile"]) == (np.__version__, "3", "off")
    assert "-bit vectors" in facts["processor"] and "openblas" in facts["BLAS"] and facts["devices"].startswith("cpu")


def test_cache(undertow, tmp_path):
    folder = tmp_path / "cache"
    for name in "ab":
        disk.store(folder, disk.key_of(name), bytes(5000))
    (folder / "notes.txt").touch()
    assert undertow("cache").stdout.startswith("2 files, 10.1 kB")
    assert undertow("cache", "clear").stdout.startswith("Removed 2 files")
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["notes.txt"]
