"""Where autograd's functions take or give something else than NumPy's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np

from undertow.arrays.array import as_array, holds_array


def of_any_iterable(join: Callable[..., Any]) -> Callable[..., Any]:
    """A function such as `stack`, taking a generator too."""
    return wraps(join)(lambda parts, *a, **k: join(list(parts) if isinstance(parts, Iterator) else parts, *a, **k))


def of_shape_alone(make: Callable[..., Any]) -> Callable[..., Any]:
    """A function such as `zeros_like`, which gives an ndarray for a traced value too."""

    @wraps(make)
    def function(a: Any, *arguments: Any, **keywords: Any) -> Any:
        if holds_array(a):
            a = as_array(a)
            a = np.empty(a.shape, a.dtype)
        return make(a, *arguments, **keywords)

    return function
