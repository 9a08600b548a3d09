"""Ufuncs and operators."""

import operator

import numpy as np

from operations.table import assorted, booleans, call, complexes, integers, plain, reals, row, strided, transposed

SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-310, 1e308, 0.5, -2.5])


def unary(function, low=-2.0, high=2.0):
    bounds = {"low": low, "high": high}
    arrays = [reals(37, **bounds), *assorted(3, 5, **bounds, kinds="fc"), reals(**bounds), reals(0, 3)]
    return row(function, *arrays, integers(5), integers(5, low=0, dtype=np.uint8), booleans(5))


def binary(function, low=-2.0, high=2.0, name=""):
    def x(*shape, dtype=np.float64):
        return reals(*shape, low=low, high=high, dtype=dtype)

    def n(*shape, dtype=np.int64):
        return integers(*shape, low=1, dtype=dtype)

    single = np.float32
    pairs = [
        (x(3, 19), x(19)),
        (x(3, 1), x(1, 5)),
        (x(), x()),
        (x(0, 3), x(1, 3)),
        (strided(x(3, 5)), transposed(x(3, 5))),
        (x(5, dtype=single), x(5, dtype=single)),
        (x(5, dtype=single), x()),
        (x(5, dtype=single), 1.5),
        (1.5, x(5, dtype=single)),
        (x(5, dtype=single), np.float64(1.5)),
        (x(5), 3),
        (x(5), plain(x(2, 5))),
        (x(5), n(5, dtype=np.int8)),
        (complexes(5), complexes(2, 1)),
        (x(5, dtype=single), 1.5j),
        (integers(7), n(7)),
        (n(7, dtype=np.int8), n(7, dtype=np.uint8)),
        (n(7, dtype=np.int8), 3),
        (n(7, dtype=np.uint8), -1),
        (n(7, dtype=np.int8), 1000),
        (n(7, dtype=np.uint64), 2),
        (n(7, dtype=np.int32), 1.5),
        (2, n(7, dtype=np.int16)),
        (booleans(7), booleans(7)),
        (booleans(7), 2),
        (x(7), True),
        (x(3), x(4)),
    ]
    return row(function, *(call(*pair) for pair in pairs), name=name)


def integral(entry):
    """The row of an operation on integers, with a call on integers first."""
    operands = [integers(19, low=1) for _ in entry.calls[0].arguments]
    return entry._replace(calls=[call(*operands), *entry.calls])


def named(names):
    return [getattr(np, name) for name in names.split()]


ANYWHERE = named(
    "negative positive absolute fabs sign conjugate square reciprocal cbrt exp exp2 expm1 sin cos arctan sinh cosh "
    "tanh arcsinh floor ceil trunc rint isnan isinf isfinite signbit logical_not"
)
POSITIVE = named("sqrt log log2 log10 log1p")
WITHIN_ONE = named("tan arcsin arccos arctanh")
BINARY = named(
    "add subtract multiply maximum minimum fmax fmin copysign hypot arctan2 logaddexp logaddexp2 equal not_equal less "
    "less_equal greater greater_equal logical_and logical_or logical_xor"
)
BINARY_POSITIVE = named("divide power remainder fmod floor_divide")
OPERATORS = "add sub mul truediv floordiv mod pow lt le gt ge eq ne iadd isub imul itruediv"

ROWS = [
    *map(unary, ANYWHERE),
    *(unary(function, 0.2, 3) for function in POSITIVE),
    *(unary(function, -0.9, 0.9) for function in WITHIN_ONE),
    unary(np.arccosh, 1.2, 3),
    *map(binary, BINARY),
    *(integral(unary(function)) for function in (np.invert, np.bitwise_count)),
    *(integral(binary(f)) for f in named("bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm")),
    *(integral(binary(getattr(operator, f), name=f"operator.{f}")) for f in ("and_", "or_", "xor", "lshift", "rshift")),
    *(binary(function, 0.3, 2.5) for function in BINARY_POSITIVE),
    *(binary(getattr(operator, name), 0.3, 2.5, f"operator.{name}") for name in OPERATORS.split()),
    row(
        lambda x: [x**p for p in (0, 1, 2, 3, 4, 5, 0.5, -1, -2, 2.0)],
        *assorted(9, low=0.3, kinds="fc"),
        name="constant_powers",
    ),
    row(
        lambda x: [f(x) for f in (*ANYWHERE, *POSITIVE, *WITHIN_ONE, np.arccosh)],
        SPECIAL,
        SPECIAL[:7].astype(np.float32),
        name="unary_special_values",
        order=0,
    ),
    row(
        lambda x: [f(x[:, None], x) for f in (*BINARY, *BINARY_POSITIVE) if "dd" in "".join(f.types)],
        SPECIAL,
        name="binary_special_values",
        order=0,
    ),
]
