"""Each symptom of docs/debugging.md leads to the line that causes it, and its remedy makes the finding go."""

import numpy as np
import pytest

import undertow as ut
import undertow.numpy as unp
from marks import marked
from undertow.inspect.findings import findings_in
from undertow.inspect.records import Line
from undertow.ir import Source


@pytest.fixture(autouse=True)
def whatever_the_time(monkeypatch):
    monkeypatch.setattr("undertow.inspect.findings._MIN_SHARE", 0)


def explained(function, *arguments):
    with ut.explain() as report:
        ut.grad(function)(*arguments)
    return report


def found(report, kind):
    return [finding for finding in report.findings if finding.kind == kind]


def events(report, source, kind):
    return {(e.cause, e.detail): e.count for e in report.lines[source].events.values() if e.kind == kind}


def test_a_value_read_in_a_hot_loop():
    def solve(x, every):
        for turn in range(300):
            x = np.cos(x)
            if turn % every == 0 and np.max(x) > 2:  # here
                break
        return x.sum()

    with ut.config(compile="now", loops="off"):
        ut.grad(solve)(np.ones(4), 1)
        report = explained(solve, np.ones(4), 1)
    (finding,) = found(report, "read")
    assert finding is report.findings[0] and finding.source == marked(solve)
    assert "300 times" in finding.problem and "branch" in finding.problem
    assert report.blocks[0].endings == {("read", marked(solve)): 300}
    assert not found(explained(solve, np.ones(4), 10), "read")


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda x: x.argmax().item(), ("number", ".item()")),
        (lambda x: f"{x.sum():.2f}", ("number", "printing")),
        (lambda x: x[x > 0], ("index", "")),
        (lambda x: x[np.argmax(x)], ("index", "")),
        (lambda x: np.linalg.cholesky(np.diag(x)), ("function", "cholesky")),
        (lambda x: unp.linalg.cholesky(np.diag(x)), ("function", "cholesky")),
    ],
)
def test_each_kind_of_read_is_named(read, cause):
    def loop(x):
        for _ in range(3):
            x = np.cos(x)
            read(x)
        return x.sum()

    report = explained(loop, np.ones(2))
    assert events(report, (__file__, read.__code__.co_firstlineno), "read") == {cause: 3}


def test_results_that_a_transform_hands_back_are_not_reads():
    report = explained(lambda x: np.sum(x * x), np.ones(3))
    assert not any(line.events for line in report.lines.values())


def test_an_operation_without_machine_code(mode):
    def smooth(x):
        for _ in range(6):
            x = np.tanh(x)
            x = x + np.sort(x)  # here
        return x.sum()

    report = explained(smooth, np.random.default_rng(0).normal(size=50_000))
    (finding,) = found(report, "numpy")
    assert finding.source == marked(smooth) and "sort has no machine code" in finding.problem
    assert events(report, marked(smooth), "numpy")["operation", "argsort"] == 6


def test_a_function_that_numpy_runs_at_once():
    def iterate(x):
        for _ in range(60):
            new = np.cos(x) + unp.arange(len(x))
            if np.allclose(new, x + 9):  # here
                break
            x = new
        return x.sum()

    report = explained(iterate, np.ones(2000))
    assert [finding.source for finding in report.findings if finding.kind in ("numpy", "read")] == [marked(iterate)]
    assert [e.count for line in report.lines.values() for e in line.events.values() if e.kind != "change"] == [60]
    assert "allclose is run by NumPy at once" in found(report, "numpy")[0].problem


@pytest.mark.parametrize(
    ("dtype", "interpret", "expected"),
    [
        ("float16", (), {("dtype", "multiply of float16"): 1}),
        ("float32", "multiply", {("setting", "multiply"): 1}),
        ("float32", (), {}),
        ("complex128", (), {}),
    ],
)
def test_why_an_operation_has_no_machine_code(mode, dtype, interpret, expected):
    def square(x):
        return x * x  # here

    with ut.config(interpret=interpret), ut.explain() as report:
        np.asarray(square(ut.asarray(np.ones(5, dtype))))
    assert events(report, marked(square), "numpy") == expected


def test_a_block_that_fails_to_compile(monkeypatch):
    def double(x):
        return x + x  # here

    monkeypatch.setattr("undertow.backends.cpu.blocks.emit", lambda *_: 1 / 0)
    with pytest.warns(ut.CompileWarning), ut.config(compile="now"), ut.explain() as report:
        np.asarray(double(ut.asarray(np.ones(5))))
    assert events(report, marked(double), "numpy") == {("failure", "ZeroDivisionError('division by zero')"): 1}
    assert "compiling failed with ZeroDivisionError" in " ".join(report.text().split())


def test_a_block_that_keeps_compiling(mode):
    def subsample(x, step):
        y = np.exp(x)
        return float(y[::step].sum())  # here

    x = ut.asarray(np.ones(100))
    first = 2 if mode == "off" else 12
    with ut.explain() as report:
        for step in range(first, first + 8):
            subsample(x, step)
    (finding,) = found(report, "change")
    assert finding is report.findings[0] and finding.source == marked(subsample)
    assert f"built anew 7 times{' and compiled 7 times' * (mode == 'now')}, because" in finding.problem
    assert f"steps=({first + 6},), then ({first + 7},)" in finding.problem


def test_lists_of_many_lengths_are_blamed_on_their_join():
    def joined(x, length):
        parts = []
        for _ in range(length):
            parts.append(x := np.sin(x))
        whole = np.concatenate(parts)  # here
        return whole.sum()

    with ut.config(compile="off"), ut.explain() as report:
        for length in 5, 9, 3, 7, 2, 10, 4, 8, 6:
            ut.grad(joined)(np.ones(2), length)
    (finding,) = found(report, "change")
    assert finding.source == marked(joined) and "arrays joined" in finding.problem


