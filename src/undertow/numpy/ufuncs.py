"""Ufuncs called with keywords."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import Array, asarray, call_ufunc, in_order
from undertow.arrays.dispatch import TABLE
from undertow.arrays.numbers import is_followed
from undertow.numpy import outputs, rebinding
from undertow.numpy.numbers import is_weak, weak_or_array
from undertow.numpy.reductions import as_mask
from undertow.numpy.shapes import moveaxis
from undertow.numpy.ufunc_methods import METHODS
from undertow.runtime import orders


def ufunc_call(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if method != "__call__":
        return METHODS[method](ufunc, *inputs, **keywords)
    if keywords.keys() == {"out"} and keywords["out"][0] is inputs[0] and rebinding.may_replace(inputs[0]):
        return _in_place(ufunc, inputs, *keywords["out"])
    return call(ufunc, *inputs, **keywords)


TABLE.ufunc_call = ufunc_call


def _in_place(ufunc: np.ufunc, inputs: tuple[Any, ...], target: np.ndarray) -> Any:
    """An in-place operator on an ndarray, in code that was not rewritten. An `Array` takes its place if one has to."""
    replacement = asarray(target)
    call(ufunc, *(replacement if x is target else x for x in inputs), out=(replacement,))
    if is_followed(replacement._value):
        return rebinding.successor(target, replacement)
    return outputs.deliver(ufunc.__name__, replacement, target)


def _in_loop_dtypes(ufunc: np.ufunc, inputs: tuple[Any, ...], signature: Any, casting: Any) -> tuple[Any, ...]:
    given = list(map(weak_or_array, inputs))
    kinds = (*(type(x) if is_weak(x) else x.dtype for x in given), *[None] * ufunc.nout)
    options = {} if signature is None else {"signature": signature}
    dtypes = ufunc.resolve_dtypes(kinds, casting=casting, **options)
    # A cast inside a ufunc leaves an operand its say in the memory order.
    cast = map(asarray, given, dtypes)
    return tuple(in_order(y, x._value.signature.order) if isinstance(x, Array) else y for x, y in zip(given, cast))


def call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    signature: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
    **core: Any,
) -> Any:
    name = ufunc.__name__
    outs = out or (None,) * ufunc.nout
    if (order := orders.letter(order, "K")) == "A":
        order = "F" if all(x.flags.f_contiguous for x in inputs if isinstance(x, Array | np.ndarray)) else "C"
    # A large operand would be put on loan, only to be recalled at once.
    plain = [target for target in outs if isinstance(target, np.ndarray)]
    inputs = tuple(asarray(x) if _overlaps(x, plain) else x for x in inputs) if plain else inputs
    if dtype is not None:
        signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    if signature is not None or casting != "same_kind":
        inputs = _in_loop_dtypes(ufunc, inputs, signature, casting)
    results = _with_core_axes(ufunc, inputs, core) if core else call_ufunc(ufunc, inputs)

    def finished(result: Any, target: Any) -> Any:
        shape = np.broadcast_shapes(result.shape, np.shape(where), () if target is None else np.shape(target))
        if target is not None:
            outputs.check_cast(name, result.dtype, target.dtype, casting)
        if where is not True:
            kept = np.zeros_like(result) if target is None else asarray(target)
            result = np.where(as_mask(where, shape), result.astype(kept.dtype), kept)
        result = result if result.shape == shape else np.broadcast_to(result, shape)
        return outputs.deliver(name, result if order == "K" else result.copy(order), target)

    return finished(results, outs[0]) if ufunc.nout == 1 else tuple(map(finished, results, outs))


def _overlaps(operand: Any, targets: list[np.ndarray]) -> bool:
    return isinstance(operand, np.ndarray) and any(np.may_share_memory(operand, target) for target in targets)


def _with_core_axes(ufunc: np.ufunc, inputs: tuple[Any, ...], core: dict[str, Any]) -> Array:
    """A generalised ufunc that is told which axes to work on."""
    if "axes" not in core:
        return TABLE.call(ufunc, inputs, core)
    axes = [(item,) if isinstance(item, int) else tuple(item) for item in core.pop("axes")]
    moved = tuple(moveaxis(x, given, range(-len(given), 0)) for x, given in zip(inputs, axes))
    result: Any = TABLE.call(ufunc, moved, core) if core else call_ufunc(ufunc, moved)
    last = axes[ufunc.nin] if len(axes) > ufunc.nin else ()
    return moveaxis(result, range(-len(last), 0), last).copy("K")
