"""Differential equations. The tolerances are tight, since differences of a solver's values show its errors."""

import numpy as np
from scipy import integrate

from operations.table import call, positives, row

TIGHT = {"rtol": 1e-12, "atol": 1e-13}


def _solve_ivp(k, y0, end):
    return integrate.solve_ivp(lambda t, y: -k * y[::-1], (0, np.sum(end)), y0, "DOP853", **TIGHT).y[:, -1].copy()


def _odeint(k, y0):
    return integrate.odeint(lambda y, t, k: t - k * y, y0, [0, 0.1, 0.2], (k,), **TIGHT)


ROWS = [
    row(_solve_ivp, call(positives(2), positives(2), positives(1) / 4), name="solve_ivp", tolerance=10, maps=False),
    row(_odeint, call(positives(2), positives(2)), name="odeint", tolerance=100, maps=False),
]
