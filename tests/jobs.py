"""Running a script in a process of its own, or on several ranks of this machine."""

import os
import subprocess
import sys
from pathlib import Path

_SECONDS_TO_CALL_IT_A_HANG = 300
# MPICH's ranks spin while they wait, which starves the others where there are more ranks than cores.
_SLEEPING = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "16"}


def run_job(ranks, script, *arguments, seconds=_SECONDS_TO_CALL_IT_A_HANG, **environment):
    """With `ranks` None, the script runs without mpiexec."""
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", ranks] if ranks else []
    command = list(map(str, [*launcher, sys.executable, script, *arguments]))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | _SLEEPING | environment, text=True, **pipes) as job:
        try:
            output = job.communicate(timeout=seconds)
        finally:
            job.terminate()  # which mpiexec passes on to its ranks, as it could not a kill
    return subprocess.CompletedProcess(command, job.returncode, *output)
