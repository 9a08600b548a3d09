"""The integral over the last stretch before a singular end, by extrapolation.

A *shell* is the part between two distances from the end, of which one is twice the other. For powers and logarithms,
and for the half-cycles of a Fourier integral, the integrals over the shells obey a linear recurrence. So what lies
beyond the last shell is a fixed combination of the last few, as in Shanks's transformation. One combination is fitted
to all channels, so it is as good for the derivatives as for the value, and can be differentiated as a constant.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SHELLS = 14
_TERMS = range(1, 9)


class Tail(NamedTuple):
    """
    Attributes:
        weights: One for each shell.
        errors: One for each column, as a multiple of what is allowed.
    """

    weights: np.ndarray
    errors: np.ndarray


def _fitted(shells: np.ndarray, terms: int) -> np.ndarray:
    """The weights for which the tail beyond each shell, less that beyond the next, is the next shell."""
    windows = sliding_window_view(shells, terms + 1, axis=0).reshape(-1, terms + 1)
    # Each row counts alike, unless it is far below the tolerance.
    windows = windows / (np.abs(windows).max(axis=1, keepdims=True) + 1e-3)
    weights = np.linalg.lstsq(windows[:, :-1] - windows[:, 1:], windows[:, -1], rcond=1e-14)[0]
    return np.concatenate([np.zeros(len(shells) - terms), weights])


def extrapolated(shells: np.ndarray) -> Tail:
    """`shells` has a row for each, the last nearest the end, in units of the error that is allowed."""

    def tail(terms: int) -> Tail:
        weights, earlier = _fitted(shells, terms), _fitted(shells[:-1], terms)
        return Tail(weights, 3 * np.abs(weights @ shells + shells[-1] - earlier @ shells[:-1]))

    return min(map(tail, _TERMS), key=lambda tail: tail.errors.max())
