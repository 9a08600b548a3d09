"""What `explain` counts, and that watching changes nothing."""

import gc
import linecache
import subprocess
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.fft

import undertow as ut
from marks import marked
from undertow import observing
from undertow.inspect import catalogue, collecting, gradient_rule, memory, names
from undertow.inspect.words import Places
from undertow.ir import Source
from undertow.primitives.names import primitive_named
from undertow.runtime import launches


def recurrent(w, xs):
    h = np.zeros(len(w))
    for x in xs:
        z = w @ h + x  # affine
        h = np.tanh(z)  # tanh
        np.exp(z)  # unwanted
    return np.sum(h * h)


def arguments(steps=20):
    rng = np.random.default_rng(0)
    return rng.normal(size=(8, 8)) / 4, rng.normal(size=(steps, 8))


def operations_of(function):
    before = ut.stats()
    result = function()
    after = ut.stats()
    return result, (after.native_ops - before.native_ops, after.interpreted_ops - before.interpreted_ops)


def test_watching_changes_neither_results_nor_what_runs(mode):
    expected, counts = operations_of(lambda: ut.grad(recurrent)(*arguments()))
    compiles = ut.stats().compiles
    with ut.explain() as report:
        result, watched_counts = operations_of(lambda: ut.grad(recurrent)(*arguments()))
    np.testing.assert_array_equal(result, expected)
    assert watched_counts == counts == (report.operations["native"], report.operations["interpreted"])
    assert ut.stats().compiles == compiles
    assert report.lines[marked(recurrent, "unwanted")].run_seconds == 0


def test_operations_and_saved_bytes_go_by_line():
    with ut.explain() as report:
        ut.grad(recurrent)(*arguments())
    line = report.lines[marked(recurrent, "tanh")]
    # Each state is saved by the block that makes it and by the one that reads it, and counts once.
    assert (line.operations, line.saved_bytes) == (20, 20 * 8 * 8)
    assert {reason for block in report.blocks.values() for reason, _ in block.endings} == {"loop", "transform"}


def test_saved_bytes_are_those_of_one_call():
    with ut.explain() as report:
        for steps in 5, 20, 10:
            ut.grad(recurrent)(*arguments(steps))
    assert report.lines[marked(recurrent, "tanh")].saved_bytes == 20 * 8 * 8


def test_kernels_say_what_was_fused():
    def layer(x, w):
        y = x @ w  # product
        y = np.exp(y) + 1  # pointwise
        return np.asarray(np.sort(y.max(0)))  # last

    with ut.config(compile="now"), ut.explain() as report:
        layer(ut.asarray(np.ones((20, 30))), np.ones((30, 40)))
    product, pointwise, last = (marked(layer, mark) for mark in ("product", "pointwise", "last"))
    assert [(k.kind, k.shape, k.operations, k.sources) for k in report.blocks[0].kernels()] == [
        ("product", (20, 40, 30), {"matmul": 1}, [product]),
        ("loop", (20, 40), {"exp": 1, "add": 1, "reduce by maximum": 1}, [pointwise, last]),
        ("NumPy", (40,), {"sort": 1}, [last]),
    ]


def test_merged_blocks_name_their_parts():
    with ut.config(compile="off"), ut.explain() as report:
        ut.grad(lambda x: np.sum(np.tanh(x)))(np.ones(50_000))
    assert [(b.role, b.parts, b.runs, b.merged_runs) for b in report.blocks.values()] == [
        ("forward", (), 0, 1),
        ("backward", (0,), 0, 1),
        ("merged", (0, 1), 1, 0),
    ]
    assert report.blocks[2].interpreted == {"compiling is off": 1}


