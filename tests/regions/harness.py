"""Running a function with its loops compiled at once, and comparing that with Python and with the recorder."""

import ctypes
import linecache
import mmap
import traceback
import warnings
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
from numpy.testing import assert_allclose

import undertow as ut
from regions.writer import Writer
from undertow.frontend.loops import outputs, sites, translating
from undertow.regions import running
from undertow.runtime import variants

_libc = ctypes.CDLL(None)


def between_guard_pages(count):
    """Memory whose ends touch pages that cannot be reached, and whose numbers show if they are used."""
    pages = -(-8 * count // mmap.PAGESIZE)
    whole = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in 0, pages + 1:
        assert not _libc.mprotect(ctypes.c_void_p(whole.ctypes.data + page * mmap.PAGESIZE), mmap.PAGESIZE, 0)
    cells = whole[: -mmap.PAGESIZE].view(np.float64)[-count:]
    cells[:] = np.nan
    return cells


@contextmanager
def compiling(after=0):
    """Loops are compiled once they have recorded so many operations. Yields what became of each attempt."""
    outcomes = []

    def report(site, obstacle, *seconds):
        outcomes.append(obstacle.text if obstacle else "ran")

    settings = [
        (sites, "HOT_OPERATIONS", after),
        (sites, "HOT_OPERATIONS_NOW", after),
        (sites, "MIN_OPERATIONS", 0),
        (outputs, "MIN_CELLS_APART", 7),
        (variants, "_START_SECONDS", np.inf),  # the blocks around the loop stay interpreted, which is quicker
        (sites.Site, "_report", report),
        (running, "allocate", between_guard_pages),
        (running, "_MAX_SPARES", 1),
        (running, "_MAX_SPARE_CELLS", -1),
        (running, "_FIRST_CELLS", 64),
        (running.Cells, "_spares", []),
    ]
    with ExitStack() as stack:
        for arguments in settings:
            stack.enter_context(patch.object(*arguments))
        stack.enter_context(ut.config(loops="on"))
        yield outcomes
    assert f"it has {translating.FAULT}" not in outcomes


def defined(text, name):
    file = f"<{name}>"
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    exec(compile(text, file, "exec"), namespace := {"__name__": name})
    return namespace["program"]


def outcome(function, *arguments):
    """Its result, or the type of its exception and the line of the program's that raised it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments)
    except (ArithmeticError, LookupError, ValueError) as error:
        lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename.startswith("<")]
        return type(error), lines[-1]


def check(seed):
    """Try one random program. Returns what became of its outermost loop."""
    text = Writer(seed, is_faulty=seed % 8 == 7).program()
    try:
        return _compare(defined(text, f"loops {seed}"), seed)
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{text[text.index('def closure') :]}")
        raise


def _compare(program, seed):
    rng, found = np.random.default_rng(seed), []
    for count in (6, 3) if seed % 3 == 2 else (3 + seed % 2,):
        p, v = rng.uniform(-1, 1, (2, 7))
        expected = outcome(program, p.copy(), count)
        with ut.config(loops="off", compile="off"):
            recorded = outcome(ut.value_and_grad(program), p, count)
        with compiling(after=12 if seed % 3 == 2 and count == 6 else 0) as outcomes:
            ours = outcome(ut.value_and_grad(program), p, count)
            found += outcomes
            if isinstance(expected, tuple):
                assert ours == expected
                return "raises"
            if not np.isfinite(expected):
                return "not finite"
            assert_allclose(ours[0], expected, rtol=1e-8, atol=1e-8)
            scale = 1 + np.abs(np.nan_to_num(recorded[1])).max()
            assert_allclose(ours[1], recorded[1], rtol=1e-7, atol=1e-8 * scale)
            slopes = [(program(p + h * v, count) - program(p - h * v, count)) / (2 * h) for h in (1e-5, 1e-6)]
            if np.isclose(*slopes, rtol=1e-5, atol=1e-7) and np.isfinite(ours[1]).all():
                assert_allclose(ours[1] @ v, slopes[1], rtol=1e-4, atol=1e-5 * scale)
            if count == 3 and seed % 20 == 0:
                _compare_higher(lambda x: program(x, 3), p, v, seed)
    others = [x for x in found if x != "ran"]
    return "ran" + " in part" * bool(others) if "ran" in found else next(iter(others), "nothing differentiated")


def _compare_higher(function, p, v, seed):
    derive = [
        lambda: ut.jvp(function, (p,), (v,))[1],
        lambda: ut.hvp(function, (p,), (v,)),
        lambda: ut.hessian(function)(p),
    ]
    ours = derive[seed // 20 % 3]()
    with ut.config(loops="off", compile="off"):
        recorded = derive[seed // 20 % 3]()
    assert_allclose(ours, recorded, rtol=1e-6, atol=1e-7 * (1 + np.abs(np.nan_to_num(recorded)).max()))
