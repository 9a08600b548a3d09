"""Python integers at and beyond the ends of a dtype."""

import numpy as np
import pytest

import undertow as ut

CHOSEN = np.array([True, False, True])
CALLS = [
    "np.where(chosen, x, n)",
    "np.where(chosen, n, x)",
    "np.select([chosen], [x], n)",
    "np.select([chosen], [n], x)",
    "np.choose(chosen * 1, [x, n])",
    "np.concatenate([x, n], None)",
    "np.union1d(x, n)",
    "np.clip(x, n, None)",
    "np.clip(x, None, n)",
    "np.max(x, initial=n)",
]


def outcome(text, x, n):
    return np.asarray(eval(text, {"np": np, "chosen": CHOSEN, "x": x, "n": n}))


@pytest.mark.parametrize("text", CALLS)
@pytest.mark.parametrize(("dtype", "n"), [("uint64", 2**63), ("uint64", 2**64 - 1), ("float32", 2**63 + 2**40)])
def test_an_integer_beyond_int64_takes_the_dtype_of_the_array(text, dtype, n):
    x = np.array([1, 2, 3], dtype)
    np.testing.assert_array_equal(outcome(text, ut.asarray(x), n), outcome(text, x, n), strict=True)


@pytest.mark.parametrize(
    ("text", "dtype", "n"),
    [
        *((text, "int64", 2**70) for text in CALLS[:3]),
        ("np.clip(x, n, None)", "int8", 300),
        ("np.clip(x, None, n)", "uint8", -1),
        ("np.max(x, initial=n)", "int8", 300),
        ("np.sum(x, initial=n)", "uint64", -1),
    ],
)
def test_an_integer_that_does_not_fit_raises(text, dtype, n):
    x = np.array([1, 2, 3], dtype)
    for given in x, ut.asarray(x):
        with pytest.raises(OverflowError):
            outcome(text, given, n)


def test_a_bound_beyond_the_dtype_clips_nothing():
    x = np.array([-128, 0, 127], np.int8)
    np.testing.assert_array_equal(np.clip(ut.asarray(x), -300, 2**70), x, strict=True)
