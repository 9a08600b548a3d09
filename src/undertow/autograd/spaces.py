"""Nests of arrays as vectors over the reals."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from undertow.transforms import trees


class VSpace:
    """The space of the nests with the structure, shapes and dtypes of one value. Its methods are differentiable."""

    def __init__(self, value: Any) -> None:
        leaves, self._structure = trees.flatten(value)
        for leaf in leaves:
            if not trees.is_numeric(leaf):
                raise TypeError(f"vspace: expected arrays and numbers, alone or in nests, got {type(leaf).__name__}.")
        self._types = [(np.shape(leaf), np.dtype(getattr(leaf, "dtype", type(leaf)))) for leaf in leaves]
        self.iscomplex = any(dtype.kind == "c" for _, dtype in self._types)
        self.size = sum(math.prod(shape) * len(_units(dtype)) for shape, dtype in self._types)
        if self._structure.is_leaf():
            self.shape, self.dtype = self._types[0]
            self.ndim = len(self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VSpace) and (self._structure, self._types) == (other._structure, other._types)

    def __repr__(self) -> str:
        return f"VSpace({self._structure.unflatten(f'{dtype}{list(shape)}' for shape, dtype in self._types)})"

    def _filled(self, part: Callable[..., Any]) -> Any:
        """The vector with `part(shape)` in each leaf's real part, and again in its imaginary part."""
        return self._structure.unflatten(
            np.asarray(sum(unit * part(shape) for unit in _units(dtype)), dtype) for shape, dtype in self._types
        )

    def _each(self, function: Callable[..., Any], *vectors: Any) -> list[Any]:
        return list(map(function, *map(self._structure.flatten_up_to, vectors)))

    def zeros(self) -> Any:
        return self._filled(np.zeros)

    def ones(self) -> Any:
        return self._filled(np.ones)

    def randn(self) -> Any:
        return self._filled(np.random.standard_normal)

    def standard_basis(self) -> Iterator[Any]:
        for position, (shape, dtype) in enumerate(self._types):
            for index in np.ndindex(shape):
                for unit in _units(dtype):
                    leaves = [np.zeros(*type) for type in self._types]
                    leaves[position][index] = unit
                    yield self._structure.unflatten(leaves)

    def add(self, x: Any, y: Any) -> Any:
        return self._structure.unflatten(self._each(np.add, x, y))

    def scalar_mul(self, x: Any, a: Any) -> Any:
        return self._structure.unflatten(self._each(lambda leaf: leaf * a, x))

    def covector(self, x: Any) -> Any:
        return self._structure.unflatten(self._each(np.conjugate, x))

    def inner_prod(self, x: Any, y: Any) -> Any:
        return sum(self._each(lambda a, b: np.sum(np.real(np.conjugate(a) * b)), x, y), 0.0)


def _units(dtype: np.dtype[Any]) -> tuple[complex, ...]:
    return (1, 1j) if dtype.kind == "c" else (1,)


vspace = VSpace
