"""The NaN finder. Each operation runs at once and is checked, and so is each cotangent that its rule gives."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from undertow.ir import Source
from undertow.recording import levels
from undertow.recording.batches import every_example
from undertow.recording.callsites import user_line
from undertow.recording.intercepting import Interceptor, Operation, intercepted_by, intercepting
from undertow.recording.recorder import live_levels
from undertow.runtime.values import Value


def _data(thing: Any) -> np.ndarray:
    return every_example(thing) if type(thing) is Value else np.asarray(thing)


def _summary(data: np.ndarray) -> str:
    """Where an operand's values lie, which is usually enough to see why."""
    if not data.size or data.dtype.kind == "c":
        return f"{data.dtype}{list(data.shape)}"
    if np.isnan(data).any():
        return f"{data.dtype}{list(data.shape)} with NaN"
    return (
        f"{data.item():.6g}"
        if data.size == 1
        else f"{data.dtype}{list(data.shape)} from {data.min():.6g} to {data.max():.6g}"
    )


class _Watch:
    """An operation or a custom rule, which answers for what is not finite in its results and its cotangents."""

    def __init__(self, name: str, source: Source, things: Sequence[Any], infinities: bool) -> None:
        self._name = name
        self._source = source
        self._infinities = infinities
        operands = list(map(_data, things))
        self._operands = f"Its operands: {', '.join(map(_summary, operands))}. " * bool(operands)
        self._had_nan = any(np.isnan(data).any() for data in operands)
        self._had_infinity = any(np.isinf(data).any() for data in operands)

    def check(self, value: Value, is_gradient: bool) -> None:
        if not value.signature.inexact:
            return
        data = _data(value)
        is_bad, what = np.isnan(data), "NaN"
        # An infinity that an operand had was put there on purpose, as in a mask.
        if not is_bad.any() and self._infinities and (is_gradient or not self._had_infinity):
            is_bad, what = np.isinf(data), "infinity"
        if not is_bad.any():
            return
        where = f" in {is_bad.sum()} of {data.size} elements, first at {np.argwhere(is_bad)[0].tolist()}" * (
            data.size > 1
        )
        remedy = (
            "The NaN came in with the data: clean that."
            if self._had_nan
            else "Keep the operands away from where this happens, with np.clip, np.where or a small offset."
        )
        raise FloatingPointError(
            f"The {'gradient' if is_gradient else 'result'} of {self._name} at {self._source} has {what}{where}.\n"
            f"    {linecache.getline(*self._source).strip()}\n{self._operands}{remedy}"
        )

    def tapped(self, thing: Any, is_operand: bool) -> Any:
        """A copy whose cotangent is checked if it is an operand's. The cotangent is tapped in turn, for a `jvp`."""
        if type(thing) is not Value or not live_levels(thing):
            return thing

        def pullback(cotangents: list[Any]) -> Sequence[Value]:
            if is_operand:
                self.check(cotangents[0], is_gradient=True)
                return cotangents
            with intercepted_by(()):
                return [self.tapped(cotangents[0], is_operand=True)]

        with intercepted_by(()):
            return levels.tapped(thing, pullback)


class _Finder(Interceptor):
    def __init__(self, infinities: bool) -> None:
        self._infinities = infinities

    def see_custom_cotangent(self, cotangent: Value, backward: Callable[..., Any]) -> None:
        code = getattr(backward, "__code__", None)
        source = Source(code.co_filename, code.co_firstlineno) if code else user_line()
        _Watch("a custom rule", source, (), self._infinities).check(cotangent, is_gradient=True)

    def record(self, operation: Operation) -> Sequence[Value]:
        watch = _Watch(operation.name, user_line(), operation.operands, self._infinities)
        results = operation.recorded([watch.tapped(operand, is_operand=True) for operand in operation.operands])
        for result in results:
            watch.check(result, is_gradient=False)
        return [watch.tapped(result, is_operand=False) for result in results]


@contextmanager
def find_nans(infinities: bool = True) -> Iterator[None]:
    """Raise `FloatingPointError`, naming the line, at the first NaN or infinity in a value or a gradient.

    It watches the operations that this thread records inside the `with` block, and their gradients whenever those are
    taken. Each runs on its own, so the program is much slower. An infinity that is only passed on is let through.

    Args:
        infinities: False looks for NaN alone.

    >>> with find_nans():
    ...     ut.grad(np.sqrt)(0.0)
    Traceback (most recent call last):
    FloatingPointError: The gradient of sqrt at ... has infinity...
    """
    with intercepting(_Finder(infinities)):
        yield
