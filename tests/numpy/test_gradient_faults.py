"""The cases of `gradient_cases.py`, and each kind of fault across the functions that it can touch.

Expected gradients are derived on paper, or are differences of NumPy's values.
"""

import numpy as np
import pytest

import undertow as ut
import undertow.numpy as unp
from differences import numeric_gradient
from gradient_cases import CASES, HESSIANS, SWEEPS

NAMESPACES = pytest.mark.parametrize("xp", [np, unp], ids=["numpy", "undertow"])


def check(case, xp):
    gradient = ut.grad(lambda x: case.fn(xp, x))(case.x)
    rtol = 1e-5 if case.x.dtype == np.float32 else 1e-9
    np.testing.assert_allclose(gradient, case.expected, rtol=rtol, atol=0, strict=True)


def hessian(function, x):
    return np.array([ut.grad(lambda x, i=i: ut.grad(function)(x)[i])(x) for i in range(len(x))])


@NAMESPACES
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, xp, mode):
    check(case, xp)


@pytest.mark.parametrize("name", HESSIANS)
def test_hessian(name, mode):
    (case,) = (case for case in CASES if case.name == name)
    np.testing.assert_allclose(hessian(lambda x: case.fn(np, x), case.x), HESSIANS[name], rtol=1e-9, atol=0)


@NAMESPACES
@pytest.mark.parametrize("name", SWEEPS)
def test_sweep(name, xp, mode):
    for case in SWEEPS[name]:
        check(case, xp)


def all_at_once(functions, x):
    """The gradient of the sum of each function's result, by name. They share blocks, which saves compiling."""
    copies = dict.fromkeys(functions, np.asarray(x))
    return ut.grad(lambda xs: sum(np.sum(function(xs[name])) for name, function in functions.items()))(copies)


def assert_all(functions, x, expected, rtol=1e-9):
    for name, gradient in all_at_once(functions, x).items():
        np.testing.assert_allclose(gradient, expected, rtol=rtol, atol=0, err_msg=name)


def assert_all_match_differences(functions, x):
    for name, gradient in all_at_once(functions, x).items():
        expected = numeric_gradient(lambda x, name=name: np.sum(functions[name](x.copy())), np.asarray(x))
        np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-7, err_msg=name)


def updated(x, update, *arguments):
    """A copy of `x`, after a function has written into it."""
    y = x.copy()
    update(y, *arguments)
    return y


def test_zero_to_the_zero(mode):
    powers, weights = np.arange(4), np.array([7.0, -3.0, 0.0, 2.0])
    polynomials = {
        "float exponents": lambda x: x[:, None] ** (powers * 1.0) @ weights,
        "float_power": lambda x: np.float_power(x[:, None], powers) @ weights,
        "power.outer": lambda x: np.power.outer(x, powers) @ weights,
        "numbers": lambda x: sum(w * x**p for p, w in enumerate(weights)),
        "complex": lambda x: ((x + 0j)[:, None] ** powers @ weights).real,
        "vander": lambda x: np.vander(x, 4, increasing=True) @ weights,
        "polyval": lambda x: np.polyval(weights[::-1], x),
        "cumprod": lambda x: np.cumulative_prod(np.tile(x[:, None], 3), axis=1, include_initial=True) @ weights,
    }
    assert_all(polynomials, [0.0, 2.0], [-3, 21])
    assert_all({"exponent": lambda y: 0.0**y}, [1.0, 2.5], [0, 0])


@pytest.mark.parametrize("power", [np.power, np.float_power])
def test_second_derivative_of_powers_at_zero(power, mode):
    found = hessian(lambda x: np.sum(power(x[:, None], np.arange(4)) * [1.0, 2.0, 3.0, 4.0]), np.array([0.0, 1.0]))
    np.testing.assert_allclose(found, np.diag([6.0, 30.0]))


