"""What all optimisers share: flat buffers, the learning rate, accumulation, averaging over ranks and clipping."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np
import optree

import undertow as ut
from undertow.optim.flat import Buffers, FlatTree

if TYPE_CHECKING:
    from undertow.distributed import World

_NORM_EPSILON = 1e-6  # as in PyTorch's clip_grad_norm_


class Origin(Enum):
    """Where the learning rate is from. A checkpoint restores one that was assigned, but cannot hold a function."""

    GIVEN = auto()
    ASSIGNED = auto()
    AWAITED = auto()


def checked(name: str, number: Any, below: float = math.inf) -> float:
    """A setting as a Python float, which unlike a NumPy one leaves the dtype of a buffer as it is."""
    if not 0 <= float(number) < below:
        raise ValueError(f"optim: expected 0 <= {name} < {below}, got {number}.")
    return float(number)


def _clipping_factor(gradients: Iterable[Any], max_norm: float) -> Any:
    square: Any = 0.0
    for gradient in map(ut.asarray, gradients):
        wide = gradient.astype(np.result_type(gradient.dtype, np.float32), copy=False)
        square = square + np.sum(wide * wide)
    return np.minimum(max_norm / (np.sqrt(square) + _NORM_EPSILON), 1.0)


class Optimiser(ABC):
    """The base of `SGD`, `Adam` and `AdamW`. It copies the parameters, and trains the copy: go on with `params`.

    Attributes:
        lr: The learning rate, or a function from `steps` to it. It may be replaced at any time.
        steps: How many steps have been taken.
    """

    # Only `_advance` computes with these, and every replay of a `jit` calls that.
    _unguarded = ("lr", "_lr_origin", "steps")

    def __init__(
        self,
        params: Any,
        lr: float | Callable[[int], float],
        state_names: Sequence[str],
        max_norm: float | None,
        world: World | None,
    ) -> None:
        self.lr = lr if callable(lr) else checked("lr", lr)
        self._lr_origin = Origin.GIVEN
        self.steps = 0
        self._max_norm = None if max_norm is None else checked("max_norm", max_norm)
        self._world = world
        self._flat = FlatTree(params)
        self._state = {name: self._flat.zeros() for name in state_names}
        self._accumulated: Buffers | None = None
        if world is not None:
            if world.broadcast(self._flat.places) != self._flat.places:
                raise ValueError(
                    f"optim: rank {world.rank}'s parameters differ from rank 0's in names, shapes or dtypes. Build the "
                    "same model on every rank."
                )
            for buffer in self._flat.buffers.values():
                buffer[...] = world.broadcast(np.asarray(buffer))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "lr" and name in vars(self):
            self._lr_origin = Origin.ASSIGNED
        super().__setattr__(name, value)

    @property
    def params(self) -> Any:
        """The tree that was given, with views of the flat buffers for leaves. Each step changes them in place."""
        return self._flat.tree

    def locate(self, parameter: ut.Array) -> tuple[ut.Array, int]:
        """The flat buffer that holds a leaf of `params`, and the position of its first element there."""
        for place, view in zip(self._flat.places, self._flat.views):
            if view is parameter:
                return self._flat.buffers[place.dtype], place.offset
        raise ValueError(
            "locate: expected a leaf of this optimiser's `params`, which are copies of those it was given."
        )

    def accumulate(self, gradients: Any) -> None:
        """Add a tree of gradients to the sum that the next `step` will use."""
        self._accumulated = self._total(self._flat.matched(gradients))
        # Computing the sum now frees the gradients. Otherwise a whole queue of them would wait for the step.
        for total in self._accumulated.values():
            np.asarray(total[:0])  # which fetches nothing from a GPU

    def step(self, gradients: Any = None) -> None:
        """Update `params` in place, with the sum of `gradients` and of those accumulated since the last step.

        A step that fails or is interrupted changes nothing.
        """
        if self._flat.views[0].base is None:
            raise ValueError(
                "step: this optimiser is a deep copy or was pickled, so its `params` no longer show what it trains. "
                "Carry its state over with undertow.checkpoints.save and load."
            )
        self._flat.take_in_replacements()
        totals, factor = self._final_gradient(None if gradients is None else self._flat.matched(gradients))
        undo = self._undoing()
        try:
            rates, self._accumulated = self._advance(), None
            for dtype, buffer in self._flat.buffers.items():
                gradient = totals[dtype] if factor is None else totals[dtype] * factor.astype(dtype)
                state = [buffers[dtype] for buffers in self._state.values()]
                self._update(optree.tree_map(methodcaller("astype", dtype), rates), buffer, gradient, *state)
        except BaseException:
            undo()
            raise

    def _undoing(self) -> Callable[[], None]:
        """What brings back the present state. A copy of an `Array` takes no memory until one of the two is computed."""
        steps, accumulated = self.steps, self._accumulated
        pairs = [(x, x.copy()) for buffers in (self._flat.buffers, *self._state.values()) for x in buffers.values()]

        def undo() -> None:
            self.steps, self._accumulated = steps, accumulated
            for buffer, before in pairs:
                buffer[...] = before

        return undo

    def _undoing_count(self) -> Callable[[], None]:
        return partial(setattr, self, "steps", self.steps)

    @partial(ut.afresh, undoing=_undoing_count)
    def _advance(self) -> Any:
        """Count a step, and give the numbers that differ from one step to the next."""
        if self._lr_origin is Origin.AWAITED:
            raise ValueError(
                "step: the run that was loaded had been given a new function for `lr`, which a checkpoint cannot hold. "
                "Assign optimiser.lr again."
            )
        rates = self._rates(checked("lr", self.lr(self.steps) if callable(self.lr) else self.lr), self.steps + 1)
        self.steps += 1
        return rates

    def _rates(self, lr: float, step: int) -> Any:
        return lr

    def _final_gradient(self, parts: list[Any] | None) -> tuple[Buffers, Any]:
        """The gradient to step with, and the factor that clips it, if any."""
        if parts is not None and self._accumulated is None and self._world is None:
            # With the norm taken from the parts, only the update reads the joined gradient, which is never stored.
            factor = None if self._max_norm is None else _clipping_factor(parts, self._max_norm)
            return self._flat.joined(parts), factor
        totals = self._accumulated if parts is None else self._total(parts)
        if totals is None:
            raise ValueError("step: there are no gradients. Pass them, or call accumulate first.")
        if self._world is not None:
            totals = {dtype: self._world.mean(total) for dtype, total in totals.items()}
        return totals, None if self._max_norm is None else _clipping_factor(totals.values(), self._max_norm)

    def _total(self, parts: list[Any]) -> Buffers:
        joined = self._flat.joined(parts)
        if self._accumulated is None:
            return joined
        return {dtype: total + joined[dtype] for dtype, total in self._accumulated.items()}

    @abstractmethod
    def _update(self, rates: Any, params: ut.Array, gradient: Any, *state: ut.Array) -> None:
        """Write one step into a flat buffer and its state. `rates` is what `_rates` gave, in the buffer's dtype."""
