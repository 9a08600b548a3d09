"""Functions that call the user's own function on pieces of an array."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow.arrays.array import Array, as_array, asarray, holds_array
from undertow.arrays.dispatch import TABLE, implements
from undertow.dtypes import is_number
from undertow.recording.buffers import shadowed


def _as_it_is_now(thing: Any) -> Any:
    if type(thing) is tuple or type(thing) is list:
        return type(thing)(map(_as_it_is_now, thing))
    thing = shadowed(thing) if type(thing) is np.ndarray else thing
    return thing.copy("K") if isinstance(thing, Array) and not thing._is_scalar else thing


def called(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a function from a rule, as rewritten code would.

    A rule has no hooks, so it needs the `Array` for a shadowed ndarray. That is copied, since a buffer may be reused.
    """
    return _as_it_is_now(TABLE.callee(function)(*arguments, **keywords))


def _assembled(results: list[Any], shape: tuple[int, ...], dtype: Any = None) -> Any:
    """Results side by side, in the dtype of the first unless one is given."""
    stacked = asarray(results, as_array(results[0]).dtype if dtype is None else dtype)
    return stacked.reshape(shape + stacked.shape[1:])


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    x: Any = as_array(arr)
    axis = normalize_axis_index(axis, x.ndim)
    lanes = np.moveaxis(x, axis, -1)
    results = [called(func1d, lanes[(*lane, ...)], *args, **kwargs) for lane in np.ndindex(lanes.shape[:-1])]
    if not results:
        raise ValueError(f"apply_along_axis: shape {x.shape} has no lanes along axis {axis} to apply the function to.")
    result = _assembled(results, lanes.shape[:-1])
    new = range(x.ndim - 1, result.ndim)
    return np.moveaxis(result, new, range(axis, axis + len(new)))


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Any:
    x: Any = as_array(a)
    for axis in np.ravel(axes).tolist():
        result = as_array(called(func, x, axis))
        if x.ndim - result.ndim not in (0, 1):
            raise ValueError(f"apply_over_axes: from shape {x.shape} the function made {result.shape}.")
        x = result if result.ndim == x.ndim else np.expand_dims(result, axis)
    return x


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_array(x)
    conditions = asarray(condlist, bool)
    if not conditions.ndim or (conditions.ndim == 1 and x.ndim):
        conditions = conditions[None]
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~conditions.any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise: expected {len(masks)} or {len(masks) + 1} functions, got {len(funclist)}.")
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = called(piece, chosen, *args, **kw)
    return result


def _core_axes(side: str) -> list[list[str]]:
    """For each operand on one side of a signature such as `(m,n),(n)->(m)`, the names of its last axes."""
    return [re.findall(r"\w+", operand) for operand in re.findall(r"\((.*?)\)", side)]


def _loop_shape(shape: tuple[int, ...], core: list[str], lengths: dict[str, int]) -> tuple[int, ...]:
    """What precedes the core axes, whose lengths are checked against `lengths` or else entered there."""
    count = len(shape) - len(core)
    if count < 0 or any(lengths.setdefault(name, n) != n for name, n in zip(core, shape[count:])):
        raise ValueError(f"vectorize: shape {shape} does not end in the core axes {core}, with lengths {lengths}.")
    return shape[:count]


def _output(results: list[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    if is_number(np.dtype(dtype)):
        return _assembled(results, shape, dtype)
    output = np.empty(len(results), object)
    for position, result in enumerate(results):
        output[position] = result
    return output.reshape(shape).astype(dtype)


def _dtype_code(result: Any) -> str:
    return (as_array(result) if holds_array(result) else np.asarray(result)).dtype.char


def _several(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _over_elements(self: np.vectorize, function: Callable[..., Any], operands: list[Any]) -> list[Any]:
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    # The function sees what NumPy shows it: Python's own scalars, after a trial call that finds the dtypes.
    trial = None if self.otypes else function(*(x[(0,) * x.ndim] for x in operands))
    arrays = [np.broadcast_to(x if holds_array(x) else x.astype(object), shape) for x in operands]
    places = list(np.ndindex(shape))
    rows = [_several(trial)] if self.cache and not self.otypes else []
    rows += [_several(function(*(x[place] for x in arrays))) for place in places[len(rows) :]]
    dtypes = self.otypes or map(_dtype_code, _several(trial))
    return [_output(list(column), shape, dtype) for column, dtype in zip(zip(*rows), dtypes, strict=True)]


def _over_cores(self: np.vectorize, function: Callable[..., Any], operands: list[Any]) -> list[Any] | None:
    """The outputs under a signature, or None if there is nothing to loop over."""
    inputs, outputs = map(_core_axes, str(self.signature).split("->"))
    if len(operands) != len(inputs):
        raise TypeError(f"vectorize: the signature {self.signature} takes {len(inputs)} arrays, got {len(operands)}.")
    lengths: dict[str, int] = {}
    shape = np.broadcast_shapes(*(_loop_shape(x.shape, core, lengths) for x, core in zip(operands, inputs)))
    arrays = [np.broadcast_to(x, (*shape, *(lengths[name] for name in core))) for x, core in zip(operands, inputs)]
    rows = [_several(function(*(x[place] for x in arrays))) for place in np.ndindex(shape)]
    if not rows:
        return None
    if any(len(row) != len(outputs) for row in rows):
        raise ValueError(f"vectorize: the signature {self.signature} needs {len(outputs)} results from each call.")
    for result, core in zip(rows[0], outputs):
        found = as_array(result).shape if holds_array(result) else np.shape(result)
        if core and _loop_shape(found, core, lengths):
            raise ValueError(f"vectorize: expected a result with the axes {core}, got shape {found}.")
    dtypes = self.otypes or map(_dtype_code, rows[0])
    return [_output(list(column), shape, dtype) for column, dtype in zip(zip(*rows), dtypes, strict=True)]


def _vectorized(self: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    mapped = [key for key in given if key not in self.excluded]

    def call(function: Callable[..., Any], *replacements: Any) -> Any:
        values = given | dict(zip(mapped, replacements))
        return function(*(values[key] for key in range(len(args))), **{key: values[key] for key in kwargs})

    function = partial(call, partial(called, self.pyfunc))
    if not mapped and self.signature is None:
        return function()
    operands = [as_array(x) if holds_array(x) else np.asanyarray(x) for x in map(given.__getitem__, mapped)]
    if self.signature is not None:
        outputs = _over_cores(self, function, operands)
    else:
        outputs = _over_elements(self, function, operands) if all(x.size for x in operands) else None
    if outputs is None:  # the function is never called, so NumPy can give the empty result, or its error
        return call(partial(np.vectorize.__call__, self), *(np.empty(x.shape, x.dtype) for x in operands))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


TABLE.methods[np.vectorize.__call__] = lambda instance: partial(_vectorized, instance)


class vectorize(np.vectorize):
    """As `numpy.vectorize`. The function is given the elements of an `Array` as `Array`s."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if holds_array([*args, *kwargs.values()]):
            return _vectorized(self, *args, **kwargs)
        return super().__call__(*args, **kwargs)
