"""`scipy.signal`'s recursive filters. `filtfilt` and its kin are SciPy's own Python on top of these.

For arguments that SciPy rejects the rules step aside, so that the error is SciPy's.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from undertow.arrays.array import as_array, holds_array, in_order, value_of, wrap
from undertow.arrays.dispatch import TABLE, implements
from undertow.ir import Var
from undertow.numpy.fallback import anywhere
from undertow.numpy.shapes import moveaxis
from undertow.primitives import elementwise as e
from undertow.primitives import recursive_filters
from undertow.primitives.sources import iota
from undertow.primitives.views import narrowed
from undertow.recording.recorder import record
from undertow.recording.transcripts import happens
from undertow.runtime import orders


def _operands(*things: Any) -> list[Any] | None:
    """Those that are not None, in the dtype that SciPy filters in. None if one is empty, or there is no such dtype."""
    arrays = [as_array(thing) for thing in things if thing is not None]
    dtype = np.result_type(*(x.dtype for x in arrays))
    if dtype.char not in "fdFD" or not all(x.size for x in arrays):
        return None
    return [x.astype(dtype, copy=False) for x in arrays]


def _starts_with(number: int, a: Any) -> bool:
    return happens(value_of(a), lambda coefficients: (coefficients[..., 0] == number).any())


def _filter(b: Var, a: Var, x: Var, *state: Var) -> tuple[Var, ...]:
    leading = narrowed(a, 0, 0, 1)
    a = e.where(e.equal(iota(shape=a.shape), 0), 1, a / leading)
    return (recursive_filters.from_state if state else recursive_filters.from_rest).apply(b / leading, a, x, *state)


def _filtered(*operands: Any) -> list[Any]:
    """From b, a, x and perhaps a state, along the last axis: the output, and the final state if there is one."""
    return list(map(wrap, record(_filter, *map(value_of, operands))))


@implements(scipy.signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    if (operands := _operands(b, a, x, zi)) is None:
        return NotImplemented
    b, a, x, *state = operands
    b, a = np.atleast_1d(b, a)
    if b.ndim != 1 or a.ndim != 1 or not -x.ndim <= axis < x.ndim or any(z.ndim != x.ndim for z in state):
        return NotImplemented
    x, *state = (moveaxis(part, axis, -1) for part in (x, *state))
    shape = (*x.shape[:-1], max(len(a), len(b)) - 1)
    if any(z.shape[-1] != shape[-1] or any(m not in (1, n) for m, n in zip(z.shape, shape)) for z in state):
        return NotImplemented
    if _starts_with(0, a):
        return NotImplemented
    results = _filtered(b, a, x, *(np.broadcast_to(z, shape) for z in state))
    results = [moveaxis(part, -1, axis) for part in results]
    if len(a) > 1:
        results = [in_order(part, orders.C) for part in results]
    return tuple(results) if state else results[0]


@implements(scipy.signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    if (operands := _operands(sos, x, zi)) is None:
        return NotImplemented
    sos, x, *state = operands
    sos = np.atleast_2d(sos)
    if sos.shape[1:] != (6,) or not -x.ndim <= axis < x.ndim:
        return NotImplemented
    if happens(value_of(sos), lambda sections: (sections[..., 3] != 1).any()):
        return NotImplemented
    axis %= x.ndim
    if any(z.shape != (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :]) for z in state):
        return NotImplemented
    # SciPy does not read the column of ones, so it has no gradient.
    numerators, denominators = sos[:, :3], np.where(np.arange(3) == 0, 1, sos[:, 3:])
    y, state, finals = moveaxis(x, axis, -1), [moveaxis(z, axis + 1, -1) for z in state], []
    for section in range(len(sos)):
        y, *final = _filtered(numerators[section], denominators[section], y, *(z[section] for z in state))
        finals += final
    y = moveaxis(in_order(y, orders.C), -1, axis)
    if not state:
        return y
    return y, moveaxis(in_order(as_array(np.stack(finals, -2)), orders.C), (-2, -1), (0, axis + 1))


# The next two are written in Python. But where `a[0]` is 1 they skip the division by it, and would lose its gradient.


@implements(scipy.signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    if (operands := _operands(b, a)) is None:
        return NotImplemented
    b, a = np.atleast_1d(*operands)
    n = max(len(a), len(b))
    if b.ndim != 1 or a.ndim != 1 or n == 1 or _starts_with(0, a) or anywhere(a.sum() == 0):
        return NotImplemented
    # Each delay holds the later terms of the difference equation, for an input of 1 and the output that it settles at.
    terms = np.pad(b, (0, n - len(b))) - b.sum() / a.sum() * np.pad(a, (0, n - len(a)))
    return np.cumsum(terms[:0:-1])[::-1] / a[0]


@implements(scipy.signal.lfiltic)
def lfiltic(b: Any, a: Any, y: Any, x: Any = None) -> Any:
    if not holds_array(a):
        return NotImplemented
    b, a = np.atleast_1d(as_array(b), as_array(a))
    if not (a.size and _starts_with(1, a)):
        return NotImplemented
    # Twice the coefficients are the same filter. Older versions never divide, and give twice the state for them.
    factor = -float(scipy.signal.lfiltic([1.0], [2.0, 2.0], [1.0])[0])
    return as_array(TABLE.callee(scipy.signal.lfiltic)(2 * b, 2 * a, y, x)) / factor
