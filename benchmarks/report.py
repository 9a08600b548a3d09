"""Markdown tables, and a chart, from the results that `compare.py --save` wrote.

python report.py results.json [--chart FILE.svg]
"""

import argparse
import json
import math
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from engines import is_peer, library
from workloads import WORKLOADS


def finished(row):
    return {engine: result for engine, result in row.items() if "failure" not in result}


def fastest_peer(row):
    return min(filter(is_peer, finished(row)), key=lambda engine: row[engine]["warm_ms"], default=None)


def speed_up(row, engine, over):
    """None unless both engines have a result."""
    done = finished(row)
    return done[over]["warm_ms"] / done[engine]["warm_ms"] if engine in done and over in done else None


def faults(results):
    """What makes a run worthless: Undertow has no result, or two engines' results differ."""
    found = []
    for workload, row in results["workloads"].items():
        checks = {engine: result["check"] for engine, result in finished(row).items()}
        found += [
            f"{workload}: {engine} has no result ({result['failure']}). {result.get('stderr', '')}"
            for engine, result in row.items()
            if library(engine) == "undertow" and engine not in checks
        ]
        # An engine that takes no gradient has the shortest check, so it is never the one compared with.
        first = max(checks, key=lambda engine: len(checks[engine]), default=None)
        found += [
            f"{workload}: {engine} gives {check}, but {first} gives {checks[first]}."
            for engine, check in checks.items()
            if not np.allclose(checks[first][: len(check)], check, rtol=2e-3, atol=1e-7)
        ]
    for probe, sizes in (results["growth"] | results["tables"]).items():
        found += [
            f"{probe} at {size}: no result ({result['failure']}). {result.get('stderr', '')}"
            for size, result in sizes.items()
            if "failure" in result
        ]
    return found


def _table(title, header, rows):
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"### {title}", "", *lines]) if rows else ""


def _times(ratio):
    return "-" if ratio is None else f"{ratio:.2f}x"


def _ratio(large, small):
    return _times(large / small if small > 0 else None)


def _cells(row, figure):
    return [result.get("failure") or figure(result) for result in row.values()]


def _groups(workloads):
    groups = {"the yardstick": [], "the others": []}
    for workload, row in workloads.items():
        groups["the yardstick" if workload in WORKLOADS else "the others"].append(row)
    return {name: rows for name, rows in groups.items() if rows}


def _warm(results):
    engines, workloads = results["engines"], results["workloads"]
    ratios = {f"{engines[0]} over the fastest peer": lambda row: speed_up(row, engines[0], fastest_peer(row))}
    if {"undertow_numpy", "autograd"} <= set(engines):
        ratios["undertow_numpy over autograd"] = lambda row: speed_up(row, "undertow_numpy", "autograd")
    if {"undertow_jit", "undertow"} <= set(engines):
        ratios["undertow_jit over undertow"] = lambda row: speed_up(row, "undertow_jit", "undertow")
    rows = [
        [workload, *_cells(row, "{0[warm_ms]:.2f}".format), *(_times(ratio(row)) for ratio in ratios.values())]
        for workload, row in workloads.items()
    ]
    for name, group in _groups(workloads).items():
        columns = [list(map(ratio, group)) for ratio in ratios.values()]
        means = [_times(None if None in column else geometric_mean(column)) for column in columns]
        rows.append([f"geometric mean of {name} ({len(group)})", *[""] * len(engines), *means])
    return _table("Warm step, ms", ["workload", *engines, *ratios], rows)


def _by_engine(results, title, figure):
    rows = [[workload, *_cells(row, figure)] for workload, row in results["workloads"].items()]
    return _table(title, ["workload", *results["engines"]], rows)


def _memory(result):
    rise = result["peak_mb"] - result["import_mb"]
    return f"{rise:.0f} ({rise - result['code_mb']:.0f})"


