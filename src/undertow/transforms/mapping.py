"""`vmap`: a function of one example, applied to many. See `recording.batches` for how."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import optree

from undertow import frontend
from undertow.arrays import lenses
from undertow.arrays.array import Array, cell, wrap
from undertow.errors import BatchingError
from undertow.recording.batches import Batching
from undertow.recording.operations import ordered
from undertow.recording.recorder import record1
from undertow.runtime import orders
from undertow.runtime.values import Value
from undertow.transforms import trees
from undertow.transforms.effects import on_copies
from undertow.transforms.reverse import check_function, settling


def _is_none(thing: Any) -> bool:
    return thing is None


def _parts(what: str, axes: Any, tree: Any) -> tuple[list[tuple[Any, Any]], optree.PyTreeSpec]:
    """Each axis in `axes`, with the part of `tree` that it stands for."""
    leaves, structure = optree.tree_flatten(axes, is_leaf=_is_none, namespace=trees.NAMESPACE)
    if not all(axis is None or (hasattr(axis, "__index__") and not isinstance(axis, bool)) for axis in leaves):
        raise TypeError(f"vmap: expected integers and None in {what}, got {axes!r}.")
    demand = f"{what}={axes!r} must have the outer structure of the {'arguments' if what == 'in_axes' else 'result'}"
    return list(zip(leaves, trees.matched("vmap", demand, structure, tree))), structure


def _moved(what: str, value: Value, axis: int, to_front: bool) -> Value:
    shape = value.signature.shape
    if not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"vmap: {what} names axis {axis} of a value of shape {shape}. Use None for what all examples share."
        )
    axis %= len(shape)
    if not axis:
        return value
    rest = range(axis + 1, len(shape))
    order = (axis, *range(axis), *rest) if to_front else (*range(1, axis + 1), 0, *rest)
    op = lenses.transpose, order
    # A result is a new array, as from `np.stack`, and not a transposed view.
    return record1(op if to_front or value.signature.order else (ordered, orders.C, op), value)


def _count(values: list[Value], axis_size: int | None) -> int:
    counts = dict.fromkeys([value.signature.shape[0] for value in values] + [axis_size] * (axis_size is not None))
    if not counts:
        raise ValueError(
            "vmap: no argument is mapped. Give an axis in in_axes, or the number of examples in axis_size."
        )
    count, *others = counts
    if others or count is None or count < 0:
        raise ValueError(
            f"vmap: the mapped axes, and axis_size if given, must have one length, got {list(counts)}. "
            "Check in_axes, and use None there for what is the same in all examples."
        )
    return count


def vmap(
    function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """`function`, mapped over an axis of its arguments. It is called once, on values with one example's shapes.

    Reading a value that differs between examples (`if`, `.item()`, a mask) raises `BatchingError`, and so does
    catching an error that one example causes. Each example gets its own random draws.

    Args:
        in_axes: The axis to map, or None to pass an argument as it is: one for all the arguments, or a tuple with
            one for each, which may be a nest like its argument. Keyword arguments are mapped along axis 0.
        out_axes: Likewise, where the examples go in the result. None is for a result that is the same for all.
        axis_size: The number of examples, if no argument is mapped.

    >>> vmap(np.dot, in_axes=(0, None))(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 10.0]))
    array([21., 43.])
    """
    check_function("vmap", function)
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @wraps(function)
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        parts, structure = _parts("in_axes", in_axes, arguments)
        parts.append((0, keywords))
        flat = [(axis, *trees.flatten(part)) for axis, part in parts]
        as_numpy = not any(trees.has_array(leaves) for _, leaves, _ in flat)
        twins = [
            _moved("in_axes", trees.numeric_value("vmap, in a mapped argument", leaf), axis, to_front=True)
            for axis, leaves, _ in flat
            for leaf in (() if axis is None else leaves)
        ]
        level = Batching(_count(twins, axis_size))
        level.seeded = {}
        examples = iter([wrap(level.split(twin)) for twin in twins])

        def call() -> Any:
            # A module may take views of its leaves as it is built, which has to happen while the level is active.
            *given, named = (
                _shared(part, leaves, inner) if axis is None else inner.unflatten([next(examples) for _ in leaves])
                for (_, part), (axis, leaves, inner) in zip(parts, flat)
            )
            copies = structure.unflatten(given)
            if any(inner.namespace for _, _, inner in flat):
                return on_copies(function, (arguments, keywords), (copies, named))
            return frontend.inside(function)(*copies, **named)

        results, outer = _run(level, call, out_axes, as_numpy)
        return outer.unflatten(trees.exported(results, as_numpy))

    return mapped


def _run(
    level: Batching, call: Callable[[], Any], out_axes: Any, as_numpy: bool
) -> tuple[list[Array], optree.PyTreeSpec]:
    def of_example() -> Any:
        result = call()
        _check_uncaught(level.failure)
        axes = [axis for axis, part in _parts("out_axes", out_axes, result)[0] for _ in trees.flatten(part)[0]]
        leaves, structure = trees.flatten(result)
        leaves = list(map(frontend.result_leaf, leaves))
        # A view derives itself when it is used, which has to happen while the level is active.
        values = [trees.numeric_value("vmap, in the function's result", leaf) for leaf in leaves]
        return zip(axes, leaves, values), structure

    outputs, structure = level.run(frontend.within, of_example, settling(as_numpy))
    return [_result(level, *output) for output in outputs], structure


def _check_uncaught(failure: Exception | None) -> None:
    if isinstance(failure, BatchingError):
        raise failure
    if failure is not None:
        raise BatchingError(
            "vmap: the function has caught an error that may concern only some examples, so all have taken the except "
            "branch. Choose valid inputs with np.where first, or call the function in a Python loop."
        ) from failure


def _shared(part: Any, leaves: list[Any], structure: optree.PyTreeSpec) -> Any:
    """An argument that is not mapped. Its `Array`s are copied, so that a write to one stays inside the function."""
    if not trees.has_array(leaves):
        return part
    return structure.unflatten([leaf.copy("K") if isinstance(leaf, Array) else leaf for leaf in leaves])


def _result(level: Batching, axis: int | None, leaf: Any, value: Value) -> Array:
    if axis is not None:
        return cell(_moved("out_axes", level.joined(value), axis, to_front=False))
    if level.maps(value):
        raise ValueError("vmap: out_axes is None for a result that differs between examples. Give it an axis.")
    return trees.array_like(leaf, value)
