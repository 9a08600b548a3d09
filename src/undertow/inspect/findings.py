"""From all that happened to the few things worth changing."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from undertow.inspect.records import UNKNOWN, Event, Finding, Line, Loop
from undertow.inspect.words import size, times

_MAX_FINDINGS = 4  # and one on recording, and two on memory
_MIN_SHARE = 0.01  # of the time that is not compiling
_MIN_COUNTS = {"read": 50, "numpy": 1, "change": 6, "copy": 10, "transfer": 10}
_MIN_OPERATIONS, _MIN_OPERATIONS_A_LINE = 5000, 100
_SMALL = 8000  # instructions, which as vectors take about as long as recording one operation does
_MIN_BYTES = 8 << 20

# For each cause, what to say of one event, and the remedy. `{}` is the event's detail.
_WORDS: dict[tuple[str, str], tuple[str, str]] = {
    ("read", "branch"): (
        "a value is read to choose a branch",
        "Choose with np.where, or test only on every tenth turn of the loop.",
    ),
    ("read", "number"): (
        "a value is read by {}",
        "Keep the Arrays in a list or a running sum, and read them after the loop.",
    ),
    ("read", "index"): (
        "an index or a mask is read to check it and to learn the result's shape",
        "Use np.where in place of a mask, or compute the indices before the loop.",
    ),
    ("read", "function"): (
        "a value is read by {}, which needs its operands at once",
        "Move the call out of the loop, or make one call on a stack of arrays.",
    ),
    ("numpy", "eager"): (
        "{} is run by NumPy at once, on copies, outside any block",
        "Move the call out of the loop, or write it with functions that Undertow records (docs/numpy.md).",
    ),
    ("numpy", "operation"): (
        "{} has no machine code and is run by NumPy",
        "Nothing fuses across it. Call it less often, or write it with arithmetic, reductions and products.",
    ),
    ("numpy", "dtype"): (
        "{} has no machine code and is run by NumPy",
        "Compute in float32 or float64.",
    ),
    ("numpy", "setting"): (
        "{} is run by NumPy because of the setting `interpret`",
        "Clear UNDERTOW_INTERPRET, or take it out of ut.config.",
    ),
    ("numpy", "failure"): (
        "the block that begins here is interpreted because compiling it failed with {}",
        "The results are not affected, but this is a fault in Undertow: please report it.",
    ),
    ("change", "shape"): ("a shape changed ({})", "Pad to a few lengths and mask, and keep the number of axes fixed."),
    ("change", "dtype"): ("a dtype changed ({})", "Convert the operands to one dtype before the loop."),
    ("change", "operands"): (
        "the number of operands changed ({})",
        "Write the parts into the rows of one array, a[i] = x, or keep a running sum.",
    ),
    ("change", "parameter"): (
        "a structural parameter changed ({})",
        "Axes, steps and the like are built into code. Keep them to a few values, or index with an array.",
    ),
    ("change", "path"): (
        "the program took another path ({})",
        "Choose with np.where or multiply by a number, so that the same operations are recorded each time.",
    ),
    ("change", "origin"): (
        "an operand came from elsewhere ({})",
        "Keep the arrays in one stack and select by an index, which is data.",
    ),
    ("copy", "write"): (
        "a write to part of an array copies all of it, because the old contents are still needed",
        "If a gradient rule needs them, collect the parts in a list and stack them at the end.",
    ),
    ("transfer", "cpu"): ("{}", "The program waits for the GPU each time. Use operations that have GPU kernels."),
    ("transfer", "cuda"): ("{}", "Move it to the GPU once, before the loop."),
}


def described(event: Event) -> str:
    text = _WORDS[event.kind, event.cause][0].format(event.detail)
    if event.kind != "change":
        return f"{times(event.count).capitalize()}, {text}."
    compiled = f" and compiled {times(event.compilations)}" * bool(event.compilations)
    return f"The block was built anew {times(event.count)}{compiled}, because {text}."


def obstacle_of(loop: Loop) -> str:
    text, source = loop.obstacles.most_common(1)[0][0]
    place = (
        ""
        if source is None
        else f", at line {source.line}" + f" of {Path(source.file).name}" * (source.file != loop.source.file)
    )
    return f"recorded because {text}{place}."


def _slow(lines: Collection[Line], least: float) -> Iterator[Finding]:
    for line in lines:
        for kind, fewest in _MIN_COUNTS.items():
            # The events of one kind at one line have one cure, as a function and its gradient do.
            events = [event for event in line.events.values() if event.kind == kind]
            if kind == "change":  # only those that go on: a network's layers, say, differ in the first step alone
                events = [event for event in events if event.count >= fewest and 2 * event.latest >= line.operations]
            seconds = sum(event.seconds for event in events)
            if sum(event.count for event in events) >= fewest and seconds >= least:
                worst = max(events, key=lambda event: event.seconds)
                others = [event.detail for event in events if event is not worst and kind == "numpy"]
                problem = described(worst) + f" NumPy also runs {', '.join(others[:4])} for this line." * bool(others)
                yield Finding(kind, line.source, problem, _WORDS[kind, worst.cause][1], seconds)


def _recording(lines: Collection[Line], loops: Collection[Loop], least: float) -> Iterator[Finding]:
    small = [line for line in lines if line.operations >= _MIN_OPERATIONS_A_LINE]
    small = [line for line in small if line.instructions < _SMALL * line.operations]
    operations, seconds = sum(line.operations for line in small), sum(line.record_seconds for line in small)
    if operations >= _MIN_OPERATIONS and seconds >= least:
        worst = max(small, key=lambda line: line.operations)
        problem = (
            f"{operations:,} operations, {worst.operations:,} of them here, are on arrays so small that recording "
            "takes longer than running."
        )
        remedy = "Work on whole arrays or use ut.vmap; or, if the function reads no values, wrap it in ut.jit."
        if stopped := [x for x in loops if x.obstacles and x.source.file == worst.source.file]:
            loop = max(
                stopped, key=lambda x: (x.source.line <= worst.source.line, -abs(x.source.line - worst.source.line))
            )
            problem += f" The loop at line {loop.source.line} was {obstacle_of(loop)}"
            remedy = "A loop that has only what docs/programs.md lists runs as machine code."
        yield Finding("recording", worst.source, problem, remedy, seconds)


def _large(lines: Collection[Line]) -> Iterator[Finding]:
    peak = sum(line.peak_bytes for line in lines)
    for rank, line in enumerate(sorted(lines, key=lambda line: -line.peak_bytes)[:2]):
        if line.peak_bytes < max(_MIN_BYTES, rank * peak // 4):
            return
        problem = f"The values made here take {line.peak_bytes / peak:.0%} of the {size(peak)} in use at the peak."
        if 2 * line.saved_bytes >= line.peak_bytes:
            problem += f" The line saves {size(line.saved_bytes)} for the backward run."
            remedy = "Lower UNDERTOW_MEMORY, or put ut.checkpoint around it, to compute them again instead."
        else:
            remedy = "Work in smaller batches or in float32, and let go of results that are no longer needed."
        yield Finding("memory", line.source, problem, remedy, nbytes=line.peak_bytes)


def findings_in(lines: Collection[Line], loops: Collection[Loop], seconds: float) -> list[Finding]:
    """What has a cure of its own comes first, the costliest at the top. `seconds` is what recurs."""
    least = _MIN_SHARE * seconds
    slow = sorted(_slow(lines, least), key=lambda finding: -finding.seconds)[:_MAX_FINDINGS]
    changing = {finding.source for finding in slow if finding.kind == "change"}  # their recording is accounted for
    recording = list(_recording([line for line in lines if line.source not in changing], loops, least))
    # The other kinds slow recording down too, but a call of NumPy costs only its own time.
    minor = [x for x in slow if x.kind == "numpy" and recording and x.seconds < recording[0].seconds]
    ranked = *(finding for finding in slow if finding not in minor), *_large(lines), *recording, *minor
    return [finding for finding in ranked if finding.source != UNKNOWN]
