"""Stochastic gradient methods on nests. Each takes `grad(x, i)`, the start and an optional `callback(x, i, g)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.autograd.misc.flatten import flatten

__all__ = ["adam", "rmsprop", "sgd"]

Function = Callable[..., Any]


def _descend(grad: Function, start: Any, callback: Function | None, count: int, step: Function, state: Any) -> Any:
    """`step(state, gradient, iteration)` gives the next state, and what to take from the flat parameters."""
    x, unflatten = flatten(start)
    for iteration in range(count):
        gradient = flatten(grad(unflatten(x), iteration))[0]
        if callback:
            callback(unflatten(x), iteration, unflatten(gradient))
        state, change = step(state, gradient, iteration)
        x = x - change
    return unflatten(x)


def _averaged(old: Any, new: Any, memory: float) -> Any:
    return memory * old + (1 - memory) * new


def sgd(
    grad: Function,
    x0: Any,
    callback: Function | None = None,
    num_iters: int = 200,
    step_size: float = 0.1,
    mass: float = 0.9,
) -> Any:
    """Descend along a running mean of the gradient."""

    def step(mean: Any, gradient: Any, _: int) -> Any:
        mean = _averaged(mean, gradient, mass)
        return mean, step_size * mean

    return _descend(grad, x0, callback, num_iters, step, 0.0)


def rmsprop(
    grad: Function,
    x0: Any,
    callback: Function | None = None,
    num_iters: int = 100,
    step_size: float = 0.1,
    gamma: float = 0.9,
    eps: float = 1e-8,
) -> Any:
    """Descend along the gradient over its running root mean square, which starts at 1."""

    def step(square: Any, gradient: Any, _: int) -> Any:
        square = _averaged(square, gradient**2, gamma)
        return square, step_size * gradient / (np.sqrt(square) + eps)

    return _descend(grad, x0, callback, num_iters, step, 1.0)


def adam(
    grad: Function,
    x0: Any,
    callback: Function | None = None,
    num_iters: int = 100,
    step_size: float = 0.001,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
) -> Any:
    """Kingma and Ba's method."""

    def step(state: Any, gradient: Any, iteration: int) -> Any:
        state = _averaged(state[0], gradient, b1), _averaged(state[1], gradient**2, b2)
        mean, square = (moment / (1 - memory ** (iteration + 1)) for moment, memory in zip(state, (b1, b2)))
        return state, step_size * mean / (np.sqrt(square) + eps)

    return _descend(grad, x0, callback, num_iters, step, (0.0, 0.0))
