"""The error of each function's machine code, against mpmath. As a script, it rewrites the table of docs/accuracy.md.

Given the names of some rows, it measures only those and writes nothing.
"""

import itertools
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np
import scipy.special as sp

import undertow as ut

PAGE = Path(__file__).parents[1] / "docs" / "accuracy.md"
LIMIT = 4  # ulp
REAL, COMPLEX = (np.float32, np.float64), (np.complex64, np.complex128)


class Row(NamedTuple):
    """
    Attributes:
        exact: The function in mpmath. A result that is not real stands for NaN.
        floor: If given, the error is in units of the last place of this, where that is larger than the result.
    """

    code: str
    function: Callable
    exact: Callable
    operands: int = 1
    floor: Callable | None = None
    dtypes: tuple = REAL


def _erfcx(x):
    if abs(x) < 1e8:
        return mp.exp(x * x) * mp.erfc(x)
    return (1 - 0.5 / x**2) / (x * mp.sqrt(mp.pi)) if x > 0 else mp.inf


def _ndtr(x):
    return mp.ncdf(min(max(x, -100), 100))


def _log_ndtr(x):
    return mp.log(_erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2 if x < 0 else mp.log1p(-_ndtr(-x))


def _gammaln(x):
    return mp.inf if x <= 0 and mp.isint(x) else mp.loggamma(x).real


def _psi(x):
    return mp.digamma(x) if x > 0 else mp.nan if mp.isint(x) else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


def _logaddexp(x, y):
    return max(x, y) + mp.log1p(mp.exp(-abs(x - y)))


def _remainder(x, y):
    with mp.workprec(2200):
        return x - y * mp.floor(x / y)


def _power(x, y):
    return mp.nan if x < 0 and not mp.isint(y) else mp.power(x, y)


def _complex(function, operands):
    return Row("complex", function, function, operands, dtypes=COMPLEX)


ROWS = {
    "exp": Row("vector", np.exp, mp.exp),
    "expm1": Row("vector", np.expm1, mp.expm1),
    "log": Row("vector", np.log, mp.log),
    "log1p": Row("vector", np.log1p, mp.log1p),
    "logaddexp": Row("vector", np.logaddexp, _logaddexp, 2, lambda x, y: abs(max(x, y))),
    "tanh": Row("vector", np.tanh, mp.tanh),
    "sin": Row("vector", np.sin, mp.sin),
    "cos": Row("vector", np.cos, mp.cos),
    "erf": Row("vector", sp.erf, lambda x: mp.erf(min(max(x, -100), 100))),
    "erfc": Row("vector", sp.erfc, lambda x: mp.erfc(min(max(x, -100), 100))),
    "erfcx": Row("vector", sp.erfcx, _erfcx),
    "ndtr": Row("vector", sp.ndtr, _ndtr),
    "log_ndtr": Row("vector", sp.log_ndtr, _log_ndtr),
    "gammaln": Row("vector", sp.gammaln, _gammaln),
    "psi": Row("vector", sp.psi, _psi, floor=lambda x: 2 + mp.log(1 - x) if x < 0 else 0),
    "sqrt": Row("vector", np.sqrt, mp.sqrt),
    "divide": Row("vector", np.divide, lambda x, y: x / y, 2),
    "x**3": Row("composed", lambda x: x**3, lambda x: x**3),
    "x**4": Row("composed", lambda x: x**4, lambda x: x**4),
    "expit": Row("composed", sp.expit, lambda x: 1 / (1 + mp.exp(-x))),
    "log_expit": Row("composed", sp.log_expit, lambda x: -_logaddexp(0, -x)),
    "logit": Row("composed", sp.logit, lambda p: mp.log(p) - mp.log1p(-p)),
    "exprel": Row("composed", sp.exprel, lambda x: mp.expm1(x) / x),
    "exp2": Row("C library", np.exp2, lambda x: mp.exp(x * mp.ln2)),
    "log2": Row("C library", np.log2, lambda x: mp.log(x, 2)),
    "log10": Row("C library", np.log10, mp.log10),
    "power": Row("C library", np.power, _power, 2),
    "cbrt": Row("C library", np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "hypot": Row("C library", np.hypot, mp.hypot, 2),
    "remainder": Row("C library", np.remainder, _remainder, 2),
    "tan": Row("C library", np.tan, mp.tan),
    "sinh": Row("C library", np.sinh, mp.sinh),
    "cosh": Row("C library", np.cosh, mp.cosh),
    "arcsin": Row("C library", np.arcsin, lambda x: mp.asin(x) if abs(x) <= 1 else mp.nan),
    "arccos": Row("C library", np.arccos, lambda x: mp.acos(x) if abs(x) <= 1 else mp.nan),
    "arctan": Row("C library", np.arctan, mp.atan),
    "arctan2": Row("C library", np.arctan2, mp.atan2, 2),
    "arcsinh": Row("C library", np.arcsinh, mp.asinh),
    "arccosh": Row("C library", np.arccosh, lambda x: mp.acosh(x) if x >= 1 else mp.nan),
    "arctanh": Row("C library", np.arctanh, lambda x: mp.atanh(x) if abs(x) <= 1 else mp.nan),
    "z + w": _complex(lambda z, w: z + w, 2),
    "z * w": _complex(lambda z, w: z * w, 2),
    "z**2": _complex(lambda z: z**2, 1),
}


def compiled(function, *arrays):
    with ut.config(compile="now"):
        before = ut.stats().interpreted_ops
        result = np.asarray(function(*map(ut.asarray, arrays)))
        assert ut.stats().interpreted_ops == before
    return result


def samples(dtype, count, rng):
    """Every binade with both signs, the ranges where results change most, and the points where formulas change."""
    if dtype in COMPLEX:
        # Products of the parts stay in range. Beyond it NumPy's own results depend on its use of FMA.
        sizes = 2.0 ** (rng.uniform(-0.45, 0.45, count) * np.finfo(dtype).maxexp)
        return (sizes * np.exp(2j * np.pi * rng.uniform(size=count))).astype(dtype)
    limits, each = np.finfo(dtype), count // 10
    reaches = 1, 3, 9, 40, np.log(limits.max) * 1.1, 1e4
    nearby = 1 + rng.standard_normal(each) * limits.eps ** rng.uniform(0.1, 1, each)
    parts = [
        rng.integers(256, size=each * limits.bits // 8, dtype=np.uint8).view(dtype),
        rng.choice([-1, 1], each) * limits.eps ** rng.uniform(-1, 1, each),
        *(rng.uniform(-reach, reach, each) for reach in reaches),
        rng.choice([-2, -1, 0.5, 1, 1.4616321449683623, 2, 3, 8, limits.tiny, np.log(limits.max)], each) * nearby,
        np.pi / 2 * np.rint(10 ** rng.uniform(0, 8, each)),
    ]
    with np.errstate(all="ignore"):
        x = rng.permutation(np.concatenate(parts, dtype=dtype, casting="unsafe"))
    return np.where(np.isfinite(x) & (x != 0), x, 1)


def _ulps(found, exact, floor, limits):
    """Infinity counts as the number after the largest."""
    if mp.isnan(exact) or (isinstance(exact, mp.mpc) and not isinstance(found, complex)):
        return 0 if math.isnan(found) else math.inf
    if not isinstance(found, complex):
        if math.isnan(found):
            return math.inf
        beyond = mp.ldexp(1, limits.maxexp)
        found, exact = (min(max(x, -beyond), beyond) for x in (mp.mpf(found), exact))
    exponent = mp.frexp(max(abs(exact), floor, float(limits.tiny)))[1]
    return float(mp.ldexp(abs(found - exact), limits.nmant + 1 - min(exponent, limits.maxexp)))


def worst(row, dtype, count, screened=0):
    """The largest error in ulp over `count` points, and where it is.

    Args:
        screened: For float32, so many more are compared with the function in float64, and the worst of them added.
    """
    rng, screens = np.random.default_rng(0), dtype is np.float32 and screened
    operands = [samples(dtype, count + (screened if screens else 0), rng) for _ in range(row.operands)]
    found = compiled(row.function, *operands)
    chosen = range(min(count, len(found)))
    if screens:
        with np.errstate(all="ignore"):
            wide = row.function(*(x.astype(float) for x in operands))
            errors = np.nan_to_num(abs(found - wide) / np.spacing(abs(wide).astype(dtype)), posinf=0)
        chosen = [*chosen, *np.argpartition(errors, -count // 10)[-count // 10 :]]

    def error(index):
        point = [mp.mpmathify(x[index].item()) for x in operands]
        return _ulps(found[index].item(), row.exact(*point), row.floor(*point) if row.floor else 0, np.finfo(dtype))

    with mp.workprec(160):
        return max(((error(index), [x[index].item() for x in operands]) for index in chosen), key=lambda pair: pair[0])


def special_values(dtype):
    if dtype in COMPLEX:
        parts = [0.0, -0.0, 1.5, math.inf, -math.inf, math.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    limits = np.finfo(dtype)
    values = np.array([0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 7, limits.max, np.inf], dtype)
    return np.concatenate([values, -values, np.array([np.nan], dtype)])


def special_differences(row, dtype):
    """The special operands at which a NaN, an infinity or a signed zero is not NumPy's or SciPy's, nor mpmath's."""
    operands = [x.ravel() for x in np.meshgrid(*[special_values(dtype)] * row.operands)]
    with np.errstate(all="ignore"):
        found, expected = compiled(row.function, *operands), row.function(*operands)

    def kind(x):
        return [str(part) if part == 0 or not math.isfinite(part) else "" for part in (x.real, x.imag)]

    def is_wrong(point, ours, theirs):
        if kind(ours) == kind(theirs):
            return False
        if dtype in COMPLEX or ours == theirs or not all(x and math.isfinite(x) for x in point):
            return True
        with mp.workprec(160):
            return _ulps(ours, row.exact(*map(mp.mpf, point)), 0, np.finfo(dtype)) > LIMIT

    points = zip(*(x.tolist() for x in operands))
    return [case for case in zip(points, found.tolist(), expected.tolist()) if is_wrong(*case)]


def main(names):
    lines, failed = ["| Function | Code | Single | Double |", "|---|---|---|---|"], False
    for name in names or ROWS:
        row = ROWS[name]
        results = [worst(row, dtype, 20_000, 4_000_000) for dtype in row.dtypes]
        differences = [difference for dtype in row.dtypes for difference in special_differences(row, dtype)]
        print(name, *(f"{error:.2f} at {point}" for error, point in results), *differences, sep="  ", flush=True)
        failed |= bool(differences) or any(error > LIMIT for error, _ in results)
        lines.append(f"| `{name}` | {row.code} | {' | '.join(f'{math.ceil(e * 10) / 10:.1f}' for e, _ in results)} |")
    if not names:
        table = re.compile(r"^\| Function \| Code .*?\n\n", re.DOTALL | re.MULTILINE)
        PAGE.write_text(table.sub(lambda _: "\n".join(lines) + "\n\n", PAGE.read_text("utf-8")), "utf-8")
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
