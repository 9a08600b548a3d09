"""Help for writing the rules of a primitive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

__all__ = ["match_complex", "unbroadcast_f"]


def match_complex(target: Any, x: Any) -> Any:
    """`x`, real or complex as `target` is."""
    return x + 0j if np.iscomplexobj(target) else np.real(x)


def unbroadcast_f(target: Any, f: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The pullback `f`, followed by a sum over the axes along which `target` was broadcast."""
    shape, is_complex = np.shape(target), np.iscomplexobj(target)

    def summed(g: Any) -> Any:
        x = f(g)
        extra = np.ndim(x) - len(shape)
        if extra > 0:
            x = np.sum(x, tuple(range(extra)))
        if 1 in shape and extra >= 0:
            x = np.sum(x, tuple(axis for axis, dim in enumerate(shape) if dim == 1), keepdims=True)
        return x if is_complex else np.real(x)

    return summed
