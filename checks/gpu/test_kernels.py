"""Each form of kernel against NumPy, at sizes that take each way of sharing the work among threads."""

import operator

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from undertow.backends.cuda import arithmetic
from undertow.ir import PRIMITIVES

random = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def on_gpu(function, *arrays):
    """The results as ndarrays. No operation may run on the host."""
    before = ut.stats()
    results = function(*(ut.asarray(x, device="cuda") for x in arrays))
    results = results if isinstance(results, list | tuple) else [results]
    assert {result.device for result in results} == {"cuda"}
    found = [np.asarray(result) for result in results]
    after = ut.stats()
    assert after.interpreted_ops == before.interpreted_ops and after.native_ops > before.native_ops
    return found


def agree(function, *arrays, tolerance=1e-5):
    """Floats are compared with NumPy's results in double precision."""
    with np.errstate(all="ignore"):
        own, exact = (
            function(*(x.astype(np.promote_types(x.dtype, wide) if x.dtype.kind in "fc" else x.dtype) for x in arrays))
            for wide in (np.float16, np.float64)
        )
    own, exact = (x if isinstance(x, list | tuple) else [x] for x in (own, exact))
    for found, like, expected in zip(on_gpu(function, *arrays), own, exact, strict=True):
        assert (found.shape, found.dtype) == (like.shape, like.dtype)
        if found.dtype.kind in "fc":
            assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))
        else:
            assert_array_equal(found, expected)


