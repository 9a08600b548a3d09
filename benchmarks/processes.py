"""One measurement, one process: starting it, and what it can learn about itself."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

# These two variables pin OpenBLAS to older, slower kernels on some hosts.
PINS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def run(script, *arguments, limit):
    """The JSON that a script of this folder prints last, from empty compiler caches, or why there is none."""
    env = {name: value for name, value in os.environ.items() if name not in PINS}
    command = [sys.executable, Path(__file__).with_name(script), *map(str, arguments)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        env |= {"UNDERTOW_CACHE_DIR": f"{cache}/undertow", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=env, text=True, start_new_session=True, **pipes) as child:
            try:
                out, err = child.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                return {"failure": f"over {limit:g} s"}
            finally:
                # A compiler that the child started would otherwise disturb the next measurement.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
    if child.returncode:
        return {"failure": "fails", "stderr": err[-2000:] or f"exit status {child.returncode}"}
    return json.loads(out.splitlines()[-1])


def mapped_mb():
    """The resident memory that is the pages of files, which is to say of libraries. Linux alone tells."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("RssFile:"):
                return int(line.split()[1]) / 1024
    return 0.0


def peak_mb():
    """The most resident memory that this process has had."""
    # On Linux `ru_maxrss` starts from the parent's peak.
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
