"""Forward mode, as the transpose of the backward run: `jvp` and `hvp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.arrays import bases
from undertow.recording import tape
from undertow.recording.levels import Level
from undertow.runtime.values import Value, concrete
from undertow.transforms import ranks, trees
from undertow.transforms.reverse import Taped, check_function, grad


class Transposed:
    """The backward run of a taped call, taped in turn. That run is linear, so its pullback is the call's `jvp`.

    No rule reads the cotangents that it is linear in, so nothing wants the run's own results and it is not computed.
    """

    def __init__(self, taped: Taped, last_use: bool = False) -> None:
        self._reached = [position for position, out in enumerate(taped.outputs) if taped.level.tracks(out)]
        self._count = len(taped.outputs)
        signatures = [taped.outputs[position].signature for position in self._reached]

        def backward() -> tuple[Sequence[Value], list[Value | None]]:
            seeds = self._level.track([concrete(np.zeros(x.shape, x.dtype), 0, x.device) for x in signatures])
            return seeds, taped.walk(self._placed(seeds), last_use)

        self._level = Level()
        seeds, totals = self._level.run(backward)
        self._seeds = list(map(tape.origin, seeds))
        self._totals = [tape.origin(total) if total and self._level.tracks(total) else None for total in totals]

    def _placed(self, values: Sequence[Value | None]) -> list[Value | None]:
        return list(map(dict(zip(self._reached, values)).get, range(self._count)))

    def push_forward(self, tangents: Sequence[Value | None], last_use: bool = False) -> list[Value | None]:
        """The tangent, if any, of each leaf of the result."""
        seeds = [(origin, tangent) for origin, tangent in zip(self._totals, tangents) if origin and tangent]
        return self._placed(ranks.pull_back(self._level, last_use, seeds, self._seeds))


def _check_pairs(name: str, primals: Any, tangents: Any) -> None:
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError(
            f"{name}: expected the primals and the tangents as tuples, got {type(primals).__name__} and "
            f"{type(tangents).__name__}. Write {name}(f, (x,), (v,))."
        )


def tangent_values(name: str, taped: Taped, tangents: Sequence[Any]) -> tuple[list[Value], bool]:
    """The tangent of each differentiated leaf, and whether the results are to be NumPy values."""
    leaves = trees.matched(name, "the tangents must have the primals' structure", taped.structure, tuple(tangents))
    values = [trees.direction(name, "tangent", leaf, signature) for leaf, (_, signature) in zip(leaves, taped.sources)]
    return values, taped.gives_numpy and not trees.has_array(leaves)


def pushed(name: str, taped: Taped, tangents: Sequence[Any]) -> tuple[Any, Any, Any]:
    """The result of a taped call, its tangent and its aux. This is the last use of the tape."""
    values, as_numpy = tangent_values(name, taped, tangents)
    found = Transposed(taped, last_use=True).push_forward(values, last_use=True)
    leaves = taped.result_leaves + [
        trees.array_like(leaf, tangent or bases.zeros(out.signature))
        for leaf, out, tangent in zip(taped.result_leaves, taped.outputs, found)
    ]
    leaves, count = trees.exported(leaves + taped.aux_leaves, as_numpy), len(found)
    rebuilt = taped.result_structure.unflatten
    return (
        rebuilt(leaves[:count]),
        rebuilt(leaves[count : 2 * count]),
        taped.aux_structure.unflatten(leaves[2 * count :]),
    )


def jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`function(*primals)` and its derivative along `tangents`, followed by the aux with `has_aux`.

    `primals` and `tangents` are tuples of one structure.

    >>> jvp(np.square, (np.array([1.0, 3.0]),), (np.array([1.0, 0.5]),))
    (array([1., 9.]), array([2., 3.]))
    """
    check_function("jvp", function)
    _check_pairs("jvp", primals, tangents)
    taped = Taped("jvp", function, tuple(primals), has_aux, transposed=True)
    return pushed("jvp", taped, tangents)[: 2 + has_aux]


def hvp(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of a real scalar function at `primals`, times `tangents`, without forming it.

    The result is like the one primal, or is a tuple like `primals` if there are several.

    >>> hvp(lambda x: np.sum(x**3), (np.array([1.0, 2.0]),), (np.array([1.0, 0.5]),))
    array([6., 6.])
    """
    check_function("hvp", function)
    _check_pairs("hvp", primals, tangents)
    # A Hessian is symmetric, so the pullback of the gradient gives the product with one level fewer than `jvp`.
    taped = Taped("hvp", grad(function, range(len(primals))), tuple(primals))
    values, as_numpy = tangent_values("hvp", taped, tangents)
    products = taped.structure.unflatten(trees.exported(taped.pull_back(values, last_use=True), as_numpy))
    return products[0] if len(primals) == 1 else products
