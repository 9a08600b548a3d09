"""Time one engine on one workload in this process, and print one line of JSON.

    python measure.py ENGINE WORKLOAD [SEED] [--quick]

import_s   importing the engine's library, after NumPy
cold_s     the first 24 steps in a new process, compilation included, imports left out
warm_ms    the mean step over 24 batches that the engine has not met, best of five such rounds,
           after a warm-up of three rounds and three seconds; shapes and loop counts may recur
import_mb  the process's peak resident memory after the import
peak_mb    the same at the end; the batches count, and so does whatever the library loads on first use
code_mb    how much of the rise is pages of libraries that were first touched after the import
check      the loss and each gradient's norm on the last batch, to compare engines by
"""

import argparse
import importlib
import json
import time

import numpy as np

from engines import ENGINES, library
from irregular import IRREGULAR
from more_workloads import MORE_WORKLOADS
from processes import mapped_mb, peak_mb
from workloads import WORKLOADS

ALL_WORKLOADS = WORKLOADS | MORE_WORKLOADS
WARM_UP_ROUNDS, WARM_UP_SECONDS, TIMED_ROUNDS = 3, 3.0, 5


def scaled(make, factor):
    return make if factor == 1 else lambda rng: make(rng, factor * make.__defaults__[0])


def converted(batches, to_array):
    """`batches` with the engine's arrays. An ndarray that recurs is converted once."""
    arrays = {id(x): x for batch in batches for x in batch if isinstance(x, np.ndarray)}
    arrays = {name: to_array(x) for name, x in arrays.items()}
    return [[arrays.get(id(x), x) for x in batch] for batch in batches]


def round_runner(engine, make, seed=0):
    """A function from a key, which chooses the batches, to the seconds, the steps and the last step's results."""
    params, _, loss = make(np.random.default_rng(seed))
    to_array, step = ENGINES[engine](loss)
    params = [to_array(p) for p in params]

    def run_round(*key):
        batches = converted(make(np.random.default_rng([seed, *key]))[1], to_array)
        start = time.perf_counter()
        for batch in batches:
            value, grads = step(params, batch)
            value, grads = float(value), [np.asarray(g) for g in grads]
        return time.perf_counter() - start, len(batches), value, grads

    return run_round


def warm_up(run_round, quick=False):
    """The seconds of each round that it took."""
    rounds = [run_round(0, 0)[0]]
    while not quick and (len(rounds) < WARM_UP_ROUNDS or sum(rounds) < WARM_UP_SECONDS):
        rounds.append(run_round(0, len(rounds))[0])
    return rounds


def measure(engine, make, seed=0, quick=False):
    start = time.perf_counter()
    importlib.import_module(library(engine))
    import_s, import_mb, mapped_at_import = time.perf_counter() - start, peak_mb(), mapped_mb()

    run_round = round_runner(engine, make, seed)
    cold_s = warm_up(run_round, quick)[0]
    timed = []
    for turn in range(1 if quick else TIMED_ROUNDS):
        seconds, steps, value, grads = run_round(1, turn)
        timed.append(seconds / steps)
    return {
        "import_s": round(import_s, 3),
        "cold_s": round(cold_s, 3),
        "warm_ms": round(1e3 * min(timed), 3),
        "import_mb": round(import_mb, 1),
        "peak_mb": round(peak_mb(), 1),
        "code_mb": round(mapped_mb() - mapped_at_import, 1),
        "check": [value] + [float(np.linalg.norm(g.astype(np.float64))) for g in grads],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("workload", choices=ALL_WORKLOADS | IRREGULAR)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--quick", action="store_true", help="one round of warm-up and one timed round")
    parser.add_argument("--scale", type=int, default=1, help="a factor for the size of an irregular workload")
    given = parser.parse_args()
    make = (ALL_WORKLOADS | IRREGULAR)[given.workload]
    print(json.dumps(measure(given.engine, scaled(make, given.scale), given.seed, given.quick)))
