"""Every row of the table, interpreted on all its calls and compiled on the first.

Derivatives cost the most. The second is checked on up to six calls of a function, and compiled for a fixed ninth of the
rows. The first is compiled for a third, and for every row of a family that has machine code of its own. `make fuzz`
sets `OPERATIONS_EXHAUSTIVE=1`, which compiles and checks everything.
"""

import os
import zlib
from itertools import groupby

import numpy as np
import pytest

import undertow as ut
from operations import checks
from operations.table import call, discover, reals, row

ROWS = discover()
EXHAUSTIVE = bool(os.environ.get("OPERATIONS_EXHAUSTIVE"))
# The other families are composed from what these compile.
WITH_OWN_CODE = ("elementwise.", "special.", "indexing.", "products.", "linalg.")
NEED_AXES = {
    "special.logsumexp_at_edges": "its one weight would be 0, for which SciPy gives NaN and not log(0)",
    **dict.fromkeys(
        (f"scipy_linalg.{name}" for name in ("solve", "solve_continuous_lyapunov", "expm", "sqrtm", "complex_sqrtm")),
        "SciPy takes a scalar for a matrix, and Undertow raises",
    ),
}


def on_each(check, entry, samples, **options):
    for number, sample in enumerate(samples):
        try:
            check(entry, sample, **options)
        except Exception as error:
            described = [f"{x.dtype}{list(x.shape)}" for x in checks.arrays_of(sample)]
            error.add_note(f"In call {number} of {entry.name}, on {described} with {list(sample.keywords)}.")
            raise


def spread(samples, most=6):
    """Some calls of each function, from the first to the last. Those of a merged row begin with the function's name."""
    for _, group in groupby(samples, lambda sample: [x for x in sample.arguments[:1] if isinstance(x, str)]):
        calls = list(group)
        yield from (calls[n] for n in np.unique(np.linspace(0, len(calls) - 1, most).astype(int)))


@pytest.mark.parametrize("name", ROWS)
def test_interpreted(name):
    entry = ROWS[name]
    with ut.config(compile="off"):
        on_each(checks.check_value, entry, entry.calls)
        on_each(checks.check_value, entry, [c for c in entry.calls if len(checks.arrays_of(c)) > 1], only_first=True)
        on_each(checks.check_gradient, entry, entry.calls, is_lean=True)
        on_each(checks.check_gradient, entry, entry.calls if EXHAUSTIVE else entry.calls[:1])
        on_each(checks.check_second_derivative, entry, entry.calls if EXHAUSTIVE else spread(entry.calls))


@pytest.mark.parametrize("name", [name for name in ROWS if name not in NEED_AXES])
def test_without_axes(name):
    with ut.config(compile="off"):
        on_each(checks.check_without_axes, ROWS[name], ROWS[name].calls)


@pytest.mark.parametrize("name", ROWS)
def test_memory_order(name):
    with ut.config(compile="off"):
        on_each(checks.check_memory_order, ROWS[name], ROWS[name].calls)


@pytest.mark.parametrize("name", ROWS)
def test_compiled(name):
    entry = ROWS[name]
    samples = entry.calls if EXHAUSTIVE else entry.calls[:1]
    with ut.config(compile="now"):
        on_each(checks.check_value, entry, samples, aliasing=False)
        lot = 0 if EXHAUSTIVE else zlib.crc32(name.encode())
        if lot % 3 == 0 or name.startswith(WITH_OWN_CODE):
            on_each(checks.check_gradient, entry, samples, is_lean=not EXHAUSTIVE)
        if lot % 9 == 0:
            on_each(checks.check_second_derivative, entry, samples)


def _differing(for_array):
    """A row that computes `x * x` on ndarrays, and something else on `Array`s."""
    return row(lambda x: for_array(x) if isinstance(x, ut.Array) else x * x, name="wrong")


@pytest.mark.parametrize(
    ("check", "wrong"),
    [
        (checks.check_value, lambda x: x * x + 1e-8),
        (checks.check_value, lambda x: (x * x).astype(np.float32)),
        (checks.check_value, lambda x: np.multiply(x, x, out=x)),
        (checks.check_memory_order, lambda x: (x * x)[::-1].copy()[::-1]),
        (checks.check_without_axes, lambda x: (x * x)[...]),
        (checks.check_gradient, lambda x: x * ut.stop_gradient(x)),
        (checks.check_second_derivative, lambda x: ut.stop_gradient(x) * (2 * x - ut.stop_gradient(x))),
    ],
)
def test_the_checks_reject_a_wrong_operation(check, wrong):
    with ut.config(compile="off"), pytest.raises(AssertionError):
        check(_differing(wrong), call(reals(5)))