def test_a_square_hides_the_kink_of_a_length(mode):
    lengths = {
        "sqrt": lambda x: np.sqrt(np.sum(x * x)),
        "power": lambda x: np.sum(x * x) ** 0.5,
        "hypot": lambda x: np.hypot(*x),
        "hypot.reduce": np.hypot.reduce,
        "absolute": lambda x: abs(x[0] + 1j * x[1]),
        "std": np.std,
        "nanstd": np.nanstd,
        "norm": np.linalg.norm,
        "3-norm": lambda x: np.linalg.norm(x, 3),
        "polar": lambda x: np.hypot(*x) * np.cos(np.arctan2(*x)),
        "angle": lambda x: abs(x[0] + 1j * x[1]) * np.sin(np.angle(x[0] + 1j * x[1])),
    }
    assert_all({name: lambda x, f=f: f(x) ** 2 for name, f in lengths.items()}, [0.0, 0.0], [0, 0])


def test_what_is_left_out_gives_no_nan(mode):
    keep = np.array([False, True, False])

    def root(x):
        return np.sqrt(x - 1)

    selections = {
        "select": lambda x: np.select([keep], [root(x)]),
        "choose": lambda x: np.choose(keep * 1, [0.0, root(x)]),
        "piecewise": lambda x: np.piecewise(x, [keep], [root]),
        "mask": lambda x: root(x)[keep],
        "index": lambda x: root(x)[1],
        "compress": lambda x: np.compress(keep, root(x)),
        "delete": lambda x: np.delete(root(x), [0, 2]),
        "assignment": lambda x: updated(root(x), ut.Array.__setitem__, ~keep, 0),
        "put": lambda x: updated(root(x), np.put, [0, 2], 0),
        "putmask": lambda x: updated(root(x), np.putmask, ~keep, 0),
        "copyto": lambda x: updated(np.zeros_like(x), np.copyto, root(x), "same_kind", keep),
        "ufunc where": lambda x: np.sqrt(x - 1, out=np.zeros_like(x), where=keep),
        "sum where": lambda x: np.sum(root(x), where=keep),
        "prod where": lambda x: np.prod(root(x), where=keep),
        "mean where": lambda x: np.mean(root(x), where=keep),
        "max where": lambda x: np.max(root(x), where=keep, initial=0),
        "logaddexp where": lambda x: np.logaddexp.reduce(root(x), where=keep),
        "fmax": lambda x: np.fmax(root(x), 1),
        "nanmax": lambda x: np.nanmax(root(x)),
        "sort": lambda x: np.sort(root(x))[1],
        "triu": lambda x: np.tril(np.triu(root(x)[None], 1), 1),
    }
    assert_all(selections, [0.0, 5.0, 1.0], [0, 0.25, 0])
    skipping = [np.nansum, np.nanprod, np.nanmean, np.nanmedian, np.nanmin, np.nan_to_num, np.nancumsum, np.nancumprod]
    functions = {f.__name__: lambda x, f=f: f(root(x)) for f in skipping}
    functions["nanquantile"] = lambda x: np.nanquantile(root(x), 0.3)
    assert_all(functions, [0.0, 5.0], [0, 0.25])
    assert_all({"nanvar": lambda x: np.nanvar(root(x))}, [0.0, 5.0, 17.0], [0, -0.25, 0.125])


def test_no_function_leaks_nan_from_a_branch_that_is_left_out(mode):
    unary = "sqrt cbrt log log2 log10 log1p reciprocal arcsin arccos arccosh arctanh exp exp2 expm1 sinh cosh tan sinc"
    binary = "divide power float_power remainder fmod hypot arctan2 logaddexp logaddexp2 multiply"
    functions = {name: getattr(np, name) for name in unary.split()}
    functions |= {name: lambda x, name=name: getattr(np, name)(x, x[::-1]) for name in binary.split()}
    functions |= {
        f.__name__: f for f in (np.prod, np.cumprod, np.std, np.var, np.logaddexp.reduce, np.max, np.gradient)
    }
    hidden = {name: lambda x, f=f: np.where(False, f(x), x) for name, f in functions.items()}
    assert_all(hidden, [0.0, 1.0, -1.0, np.inf, 0.0, -np.inf, np.nan, 1e308, 0.0], np.ones(9))


