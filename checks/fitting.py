"""Fit the polynomials of the special functions: `python checks/fitting.py` rewrites `backends/cpu/coefficients.py`.

Each is the function's Chebyshev series, cut where the rest is below a tenth of a unit of rounding.
"""

import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

from undertow.backends.cpu import coefficients, statistical

NODES = 48


def in_ratio(function, centre):
    """`function` of x, as one of (x - centre) / (x + centre)."""
    return lambda s: function(centre * (1 + s) / (1 - s))


def decaying(function, shape):
    return in_ratio(lambda x: function(x) * (x + shape.offset), shape.centre), -1, 1


def gamma_range(function):
    low, high, centre = statistical.GAMMA_LOW, statistical.GAMMA_HIGH, statistical.GAMMA_CENTRE
    return in_ratio(function, centre), (low - centre) / (low + centre), (high - centre) / (high + centre)


def of_root(function, power, high):
    """`function` of x, as one of x ** (2 * power), from 0 to where x is `high`."""
    return lambda t: function(mp.sqrt(t) ** power), 0, high ** (2 * power)


def stirling_rest(x):
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def problems():
    """By name: a function, its interval, and the size that its error is measured against."""
    root, far = mp.mpf(statistical.PSI_ROOT.numerator) / statistical.PSI_ROOT.denominator, statistical.GAMMA_FAR
    return {
        "erf": (*of_root(lambda x: mp.erf(x) / x - 1, 1, statistical.ERF_NEAR), 0.8),
        "erfcx": (*decaying(lambda x: mp.exp(x * x) * mp.erfc(x), statistical.ERFCX), 0.5),
        "normal_tail": (*decaying(lambda x: mp.exp(x * x / 2) * mp.ncdf(-x), statistical.NORMAL_TAIL), 0.4),
        "gammaln": (*gamma_range(lambda x: mp.loggamma(x) / ((x - 1) * (x - 2))), 0.35),
        "psi": (*gamma_range(lambda x: mp.digamma(x) / (x - root)), 0.6),
        "gammaln_far": (*of_root(stirling_rest, -1, far), far**2),
        "psi_far": (*of_root(lambda x: (mp.log(x) - 0.5 / x - mp.digamma(x)) * x * x, -1, far), far**2),
    }


def fitted(function, low, high, size):
    """The coefficients for each format, lowest power first."""
    middle, half = (mp.mpf(high) + low) / 2, (mp.mpf(high) - low) / 2
    angles = [mp.pi * (k + 0.5) / NODES for k in range(NODES)]
    values = [function(middle + half * mp.cos(angle)) for angle in angles]
    series = [mp.fdot(values, [mp.cos(n * angle) for angle in angles]) * (2 if n else 1) / NODES for n in range(NODES)]
    found = {}
    for kind, dtype in ("float", np.float32), ("double", np.float64):
        terms = next(n for n in range(2, NODES) if sum(map(abs, series[n:])) < size * float(np.finfo(dtype).eps) / 10)
        scaled = np.polynomial.Polynomial(np.array([-middle / half, 1 / half], object))
        powers = np.polynomial.chebyshev.chebval(scaled, np.array(series[:terms], object)).coef
        found[kind] = [float(str(dtype(float(coefficient)))) for coefficient in powers]
    return found


def tables():
    with mp.workdps(50):
        return {name: fitted(*problem) for name, problem in problems().items()}


def main():
    lines = [f'"""{coefficients.__doc__}"""', "", "# fmt: off", "COEFFICIENTS = {"]
    for name, table in tables().items():
        lines.append(f'    "{name}": {{')
        for kind, numbers in table.items():
            lines += textwrap.wrap(f'"{kind}": {numbers},', 120, initial_indent=" " * 8, subsequent_indent=" " * 12)
        lines.append("    },")
    Path(coefficients.__file__).write_text("\n".join([*lines, "}", ""]))


if __name__ == "__main__":
    main()
