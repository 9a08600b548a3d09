"""Undertow beside PyTorch eager on the workloads of `irregular.py`, and at ten times their size.

    python cliffs.py [WORKLOAD ...] [--engine undertow_numpy] [--no-growth]

Each figure is from `measure.py`, in a new process. The exit status is 1 if a result differs, or if Undertow is less
than 1.5 times as fast.
"""

import argparse
import sys

import numpy as np

import processes
from irregular import IRREGULAR

TARGET, SCALE = 1.5, 10


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(IRREGULAR)}")
    parser.add_argument("--engine", default="undertow", choices=["undertow", "undertow_numpy"])
    parser.add_argument("--no-growth", action="store_true")
    given = parser.parse_args()

    print("| Workload | Undertow, ms | PyTorch, ms | Speed | Time at 10x the size | Peak MB, and at 10x |")
    print("|---|--:|--:|--:|--:|--:|")
    is_sound = True
    for name in given.workloads or IRREGULAR:
        ours, theirs = (
            processes.run("measure.py", engine, name, limit=300) for engine in (given.engine, "torch_eager")
        )
        large = (
            ours if given.no_growth else processes.run("measure.py", given.engine, name, f"--scale={SCALE}", limit=600)
        )
        if any("failure" in x for x in (ours, theirs, large)) or not np.allclose(ours["check"], theirs["check"], 1e-6):
            print(f"| {name} | no result, or results differ |")
            is_sound = False
            continue
        speed, growth = theirs["warm_ms"] / ours["warm_ms"], large["warm_ms"] / ours["warm_ms"]
        cells = [name, f"{ours['warm_ms']:.2g}", f"{theirs['warm_ms']:.2g}", f"{speed:.1f}x"]
        cells += ["", ""] if given.no_growth else [f"{growth:.1f}x", f"{ours['peak_mb']:.0f}, {large['peak_mb']:.0f}"]
        print("|", " | ".join(cells), "|", flush=True)
        is_sound &= speed >= TARGET
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
