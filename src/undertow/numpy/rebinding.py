"""`total += x` on a plain ndarray, in a function that the front end could not rewrite.

The operator rebinds `total` to whatever NumPy's dispatch returns, so an `Array` can take the ndarray's place. That is
right only if nothing else could see the ndarray, and the proof comes afterwards: by the time that the `Array` is first
used, the ndarray has died.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np

from undertow.arrays.array import Array, cell
from undertow.arrays.cells import Cell
from undertow.errors import GradientError
from undertow.recording import callsites, refusals
from undertow.recording.buffers import shadowed

_SLOT = vars(Cell)["_value"]


class _Claim:
    """That an ndarray had one name."""

    def __init__(self, former: np.ndarray) -> None:
        self.former, self.line, self.unread = weakref.ref(former), callsites.user_line(), refusals.THREAD.unread

    def refusal(self) -> GradientError:
        return refusals.noted(
            f"Writing in place to a plain ndarray, at {self.line}, would lose a gradient. Write `y = y + x` for "
            f"`y += x`, or make the target with np.zeros_like(x). {'' if refusals.THREAD.unread else self.unread or ''}"
        )


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.unproven: list[_Claim] = []


_THREAD = _PerThread()
_CLAIMS: dict[int, _Claim] = {}


class _Successor(Array):
    """It becomes an ordinary `Array` when it is first used."""

    __slots__ = ()

    @property
    def _value(self) -> Any:  # type: ignore[override]
        claim = _CLAIMS[id(self)]
        if claim.former() is not None:
            raise claim.refusal()
        if claim in _THREAD.unproven:
            _THREAD.unproven.remove(claim)
        del _CLAIMS[id(self)]
        self.__class__ = type(cell(_SLOT.__get__(self)))  # type: ignore[assignment]
        return self._value

    def __del__(self) -> None:
        _CLAIMS.pop(id(self), None)


def may_replace(target: Any) -> bool:
    return type(target) is np.ndarray and target.flags.owndata and target.flags.writeable and shadowed(target) is target


def successor(former: np.ndarray, array: Array) -> Array:
    _CLAIMS[id(array)] = claim = _Claim(former)
    _THREAD.unproven.append(claim)
    array.__class__ = _Successor
    return array


def check_claims() -> None:
    """At the end of a transform: a successor that was never used may have been read under another name instead."""
    if unproven := _THREAD.unproven:
        _THREAD.unproven = []
        unproven[0].refusal()