def test_a_term_of_minus_infinity_does_not_count(mode):
    sums = {
        "reduce": np.logaddexp.reduce,
        "accumulate": lambda x: np.logaddexp.accumulate(x)[-1],
        "reduceat": lambda x: np.logaddexp.reduceat(x, [0]),
        "logaddexp2": np.logaddexp2.reduce,
    }
    assert_all(sums, [-np.inf, -np.inf, 1.0, 1.0], [0, 0, 0.5, 0.5])
    assert_all(sums, [-np.inf, -np.inf], [0, 0])


def test_ties_share_equally(mode):
    extremes = {f.__name__: f for f in (np.max, np.nanmax, np.maximum.reduce, np.fmax.reduce)}
    extremes |= {
        "min": lambda x: -np.min(-x),
        "nanmin": lambda x: -np.nanmin(-x),
        "ptp": lambda x: np.ptp(x) + x[1],
        "initial": lambda x: np.max(x, initial=0),
        "reduceat": lambda x: np.maximum.reduceat(x, [0]),
        "maximum.at": lambda x: updated(x[:1], np.maximum.at, [0, 0, 0], x[1:]),
        "minimum.at": lambda x: -updated(-x[:1], np.minimum.at, [0, 0, 0], -x[1:]),
        "pad": lambda x: np.pad(x, 1, "maximum")[0],
        "norm": lambda x: np.linalg.norm(x, np.inf),
    }
    assert_all(extremes, [2.0, -1.0, 2.0, 2.0], np.array([1, 0, 1, 1]) / 3)


@pytest.mark.parametrize(
    "function",
    [
        np.median,
        np.nanmedian,
        lambda x: np.quantile(x, 0.4),
        lambda x: np.sort(x)[1],
        np.unique,
        lambda x: np.partition(x, 1)[1],
        lambda x: np.maximum.accumulate(x)[-1],
    ],
)
def test_an_order_statistic_of_equal_elements_has_a_subgradient(function, mode):
    gradient = ut.grad(lambda x: np.sum(function(x)))(np.ones(4))
    assert gradient.min() >= 0
    assert gradient.sum() == pytest.approx(1)


PRODUCTS = {
    "nanprod": np.nanprod,
    "multiply.reduce": np.multiply.reduce,
    "cumprod": lambda x: np.cumprod(x)[-1],
    "accumulate": lambda x: np.multiply.accumulate(x)[-1],
    "reduceat": lambda x: np.multiply.reduceat(x, [0])[0],
    "multiply.at": lambda x: updated(x[:1], np.multiply.at, [0, 0], x[1:])[0],
    "det": lambda x: np.linalg.det(np.diag(x)),
}


@pytest.mark.parametrize(("x", "expected"), [([2.0, 0, 5], [0, 10, 0]), ([0.0, 3, 0], [0, 0, 0])])
def test_products_with_zeros(x, expected, mode):
    for name, gradient in all_at_once(PRODUCTS, x).items():
        np.testing.assert_allclose(gradient, expected, atol=1e-14, err_msg=name)


@pytest.mark.parametrize("name", [name for name in PRODUCTS if name != "det"])
def test_second_derivative_of_products_with_zeros(name):
    with ut.config(compile="off"):
        found = hessian(PRODUCTS[name], np.array([0.0, 3.0, 0.0]))
    np.testing.assert_array_equal(found, [[0, 0, 3], [0, 0, 0], [3, 0, 0]])


