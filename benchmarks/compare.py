"""Run engines side by side, each in a new process, and print Markdown tables.

    python compare.py                                        # everything
    python compare.py undertow,torch_eager,autograd lstm ode

`growth` in place of a workload runs the probes of `growth.py`. The exit status is 1 if Undertow fails or a result
differs between engines.
"""

import argparse
import contextlib
import json
import os
import platform
import sys
from importlib import metadata
from pathlib import Path

import growth
import processes
import report
from engines import ENGINES, library
from measure import ALL_WORKLOADS

DEFAULT_ENGINES = "undertow,undertow_numpy,undertow_jit,autograd,torch_eager,jax_jit,torch_compile"


def machine(engines):
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in sorted({"numpy", *map(library, engines)}))
    return f"{processor}, {cores} cores; Python {platform.python_version()}, {versions}."


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engines", nargs="?", default=DEFAULT_ENGINES, help=f"with commas, of {', '.join(ENGINES)}")
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(ALL_WORKLOADS)}, growth")
    parser.add_argument("--limit", type=float, default=150, help="seconds for one measurement (default 150)")
    parser.add_argument("--skip", default="", metavar="WORKLOAD:ENGINE,...", help="cells to leave out, marked so")
    parser.add_argument("--quick", action="store_true", help="hardly any warm-up: a check, not a measurement")
    parser.add_argument("--save", type=Path, metavar="FILE.json", help="written after each workload; see report.py")
    parser.add_argument("--chart", metavar="FILE.svg", help="draw the speed over the fastest peer (.svg or .png)")
    given = parser.parse_intermixed_args()
    given.engines, given.skip = given.engines.split(","), set(filter(None, given.skip.split(",")))
    given.workloads = given.workloads or [*ALL_WORKLOADS, "growth"]
    cells = {f"{workload}:{engine}" for workload in ALL_WORKLOADS for engine in ENGINES}
    unknown = ({*given.engines} - {*ENGINES}) | ({*given.workloads} - {*ALL_WORKLOADS, "growth"}) | (given.skip - cells)
    if unknown:
        parser.error(f"not known in that place: {', '.join(sorted(unknown))}. Engines come first; see --help.")
    return given


def main(given):
    def run(script, *names):
        result = processes.run(script, *names, *["--quick"] * given.quick, limit=given.limit)
        figures = (f"{name}={value}" for name, value in result.items() if name not in ("check", "stderr"))
        print(*names, *figures, file=sys.stderr)
        return result

    def cell(workload, engine):
        return {"failure": "skipped"} if f"{workload}:{engine}" in given.skip else run("measure.py", engine, workload)

    results = {"machine": machine(given.engines), "quick": given.quick, "engines": given.engines}
    results |= {"workloads": {}, "growth": {}, "tables": {}}
    for workload in given.workloads:
        if workload == "growth":
            for kind, probes in (("growth", growth.SCALES), ("tables", growth.TABLES)):
                for probe, sizes in probes.items():
                    results[kind][probe.__name__] = {size: run("growth.py", probe.__name__, size) for size in sizes}
        else:
            results["workloads"][workload] = {engine: cell(workload, engine) for engine in given.engines}
        if given.save:
            given.save.write_text(json.dumps(results, indent=1) + "\n")
    print(report.markdown(results))
    if given.chart:
        report.chart(results, given.chart)
    return 1 if report.faults(results) else 0


if __name__ == "__main__":
    sys.exit(main(arguments()))
