"""NumPy. Given no traced value, each function is exactly NumPy's, so `zeros` makes an ndarray."""

from __future__ import annotations

from typing import Any as _Any

import numpy as _numpy

import undertow.numpy as _traced
from undertow.arrays.array import holds_array as _holds_array
from undertow.autograd.numpy import leniency as _leniency
from undertow.numpy.mirroring import mirror as _mirror

__version__ = _numpy.__version__

# These come before `__getattr__` exists, or it would answer for them with NumPy's own modules.
from undertow.autograd.numpy import fft, linalg, numpy_boxes, numpy_vjps, random  # noqa: F401

__getattr__ = _mirror(globals(), _numpy)

for _name in "concatenate", "stack", "hstack", "vstack", "column_stack":
    globals()[_name] = _leniency.of_any_iterable(__getattr__(_name))
for _name in "zeros_like", "ones_like", "empty_like":
    globals()[_name] = _leniency.of_shape_alone(getattr(_numpy, _name))


class _Joiner:
    """`r_` or `c_`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, items: _Any) -> _Any:
        return getattr(_traced if _holds_array(items) else _numpy, self._name)[items]


r_, c_ = _Joiner("r_"), _Joiner("c_")
_where = __getattr__("where")


def where(condition: _Any, x: _Any = ..., y: _Any = ...) -> _Any:
    """As `numpy.where`, whose arguments may be named here."""
    return _where(condition, *(choice for choice in (x, y) if choice is not ...))


def make_diagonal(D: _Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> _Any:
    """The matrices that have the last axis of `D` on their diagonals."""
    if (offset, axis1, axis2) != (0, -1, -2):
        raise NotImplementedError("make_diagonal: expected offset=0, axis1=-1 and axis2=-2. Move the axes afterwards.")
    return _numpy.where(_numpy.eye(D.shape[-1], dtype=bool), D[..., None], 0.0)
