"""The optimisers. Their defaults and their arithmetic are PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, final

import numpy as np

import undertow as ut
from undertow.optim.base import Optimiser, checked

if TYPE_CHECKING:
    from undertow.distributed import World


@final
class SGD(Optimiser):
    """Gradient descent, with momentum if asked for.

    Args:
        params: Floating-point arrays, alone or in lists, tuples, dicts and modules.
        lr: A number, or a function from the number of steps taken to one.
        weight_decay: This multiple of each parameter is added to its gradient.
        max_norm: The gradient is scaled down to at most this length, over all parameters together.
        world: Start from rank 0's parameters, and average each step's gradient over the ranks.

    >>> optimiser = SGD({"w": np.array([1.0, 2.0])}, lr=0.25)
    >>> optimiser.step(ut.grad(lambda params: np.sum(params["w"] ** 2))(optimiser.params))
    >>> optimiser.params
    {'w': Array([0.5, 1. ], dtype=float64)}
    """

    def __init__(
        self,
        params: Any,
        lr: float | Callable[[int], float] = 1e-3,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        max_norm: float | None = None,
        world: World | None = None,
    ) -> None:
        self._momentum = checked("momentum", momentum)
        self._nesterov = nesterov
        self._weight_decay = checked("weight_decay", weight_decay)
        if nesterov and not momentum:
            raise ValueError("SGD: nesterov=True needs a momentum above 0.")
        super().__init__(params, lr, ["momentum_buffer"] if momentum else [], max_norm, world)

    def _update(self, rates: Any, params: ut.Array, gradient: Any, *state: ut.Array) -> None:
        if self._weight_decay:
            gradient = gradient + self._weight_decay * params
        if self._momentum:
            (velocity,) = state
            velocity[...] = self._momentum * velocity + gradient
            gradient = gradient + self._momentum * velocity if self._nesterov else velocity
        params -= rates * gradient


class _Adaptive(Optimiser):
    """Adam's step, without weight decay."""

    def __init__(
        self,
        params: Any,
        lr: float | Callable[[int], float],
        betas: tuple[float, float],
        eps: float,
        max_norm: float | None,
        world: World | None,
    ) -> None:
        first, second = betas
        self._betas = checked("betas[0]", first, below=1), checked("betas[1]", second, below=1)
        self._eps = checked("eps", eps)
        super().__init__(params, lr, ["exp_avg", "exp_avg_sq"], max_norm, world)
        for dtype in self._flat.buffers:
            if eps and not dtype.type(eps):
                raise ValueError(
                    f"{type(self).__name__}: eps={eps} is 0 in {dtype}, so a zero gradient would give NaN. Train in "
                    "float32, or pass a larger eps."
                )

    def _rates(self, lr: float, step: int) -> Sequence[float]:
        """The learning rate with the first moment's correction, and the root of the second moment's."""
        first, second = self._betas
        return lr / (1 - first**step), math.sqrt(1 - second**step)

    def _change(self, rates: Any, gradient: Any, mean: ut.Array, square: ut.Array) -> Any:
        first, second = self._betas
        mean += (1 - first) * (gradient - mean)
        square[...] = second * square + (1 - second) * gradient * gradient
        return rates[0] * mean / (np.sqrt(square) / rates[1] + self._eps)


@final
class Adam(_Adaptive):
    """Adam (Kingma and Ba, 2015). The arguments that it shares with `SGD` mean the same."""

    def __init__(
        self,
        params: Any,
        lr: float | Callable[[int], float] = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        max_norm: float | None = None,
        world: World | None = None,
    ) -> None:
        self._weight_decay = checked("weight_decay", weight_decay)
        super().__init__(params, lr, betas, eps, max_norm, world)

    def _update(self, rates: Any, params: ut.Array, gradient: Any, *state: ut.Array) -> None:
        if self._weight_decay:
            gradient = gradient + self._weight_decay * params
        params -= self._change(rates, gradient, *state)


@final
class AdamW(_Adaptive):
    """As `Adam`, but each step first shrinks the parameters by `lr * weight_decay` (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Any,
        lr: float | Callable[[int], float] = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        max_norm: float | None = None,
        world: World | None = None,
    ) -> None:
        self._weight_decay = checked("weight_decay", weight_decay)
        super().__init__(params, lr, betas, eps, max_norm, world)

    def _rates(self, lr: float, step: int) -> Sequence[float]:
        return *super()._rates(lr, step), 1 - lr * self._weight_decay

    def _update(self, rates: Any, params: ut.Array, gradient: Any, *state: ut.Array) -> None:
        params[...] = params * rates[2] - self._change(rates, gradient, *state)
