"""The matrix of a linear function, such as a pullback, from the images of a basis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from undertow.arrays import ops
from undertow.errors import BatchingError
from undertow.ir import DType, Var
from undertow.primitives.elementwise import cast
from undertow.primitives.views import full, joined, reshaped, transposed
from undertow.recording.batches import Batching
from undertow.recording.borrowing import adopt
from undertow.recording.entries import Entry
from undertow.recording.operations import placed
from undertow.recording.recorder import record
from undertow.runtime.values import Signature, Value

Linear: TypeAlias = Callable[[Value], Sequence[Value | None]]

# As many basis vectors go in one batch as keep its largest value under this many elements.
_MAX_ELEMENTS = 1 << 22
# Fewer vectors than this are no slower one by one, which needs no new graphs.
_MIN_BATCH = 4
_FLOAT64 = np.dtype(np.float64)


def gradient_dtype(signature: Signature) -> DType:
    return signature.dtype if signature.inexact else _FLOAT64


def zeros(signature: Signature) -> Value:
    """The derivative that goes with a value on which nothing depends."""
    return record((placed, (signature.device,), (ops.zeros, signature.shape, gradient_dtype(signature))))


def batch_limit(entries: Iterable[Any], ends: list[Signature]) -> int:
    """How many vectors to take along a tape at once. `ends` are its sources and results."""
    signatures = [value.signature for entry in entries if type(entry) is Entry for value in entry.saved or ()] + ends
    return max(1, _MAX_ELEMENTS // max([1, *(math.prod(x.shape) for x in signatures)]))


def _images(linear: Linear, signature: Signature, limit: int) -> list[Sequence[Value | None]]:
    """What a linear function gives for a basis, in order: for each batch, or each vector."""
    size = math.prod(signature.shape)

    def basis(start: int, count: int) -> np.ndarray:
        return np.eye(count, size, start, gradient_dtype(signature)).reshape(count, *signature.shape)

    def batch(start: int) -> Sequence[Value | None]:
        level = Batching(min(limit, size - start))
        seed = level.split(adopt(basis(start, level.count)))
        return [part and level.joined(part) for part in level.run(linear, seed)]

    if min(size, limit) >= _MIN_BATCH:
        try:
            return list(map(batch, range(0, size, limit)))
        except BatchingError:
            pass  # a Python rule reads its cotangent
    return [linear(adopt(basis(start, 1).reshape(signature.shape))) for start in range(size)]


def _block(basis: tuple[int, ...], image: tuple[int, ...], dtype: DType, forward: bool, *parts: Var) -> Var:
    """One block of the Jacobian, from the images of a basis."""
    shape = image + basis if forward else basis + image
    if not parts or not math.prod(shape):
        return full(shape, 0, dtype)
    rows = [reshaped(part, (part.shape[0] if part.ndim > len(image) else 1, math.prod(image))) for part in parts]
    matrix = joined(rows, 0) if len(rows) > 1 else rows[0]
    return cast(reshaped(transposed(matrix, (1, 0)) if forward else matrix, shape), dtype)


def matrices(linear: Linear, source: Signature, targets: Sequence[Signature], forward: bool, limit: int) -> list[Value]:
    """The block of the Jacobian for each result of `linear`, which takes a tangent if `forward`, else a cotangent."""
    images, found = _images(linear, source, limit), []
    for index, target in enumerate(targets):
        parts = [image[index] for image in images]
        # Only a Python rule can give None for one vector and not for another, and then each image is one vector's.
        parts = [part or zeros(target) for part in parts] if any(parts) else []
        dtype = (source if forward else target).dtype
        found.append(record((_block, source.shape, target.shape, dtype, forward), *parts))
    return found