def test_repeated_indices(mode):
    index, weights = np.array([2, 0, -1, 2]), np.array([1.0, 10.0, 100.0, 1000.0])
    reads = {
        "take": lambda x: np.take(x, index),
        "wrapped": lambda x: np.take(x, index + 3, mode="wrap"),
        "take_along_axis": lambda x: np.take_along_axis(x, index, 0),
        "flat": lambda x: x.flat[index],
        "choose": lambda x: np.choose(index % 3, x),
        "interp": lambda x: np.interp(index % 3, np.arange(3), x),
    }
    assert_all({name: lambda x, f=f: f(x) * weights for name, f in reads.items()}, [1.0, 2.0, 3.0], [10, 0, 1101])

    def into(update):
        return lambda x: updated(np.ones_like(x, shape=3), update, index, x) * weights[:3]

    def increment(target, index, x):
        target[index] += x

    writes = {"assign": ut.Array.__setitem__, "put": np.put, "increment": increment}
    writes["put_along_axis"] = lambda *arguments: np.put_along_axis(*arguments, 0)
    assert_all({name: into(update) for name, update in writes.items()}, np.ones(4), [0, 1, 0, 100])
    sums = {"add.at": into(np.add.at), "bincount": lambda x: np.bincount(index % 3, x) * weights[:3]}
    sums["histogram"] = lambda x: np.histogram(index % 3, 3, weights=x)[0] * weights[:3]
    assert_all(sums, np.ones(4), [100, 1, 100, 100])


def test_an_empty_result_gives_a_zero_gradient(mode):
    nothing = np.ones((0, 1))
    empties = {name: lambda x, name=name: getattr(np, name)(x, nothing) for name in ("power", "maximum", "hypot")}
    empties |= {
        "where": lambda x: np.where(nothing > 0, x, 0),
        "clip": lambda x: np.clip(x, nothing, 5),
        "broadcast_to": lambda x: np.broadcast_to(x, (0, 3)),
        "tile": lambda x: np.tile(x, 0),
        "repeat": lambda x: np.repeat(x, 0),
        "mask": lambda x: x[x > 9],
        "matmul": lambda x: nothing @ x[None],
        "outer": lambda x: np.outer(x, nothing),
        "prod": lambda x: np.prod(x * nothing, 0),
        "cumsum": lambda x: np.cumsum(x * nothing, 1),
        "sort": lambda x: np.sort(x * nothing),
        "diff": lambda x: np.diff(x, 3),
        "diagonal": lambda x: np.diagonal(x[None], 5),
        "assign": lambda x: updated(np.zeros_like(x, shape=(0, 3)), ut.Array.__setitem__, ..., x),
    }
    assert_all(empties, [1.0, 2.0, 3.0], np.zeros(3))


def test_a_repeated_axis(mode):
    weights = np.arange(1.0, 7.0).reshape(3, 2)
    diagonals = {
        "diagonal": lambda x: np.diagonal(x) * weights,
        "indices": lambda x: x[np.diag_indices(2)].T * weights,
        "trace": lambda x: np.trace(x * weights.T),
        "einsum": lambda x: np.einsum("aa...->...a", x) * weights,
    }
    assert_all(diagonals, np.ones((2, 2, 3)), [[[1, 3, 5], [0, 0, 0]], [[0, 0, 0], [2, 4, 6]]])


def test_writes_that_overlap_what_they_read(mode):
    def shift(y):
        y[1:] = y[:-1]

    def through_transpose(y):
        square = y.reshape(2, 2)
        square *= square.T

    writes = {
        "shift": shift,
        "transpose": through_transpose,
        "out": lambda y: np.multiply(y[1:], y[:-1], out=y[1:]),
        "cumprod": lambda y: np.cumprod(y, out=y[::-1]),
        "matmul": lambda y: np.matmul(y.reshape(2, 2), y.reshape(2, 2), out=y.reshape(2, 2)),
        "copyto": lambda y: np.copyto(y, y[::-1], where=[True, False, True, True]),
        "at": lambda y: np.multiply.at(y, [0, 0, 1, 2], y),
        "sort": lambda y: y[::-1].sort(),
    }
    functions = {name: lambda x, f=f: updated(x, f) ** 2 * [1, 2, 3, 4] for name, f in writes.items()}
    assert_all_match_differences(functions, [0.5, 2.0, 1.5, -1.0])


