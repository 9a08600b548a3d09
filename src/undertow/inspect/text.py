"""A report for the terminal. The viewer shows the same sentences."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping

from undertow.inspect.findings import described, obstacle_of
from undertow.inspect.records import Block, Finding, Line, Loop
from undertow.inspect.results import Results
from undertow.inspect.words import Places, counted, duration, printable, size, times
from undertow.ir import Source
from undertow.ir.printer import show

_WIDTH = 116
_LINES, _BLOCKS, _KERNELS, _EVENTS = 10, 3, 4, 3

_ENDINGS = {
    "read": "a value was read",
    "loop": "the program came back to a call site",
    "long": "it reached the greatest length",
    "transform": "a transform began or ended",
    "flush": "the queue was emptied",
}


def places_in(report: Results) -> Places:
    return Places(report.files)


def code_at(source: Source, report: Results) -> str:
    return printable("".join(report.files[source.file][source.line - 1 : source.line]).rstrip())


def totals(report: Results) -> str:
    runs, operations = sum(block.runs for block in report.blocks.values()), report.operations.total()
    warm_up = f" ({size(report.warm_up_bytes)} while warming up)" * (report.warm_up_bytes > 1.1 * report.peak_bytes)
    return (
        f"{counted(operations, 'operation')} ran, {report.operations['native'] / (operations or 1):.0%} of them as "
        f"machine code, in {counted(runs, 'run')} of {counted(len(report.blocks), 'block')}"
        f"{f' (and {report.forgotten:,} lesser blocks)' * bool(report.forgotten)}. "
        f"Their arrays took at most {size(report.peak_bytes)}{warm_up}."
    )


def cost(finding: Finding, report: Results) -> str:
    if finding.kind == "memory":
        return size(finding.nbytes)
    share = min(finding.seconds / sum(report.seconds.values()), 1)
    return duration(finding.seconds) + f", {share:.0%} of the time" * (share >= 0.01)


def title(block: Block) -> str:
    if block.role == "earlier":
        return f"Block {block.number}, recorded earlier"
    of = {"backward": " of ", "merged": " from "}.get(block.role, "") * bool(block.parts)
    return f"Block {block.number}, {block.role}{of}{', '.join(map(str, block.parts))}"


def facts(block: Block, places: Places) -> Iterator[str]:
    if block.runs:
        yield f"Ran {times(block.runs)} in {duration(block.run_seconds)}, {block.native_runs:,} as machine code."
    if block.gpu_kernels:
        yield f"A run launches {counted(block.gpu_kernels, 'kernel')} on the GPU."
    if block.merged_runs:
        yield "Ran as a part of a merged block."
    if not (block.runs or block.merged_runs):
        yield "Did not run: none of its results was wanted."
    for (reason, source), count in block.endings.most_common(_EVENTS):
        yield f"Ended {times(count)} because {_ENDINGS[reason]}, at {places.line(source)}."
    if block.interpreted:
        reasons = (f"{times(count)} as {printable(reason)}" for reason, count in block.interpreted.most_common())
        yield f"Interpreted {', and '.join(reasons)}."
    for reason, count in block.compilations.items():
        yield f"Compiled again {times(count)}: {reason}." if reason else f"Compiled {times(count)}."
    if block.saved_bytes:
        yield f"Each run saves {size(block.saved_bytes)} for its backward run, operands included."


def events(line: Line) -> list[tuple[str, str]]:
    """The time of each, and what it is."""
    ordered = sorted(line.events.values(), key=lambda event: -event.seconds)
    return [(duration(event.seconds), printable(described(event))) for event in ordered]


def _wrapped(text: str, indent: int) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=" " * indent, subsequent_indent=" " * indent)


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _findings(report: Results, places: Places) -> Iterator[str]:
    yield "\nWorth changing" if report.findings else "\nNothing stands out as worth changing."
    for number, finding in enumerate(report.findings, 1):
        yield f"{number:>3}. {places.line(finding.source)} ({cost(finding, report)})"
        if code := code_at(finding.source, report).strip():
            yield f"       {_shortened(code, _WIDTH - 7)}"
        yield _wrapped(printable(finding.problem), 5)
        yield _wrapped(finding.remedy, 5)


def fate(loop: Loop) -> str:
    ran = f"Ran {times(loop.runs)} as machine code." * bool(loop.runs)
    if not loop.obstacles:
        return ran
    return printable(f"{ran} Otherwise it was {obstacle_of(loop)}" if ran else f"It was {obstacle_of(loop)}")


def sections(report: Results) -> dict[str, list[tuple[Source, str]]]:
    """By heading, what there is to say of hot loops and of the memory budget, line by line."""
    found = {
        "Hot loops": [(source, fate(loop)) for source, loop in report.loops.items()],
        f"Computed again, to keep saved values within {size(report.budget)}": [
            (source, counted(count, "run")) for source, count in report.recomputed.most_common(_LINES)
        ],
    }
    return {heading: sorted(entries) for heading, entries in found.items() if entries}


def _sections(report: Results, places: Places) -> Iterator[str]:
    for heading, entries in sections(report).items():
        yield f"\n{heading}"
        yield from (_wrapped(f"{places.line(source)}: {words}", 2) for source, words in entries)


def _lines(report: Results, places: Places, everything: bool) -> Iterator[str]:
    lines = [line for line in report.lines.values() if line.operations or line.events or line.run_seconds]
    slowest, largest = sorted(lines, key=lambda x: -x.seconds), sorted(lines, key=lambda x: -x.peak_bytes)
    first = [finding.source for finding in report.findings] + [line.source for line in largest[:2] + slowest]
    shown = sorted(list(dict.fromkeys(first))[: None if everything else _LINES])
    width = max([4, *(len(places.line(source)) for source in shown)])
    columns = "{:>11}{:>11}{:>10}{:>10}{:>10}{:>10}".format
    yield f"\n{'Line':<{width + 2}}" + columns("operations", "recording", "running", "saved", "at peak", "in place")
    for line in map(report.lines.__getitem__, shown):
        figures = zip(
            (line.operations, line.record_seconds, line.run_seconds, line.saved_bytes, line.peak_bytes, line.in_place),
            ("{:,}".format, duration, duration, size, size, "{:,}".format),
        )
        row = f"  {places.line(line.source):<{width}}" + columns(*(form(x) if x else "-" for x, form in figures))
        yield f"{row}  {_shortened(code_at(line.source, report).strip(), max(_WIDTH - len(row) - 2, 20))}".rstrip()
        yield from (_wrapped(": ".join(event), 6) for event in (events(line) if everything else ()))
    if in_numpy := [line.source for line in lines if line.ran_in_numpy]:
        yield _wrapped(f"NumPy ran operations that have no machine code at {places.lines(in_numpy)}.", 0).strip()


def _blocks(report: Results, places: Places, everything: bool) -> Iterator[str]:
    costliest = sorted(report.blocks.values(), key=lambda block: -block.run_seconds)
    for block in sorted(costliest[: None if everything else _BLOCKS], key=lambda block: block.number):
        yield f"\n{title(block)}: {counted(block.operations, 'operation')} at {places.lines(block.sources)}"
        yield _wrapped(" ".join(facts(block, places)), 2)
        if kernels := block.kernels():
            yield f"  Fused into {counted(len(kernels), 'kernel')}:"
        for kernel in kernels[: None if everything else _KERNELS]:
            where = f"{kernel.kind} over {list(kernel.shape)}{', in place' * kernel.in_place}"
            yield _wrapped(f"{where}: {kernel.work()} ({places.lines(kernel.sources)})", 4)
        if len(kernels) > _KERNELS and not everything:
            yield "    ..."


def written(report: Results, everything: bool) -> str:
    if not report.seconds:
        return "The report is filled in when its `with` block ends."
    spent = ", ".join(f"{name} {duration(seconds)}" for name, seconds in report.seconds.items() if seconds)
    parts = [_wrapped(f"{duration(sum(report.seconds.values()))}: {spent}.", 0)]
    if not report.lines:
        return parts[0] + "\nNothing was recorded. Undertow sees only operations on its Arrays, as under ut.grad."
    places = places_in(report)
    parts += [_wrapped(totals(report), 0), *_findings(report, places), *_sections(report, places)]
    parts += [*_lines(report, places, everything), *_blocks(report, places, everything)]
    if not everything and (len(report.lines) > _LINES or len(report.blocks) > _BLOCKS):
        parts.append("\nThese are the costliest. report.text(everything=True), or --all, gives the rest.")
    return "\n".join(parts)


def expansions(blocks: Mapping[int, Block]) -> str:
    """Each backward graph, after its forward graph and what that saves."""
    parts = []
    for backward in reversed([block for block in blocks.values() if block.role == "backward" and block.parts]):
        forward = blocks[backward.parts[0]]
        graph = forward.latest.concrete()
        numbers = [graph.variables().index((graph.inputs + graph.outputs)[position]) for position in forward.saved]
        saved = ", ".join(f"%{number}" for number in numbers) or "nothing"
        parts.append(f"forward {show(graph)}\nsaved: {saved}\nbackward {show(backward.latest.concrete())}")
    return "\n\n".join(parts) or "No gradient rule was expanded: the result is a constant, or its rule is Python."
