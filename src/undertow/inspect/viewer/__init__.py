"""A report as one HTML page.

The report travels as JSON, and the script makes elements and sets their text, so nothing of the user's is ever parsed
as markup. The page's policy lets only that script run, and lets nothing be fetched.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
import math
from importlib import resources
from string import Template
from typing import Any

from undertow.inspect import text
from undertow.inspect.memory import Moment
from undertow.inspect.records import Block
from undertow.inspect.results import Results
from undertow.inspect.words import Places, counted, duration, printable, size
from undertow.ir import Graph, Source
from undertow.primitives import sources

_CONTEXT = 3  # lines of source on each side of one that ran
_MAX_COLUMNS = 400
_BANDS = 5  # lines that the timeline shows apart


def _rows(report: Results, places: Places) -> tuple[list[dict[str, Any]], dict[Source | None, int]]:
    """The rows of the source pane, and the row of each line."""
    near = {Source(file, line + step) for file, line in report.lines for step in range(-_CONTEXT, _CONTEXT + 1)}
    rows: list[dict[str, Any]] = []
    numbers: dict[Source | None, int] = {}
    previous = Source("", 0)
    for source in sorted(x for x in near if x in report.lines or 0 < x.line <= len(report.files[x.file])):
        if source.file != previous.file:
            rows.append({"file": places.file(source.file)})
        elif source.line > previous.line + 1:
            rows.append({"gap": True})
        previous, numbers[source] = source, len(rows)
        rows.append({"number": source.line, "code": text.code_at(source, report)[:_MAX_COLUMNS]})
        if line := report.lines.get(source):
            figures = [
                ("operations", f"{line.operations:,}"),
                ("recording", duration(line.record_seconds)),
                ("running", duration(line.run_seconds)),
                ("saved", size(line.saved_bytes)),
                ("at peak", size(line.peak_bytes)),
                ("in place", f"{line.in_place:,}"),
            ]
            rows[-1].update(place=places.line(source), figures=figures, events=text.events(line))
            rows[-1].update(seconds=line.seconds, nbytes=line.peak_bytes, inNumpy=line.ran_in_numpy)
    return rows, numbers


def _nodes(graph: Graph, saved: tuple[int, ...], rows: dict[Source | None, int]) -> list[list[Any]]:
    """For each node: its name, call, type, kind, row, the nodes that it reads, and whether it is saved.

    Inputs and constants are named in the call and have no edges, which would hide those that matter.
    """
    names = {var: f"in{position}" for position, var in enumerate(graph.inputs)}
    names.update((var, f"n{position}") for position, var in enumerate(graph.scalars))
    kept = {(graph.inputs + graph.outputs)[position] for position in saved}
    positions: dict[Any, int] = {}
    nodes: list[list[Any]] = []
    for node in graph.nodes:
        if node.primitive in (sources.constant, sources.size):
            names[node.result] = str(
                node.params["value"] if "value" in node.params else math.prod(node.params["shape"])
            )
            continue
        positions[node] = position = len(nodes)
        several = len(node.results) > 1
        names.update((var, f"%{position}{f'.{index}' * several}") for index, var in enumerate(node.results))
        arguments = [names[var] for var in node.operands]
        arguments += [f"{name}={value}" for name, value in node.params.items() if name not in ("shape", "dtype")]
        nodes.append(
            [
                printable(node.primitive.name),
                printable(", ".join(arguments))[:_MAX_COLUMNS],
                ", ".join(str(var.type) for var in node.results),
                node.primitive.kind.name.lower(),
                rows.get(node.source, -1),
                sorted({positions[var.node] for var in node.operands if var.node in positions}),
                not kept.isdisjoint(node.results),
            ]
        )
    return nodes


def _block(block: Block, places: Places, rows: dict[Source | None, int]) -> dict[str, Any]:
    graph = block.latest.concrete()
    return {
        "number": block.number,
        "role": block.role,
        "parts": block.parts,
        "title": text.title(block),
        "where": places.lines(block.sources),
        "rows": [rows[source] for source in block.sources if source in rows],
        "seconds": block.run_seconds,
        "size": counted(block.operations, "operation"),
        "facts": list(text.facts(block, places)),
        "inputs": [str(var.type) for var in graph.inputs],
        "nodes": _nodes(graph, block.saved, rows),
        "kernels": [
            {
                "kind": kernel.kind,
                "shape": kernel.shape,
                "work": printable(kernel.work()),
                "where": places.lines(kernel.sources),
                "rows": [rows[source] for source in kernel.sources if source in rows],
                "inPlace": kernel.in_place,
                "group": kernel.group,
            }
            for kernel in block.kernels()
        ],
    }


def _largest_row(moment: Moment, rows: dict[Source | None, int]) -> int:
    return next((rows[source] for source, _ in moment.by_line.most_common() if source in rows), -1)


def _data(report: Results) -> dict[str, Any]:
    places = text.places_in(report)
    rows, numbers = _rows(report, places)
    tallest: dict[Source, int] = {}
    for moment in report.timeline:
        tallest.update((s, max(n, tallest.get(s, 0))) for s, n in moment.by_line.items() if s and s in numbers)
    bands = sorted(tallest, key=tallest.__getitem__, reverse=True)[:_BANDS]
    return {
        "totals": text.totals(report),
        "seconds": list(report.seconds.items()),
        "findings": [
            {
                "kind": finding.kind,
                "row": numbers[finding.source],
                "cost": text.cost(finding, report),
                "problem": printable(finding.problem),
                "remedy": finding.remedy,
            }
            for finding in report.findings
        ],
        "sections": [
            [heading, [[places.line(source), numbers.get(source, -1), words] for source, words in entries]]
            for heading, entries in text.sections(report).items()
        ],
        "rows": rows,
        "blocks": [_block(block, places, numbers) for block in report.blocks.values()],
        "bands": [numbers[source] for source in bands],
        "timeline": [
            [m.run, m.block, m.nbytes, [m.by_line[source] for source in bands], _largest_row(m, numbers)]
            for m in report.timeline
        ],
    }


def page(report: Results) -> str:
    frame, style, script = (
        resources.files(__name__).joinpath(f"page.{ending}").read_text("utf-8") for ending in ("html", "css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = json.dumps(_data(report), separators=(",", ":")).replace("<", "\\u003c")
    return Template(frame).substitute(style=style, script=script, digest=digest, data=data)


def framed(report: Results) -> str:
    """The page in a sandboxed frame, which keeps it and a notebook out of each other's way."""
    return (
        '<iframe title="Undertow report" sandbox="allow-scripts" style="width:100%;height:820px;border:0" '
        f'srcdoc="{html.escape(page(report))}"></iframe>'
    )
