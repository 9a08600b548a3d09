"""Time value and gradient against the plain NumPy call, which gives the value alone.

    cd benchmarks && python -m programs [NAME ...]

Each time is the median over calls at arguments that move a little, as an optimiser's do, after a warm-up.
"""

import argparse
import statistics
import time

import numpy as np

import undertow as ut
from programs import NAMES, build


def timings(function, x, seconds):
    """The time of each call, for at least five calls and `seconds`."""
    rng, times = np.random.default_rng(1), []
    while len(times) < 5 or sum(times) < seconds:
        moved = x + rng.normal(0, 1e-3, x.shape)
        start = time.perf_counter()
        function(moved)
        times.append(time.perf_counter() - start)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--warm-up", type=float, default=5.0, help="seconds of calls before timing")
    parser.add_argument("--seconds", type=float, default=1.0, help="seconds of timed calls")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no program is named {', '.join(sorted(unknown))}")

    print(f"{'program':<16}{'NumPy ms':>10}{'Undertow ms':>13}{'ratio':>8}{'first call ms':>15}{'native':>8}")
    ratios = []
    for name in options.names:
        plain, x = build(name)
        baseline = statistics.median(timings(plain, x, options.seconds))
        step = ut.value_and_grad(plain)
        first = timings(step, x, options.warm_up)[0]
        before = ut.stats()
        ours = statistics.median(timings(step, x, options.seconds))
        after = ut.stats()
        native, interpreted = after.native_ops - before.native_ops, after.interpreted_ops - before.interpreted_ops
        ratios.append(ours / baseline)
        share = native / (native + interpreted)
        print(
            f"{name:<16}{baseline * 1e3:>10.2f}{ours * 1e3:>13.2f}{ratios[-1]:>8.2f}{first * 1e3:>15.0f}{share:>8.0%}"
        )
    print(f"{'geometric mean':<39}{statistics.geometric_mean(ratios):>8.2f}")


if __name__ == "__main__":
    main()
