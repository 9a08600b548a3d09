"""`jacobian` and `hessian`: one taped call, and its pullback or transpose mapped over a basis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from undertow.arrays import bases
from undertow.arrays.array import cell, wrap
from undertow.runtime.values import Signature, Value
from undertow.transforms import trees
from undertow.transforms.forward import Transposed
from undertow.transforms.reverse import Taped, check_function, chosen_arguments, is_single


def _size(signature: Signature) -> int:
    return math.prod(signature.shape)


def blocks(taped: Taped) -> list[list[Value]]:
    """For each leaf of a taped call's result, its derivative with respect to each differentiated leaf."""
    inputs, outputs = [x for _, x in taped.sources], [out.signature for out in taped.outputs]
    # Forward mode would trust a Python pullback to be linear, and gives half the answer for complex to real.
    forward = (
        sum(map(_size, outputs)) > 2 * sum(map(_size, inputs))
        and not taped.level.opaque
        and taped.team is None
        and all(x.dtype.kind != "c" for x in inputs)
    )
    linear: Callable[..., Sequence[Value | None]] = Transposed(taped).push_forward if forward else taped.totals
    sources, targets = (inputs, outputs) if forward else (outputs, inputs)
    limit = 1 if taped.team else bases.batch_limit(taped.level.tape, inputs + outputs)

    def image(position: int, seed: Value) -> Sequence[Value | None]:
        return linear([seed if other == position else None for other in range(len(sources))])

    found = [
        bases.matrices(partial(image, position), source, targets, forward, limit)
        for position, source in enumerate(sources)
    ]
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
        if taped.team:
            taped.team.check_one_result(name)
            taped.team.check_same_shapes(name)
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
