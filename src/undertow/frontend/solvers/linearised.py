"""The derivatives of a callback in the solver's own unknowns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from undertow.arrays import bases
from undertow.arrays.array import Array, value_of, wrap
from undertow.recording import levels, tape
from undertow.recording.excerpts import Excerpt
from undertow.recording.levels import Level
from undertow.runtime.values import Value


class Linearised:
    """One call of a function, taped at a level that tracks its argument. Outer levels follow all that is done with it.

    Attributes:
        results: The function returns a sequence of arrays.
    """

    def __init__(self, function: Callable[[Array], Sequence[Any]], x: Any) -> None:
        level = self._level = Level()
        level.follows_autograd = levels.active()[-1].follows_autograd
        point = value_of(x)

        def call() -> tuple[Value, list[Value]]:
            (tracked,) = level.track([point])
            return tracked, list(map(value_of, function(wrap(tracked))))

        self._x, self._results = level.run(call)
        self.results = list(map(wrap, self._results))

    def _pulled(self, cotangents: Sequence[Value | None]) -> Value | None:
        seeds = [tape.seed(y, g) for y, g in zip(self._results, cotangents) if g and self._level.tracks(y)]
        return tape.pull_back(self._level.entries(), seeds, [tape.origin(self._x)])[0]

    def pull_back(self, *cotangents: Any) -> Array:
        """The gradient for the cotangents of the first results. None stands for zeros."""
        total = self._pulled([None if g is None else value_of(g) for g in cotangents])
        return wrap(total or bases.zeros(self._x.signature))

    def push_forward(self, position: int = 0) -> Callable[[Any], Array]:
        """What gives the tangent of one result from that of the argument."""
        y = self._results[position]
        push = Excerpt(self._level, self._level.tape).transposed(y, [tape.origin(self._x)])
        return lambda tangent: wrap(push([value_of(tangent)]) or bases.zeros(y.signature))

    def jacobian(self, position: int = 0) -> Array:
        """That of one result."""
        level, x, y = self._level, self._x, self._results[position]
        limit = bases.batch_limit(level.tape, [x.signature, y.signature])
        # Forward mode would trust a Python pullback to be linear.
        forward = self.results[position].size > 2 * wrap(x).size and level.tracks(y) and not level.opaque
        push = self.push_forward(position) if forward else None

        def image(seed: Value) -> list[Value | None]:
            return [push(wrap(seed))._value if push else self._pulled([*[None] * position, seed])]

        source, target = (x, y) if forward else (y, x)
        return wrap(bases.matrices(image, source.signature, [target.signature], forward, limit)[0])