def _imports(results):
    runs = {}
    for row in results["workloads"].values():
        for engine, result in finished(row).items():
            runs.setdefault(library(engine), []).append(result)
    rows = [
        [name, f"{min(r['import_s'] for r in group):.3f}", f"{min(r['import_mb'] for r in group):.0f}"]
        for name, group in runs.items()
    ]
    return _table("Import, after NumPy", ["library", "best time, s", "memory with NumPy, MB"], rows)


def _pairs(probes):
    for probe, sizes in probes.items():
        if len(finished(sizes)) == 2:
            yield [probe, " to ".join(f"{int(size):,}" for size in sizes)], *sizes.values()


def _change(small, large, digits):
    return [f"{small:.{digits}f} to {large:.{digits}f}", _ratio(large, small)]


def _growth(results):
    rows = [
        [*label, *_change(small["ms"], large["ms"], 1), *_change(small["peak_mb"], large["peak_mb"], 0)]
        for label, small, large in _pairs(results["growth"])
    ]
    return _table("Ten times the size", ["probe", "size", "step, ms", "ratio", "memory, MB", "ratio"], rows)


def _tables(results):
    rows = [
        [*label, *_change(small["ms"], large["ms"], 2), *_change(*(r["ms"] - r["setup_ms"] for r in (small, large)), 2)]
        for label, small, large in _pairs(results["tables"])
    ]
    header = ["probe", "rows", "step, ms", "ratio", "without the allocation, ms", "ratio"]
    return _table("A thousand row operations in a table", header, rows)


def markdown(results):
    parts = [
        results["machine"] + (" A quick run: too short to quote." if results["quick"] else ""),
        _warm(results),
        _by_engine(results, "First 24 steps from an empty cache, s", "{0[cold_s]:.2f}".format),
        _by_engine(results, "Peak memory above the import (and without library code), MB", _memory),
        _imports(results),
        _growth(results),
        _tables(results),
        *(f"FAULT {fault}" for fault in faults(results)),
    ]
    return "\n\n".join(filter(None, parts))


def chart(results, path):
    """Bars for the first engine's speed over the fastest peer's. They start at 1, so that a loss points left."""
    import matplotlib
    from matplotlib.figure import Figure

    engine = results["engines"][0]
    bars = {
        workload: (ratio, fastest_peer(row))
        for workload, row in results["workloads"].items()
        if (ratio := speed_up(row, engine, fastest_peer(row)))
    }
    if not bars:
        raise SystemExit(f"No chart: no workload has a result for both {engine} and a peer.")
    ratios = np.array([ratio for ratio, _ in bars.values()])
    figure = Figure(figsize=(7.5, 1.1 + 0.32 * len(bars)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(bars), ratios - 1, left=1, color=np.where(ratios < 1, "#c8553d", "#2a6f97"), height=0.68)
    for position, (ratio, peer) in enumerate(bars.values()):
        label, end = f"{ratio:.2f}x  {peer}", (max(ratio, 1), position)
        axes.annotate(label, end, (5, 0), textcoords="offset points", va="center", fontsize=9)
    powers = range(math.floor(math.log2(min(*ratios, 1))), math.ceil(math.log2(max(*ratios, 1))) + 2)
    axes.set_xscale("log", base=2)
    axes.set_xticks([2.0**power for power in powers], [f"{2.0**power:g}x" for power in powers])
    axes.set(xlim=(2.0 ** powers[0], 2.0 ** powers[-1]), ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel(f"Warm speed of {engine} over the fastest peer, on the same source")
    axes.axvline(1, color="0.2", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    # The same results then give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "undertow", "svg.fonttype": "none"}):
        figure.savefig(path, dpi=150, metadata={"Date": None} if Path(path).suffix == ".svg" else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", help="an .svg or .png file to draw")
    given = parser.parse_args()
    saved = json.loads(given.results.read_text())
    print(markdown(saved))
    if given.chart:
        chart(saved, given.chart)
