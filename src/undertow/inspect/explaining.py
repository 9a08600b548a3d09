"""`explain` and `gradient_rule`. All else that they need is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from undertow import observing
from undertow.holding import Held
from undertow.recording import recorder, trie
from undertow.runtime import launches, queue
from undertow.transforms import trees
from undertow.transforms.reverse import vjp

if TYPE_CHECKING:
    from undertow.inspect.report import Report


def _switch_to(observer: observing.Observer | None) -> None:
    """What is pending runs first. Then lines are recorded afresh, and launches are prepared for the observer."""
    with Held(queue.LOCK):
        if observer is not None and observing.current is not None:
            raise RuntimeError(
                "explain: another is under way in this process, and sees all threads. Use one at a time."
            )
        try:
            recorder.flush()
        finally:
            observing.current = None
            launches.forget()
        if observer is not None:
            trie.forget()
            observing.current = observer


@contextmanager
def explain() -> Iterator[Report]:
    """Watch what Undertow does, in every thread, and report it by source line, the few things worth changing first.

    Results are the same as without it. The report is filled in when the `with` block ends, even by an error.

    >>> with explain() as report:
    ...     _ = ut.grad(lambda x: np.sum(np.sin(x)))(np.ones(3))
    >>> print(report)  # doctest: +SKIP
    >>> report.blocks[0].role
    'forward'
    """
    from undertow.inspect.collecting import Collector

    collector = Collector()
    try:
        _switch_to(collector)
        collector.begin()
        yield collector.report
    finally:
        if observing.current is collector:
            try:
                _switch_to(None)
            finally:
                collector.end()


def gradient_rule(function: Callable[..., Any], *arguments: Any) -> str:
    """The graph of `function(*arguments)`, and the graph that its gradient rules expand to, as text.

    The backward graph takes the saved values that it reads and then the cotangents, and returns the gradients.

    >>> print(gradient_rule(np.sin, np.ones(3)))
    forward graph(%0: float64[3]):
      %1: float64[3] = sin(%0)
      return %1
    saved: %0
    backward graph(%0: float64[3], %1: float64[3]):
      %2: float64[3] = cos(%0)
      %3: float64[3] = fade(%1, %2)
      return %3
    """
    from undertow.inspect.text import expansions

    with explain() as report:
        result, pullback = vjp(function, *arguments)
        leaves, structure = trees.flatten(result)
        pullback(structure.unflatten(np.ones(np.shape(leaf), leaf.dtype) for leaf in leaves))
    return expansions(report.blocks)
