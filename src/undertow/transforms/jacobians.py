"""`jacobian` and `hessian`: one taped call, and its pullback or transpose mapped over a basis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from undertow.errors import BatchingError
from undertow.ir import DType, Var
from undertow.primitives.elementwise import cast
from undertow.primitives.views import full, joined, reshaped, transposed
from undertow.tracing.array import cell, wrap
from undertow.tracing.batches import Batching
from undertow.tracing.borrowing import adopt
from undertow.tracing.recorder import record
from undertow.tracing.values import Signature, Value
from undertow.transforms import trees
from undertow.transforms.forward import Transposed
from undertow.transforms.reverse import Taped, check_function, chosen_arguments, is_single

Linear: TypeAlias = Callable[[Sequence[Value | None]], Sequence[Value | None]]

# As many basis vectors go in one batch as keep its largest value under this many elements.
_MAX_ELEMENTS = 1 << 22
# Fewer vectors than this are no slower one by one, which needs no new graphs.
_MIN_BATCH = 4


def _size(signature: Signature) -> int:
    return math.prod(signature.shape)


def _batch_limit(taped: Taped) -> int:
    saved = [value for entry in taped.level.tape if type(entry) is tuple for value in entry[3]]
    signatures = [value.signature for value in saved + taped.outputs] + [x for _, x in taped.sources]
    return max(1, _MAX_ELEMENTS // max([1, *map(_size, signatures)]))


def _images(linear: Linear, leaves: Sequence[Signature], position: int, limit: int) -> list[Sequence[Value | None]]:
    """What a linear function gives for the basis of one leaf, in order: for each batch, or each vector."""
    signature = leaves[position]
    size = _size(signature)

    def image(seed: Value) -> Sequence[Value | None]:
        return linear([seed if other == position else None for other in range(len(leaves))])

    def basis(start: int, count: int) -> np.ndarray:
        return np.eye(count, size, start, trees.gradient_dtype(signature)).reshape(count, *signature.shape)

    def batch(start: int) -> Sequence[Value | None]:
        level = Batching(min(limit, size - start))
        seed = level.split(adopt(basis(start, level.count)))
        return [part and level.joined(part) for part in level.run(image, seed)]

    if min(size, limit) >= _MIN_BATCH:
        try:
            return list(map(batch, range(0, size, limit)))
        except BatchingError:
            pass  # a Python rule reads its cotangent
    return [image(adopt(basis(start, 1).reshape(signature.shape))) for start in range(size)]


def _block(basis: tuple[int, ...], image: tuple[int, ...], dtype: DType, forward: bool, *parts: Var) -> Var:
    """One block of the Jacobian, from the images of a basis."""
    shape = image + basis if forward else basis + image
    if not parts or not math.prod(shape):
        return full(shape, 0, dtype)
    rows = [reshaped(part, (part.shape[0] if part.ndim > len(image) else 1, math.prod(image))) for part in parts]
    matrix = joined(rows, 0) if len(rows) > 1 else rows[0]
    return cast(reshaped(transposed(matrix, (1, 0)) if forward else matrix, shape), dtype)


def blocks(taped: Taped) -> list[list[Value]]:
    """For each leaf of a taped call's result, its derivative with respect to each differentiated leaf."""
    inputs, outputs = [x for _, x in taped.sources], [out.signature for out in taped.outputs]
    # Forward mode would trust a Python pullback to be linear, and gives half the answer for complex to real.
    forward = (
        sum(map(_size, outputs)) > 2 * sum(map(_size, inputs))
        and not taped.level.opaque
        and all(x.dtype.kind != "c" for x in inputs)
    )
    linear: Linear = Transposed(taped).push_forward if forward else taped.totals
    sources, targets = (inputs, outputs) if forward else (outputs, inputs)
    limit, found = _batch_limit(taped), []
    for position, source in enumerate(sources):
        images = _images(linear, sources, position, limit)
        row = []
        for index, target in enumerate(targets):
            parts = [image[index] for image in images]
            # Only a Python rule can give None for one vector and not for another, and then each image is one vector's.
            parts = [part or trees.zeros(target) for part in parts] if any(parts) else []
            row.append(
                record((_block, source.shape, target.shape, (source if forward else target).dtype, forward), *parts)
            )
        found.append(row)
    return [[row[index] for row in found] for index in range(len(outputs))] if forward else found


def _check_dtypes(name: str, taped: Taped, holomorphic: bool) -> None:
    inputs, outputs = [x.dtype for _, x in taped.sources], [out.signature.dtype for out in taped.outputs]
    if holomorphic and any(dtype.kind != "c" for dtype in inputs + outputs):
        came = ", ".join(map(str, dict.fromkeys(inputs + outputs)))
        raise TypeError(f"{name}: with holomorphic=True, expected complex arguments and results, got {came}.")
    if not holomorphic and any(dtype.kind == "c" for dtype in outputs):
        raise TypeError(
            f"{name}: expected a real result, got a complex one. Pass holomorphic=True if the function is, or return "
            "its real and imaginary parts."
        )


def _jacobian(
    name: str, function: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, holomorphic: bool
) -> Callable[..., Any]:
    check_function(name, function)

    @wraps(function)
    def differentiated(*arguments: Any, **keywords: Any) -> Any:
        taped = Taped(name, *chosen_arguments(name, function, argnums, arguments, keywords), has_aux)
        _check_dtypes(name, taped, holomorphic)
        leaves: list[Any] = [(cell if x.signature.shape else wrap)(x) for row in blocks(taped) for x in row]
        leaves += taped.aux_leaves
        taped.level.tape.clear()
        flat = iter(trees.exported(leaves, taped.gives_numpy))
        rows: list[Any] = [taped.structure.unflatten([next(flat) for _ in taped.sources]) for _ in taped.outputs]
        result = taped.result_structure.unflatten([row[0] for row in rows] if is_single(argnums) else rows)
        return (result, taped.aux_structure.unflatten(flat)) if has_aux else result

    return differentiated


def jacobian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The Jacobian of `function`, which is called once. Forward or reverse mode is chosen by the sizes.

    In the place of each leaf of the result is a nest like the argument, and each block has the shape of the result's
    leaf followed by that of the argument's. `argnums` and `has_aux` are as for `grad`. A complex result needs
    `holomorphic`, which promises that the function is.

    >>> jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return _jacobian("jacobian", function, argnums, has_aux, holomorphic)


def hessian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The Jacobian of the Jacobian of `function`, with the arguments of `jacobian`.

    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    first = _jacobian("hessian", function, argnums, has_aux, holomorphic)
    return _jacobian("hessian", first, argnums, has_aux, holomorphic)
