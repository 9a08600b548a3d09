"""scipy.interpolate, scipy.ndimage and the recursive filters of scipy.signal. tests/scipy has their other options."""

import numpy as np
from scipy import interpolate, ndimage

from operations.merging import merged
from operations.programs import program
from operations.table import call, complexes, reals, row
from undertow.scipy import signal

GRID = np.arange(3.0), np.arange(4.0)
LEADING = np.array([3.0, 0, 0])


def abscissae(n=5):
    return np.arange(n) + reals(n) / 8


def points(*shape):
    return reals(*shape, low=0.3, high=1.7)


def sections(free):
    return np.concatenate([free[:, :3], np.ones((len(free), 1)), free[:, 3:] / 4], axis=1)


def piecewise(c, x, p):
    curve = interpolate.PPoly(c, x)
    return curve(p, 1), curve.antiderivative()(p), curve.integrate(p[0], 3 * p[1])


def surface(z, p):
    spline = interpolate.RectBivariateSpline(*GRID, z, kx=1, ky=2)
    return spline.ev(p, p[::-1]), np.float64(spline.integral(0, p[0], p[1], 2))


ROWS = [
    merged(
        "recursive_filters",
        row(
            signal.lfilter,
            call(reals(2), reals(3) + LEADING, reals(6, 2), 0, reals(2, 1)),
            call(complexes(3), reals(1), reals(4)),
        ),
        row(
            lambda free, x, zi: signal.sosfilt(sections(free), x, zi=zi),
            call(reals(2, 5), reals(5), reals(2, 2)),
            name="sosfilt",
        ),
        row(signal.lfilter_zi, call(reals(2), reals(3) / 2 + LEADING)),
    ),
    merged(
        "ndimage",
        program("convolve", lambda x, w: ndimage.convolve(x, w, origin=(0, 1)), call(reals(3, 4), reals(2, 3))),
        program("map_coordinates", ndimage.map_coordinates, call(reals(4), points(1, 3))),
    ),
    merged(
        "interpolate",
        program(
            "RegularGridInterpolator",
            lambda values, p: interpolate.RegularGridInterpolator(GRID, values)(p),
            call(reals(3, 4), points(3, 2)),
        ),
        program("interp1d", lambda x, y, p: interpolate.interp1d(x, y)(p), call(abscissae(), reals(2, 5), points(3))),
        program("PPoly", piecewise, call(reals(2, 4), abscissae(), points(2))),
        program(
            "make_interp_spline",
            lambda x, y, p: interpolate.make_interp_spline(x, y, 2)(p),
            call(abscissae(), reals(5), points(2)),
        ),
        program("RectBivariateSpline", surface, call(reals(3, 4), points(2))),
    ),
]