def awkward(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        small = np.array([0, 1, 2, 3, 7, 8, 31, 32, 64, 100, -1, -2, -7]).astype(dtype)
        return np.append(small, np.array([limits.min, limits.max], dtype))
    limits = np.finfo(dtype)
    magnitudes = [0, limits.smallest_subnormal, limits.tiny, 1e-3, 0.5, 1, 1.5, 2.5, 3, 7.3, limits.max, np.inf]
    return np.array([*magnitudes, *(-x for x in magnitudes), -0.0, np.nan], dtype)


DTYPES = [np.dtype(code) for code in "?bhilBHILefd"]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_ufunc_on_awkward_values(dtype):
    rows = (
        PRIMITIVES[name].reference
        for name, row in arithmetic._CODE.items()
        if name in PRIMITIVES and dtype.kind in "".join(row)
    )
    ufuncs = [f for f in rows if isinstance(f, np.ufunc) and any(t.startswith(dtype.char * f.nin) for t in f.types)]
    values = awkward(dtype)

    def everything(x):
        return [f(x) if f.nin == 1 else f(x[:, None], x) for f in ufuncs]

    with np.errstate(all="ignore"):
        expected = everything(values)
    assert len(ufuncs) > 15
    for ufunc, found, wanted in zip(ufuncs, on_gpu(everything, values), expected, strict=True):
        assert found.dtype == wanted.dtype, ufunc
        if wanted.dtype.kind != "f":
            assert_array_equal(found, wanted, str(ufunc))
            continue
        limits = np.finfo(dtype)  # CUDA's functions and NumPy's are each within 4 ulp
        assert_allclose(found, wanted, 8 * limits.eps, 2 * limits.smallest_subnormal, err_msg=str(ufunc))
        if ufunc not in (np.maximum, np.minimum, np.fmax, np.fmin):  # of which NumPy's zeros vary by processor
            assert_array_equal(np.signbit(found)[wanted == 0], np.signbit(wanted)[wanted == 0], str(ufunc))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_conversions(dtype):
    values = np.array([0, 1, 2.75, 100.5, 127]).astype(dtype)
    results = on_gpu(lambda x: [(x + x * False).astype(other) for other in DTYPES], values)
    for found, new in zip(results, DTYPES):
        assert_array_equal(found, values.astype(new), strict=True)


def test_float16_is_rounded_once_from_float64_and_after_each_operation():
    x = np.array([1 + 2**-11 + 2**-40, 65519.99, 65520, 2**-25 + 2**-60])
    with np.errstate(over="ignore"):
        assert_array_equal(*on_gpu(lambda x: x.astype(np.float16), x), x.astype(np.float16))
    y = np.array([2048, 0.1], np.float16)
    assert_array_equal(*on_gpu(lambda y: y + 1 + 1 - y, y), y + 1 + 1 - y)


def test_subnormals_are_kept():
    x = np.array([1e-40, 3e-39], np.float32)
    assert_array_equal(*on_gpu(lambda x: x * 0.5 + x, x), x * 0.5 + x)

    def scattered(x):
        total = x * 1
        np.add.at(total, np.array([0, 0, 1]), np.concatenate([x, x[:1] * 0]))
        return total

    assert_array_equal(*on_gpu(scattered, x), scattered(x))


def test_a_negative_float_wraps_around_in_uint64():
    x = np.array([-2.5, -0.5, 3.5, 2.0**63])
    assert on_gpu(lambda x: x.astype(np.uint64), x)[0].tolist() == [2**64 - 2, 0, 3, 2**63]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions(dtype):
    names = "erf", "erfc", "erfcx", "ndtr", "log_ndtr", "gammaln", "psi"
    functions = [getattr(scipy.special, name) for name in names]
    x, limits = np.append(awkward(np.dtype(dtype)), [-40, 40]).astype(dtype), np.finfo(dtype)
    x = x[~(np.abs(x) < limits.tiny) | (x == 0)]  # SciPy's gammaln overflows on subnormals
    for function, found in zip(functions, on_gpu(lambda x: [f(x) for f in functions], x)):
        assert_allclose(found, function(x), 100 * limits.eps, limits.tiny, err_msg=function.__name__)


def test_scalars_of_every_kind():
    numbers = 2.5, 3, True, 1 - 2j, np.float32(0.1), np.uint8(200), np.complex64(2j), np.bool(False), 7.0
    agree(lambda x: [x * number for number in numbers], normal(5))


SHAPES = [(3, 5), (70, 33), (300, 1100), (2, 40_000), (40_000, 3), (1500, 40), (6, 50, 7, 30), (70_001,)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions_along_any_axes(shape):
    choices = list(dict.fromkeys([0, -1, None, tuple(range(0, len(shape), 2))]))
    agree(lambda x: [f(x, axis) for axis in choices for f in (np.sum, np.max)] + [x.T.min(0)], normal(*shape))


@pytest.mark.parametrize("dtype", ["?", "b", "H", "i", "l", "d"])
def test_split_reductions_of_other_types(dtype):
    x = random.integers(1, 4, (20_000, 3)).astype(dtype)
    x[random.integers(20_000, size=5), 0] = 0
    signs = np.where(x > 1, 1, -1).astype("l" if dtype == "H" else dtype)
    agree(lambda x, signs: [x.sum(0, x.dtype), x.max(), x.min(0), x.any(0), x.all(0), signs.prod(0)], x, signs)


def test_a_nan_wins_a_split_maximum():
    x = normal(50_000)
    x[31_234] = np.nan
    assert np.isnan(on_gpu(lambda x: [x.max(), x.min()], x)).all()


@pytest.mark.parametrize("shape", [(1 << 20,), (1 << 18, 3), (3, 1 << 18)], ids=str)
def test_long_float32_sums_are_as_accurate_as_pairwise_ones(shape):
    x = np.full(shape, 0.1, np.float32)
    (found,) = on_gpu(lambda x: x.sum(shape.index(max(shape))), x)
    assert_allclose(found, float(x.flat[0]) * max(shape), rtol=4e-7)


def test_float16_accumulates_in_single_precision_or_more():
    def totals(x, where):
        counts = np.zeros_like(x, shape=2)
        np.add.at(counts, where, x[0])
        return [x.sum(1), x.sum(), x[:2] @ x[:2].T, x @ x.T, counts]

    x = np.full((20, 3000), 0.5, np.float16)  # in float16, a running sum of these stops at 1024
    agree(totals, x, np.zeros(3000, int), tolerance=1e-3)


def test_bfloat16_is_converted_and_rounded_as_on_the_host():
    narrow = ml_dtypes.bfloat16
    ties = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20], np.float32)
    singles = np.concatenate([awkward(ties.dtype), ties, np.array([0x7F800001], np.uint32).view(np.float32)])
    x, y = normal(2, 70).astype(narrow)

    def function(singles, x, y, whole):
        z = np.where(x > 0, x * y + 0.1, np.zeros_like(x))
        z[::2] -= y[1::2]
        moved = np.concatenate([z[::-1], x[whole]])
        converted = [singles.astype(narrow), whole.astype(narrow), x.astype(np.float16).astype(narrow)]
        return [moved, *converted, x.astype(float), (x * 9).astype(int), x.astype(bool)]

    arguments = singles, x, y, np.arange(-5, 5)
    with np.errstate(all="ignore"):
        for found, expected in zip(on_gpu(function, *arguments), function(*arguments), strict=True):
            assert found.dtype == expected.dtype
            assert_array_equal(found.astype(float), expected.astype(float))


def test_bfloat16_accumulates_in_single_precision():
    def totals(x, where):
        return [x.sum(1), x[:2] @ x[:2].T, x @ x.T, ut.grad(lambda row: row[where].sum())(x[0])[:1]]

    x = np.ones((20, 4096), ml_dtypes.bfloat16)  # in bfloat16, a running sum of these stops at 256
    for found in on_gpu(totals, x, np.zeros(4096, int)):
        assert (found == 4096).all()


