"""The one place where a tool can watch the engine. While `current` is None, it costs a comparison for each block.

A *run* is a `runtime.runs.Run`. An observer must not keep a run or its values: their reference
counts decide what is computed and what may be overwritten.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeAlias

# Why a block ended: a value was read, the program came back to a call site, the block reached its greatest length, a
# transform began or ended, or the queue had to be emptied.
Reason: TypeAlias = Literal["read", "loop", "long", "transform", "flush"]

_UNWATCHED = nullcontext()


class Observer:
    """Each method is called on the thread where the event happens."""

    def closed(self, run: Any, reason: Reason) -> None:
        """A forward block has ended, and `run` is about to be queued."""

    def taped(self, token: int, saved: Sequence[Any]) -> None:
        """The run with this token, which is about to be `closed`, saves these values for its backward run."""

    def pulled(self, run: Any, token: int) -> None:
        """`run`, about to be queued, is the backward run of the one with this token."""

    def reading(self) -> AbstractContextManager[None]:
        """The context in which the program waits for a value that has not been computed."""
        return _UNWATCHED

    def calling(self, function: Any) -> AbstractContextManager[None]:
        """The context in which a function is run at once, by NumPy, on the contents of `Array`s."""
        return _UNWATCHED

    def compiled(self, launch: Any, reason: str, seconds: float) -> None:
        """A compilation has begun, and has taken this long on the caller's thread."""

    def looped(self, source: Any, obstacle: Any, compiling: float, running: float) -> None:
        """The loop at a line has run as machine code, or has met an obstacle and is recorded. The rest are seconds."""

    def recomputed(self, runs: Any, budget: float) -> None:
        """Runs are being made again for their saved values. `runs` counts them, by block or by a loop's line."""

    def merged(self, runs: Sequence[Any], run: Any) -> None:
        """`run` takes the place of `runs`."""

    def starting(self, run: Any, is_native: bool) -> None:
        """`run` has its launch and its inputs, and is about to be computed."""

    def finished(self) -> None:
        """The run that was `starting` is over."""

    def watch(self, node: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        """What to call in place of `function`, the NumPy reference of a node."""
        return function


current: Observer | None = None


def watched(node: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """For a launch that is being prepared. An observer must drop the cached launches when it comes and goes."""
    return function if current is None else current.watch(node, function)


def calling(function: Any, operands: Sequence[Any]) -> AbstractContextManager[None]:
    """For a function that is not recorded. One with no `Array` among its operands only makes a constant."""
    return current.calling(function) if current is not None and operands else _UNWATCHED
