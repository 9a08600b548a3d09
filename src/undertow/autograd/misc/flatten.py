"""A nest of arrays as one vector. Both directions are differentiable."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.transforms import trees

__all__ = ["flatten", "flatten_func"]


def flatten(value: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The numbers in a nest as a vector, with dict keys in sorted order, and a function that rebuilds such a nest.

    >>> vector, unflatten = flatten({"b": np.ones((1, 2)), "a": 5.0})
    >>> vector, unflatten(vector * 2)["b"]
    (array([5., 1., 1.]), array([[2., 2.]]))
    """
    leaves, structure = trees.flatten(value)
    forms = [(np.shape(leaf), np.iscomplexobj(leaf)) for leaf in leaves]
    ends = list(itertools.accumulate((math.prod(shape) for shape, _ in forms), initial=0))

    def unflatten(vector: Any) -> Any:
        vector = vector.copy() if trees.is_numeric(vector) else np.array(vector)
        if vector.shape != (ends[-1],):
            raise ValueError(f"unflatten: expected a vector of {ends[-1]} numbers, got shape {vector.shape}.")
        parts = []
        for (shape, is_complex), start, end in zip(forms, ends, ends[1:]):
            part = vector[start:end] if shape else vector[start]
            part = part.reshape(shape) if len(shape) > 1 else part
            parts.append(part.real if vector.dtype.kind == "c" and not is_complex else part)
        return structure.unflatten(parts)

    return np.concatenate([np.ravel(leaf) for leaf in leaves]) if leaves else np.zeros(0), unflatten


def flatten_func(func: Callable[..., Any], example: Any) -> tuple[Callable[..., Any], Callable[[Any], Any], Any]:
    """`func` as a function from vectors to vectors, the `unflatten` of its first argument, and `example` flattened."""
    vector, unflatten = flatten(example)
    return lambda x, *arguments: flatten(func(unflatten(x), *arguments))[0], unflatten, vector