@pytest.mark.parametrize("shape", [(5, 9), (130, 70), (600, 300), (3, 9000), (4, 6, 40)], ids=str)
def test_fusion_by_rows(shape):
    def normalised(x, gain):
        centred = x - x.mean(-1, keepdims=True)
        y = centred / np.sqrt((centred * centred).mean(-1, keepdims=True)) * gain
        weights = np.exp(y - y.max(-1, keepdims=True))
        weights = weights / weights.sum(-1, keepdims=True)
        return [weights * y, (weights * x).sum(0), (weights**2).sum()]

    agree(normalised, normal(*shape), normal(shape[-1]))


PRODUCTS = {
    "plain": lambda a, b: a[0, 0] @ b[0, 0],
    "turned": lambda a, b: [a[0, 0].T @ a[1, 0], b[0, 0] @ b[0, 1].T, b[0, 0].T @ a[0, 0].T],
    "windows": lambda a, b: a[1, 1, 3:, 5:] @ b[0, 2, 5:, :-7],
    "reversed and stepped": lambda a, b: [a[0, 0, ::-1] @ b[0, 0, :, ::-1], a[0, ..., ::2] @ b[0, :, ::2]],
    "stacks": lambda a, b: [a @ b, a.swapaxes(0, 1) @ b.swapaxes(0, 1), a[::-1, 0] @ b[:, 0]],
    "broadcast": lambda a, b: [a[:, :1] @ b[:1], a @ b[0, 0], a[0, 0] @ b, np.broadcast_to(a[0, 0, 0], a.shape) @ b],
    "onto a sum": lambda a, b: a[0, 0] @ b[0, 0] + a[1, 0] @ b[1, 0] + a[1, 1] @ b[1, 1],
    "vectors": lambda a, b: [a[0, 0] @ b[0, 0, :, 0], a[0, 0, 0] @ b[0, 0], a[0, 0, :, :1] @ b[0, 0, :1] + 1],
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize(("side", "dtype"), [(10, "f"), (120, "f"), (120, "d"), (120, "e")])
def test_products(name, side, dtype):
    a, b = normal(2, 3, side, side + 2, dtype=dtype), normal(2, 3, side + 2, side + 1, dtype=dtype)
    agree(PRODUCTS[name], a, b, tolerance=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["l", "b", "?", "F"])
def test_products_that_cublas_is_not_asked_for(dtype):
    a, b = (random.integers(-2, 3, shape).astype(dtype) for shape in ((9, 40), (40, 11)))
    agree(operator.matmul, a * 1j + 1 if dtype == "F" else a, b)


def test_a_small_product_with_a_long_sum_adds_onto_its_result():
    agree(lambda a, b, c: np.tanh(c) + a @ b, normal(3, 30_000), normal(30_000, 4), normal(3, 4))


@pytest.mark.parametrize("dtype", ["f", "d", "l", "i", "b", "?"])
def test_gathers_and_scatters_with_repeats(dtype):
    def indexed(table, where, rows):
        results = [table.copy() for _ in range(4)]
        for ufunc, result in zip((np.add, np.maximum, np.minimum), results):
            ufunc.at(result, where, rows)
        results[3][np.array([4, -1, 0])] = rows[:3]
        return [table[where], *results]

    table, rows = ((3 * normal(count, 17)).astype(dtype) for count in (50, 700))
    where = random.integers(-50, 50, 700)
    agree(lambda table, rows: indexed(table, where, rows), table, rows)


def test_writes_leave_other_arrays_as_they_were():
    def written(x):
        y, before = x * 2, x.copy()
        for row in range(1, 4):
            y[row] += y[row - 1]
            x[:, row] = y[row, : len(x)]
        y[1:, 1:] = y[:-1, :-1]
        return [x, y, before]

    agree(written, normal(100, 150))


def test_sizes_become_arguments():
    def function(x):
        weights = np.exp(x - x.max(1, keepdims=True))
        return [weights / weights.sum(1, keepdims=True), x.sum(0), x.sum(), x.T @ x, x[1:-1, 2:] * 2]

    compiles = []
    for shape in (600, 40), (700, 41), (1000, 64), (257, 17), (70, 9), (1025, 65), (3, 3):
        agree(function, normal(*shape))
        compiles.append(ut.stats().compiles + ut.stats().disk_hits)
    assert compiles[1] == compiles[4] < compiles[5]


def test_arrays_with_no_elements():
    x = ut.asarray(np.zeros((0, 3)), device="cuda")
    assert np.asarray(np.exp(x).T).shape == (3, 0)
    assert_array_equal(np.concatenate([x, x.sum(0)[None] + 1]), [[1, 1, 1]])
    assert x.sum().device == "cuda"