def test_buffers_that_are_refilled_after_use(mode):
    def refilled(function, *contents):
        def loss(x):
            buffer, total = np.array(contents[0]), 0.0
            for content in contents:
                buffer[...] = content
                total = total + np.sum(function(x, buffer) ** 2)
            buffer[...] = 0
            return total

        return loss

    reals, indices, masks = (
        ([1.0, 2, 4], [0.5, 3, 7]),
        ([0, 0, 1], [2, 1, 2]),
        ([True, False, True], [False, True, True]),
    )
    functions = {
        "average": refilled(lambda x, b: np.average(x, weights=b), *reals),
        "interp": refilled(lambda x, b: np.interp(x, b, b * b), *reals),
        "clip": refilled(lambda x, b: np.clip(x, None, b), *reals),
        "trapezoid": refilled(np.trapezoid, *reals),
        "stack": refilled(lambda x, b: np.stack([x, b]).prod(0), *reals),
        "take": refilled(np.take, *indices),
        "repeat": refilled(np.repeat, *indices),
        "bincount": refilled(lambda x, b: np.bincount(b, x), *indices),
        "at": refilled(lambda x, b: updated(x, np.add.at, b, x), *indices),
        "where": refilled(lambda x, b: np.where(b, x, 0), *masks),
        "sum": refilled(lambda x, b: np.sum(x, where=b), *masks),
        "assign": refilled(lambda x, b: updated(x, type(x).__setitem__, b, 0), *masks),
    }
    assert_all_match_differences(functions, [1.5, 2.5, 3.5])


def test_python_values_that_change_between_calls(mode):
    def functions(n):
        c = n / 4
        return {
            "power": lambda x: x ** (2 * c),
            "where": lambda x: np.where(x > 3 * c, x * x, c),
            "initial": lambda x: np.max(x, initial=4 * c) + np.prod(x, initial=c),
            "ddof": lambda x: np.var(x, ddof=c),
            "quantile": lambda x: np.quantile(x, c),
            "pad": lambda x: np.pad(x, 1, constant_values=c).prod(),
            "spacing": lambda x: np.gradient(x, c) ** 2,
            "roll": lambda x: np.roll(x, n) * x,
            "tril": lambda x: np.tril(np.outer(x, x), n - 2),
            "index": lambda x: x[n] * x[n : n + 2],
            "linspace": lambda x: np.linspace(c, x[0], 3) ** 2,
        }

    for n in (1, 1, 2, 3, 1):
        assert_all_match_differences(functions(n), [0.6, 2.7, 1.6, 0.9, 2.2])


def test_lengths_that_change_between_calls(mode):
    functions = {f.__name__: f for f in (np.var, np.nanmean, np.average, np.median, np.cumsum, np.cumprod, np.sort)}
    functions |= {"ramp": lambda x: np.cumsum(x)[::-1] * x, "diag": lambda x: np.diag(x, 1) @ np.diag(x, -1)}
    functions |= {"argmax": lambda x: x * np.argmax(x), "windows": lambda x: np.trace(np.outer(x, x), 1)}
    for n in (1, 1, 2, 3, 5, 4, 1):
        assert_all_match_differences(functions, np.array([0.6, 2.7, 1.6, 0.9, 3.2])[:n])


def test_long_float32_sums_in_the_backward_run(mode):
    n = 2**18
    tenths = np.full((n, 2), 0.1, np.float32)
    spreads = {
        "tile": lambda x: np.tile(x, (n, 1)),
        "repeat": lambda x: np.repeat(x[None], n, 0),
        "where": lambda x: np.where(tenths > 0, x, 0),
        "assign": lambda x: updated(np.zeros_like(x, shape=(n, 2)), ut.Array.__setitem__, ..., x),
    }
    functions = {name: lambda x, f=f: f(x) * tenths for name, f in spreads.items()}
    assert_all(functions, np.ones(2, np.float32), [n * float(np.float32(0.1))] * 2, rtol=1e-5)
