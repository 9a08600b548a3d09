"""`scipy.signal.lfilter` along the last axis. Importing this module imports SciPy.

With `*` for a full convolution and `a[0] == 1`, the sequence `b * x + state - a * y` is zero for as long as `x` lasts,
and goes on with the final state. The rules solve the transposed equation, which is a filter that runs backwards.
"""

from typing import Any

import scipy.signal

from undertow.ir import Dim, Kind, Primitive, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.convolution import convolve
from undertow.primitives.library import same_length
from undertow.primitives.views import full, joined, narrowed


def _reversed(x: Var) -> Var:
    return narrowed(x, x.ndim - 1, x.shape[-1] - 1, x.shape[-1], -1)


def _first(x: Var, count: Dim) -> Var:
    return narrowed(x, x.ndim - 1, 0, count)


def _zeros(like: Var, count: Dim) -> Var:
    return full((*like.shape[:-1], count), 0, like.dtype)


def _one(like: Var) -> Var:
    return full((1,), 1, like.dtype)


def _pulled(position: int, backwards: Var, y: Var, b: Var, a: Var, x: Var, *state: Var) -> Var:
    """An operand's cotangent, from the input of the backward filter. That begins beyond the end of `x`."""
    n = x.shape[-1]
    if position == 2:
        return _first(_reversed(from_rest(b, a, backwards)), n)
    multipliers = _reversed(from_rest(_one(a), a, backwards))
    if position == 3:
        return _first(multipliers, state[0].shape[-1])
    count, signal = (a.shape[0], y) if position else (b.shape[0], x)
    padded = _first(joined([multipliers, _zeros(x, count)], x.ndim - 1), n + count - 1)
    lagged = convolve(padded, _reversed(signal), shape=(count,), mode="valid", method="direct")
    return -lagged if position else lagged


def _from_state_rule(
    position: int, g: tuple[Var | None, ...], results: tuple[Var, Var], b: Var, a: Var, x: Var, state: Var
) -> Var:
    # The backward filter is led in so that its first outputs are the cotangent of the final state.
    lead = _zeros(x, state.shape[-1]) if g[1] is None else from_rest(a, _one(a), _reversed(g[1]))
    rest = _zeros(x, x.shape[-1]) if g[0] is None else _reversed(g[0])
    return _pulled(position, joined([lead, rest], x.ndim - 1), results[0], b, a, x, state)


def _from_state_type(b: Type, a: Type, x: Type, state: Type) -> list[Type]:
    for lengths in zip(x.shape[:-1], state.shape[:-1]):
        same_length("lfilter", *lengths)
    return [x, state]


def _from_state(b: Any, a: Any, x: Any, state: Any) -> Any:
    return tuple(scipy.signal.lfilter(b, a, x, zi=state))


# The operands are b, a and x, of one dtype and not empty.
from_rest: Primitive = Primitive(
    "lfilter",
    Kind.LIBRARY,
    lambda b, a, x: scipy.signal.lfilter(b, a, x),
    lambda b, a, x: x,
    lambda position, g, *values: _pulled(position, _reversed(g), *values),
    4 * e.SLOW,
)
# The same with the initial state as a fourth operand, and the final state as a second result.
from_state = Primitive("lfilter_from_state", Kind.LIBRARY, _from_state, _from_state_type, _from_state_rule, 4 * e.SLOW)