def test_changes_that_settle_are_no_finding():
    with ut.config(compile="off"), ut.explain() as report:
        for _ in range(3):
            for length in range(2, 12):
                float(np.sin(ut.asarray(np.ones(length))).sum())
    assert sum(event.count for line in report.lines.values() for event in line.events.values()) == 9 + 30
    assert not found(report, "change")


def _varied(x, parts=2, axis=0, is_scaled=False, other=None):
    y = np.negative(x)  # types
    if is_scaled:
        y = np.exp(y)
    y = np.stack([y] * parts)  # operands
    y = np.sum(y, axis)  # parameter
    return np.asarray(y * (y if other else x))  # origin


@pytest.mark.parametrize(
    ("change", "mark", "cause", "example"),
    [
        ({"x": np.ones((2, 5))}, "types", "shape", "float64[2, 2], then float64[2, 5]"),
        ({"x": np.ones((1, 2))}, "types", "shape", "float64[2, 2], then float64[1, 2]"),
        ({"x": np.ones((2, 2), "f")}, "types", "dtype", "float64[2, 2], then float32[2, 2]"),
        ({"parts": 3}, "operands", "operands", "2 arrays joined, then 3"),
        ({"axis": 1}, "parameter", "parameter", "sum with axes=(0,), then (1,)"),
        ({"is_scaled": True}, "types", "path", "on to line"),
        ({"other": True}, "origin", "origin", "input 0, then operation"),
    ],
)
def test_what_changed_is_named(change, mark, cause, example):
    with ut.config(compile="off"), ut.explain() as report:
        for options in {}, change:
            _varied(**{**options, "x": ut.asarray(options.get("x", np.ones((2, 2))))})
    ((source, event),) = [
        (s, e) for s, line in report.lines.items() for e in line.events.values() if e.kind == "change"
    ]
    assert (source, event.cause, event.count) == (marked(_varied, mark), cause, 1)
    assert example in event.detail


def test_why_a_block_was_compiled_again():
    def pair(length):
        x = ut.asarray(np.ones(length))
        return np.exp(x), np.cos(x)

    with ut.config(compile="now"), ut.explain() as report:
        for length in 5000, 6000, 7000:
            np.asarray(pair(length)[0])
        np.asarray(pair(7000)[1])
    assert report.blocks[0].compilations == {
        "": 1,
        "a length that had always been 5000 changed, and became an argument": 1,
        "other results of it were wanted": 1,
    }


def test_a_nan_that_is_only_in_the_gradient(mode):
    def spread(points, offset):
        gaps = points[:, None] - points
        distances = np.sqrt(np.sum(gaps * gaps, axis=-1) + offset)  # here
        return np.mean(distances) + np.sqrt(np.var(points[:, 0]) + 1)

    points = np.arange(6.0).reshape(3, 2)
    with pytest.raises(FloatingPointError, match=r"The gradient of sqrt") as raised, ut.find_nans():
        ut.grad(spread)(points, 0.0)
    assert "{}:{} ".format(*marked(spread)) in str(raised.value)
    with ut.find_nans():
        assert np.isfinite(ut.grad(spread)(points, 1e-12)).all()


def test_the_line_that_holds_most_memory(mode):
    def energy(x):
        gaps = x[:, None] - x
        near = np.exp(-np.abs(gaps))  # here
        return near @ x / len(x)

    def simulate(x, step):
        for _ in range(30):
            x = np.tanh(step(x))
        return x.sum()

    x, each = np.linspace(0, 1, 300), 300 * 300 * 8
    report = explained(simulate, x, energy)
    finding = found(report, "memory")[0]
    assert finding.source == marked(energy) and "ut.checkpoint" in finding.remedy
    assert report.lines[finding.source].saved_bytes == 30 * each
    assert 29 * each <= finding.nbytes <= 36 * each
    assert explained(simulate, x, ut.checkpoint(energy)).peak_bytes < report.peak_bytes / 3


def test_a_write_that_has_to_copy(mode):
    def fill(x, is_squared):
        table, total = unp.zeros((100, 400)) + x, 0
        for row in range(1, 25):
            table[row] = table[row - 1] + 1  # here
            total = total + np.sum(table * table if is_squared else table)
            bool(total)
        return total

    copying, in_place = (explained(fill, np.ones(400), is_squared) for is_squared in (True, False))
    assert events(copying, marked(fill), "copy")["write", ""] >= 23
    assert not events(in_place, marked(fill), "copy") and in_place.lines[marked(fill)].in_place >= 23


def test_a_minor_call_of_numpy_comes_after_recording():
    tiny, transform = Line(Source("model.py", 1), operations=9000, record_seconds=0.5), Line(Source("model.py", 2))
    transform.event("numpy", "operation", "rfft").add(0.02)
    assert [finding.kind for finding in findings_in([transform, tiny], [], 1.0)] == ["recording", "numpy"]
    transform.event("numpy", "operation", "rfft").add(0.6)
    assert [finding.kind for finding in findings_in([transform, tiny], [], 1.0)] == ["numpy", "recording"]


def test_operations_on_tiny_arrays():
    def total(x):
        result = 0
        for i in range(3000):
            result = result + x[i] * x[i]  # here
        return result

    with ut.config(compile="now", loops="off"):
        report = explained(total, np.ones(3000))
    assert report.lines[marked(total)].operations >= 4 * 3000
    assert [finding.source for finding in found(report, "recording")] == [marked(total)]
