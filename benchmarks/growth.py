"""How Undertow's cost grows. Measure one probe at one size in this process, and print one line of JSON.

    python growth.py PROBE SIZE [--quick]

ms        the best step, after a warm-up
peak_mb   the peak resident memory, above that of the same program at a tiny size; the inputs count
setup_ms  for a table, the best step with one row operation instead of a thousand: the table's allocation
"""

import argparse
import json
import time

import numpy as np

import undertow as ut
import undertow.numpy as xp
import workloads
from engines import undertow
from processes import peak_mb

ROW_OPERATIONS, ROW_WIDTH, TINY = 1000, 16, 50


def _stepper(params, batch, loss):
    to_array, step = undertow(loss)
    params, batch = [to_array(p) for p in params], [to_array(x) if isinstance(x, np.ndarray) else x for x in batch]

    def run():
        value, grads = step(params, batch)
        return float(value), [np.asarray(g) for g in grads]

    return run


def rows(rng, size):
    params, batches, loss = workloads.survival(rng, rows=size)
    return _stepper(params, batches[0], loss)


def loop_steps(rng, size):
    params, batches, loss = workloads.lstm(rng)
    zeros = batches[0][1]
    return _stepper(params, (workloads.data(rng, size, *zeros.shape), zeros), loss)


def tree_leaves(rng, size):
    params, _, loss = workloads.tree(rng)

    def grow(leaves):
        if leaves == 1:
            return int(rng.integers(len(params[0])))
        left = int(rng.integers(1, leaves))
        return grow(left), grow(leaves - left)

    return _stepper(params, (grow(size),), loss)


def _filled(row, size, positions):
    table = xp.zeros((size, ROW_WIDTH), np.float32)
    for position in positions:
        row = xp.tanh(row + 0.1)
        table[position] = row
    return table


def row_writes(rng, size, count=ROW_OPERATIONS):
    row, positions = xp.asarray(workloads.data(rng, ROW_WIDTH)), rng.integers(size, size=count).tolist()
    return lambda: np.asarray(_filled(row, size, positions))


def row_write_gradients(rng, size, count=ROW_OPERATIONS):
    positions = rng.integers(size, size=count).tolist()
    return _stepper([workloads.data(rng, ROW_WIDTH)], (), lambda xp, p: xp.sum(_filled(p[0], size, positions)))


def row_read_gradients(rng, size, count=ROW_OPERATIONS):
    def loss(xp, params, positions):
        h = 0.0
        for position in positions:
            h = xp.tanh(h + params[0][position])
        return xp.sum(h)

    return _stepper([workloads.data(rng, size, ROW_WIDTH)], (rng.integers(size, size=count).tolist(),), loss)


# Each probe with its two sizes.
SCALES = {rows: (400_000, 4_000_000), loop_steps: (1000, 10_000), tree_leaves: (1000, 10_000)}
TABLES = dict.fromkeys((row_writes, row_write_gradients, row_read_gradients), (1000, 100_000))
PROBES = {probe.__name__: probe for probe in SCALES | TABLES}


def best_ms(step, seconds):
    """The best step of at least three, over `seconds`, after a warm-up that is as long."""
    for _ in ("warm-up", "timed"):
        times = []
        while len(times) < 3 or sum(times) < seconds:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
    return round(1e3 * min(times), 3)


def measure(probe, size, seconds):
    rng = np.random.default_rng(0)
    if probe in TABLES:
        return {"ms": best_ms(probe(rng, size), seconds), "setup_ms": best_ms(probe(rng, size, count=1), seconds)}
    # The compiler's own memory does not grow with the size, and would flatter the ratio.
    with ut.config(compile="now"):
        probe(rng, TINY)()
    before = peak_mb()
    return {"ms": best_ms(probe(rng, size), seconds), "peak_mb": round(peak_mb() - before, 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("probe", choices=PROBES)
    parser.add_argument("size", type=int)
    parser.add_argument("--quick", action="store_true", help="three steps of warm-up and three timed steps")
    given = parser.parse_args()
    print(json.dumps(measure(PROBES[given.probe], given.size, 0 if given.quick else 1.5)))
