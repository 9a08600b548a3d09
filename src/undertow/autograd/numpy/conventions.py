"""Where autograd gives another gradient than Undertow does."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from undertow.ir import Var
from undertow.primitives.elementwise import stop_gradient
from undertow.primitives.library import adjoint
from undertow.tracing.array import apply, as_array, holds_array


def _shared(matrix: Var) -> Var:
    mean = (matrix + adjoint(matrix)) * 0.5
    return stop_gradient(matrix) + (mean - stop_gradient(mean))


def _with_shared_gradient(matrix: Any) -> Any:
    if not holds_array(matrix):
        return matrix
    matrix = as_array(matrix)
    is_square = matrix.ndim > 1 and matrix.shape[-1] == matrix.shape[-2]
    return apply(_shared, matrix) if is_square and matrix.dtype.kind in "fc" else matrix


def of_symmetric(function: Callable[..., Any], position: int, name: str) -> Callable[..., Any]:
    """A function that reads one triangle of an argument, with the gradient shared equally between both triangles."""

    @wraps(function)
    def sharing(*arguments: Any, **keywords: Any) -> Any:
        given = [_with_shared_gradient(x) if index == position else x for index, x in enumerate(arguments)]
        return function(*given, **{key: _with_shared_gradient(x) if key == name else x for key, x in keywords.items()})

    return sharing