def test_the_peak_is_close_to_what_numpy_allocates():
    def chain(x):
        for _ in range(40):
            x = np.tanh(x * 0.9 + 0.1)
        return x.sum()

    x = np.ones(20_000)
    with ut.config(compile="off"), ut.explain() as report:
        tracemalloc.start()
        ut.grad(chain)(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert report.peak_bytes == pytest.approx(peak, rel=0.2)
    assert report.timeline[-1].nbytes < peak / 4


def test_the_peak_leaves_out_the_interpreter_once_a_block_is_compiled():
    def total(x):
        return float(np.sum(np.exp(x[:, None] - x)))  # here

    x, square = ut.asarray(np.linspace(0, 1, 301)), 301 * 301 * 8
    with ut.explain() as report:
        for mode in "off", "now":
            with ut.config(compile=mode):
                total(x)
    assert report.lines[marked(total)].peak_bytes == report.peak_bytes < square / 10
    assert report.warm_up_bytes >= 2 * square and "while warming up" in " ".join(report.text().split())


def test_one_time_costs_belong_to_no_line(monkeypatch):
    clock, rfft = [0.0], scipy.fft.rfft

    def importing(*arguments, **keywords):
        clock[0] += 0.002 if "slow_to_import" in sys.modules else 0.866
        monkeypatch.setitem(sys.modules, "slow_to_import", sys)
        return rfft(*arguments, **keywords)

    def spectrum(x):
        return np.asarray(np.fft.rfft(x))  # here

    with ut.config(compile="off"):
        spectrum(ut.asarray(np.ones(8)))
        monkeypatch.setattr(collecting, "perf_counter", lambda: clock[0])
        monkeypatch.setattr(scipy.fft, "rfft", importing)
        with ut.explain() as report:
            for _ in range(3):
                spectrum(ut.asarray(np.ones(8)))
    assert (report.seconds["starting up"], report.lines[marked(spectrum)].seconds) == pytest.approx((0.866, 0.004))
    assert sum(report.seconds.values()) == pytest.approx(0.870)
    assert "no machine code at test_explain.py:{1}.".format(*marked(spectrum)) in report.text()


def test_the_public_names_are_of_primitives():
    assert all(map(primitive_named, names._NAMES))


def test_no_array_is_kept_alive(mode):
    with ut.explain() as report:
        x = np.exp(ut.asarray(np.ones(1000)))
        y = np.cos(x)
        float(y[0])
        arrays = [weakref.ref(array._value.data) for array in (x, y)]
        del x, y
        assert [array() for array in arrays] == [None, None]
    assert report.peak_bytes >= 16_000


def test_a_long_run_takes_no_more_memory(monkeypatch):
    for module, limit in (catalogue, "MAX_BLOCKS"), (catalogue, "_MAX_SEEN"), (memory, "MAX_MOMENTS"):
        monkeypatch.setattr(module, limit, 8)
    monkeypatch.setattr(collecting, "_MAX_TOKENS", 8)
    x = ut.asarray(np.ones(400))

    def objects_after(turns):
        for _ in range(turns):
            ut.grad(lambda x: np.sum(np.sin(x)))(np.ones(3))
        gc.collect()
        return sys.getallocatedblocks()

    with ut.config(compile="off"), ut.explain() as report:
        for step in range(2, 30):
            float(x[::step].sum())
        float(np.exp(ut.asarray(np.ones(100_000))).sum())
        early, late = objects_after(100), objects_after(500)
    assert late - early < 200
    assert len(report.blocks) <= 8 and len(report.blocks) + report.forgotten == 28 + 1 + 2
    assert len(report.timeline) < 8 and report.peak_bytes >= 800_000
    assert "lesser blocks" in " ".join(report.text().split()) and report.html()


def test_nothing_is_left_behind_or_loaded_while_off():
    with ut.explain():
        np.asarray(np.sort(ut.asarray([2.0, 1.0])))
    assert observing.current is None and not launches.LAUNCHES
    code = "import sys, undertow; print(*(name for name in sys.modules if name.startswith('undertow.inspect.')))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "explaining" in loaded and "collecting" not in loaded and "report" not in loaded


def test_an_error_still_gives_a_report():
    def failing(x):
        bool(np.exp(x) > 0)  # here
        raise KeyError

    with pytest.raises(KeyError), ut.explain() as report:
        assert "filled in when" in str(report)
        ut.grad(failing)(1.0)
    assert observing.current is None and report.lines[marked(failing)].operations


def test_one_at_a_time():
    with ut.explain() as report:
        with pytest.raises(RuntimeError, match="another is under way"), ut.explain():
            pass
        float(np.exp(ut.asarray(1.0)))
    assert report.operations.total() == 1


def test_it_may_begin_and_end_inside_a_transform():
    reports = []

    def loss(x):
        y = np.sin(x)
        with ut.explain() as report:
            y = np.exp(y)
        reports.append(report)
        return y * 2

    result, pullback = ut.vjp(loss, 0.5)
    with ut.explain() as later:
        assert pullback(1.0)[0] == pytest.approx(result * np.cos(0.5))
    assert {block.role for block in later.blocks.values()} >= {"backward"}
    assert reports[0].text() and later.text() and later.html()


def test_every_thread_is_seen():
    with ut.explain() as report:
        threads = [threading.Thread(target=ut.grad(recurrent), args=arguments()) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert report.lines[marked(recurrent, "tanh")].operations == 60


@pytest.mark.parametrize("transform", [ut.hessian, ut.jacobian, ut.vmap, lambda f: ut.grad(ut.checkpoint(f))])
def test_every_transform_can_be_watched(transform):
    def loss(x):
        return np.sum(np.sin(x) ** 3)  # here

    x = np.linspace(0, 1, 4)
    with ut.explain() as report:
        result = transform(loss)(x)
    np.testing.assert_allclose(result, transform(loss)(x))
    assert report.lines[marked(loss)].run_seconds > 0
    assert {source.file for source in report.lines} <= {__file__, "<unknown>"}
    assert report.text(everything=True) and report.html()


def test_replays_are_seen():
    step = ut.jit(ut.grad(recurrent))
    with ut.explain() as recording:
        step(*arguments())
    with ut.explain() as replaying:
        for _ in range(3):
            step(*arguments())
    assert replaying.operations.total() == 3 * recording.operations.total()
    assert {block.role for block in replaying.blocks.values()} == {"earlier"}
    line = replaying.lines[marked(recurrent, "tanh")]
    assert line.operations == 0 and line.run_seconds > 0 and replaying.html()


def test_the_reads_of_the_nan_finder_are_not_the_programs():
    with ut.explain() as report, ut.find_nans():
        ut.grad(recurrent)(*arguments(2))
    assert not [event for event in report.lines[marked(recurrent, "tanh")].events.values() if event.kind == "read"]


def test_source_text_cannot_steer_a_terminal(monkeypatch):
    name, code = "\x1b[2Jodd.py", "float(np.exp(ut.asarray(1.0)))  # \x1b[31m\u202e\n"
    monkeypatch.setitem(linecache.cache, name, (len(code), None, [code], name))
    with ut.explain() as report:
        exec(compile(code, name, "exec"))
    assert r"\x1b[2Jodd.py:1" in report.text() and report.text().replace("\n", "").isprintable()


def test_a_file_that_is_edited_meanwhile_is_shown_as_it_ran(tmp_path):
    path = tmp_path / "script.py"
    for version in "first", "longer_second":
        path.write_text(f"{version} = float(np.exp(ut.asarray(1.0)))\n")
        with ut.explain() as report:
            exec(compile(path.read_text(), path, "exec"))
            path.write_text("edited\n")
        assert version in report.text() and version in report.html()


def test_files_go_by_the_end_that_tells_them_apart():
    places = Places(["/a/one/model.py", "/a/two/model.py", "/a/train.py"])
    sources = [Source("/a/one/model.py", line) for line in (9, 3, 4, 5)] + [Source("/a/train.py", 1)]
    assert places.lines(sources) == "one/model.py:3-5,9 train.py:1"


def test_a_block_after_each_pass_and_as_assembly():
    def norm(x):
        return float(np.sqrt(np.sum(x * x) + np.sum(x * x)))

    with ut.config(compile="off"), ut.explain() as report:
        norm(ut.asarray(np.ones(1000)))
    passes = report.blocks[0].passes()
    assert (passes["recorded"].count("multiply"), passes["simplify"].count("multiply")) == (2, 1)
    assert passes["lowering"].count("loop over") == passes["fusion"].count("loop over") == 2
    assert "= multiply(in0[i0], in0[i0])" in passes["memory"] and "temp0: float64[1] at arena+0" in passes["memory"]
    assert "sqrt" in report.blocks[0].assembly()


def test_every_kind_of_step_can_be_printed():
    def mixed(w, x, rows):
        return np.sum(np.sort(np.tanh(x @ w)[rows], axis=1) ** 2)

    with ut.config(compile="off", threads=2), ut.explain() as report:
        ut.grad(mixed)(np.ones((64, 64)), np.ones((512, 64)), np.array([3, 1, 3]))
    with ut.config(threads=2):
        text = "".join(list(block.passes().values())[-1] for block in report.blocks.values())
    assert all(part in text for part in ("product over", "call argsort(", "in 2 parts", "reduce add(", ", onto "))


def test_the_expansion_of_a_rule():
    forward, backward = gradient_rule(np.matmul, np.ones((2, 3)), np.ones((3, 4))).split("backward")
    assert "saved: %0, %1" in forward
    assert (backward.count("transpose("), backward.count("matmul(")) == (2, 2)
    assert "saved: %1" in gradient_rule(np.exp, 1.0)
    assert "No gradient rule" in gradient_rule(np.argmax, np.ones(3))
