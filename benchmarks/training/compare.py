"""Whole training steps in Undertow and in PyTorch eager, each in a new process. Fails if their losses disagree.

    python benchmarks/training/compare.py [MODEL ...] [--fused]

measure.py defines the figures. Run nothing else meanwhile.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from measure import MODELS
from processes import run

TOLERANCE = 1e-3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}; by default all")
    parser.add_argument("--fused", action="store_true", help="also time PyTorch with AdamW(fused=True)")
    parser.add_argument("--limit", type=float, default=600, help="seconds for each process")
    given = parser.parse_args()
    if unknown := set(given.models) - set(MODELS):
        parser.error(f"unknown models: {', '.join(unknown)}")

    faults = []
    print("| Model | Engine | Step, ms | Speed | CPU, ms | Peak, MB | First step, s |\n|---|---|--:|--:|--:|--:|--:|")
    for model in given.models or MODELS:
        engines = ["torch", *["torch_fused"] * given.fused, "undertow"]
        results = {}
        for engine in engines:
            result = results[engine] = run("training", engine, model, limit=given.limit)
            if "failure" in result:
                faults.append(f"{engine} on {model}: {result['failure']}\n{result.get('stderr', '')}")
                break
            speed, expected = results["torch"]["step_ms"] / result["step_ms"], results["torch"]["losses"]
            cells = f"{result['step_ms']:.1f}", f"{speed:.2f}x", f"{result['cpu_ms']:.1f}", result["peak_mb"]
            print("|", " | ".join(map(str, (model, engine, *cells, result["first_s"]))), "|", flush=True)
            if not np.allclose(result["losses"], expected, rtol=TOLERANCE, atol=0):
                faults.append(f"{engine} on {model}: losses {result['losses']}, but PyTorch's are {expected}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
