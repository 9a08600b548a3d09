"""What a transform opens around the user's function. The outermost scope of a thread owns its shadows and refusals."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, TypeVar

import numpy as np

from undertow.arrays import cells, pinning, shadows
from undertow.arrays.array import Array
from undertow.errors import BatchingError
from undertow.frontend import adapters, calls, checking, contents, escapes
from undertow.numpy import rebinding
from undertow.recording import refusals
from undertow.recording.batches import every_example
from undertow.recording.recorder import THREAD, wind_up

T = TypeVar("T")


class Settling(Enum):
    """Which of the values that the program keeps become plain when the transform ends. See `escapes`."""

    NOTHING = auto()
    NUMBERS = auto()
    ALL = auto()


def result_leaf(leaf: Any, is_aux: bool = False) -> Any:
    """A leaf of what the user's function has returned, as the transform needs it. An auxiliary table stays one."""
    if shadows.THREAD.has_had_one:
        leaf = contents.bare(leaf)
        if isinstance(leaf, Array) and leaf._value.signature.inexact and THREAD.recorder.transcript is None:
            shadows.check_unmarked(every_example(leaf._value))
        elif isinstance(leaf, float | complex | np.inexact) or (type(leaf) is np.ndarray and leaf.dtype.kind in "fc"):
            shadows.check_unmarked(np.asarray(leaf))
    adapter = None if is_aux or isinstance(leaf, Array) else adapters.of_type(type(leaf))
    return adapter.array(leaf) if adapter else leaf


def _raise_refusal(noted: list[Any]) -> None:
    if noted:
        raise noted[0] from noted[0].__cause__


def _unmasked(function: Callable[[], T], noted: list[Any]) -> T:
    """Call a function, and raise any refusal that it has caught, or buried under another error."""
    try:
        result = function()
    except Exception as error:
        if noted and noted[0] is not error:
            raise noted[0].with_traceback(noted[0].__traceback__ or error.__traceback__) from noted[0].__cause__
        # NumPy answers a failed `ndarray[i] = x` with an error of its own, which hides the reason and the remedy.
        if isinstance(error, ValueError) and isinstance(error.__cause__, BatchingError):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        raise
    rebinding.check_claims()
    _raise_refusal(noted)
    return result


def within(function: Callable[[], T], settling: Settling = Settling.NOTHING) -> T:
    """Call a function of the engine's in a scope. It reaches the user's through `inside`."""
    state = refusals.THREAD
    if state.refusals is not None:
        return _unmasked(function, state.refusals)
    noted: list[Any] = []
    kept = None if settling is Settling.NOTHING else escapes.Escapes(settling is Settling.NUMBERS)
    try:
        state.refusals, escapes.THREAD.escapes = noted, kept
        checking.refresh()
        result = _unmasked(function, noted)
        _close(kept)
        state.refusals = None
    except BaseException as error:
        # Closing may itself have been interrupted, and can be done twice.
        try:
            rebinding.check_claims()
            wind_up(error, lambda: _close(kept))
        finally:
            state.refusals = None
        raise
    _raise_refusal(noted)
    return result


def _close(kept: escapes.Escapes | None) -> None:
    escapes.THREAD.escapes = None
    checking.stop()
    calls.forget()
    cells.UNSTACKED.clear()
    try:
        adapters.end()
        if kept is not None and kept.owners:
            kept.settle()
    finally:
        try:
            shadows.write_back()
        finally:
            pinning.release()
