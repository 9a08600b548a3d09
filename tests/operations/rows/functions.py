"""Elementwise functions that are not primitives, the keywords of ufuncs, and calculus on samples."""

import numpy as np

from operations.rows.elementwise import SPECIAL, binary, named, unary
from operations.table import booleans, call, complexes, each, integers, plain, positives, reals, row

COORDINATES = np.cumsum(positives(5))
KNOTS = np.sort(reals(6))
EMATH = ["sqrt", "log", "log2", "log10", "arcsin", "arccos", "arctanh"]


def _rounding(function):
    made = each(function, call(), 1, -1, call(2, reals(3, 5)))
    # Older releases of NumPy return an array of integers itself, where newer ones and Undertow give a copy.
    return made._replace(calls=[c for c in made.calls if function(c.arguments[0]) is not c.arguments[0]])


ROWS = [
    *map(unary, named("deg2rad radians rad2deg degrees modf frexp spacing")),
    *map(unary, named("real imag angle sinc fix isreal iscomplex isposinf isneginf nan_to_num real_if_close")),
    *(binary(function, 0.3, 2.5) for function in named("float_power divmod nextafter heaviside")),
    row(np.ldexp, call(reals(19), integers(19)), call(reals(5, dtype=np.float32), 3), call(integers(5), -1)),
    row(np.heaviside, call(plain([-1.0, 0.0, 2.0]), reals(3)), name="heaviside_at_zero"),
    row(np.sinc, np.array([0.0, 1e-9, 0.01, 0.079, 0.08, 1.0]), name="sinc_near_zero"),
    row(
        lambda x: [np.heaviside(x, 0.5), np.modf(x), np.frexp(x), np.nan_to_num(x), np.round(x), np.isposinf(x)],
        SPECIAL,
        name="special_values",
        order=0,
    ),
    row(
        lambda x, special, **options: np.nan_to_num(np.where(np.isfinite(special), x, special), **options),
        call(reals(11), plain(SPECIAL), nan=reals(), posinf=5.0, neginf=reals()),
        call(complexes(11), plain(SPECIAL), posinf=1, neginf=-1),
        name="nan_to_num_replacing",
    ),
    *map(_rounding, (np.round, np.around)),
    each(
        np.clip,
        call(-1, 1),
        call(reals(5, high=0), reals(3, 1, low=0)),
        call(None, 0.5),
        call(min=reals()),
        call(1, -1),
        call(-300, 300),
        call(0, 1, reals(3, 5)),
        call(0, 1, dtype=np.float32),
    ),
    *(
        row(
            f,
            call(reals(5), reals(5), 0.5),
            call(SPECIAL[:, None], SPECIAL),
            call(SPECIAL, SPECIAL, equal_nan=True),
            call(integers(5), 2),
            call(booleans(3), booleans(3)),
            order=0,
        )
        for f in (np.isclose, np.allclose)
    ),
    *(
        row(f, call(np.ones(3), np.ones((2, 3))), call(np.ones(2), [1, 1]), order=0)
        for f in (np.array_equal, np.array_equiv)
    ),
    *(
        row(getattr(np.emath, name), reals(9), reals(5, low=0.1, high=0.9), name=f"emath.{name}", maps=False)
        for name in EMATH
    ),
    *(
        row(
            f,
            call(reals(9, low=-0.9, high=0.9), 2.5),
            call(positives(5) + 1, integers(5, high=0)),
            name=f"emath.{f.__name__}",
            maps=False,
        )
        for f in (np.emath.logn, np.emath.power)
    ),
    *(
        row(
            ufunc,
            call(reals(3, 5), positives(5), out=reals(3, 5), where=booleans(5)),
            call(reals(5), 2, out=reals(3, 5)),
            call(reals(5), positives(5), reals(5, dtype=np.float32)),
            call(reals(5), positives(5), out=integers(5)),
            call(reals(5), positives(5), out=integers(5), casting="unsafe"),
            call(reals(5), positives(5), out=reals(4)),
            call(reals(), positives(), out=reals()),
            call(reals(5), positives(5), dtype=np.float32),
            call(integers(5), 2, dtype=complex),
            call(reals(5), 2.0, dtype=int),
            call(reals(5), integers(5, low=1), casting="no"),
            call(reals(5), positives(5), signature="ff->f"),
            call(reals(5), positives(5), order="C", subok=False),
            call(reals(5), positives(5), out=reals(5), where=integers(5)),
            name=f"{ufunc.__name__}_keywords",
        )
        for ufunc in (np.multiply, np.divide)
    ),
    row(np.modf, call(reals(5), out=(reals(5), None)), name="modf_keywords"),
    row(lambda x: np.add(x[1:], x[:-1], out=x[1:]), reals(7), name="overlapping_out"),
    row(
        lambda x, d: np.divide(x, d * [1, 0, 1], out=np.zeros_like(x), where=[True, False, True]),
        call(reals(3), positives(3)),
        name="guarded_division",
    ),
    row(
        np.matmul,
        call(reals(3, 5), reals(5, 2), out=reals(3, 2)),
        call(reals(5, 3, 2), reals(5, 4), axes=[(1, 0), (0, 1), (0, 1)]),
        call(reals(3), reals(3), dtype=np.float32),
        name="matmul_keywords",
    ),
    each(np.diff, call(), 2, 0, 6, call(axis=0), call(prepend=reals(), append=reals(3, 2)), call(prepend=0), -1),
    each(np.ediff1d, call(), call(reals(2), 1.0)),
    each(
        np.gradient,
        call(),
        call(reals(low=0.5)),
        call(0.5, COORDINATES),
        call(COORDINATES, axis=1, edge_order=2),
        call(2.0, edge_order=2),
        call(np.arange(3) ** 2, axis=0),
        call(1.0, 2.0, 3.0),
    ),
    row(np.gradient, reals(2), reals(1), call(reals(2), edge_order=2), name="gradient_of_few"),
    each(np.trapezoid, call(), COORDINATES, call(reals(3), axis=0), reals(3, 5), call(dx=reals())),
    row(
        np.interp,
        call(reals(19, low=-3, high=3), KNOTS, reals(6)),
        call(reals(3, 5, low=-3, high=3), plain(KNOTS), complexes(6), reals(), 2.0),
        call(reals(), [-3, 0, 3], integers(3)),
        call(0.5, KNOTS, reals(6, dtype=np.float32)),
        call(reals(9, low=-9, high=9), reals(4), reals(4), period=reals(low=3, high=4)),
        call(reals(4), reals(1), reals(1)),
        call(plain([np.nan, np.inf, -np.inf, *KNOTS]), plain(KNOTS), reals(6)),
        call(reals(0), KNOTS, reals(6)),
        call(reals(3), KNOTS, reals(5)),
    ),
    row(
        np.unwrap,
        reals(19, low=-9, high=9),
        call(reals(3, 5, low=-9, high=9), axis=0, period=reals(low=2, high=3)),
        call(reals(9, low=-9, high=9, dtype=np.float32), 5.0),
        call(integers(9), period=4),
        reals(0),
    ),
]
