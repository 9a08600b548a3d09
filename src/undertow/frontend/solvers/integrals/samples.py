"""The integrand at many points, and its *channels*: the plain numbers by which a rule judges its panels.

The first channel is the value. There is another for each subset of the active levels: the derivative along one fixed
direction for each level in it. That direction mixes all that the integrand depends on, each in units that make it count
about as much as any other. So one pass watches any number of parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array, value_of, wrap
from undertow.frontend.solvers.calling import NoDerivative, attempt, numeric
from undertow.recording import borrowing, excerpts, levels
from undertow.recording.batches import Batching
from undertow.recording.excerpts import Excerpt
from undertow.recording.recorder import read
from undertow.recording.tape import Origin
from undertow.runtime.values import Value

# A parameter that counts for less than this, beside the largest, may be showing nothing but rounding.
_FAINT = 1e-6


class Integrand:
    """
    Attributes:
        is_batched: One call serves all the points, as under `vmap`. That ends when the function has branched on one.
    """

    def __init__(self, function: Callable[[Any], Any], is_complex: bool, is_batched: bool) -> None:
        self._function, self._dtype, self.is_batched = function, np.dtype(complex if is_complex else float), is_batched

    def __call__(self, x: Any) -> Any:
        """A vector of real numbers."""
        y = numeric(self._function(x), self._dtype).reshape(-1)
        return np.concatenate([y.real, y.imag]) if self._dtype.kind == "c" else y

    def joined(self, total: Any) -> Any:
        """The reverse of that."""
        return total[: len(total) // 2] + 1j * total[len(total) // 2 :] if self._dtype.kind == "c" else total

    def _together(self, points: Any) -> Array | None:
        level = Batching(len(points))
        x = wrap(level.split(value_of(points)))
        try:
            found = attempt(lambda: level.run(lambda: value_of(self(x))))
        except Exception:  # if it is the program's own error, a single call raises it again
            return None
        return None if isinstance(found, NoDerivative) else wrap(level.joined(found))

    def at(self, points: Any) -> Array:
        """A row for each point."""
        if self.is_batched and (found := self._together(points)) is not None:
            return found
        self.is_batched = False
        return as_array([as_array(self(x)) for x in (points if isinstance(points, Array) else points.tolist())])


class Channels:
    """
    Args:
        from_inputs: Take the directions at the transforms' own inputs, and not at what the integrand reads. That is
            slower, and keeps a limit in step with a singularity that moves with it.

    Attributes:
        orders: Of the derivative in each channel.
        units: For each channel, about what 1 stands for.
    """

    def __init__(self, from_inputs: bool) -> None:
        self._from_inputs = from_inputs
        count = 1 << len(levels.active())
        self.orders, self.units = np.array([n.bit_count() for n in range(count)]), np.ones(count)
        self._directions: dict[tuple[int, Origin], Value] = {}
        self._generator = np.random.default_rng(0)

    def of(self, function: Callable[[], Array], weights: Any = 1.0) -> tuple[Array, np.ndarray]:
        """What a function returns, which has a row for each weight, and its channels along a new second axis."""
        y, taped = excerpts.taken(lambda: function()._value)
        if self._from_inputs:
            taped = [excerpt.extended() for excerpt in taped]
        found = np.zeros((y.signature.shape[0], len(self.orders), y.signature.shape[1]))
        self._fill(found, 0, y, taped, weights)
        return wrap(y), found

    def _fill(self, found: np.ndarray, channel: int, y: Value, taped: Sequence[Excerpt], weights: np.ndarray) -> None:
        found[:, channel] = read(y)
        for position, excerpt in enumerate(taped):
            if not (sources := excerpt.sources(y)):
                continue
            further = channel | 1 << position
            with excerpts.suspended(levels.active()[position:]):
                directions = self._along(channel, further, excerpt, y, sources, weights)
                tangent, more = excerpts.taken(lambda: excerpt.transposed(y, sources)(directions))  # noqa: B023
                if tangent is not None:
                    outer = [Excerpt(x.level, x.entries + added.entries) for x, added in zip(taped, more)]
                    self._fill(found, further, tangent, outer, weights)
                for added in more:
                    added.discard()

    def _along(
        self, channel: int, further: int, excerpt: Excerpt, y: Value, sources: list[Origin], weights: np.ndarray
    ) -> list[Value | None]:
        if new := [where for where in sources if (further, where) not in self._directions]:
            seed = np.reshape(weights, (-1, 1)) * self._generator.uniform(1, 2, y.signature.shape)
            with excerpts.suspended(levels.active()):
                totals = excerpt.pull_back(y, borrowing.adopt(seed), new)
                slopes = {where: read(total) for where, total in zip(new, totals) if total}
            sizes = {where: np.nan_to_num(np.abs(slope), nan=0, posinf=0) for where, slope in slopes.items()}
            largest = max((float(size.max(initial=0)) for size in sizes.values()), default=0)
            floor = _FAINT * max(largest, np.nansum(np.abs(read(y) * seed)))
            self.units[further] = self.units[channel] * (max(largest, floor) or 1)
            for where, size in sizes.items():
                mixture = self._generator.uniform(1, 2, size.shape) * self._generator.choice([-1, 1], size.shape)
                mixture = mixture * (1 + 0.6j if slopes[where].dtype.kind == "c" else 1)
                direction = mixture / np.where(size > 0, np.maximum(size, floor), largest or 1)
                self._directions[further, where] = borrowing.adopt(np.asarray(direction, slopes[where].dtype))
        return [self._directions.get((further, where)) for where in sources]
