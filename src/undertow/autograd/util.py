"""A gradient check that autograd has deprecated."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from undertow.autograd.test_util import check_grads

__all__ = ["quick_grad_check"]


def quick_grad_check(
    fun: Callable[..., Any], arg0: Any, extra_args: Sequence[Any] = (), kwargs: Any = None, *_: Any, **__: Any
) -> None:
    """Check the gradient for the first argument. As in autograd, the options for steps and tolerances are ignored."""
    warnings.warn("quick_grad_check is deprecated. Use autograd.test_util.check_grads.", stacklevel=2)
    check_grads(fun, modes=["rev"], order=1)(arg0, *extra_args, **(kwargs or {}))
