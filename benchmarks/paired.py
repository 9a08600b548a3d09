"""The speed of one engine over another's, where they are too close for `compare.py` to tell on a shared machine.

    python paired.py undertow_jit undertow [WORKLOAD ...]

Each engine has a process of its own. They take turns on the same batches, so that whatever slows the machine slows
both, and the figure is the median of the rounds' ratios, with its quartiles. `compare.py` checks that results agree.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from engines import ENGINES
from measure import ALL_WORKLOADS, round_runner, warm_up
from processes import PINS
from workloads import WORKLOADS

# Idle threads spin for a while, and would take a core from the other engine.
PAUSE_SECONDS = 0.05


@functools.cache
def warm_runner(engine, workload):
    run_round = round_runner(engine, ALL_WORKLOADS[workload])
    warm_up(run_round)
    return run_round


def round_seconds(engine, workload, turn):
    return warm_runner(engine, workload)(1, turn)[0]


def ratios(first, second, workload, rounds):
    """For each round, the second engine's time over the first's."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as one, ProcessPoolExecutor(1, spawn) as other:
        sides = [(one, first), (other, second)]
        for turn in range(rounds):
            seconds = {}
            for process, engine in sides[:: -1 if turn % 2 else 1]:
                seconds[process] = process.submit(round_seconds, engine, workload, turn).result()
                time.sleep(PAUSE_SECONDS)
            yield seconds[other] / seconds[one]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", choices=ENGINES)
    parser.add_argument("second", choices=ENGINES)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=f"of {', '.join(ALL_WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=40, help="of 24 steps each (default 40)")
    given = parser.parse_args()
    if unknown := {*given.workloads} - {*ALL_WORKLOADS}:
        parser.error(f"no such workload: {', '.join(sorted(unknown))}. See --help.")
    if given.rounds < 2:
        parser.error(f"quartiles need at least 2 rounds, not {given.rounds}")
    for name in PINS:
        os.environ.pop(name, None)
    for workload in given.workloads:
        low, median, high = statistics.quantiles(ratios(given.first, given.second, workload, given.rounds))
        print(f"{workload:12} {median:.2f}x ({low:.2f} to {high:.2f})", flush=True)
