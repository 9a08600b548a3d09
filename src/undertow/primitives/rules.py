"""What the declarations of all families share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from undertow.ir import Dim, Shape, Var


class Sparse(NamedTuple):
    """A cotangent that is zero almost everywhere, as a function that adds it to a total without touching the rest."""

    add_to: Callable[[Var], Var]


def each(*rules: Callable[..., Any] | None) -> Callable[..., Any]:
    """A gradient rule from one function `(cotangent, result, *operands, **params)` for each leading operand."""

    def gradient(position: int, *arguments: Any, **params: Any) -> Any:
        rule = rules[position] if position < len(rules) else None
        return None if rule is None else rule(*arguments, **params)

    return gradient


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = dim
            elif dim != 1 and dim != result[axis]:
                raise ValueError(
                    f"{name}: operands could not be broadcast together with shapes {' '.join(map(str, shapes))}. "
                    "Counted from the last axis, lengths must be equal or 1; reshape one or add an axis with None."
                )
    return tuple(result)
