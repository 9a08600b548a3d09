"""The yardstick on a GPU, at its own sizes and at larger ones, beside PyTorch. It prints a Markdown table.

    python gpu.py [WORKLOAD ...]

Each measurement has a process of its own. They all compile and warm up at once, which takes most of the time, and are
then timed one after another, with the others asleep. A figure is the mean step over 24 batches that the engine has not
met, best of three such rounds. A step ends by reading the loss; its gradients stay on the GPU.

The exit status is 1 if there is no GPU, if Undertow fails, or if its results differ from PyTorch's.
"""

import argparse
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

import numpy as np

from engines import ENGINES
from measure import converted
from workloads import WORKLOADS

NAMES = "undertow", "torch_eager", "torch_compile"
LARGER = {
    "lstm": {"hidden": 512, "batch": 64},
    "tree": {"hidden": 512},
    "ode": {"width": 1024},
    "survival": {"rows": 4_000_000},
    "mixture": {"points": 50_000, "parts": 32, "dims": 32},
    "wave": {"side": 1024},
    "mlp": {"batch": 2048},
    "transformer": {"width": 512, "heads": 8, "batch": 32},
}
WARM_UP_ROUNDS, TIMED_ROUNDS = 3, 3
WARM_UP_SECONDS, TIMING_SECONDS, ONE_TIMING_SECONDS = 240, 150, 15  # for all, for all, and for one
TOLERANCE = 2e-3


def work(engine, name, size):
    """Warm up, say so, wait for a line, and print the measurement."""
    if engine == "undertow":
        import undertow as ut

        to_gpu, to_host = lambda x: ut.asarray(x, device="cuda"), np.asarray
    else:
        import torch

        to_gpu, to_host = lambda x: torch.from_numpy(x).cuda(), lambda x: x.cpu().numpy()

    def made(*key):
        return WORKLOADS[name](np.random.default_rng([0, *key]), **(LARGER[name] if size == "larger" else {}))

    params, _, loss = made()
    params, (_, step) = list(map(to_gpu, params)), ENGINES[engine](loss)

    def run_round(batches):
        start = time.perf_counter()
        for batch in batches:
            value, gradients = step(params, batch)
            value = float(value)
        return (time.perf_counter() - start) / len(batches), value, gradients

    for turn in range(WARM_UP_ROUNDS):
        run_round(converted(made(0, turn)[1], to_gpu))
    rounds = [converted(made(1, turn)[1], to_gpu) for turn in range(TIMED_ROUNDS)]
    print("ready", flush=True)
    sys.stdin.readline()
    timed = list(map(run_round, rounds))
    _, value, gradients = timed[-1]
    check = [value, *(float(np.linalg.norm(to_host(g).astype(np.float64))) for g in gradients)]
    print(json.dumps({"ms": 1e3 * min(seconds for seconds, _, _ in timed), "check": check}), flush=True)


class Worker:
    def __init__(self, cell, cleanup):
        cache = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        settings = {"UNDERTOW_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        self.result = {}
        self._process = subprocess.Popen(
            [sys.executable, __file__, "--cell", *cell],
            env=os.environ | settings | {"OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        cleanup.callback(self._end)

    def _end(self):
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any compiler that it has started
            self._process.wait()

    def next_line(self, deadline):
        is_there = select.select([self._process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]
        line = self._process.stdout.readline() if is_there else ""
        if not line:
            self.result = {"failure": "fails" if is_there else "too slow"}
            self._end()
        return line

    def time(self, deadline):
        if not self.result:
            print(file=self._process.stdin, flush=True)
            line = self.next_line(min(deadline, time.monotonic() + ONE_TIMING_SECONDS))
            self.result = json.loads(line) if line else self.result
            self._end()


def measured(cells):
    with ExitStack() as cleanup:
        workers = {cell: Worker(cell, cleanup) for cell in cells}
        deadline = time.monotonic() + WARM_UP_SECONDS
        for worker in workers.values():
            worker.next_line(deadline)
        deadline = time.monotonic() + TIMING_SECONDS
        for worker in workers.values():
            worker.time(deadline)
    return {cell: worker.result for cell, worker in workers.items()}


def report(results):
    """Print the table. Returns whether Undertow ran everything, with eager PyTorch's results."""
    print("| Workload | Size | Undertow, ms | Eager, ms | `torch.compile`, ms | Over eager | Over `torch.compile` |")
    print("|---|---|---|---|---|---|---|")
    is_sound = True
    for name, size in dict.fromkeys(cell[1:] for cell in results):
        ours, *peers = row = [results[engine, name, size] for engine in NAMES]
        figures = [f"{result['ms']:.3g}" if "ms" in result else result["failure"] for result in row]
        ratios = [f"{peer['ms'] / ours['ms']:.2f}x" if "ms" in peer and "ms" in ours else "" for peer in peers]
        checks = [result["check"] for result in row[:2] if "check" in result]
        agrees = len(checks) == 2 and np.allclose(*checks, rtol=TOLERANCE, atol=0)
        is_sound &= agrees
        print("|", " | ".join([name + ("" if agrees else " (NOT CONFIRMED)"), size, *figures, *ratios]), "|")
    return is_sound


def main(names):
    import torch

    if not torch.cuda.is_available():
        sys.exit("gpu.py: PyTorch finds no GPU.")
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}.\n", flush=True)
    cells = [(engine, name, size) for engine in NAMES for name in names for size in ("own", "larger")]
    sys.exit(not report(measured(cells)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--cell", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    work(*given.cell) if given.cell else main(given.workloads or WORKLOADS)
