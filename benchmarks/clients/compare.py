"""Check that lifelines and pymanopt give the same estimates on Undertow as on autograd, and time both.

    pip install lifelines pymanopt
    python benchmarks/clients/compare.py

Each engine runs in a process of its own, and Undertow starts with an empty cache of machine code. "first" is the first
fit of a model in that process and "later" the median of the repeats. For the small data sets the times are those of
whole fits; for the large one, the time in the likelihood and its derivatives. The exit status is 1 if estimates differ.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# Relative to the largest number of its kind. The generalised gamma models set it: their standard errors come from
# nested finite differences, and move by up to 1e-3 on autograd alone when the rows are shuffled.
TOLERANCE = 1e-3


def run(engine, part, options):
    command = [sys.executable, Path(__file__).with_name("fits.py"), engine, part]
    command += [f"--repeats={options.repeats}", f"--rows={options.rows}"]
    with tempfile.TemporaryDirectory() as cache:
        return json.loads(subprocess.check_output(command, env=os.environ | {"UNDERTOW_CACHE_DIR": cache}))


def difference(found, expected):
    """The largest relative difference between two sets of values. NaN if either has one."""
    return np.max([np.max(np.abs(np.subtract(found[k], v))) / np.max(np.abs(v)) for k, v in expected.items()])


def times(theirs, ours):
    return f"{theirs * 1e3:.0f}{ours * 1e3:10.0f}{ours / theirs:7.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()

    agree = True
    print(
        f"{'':30}{'difference':>10}{'first, ms: autograd  undertow  ratio':>38}{'later: autograd  undertow  ratio':>34}"
    )
    for part in options.parts:
        theirs, ours = (run(engine, part, options) for engine in ("autograd", "undertow"))
        for name in theirs:
            gap = difference(ours[name]["values"], theirs[name]["values"])
            agree &= gap <= TOLERANCE
            first, later = (times(theirs[name][when], ours[name][when]) for when in ("first", "later"))
            print(f"{name:30}{gap:10.0e}{first:>38}{later:>34}{'' if gap <= TOLERANCE else '  DIFFERENT'}")
        if part == "small":
            names = [name for name in theirs if not name.startswith("pymanopt")]
            first, later = (
                statistics.geometric_mean(ours[name][when] / theirs[name][when] for name in names)
                for when in ("first", "later")
            )
            print(f"{'lifelines, geometric mean':40}{first:38.2f}{later:34.2f}")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
