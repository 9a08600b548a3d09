"""The one place where a tool can watch the engine. While `current` is None, it costs a comparison for each block.

A *run* is the list that `runtime.queue` describes. An observer must not keep a run or its values: their reference
counts decide what is computed and what may be overwritten.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

# Why a block ended: a value was read, the program came back to a call site, the block reached its greatest length, a
# transform began or ended, or the queue had to be emptied.
Reason: TypeAlias = Literal["read", "loop", "long", "transform", "flush"]


class Observer:
    """Each method is called on the thread where the event happens."""

    def closed(self, run: list[Any], reason: Reason) -> None:
        """A forward block has ended, and `run` is about to be queued."""

    def taped(self, token: int, saved: Sequence[Any]) -> None:
        """The run with this token, which is about to be `closed`, saves these values for its backward run."""

    def pulled(self, run: list[Any], token: int) -> None:
        """`run`, about to be queued, is the backward run of the one with this token."""

    def read(self, value: Any) -> None:
        """The program waits for a value that has not been computed."""

    def merged(self, runs: Sequence[list[Any]], run: list[Any]) -> None:
        """`run` takes the place of `runs`."""

    def starting(self, run: list[Any], is_native: bool) -> None:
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
