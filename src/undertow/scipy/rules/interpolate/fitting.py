"""A spline's knots and coefficients from data. Every system is banded, so the time is linear in the data.

The functions take ndarrays and `Array`s alike, with the data along the first axis. SciPy has checked the arguments.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.arrays.array import apply
from undertow.ir import Var
from undertow.numpy.linalg.operands import call, floating
from undertow.primitives import matrix_functions
from undertow.primitives.indexing import scatter_add
from undertow.primitives.views import full
from undertow.scipy.rules.interpolate import bases
from undertow.scipy.rules.interpolate.instances import numbers, plain

_NAMED_ORDERS: dict[str, list[int]] = {"not-a-knot": [], "clamped": [1], "natural": [2]}


def with_ends(inner: Any, k: int, start: Any, end: Any) -> Any:
    """Knots that go on with `k + 1` more at each end."""
    return np.concatenate([np.broadcast_to(start, k + 1), inner, np.broadcast_to(end, k + 1)], dtype=float)


def inner_knots(x: Any, k: int) -> Any:
    """Those that leave as many coefficients as there are abscissae: "not a knot"."""
    candidates = x if k % 2 else (x[1:] + x[:-1]) / 2
    return candidates[(k + 1) // 2 : len(candidates) - (k + 1) // 2]


def periodic_knots(x: Any, k: int) -> Any:
    one_period = x[:-1] if k % 2 else np.concatenate([x[:1], (x[1:-1] + x[:-2]) / 2])
    turns, places = np.divmod(np.arange(-k, len(x) + k), len(one_period))
    return one_period[places] + turns * (x[-1] - x[0])


def _weights(k: int, nu: int, t: Var, piece: Var, x: Var) -> Var:
    return bases.basis(k, nu, t, piece, x).weights


def _equations(t: Any, k: int, x: Any, nu: int = 0) -> tuple[np.ndarray, Any]:
    """The coefficients that the `nu`th derivative at each point depends on, and their weights. A point is a column."""
    pieces = np.clip(np.searchsorted(plain(t), plain(x), "right") - 1, k, len(t) - k - 2)
    return pieces + np.arange(-k, 1)[:, None], apply((_weights, k, nu), t, pieces, x)


def _accumulated(shape: tuple[int, ...], terms: Var, *places: Var) -> Var:
    return scatter_add(full(shape, 0, terms.dtype), terms, *places)


def _solved(rows: np.ndarray, columns: np.ndarray, entries: Any, right: Any) -> Any:
    """The solution of a system whose entries lie near the diagonal. Those in one place add up."""
    above, below = (max(int(distances.max()), 0) for distances in (columns - rows, rows - columns))
    bands = apply((_accumulated, (above + 1 + below, len(right))), entries, above + rows - columns, columns)
    operands = floating("solve_banded", bands, right.reshape(len(right), math.prod(right.shape[1:])))
    return call(matrix_functions.solve_banded, *operands, above=above, transposed=False)[0].reshape(right.shape)


def conditions(given: Any, y: Any) -> Sequence[Any]:
    """The pairs of an order and a derivative that hold at one end. They may be given by name."""
    if isinstance(given, str):
        return [(order, np.zeros(y.shape[1:])) for order in _NAMED_ORDERS[given]]
    return [] if given is None else given


def interpolating(t: Any, k: int, x: Any, y: Any, left: Sequence[Any] = (), right: Sequence[Any] = ()) -> Any:
    """The coefficients of the spline through the data. `left` and `right` have pairs of an order and a derivative."""

    def at_end(end: Any, conditions: Sequence[Any]) -> list[Any]:
        shape = (1, *y.shape[1:])
        return [(*_equations(t, k, end, int(nu)), numbers(value, y.dtype).reshape(shape)) for nu, value in conditions]

    columns, entries, values = zip(*at_end(x[:1], left), (*_equations(t, k, x), y), *at_end(x[-1:], right))
    rows = np.arange(len(t) - k - 1)
    return _solved(rows, np.concatenate(columns, 1), np.concatenate(entries, 1), np.concatenate(values))


def periodic(t: Any, k: int, x: Any, y: Any) -> Any:
    """As `interpolating`, where the coefficients repeat. The last of the data is not read."""
    n = len(x) - 1
    columns, entries = _equations(t, k, x[:-1])
    # Numbered from both ends in turn, neighbours on a circle stay near each other, and the system is banded.
    places = np.minimum(2 * np.arange(n), 2 * np.arange(n, 0, -1) - 1)
    solution = _solved(places, places[columns % n], entries, y[np.argsort(places)])
    return solution[places[np.arange(n + k) % n]]


def least_squares(t: Any, k: int, x: Any, y: Any, w: Any) -> Any:
    """The coefficients that minimise the sum of `(w * (y - spline(x))) ** 2`, from the normal equations."""
    columns, entries = _equations(t, k, x)
    weighted = entries if w is None else entries * w**2
    terms = weighted.reshape(*weighted.shape, *[1] * (y.ndim - 1)) * y
    right = apply((_accumulated, (len(t) - k - 1, *y.shape[1:])), terms, columns)
    return _solved(columns[:, None], columns[None], weighted[:, None] * entries, right)


def on_grid(knots: Sequence[Any], degrees: Sequence[int], grid: Sequence[Any], values: Any) -> Any:
    """As `interpolating`, for each of the leading axes in turn."""
    for axis, (t, k, x) in enumerate(zip(knots, degrees, grid)):
        values = interpolating(t, k, x, values.swapaxes(0, axis)).swapaxes(0, axis)
    return values
