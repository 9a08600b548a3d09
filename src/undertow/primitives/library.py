"""What the library calls share: how they are declared, and the matrix algebra that their rules are written in."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from undertow.ir import Dim, Kind, Primitive, Shape, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.contraction import swapped
from undertow.primitives.reductions import reduce_sum
from undertow.primitives.rules import broadcast_shapes
from undertow.primitives.sources import iota
from undertow.primitives.views import reshaped

# The library calls whose operands have equally many trailing core axes, before which all axes broadcast. Their
# parameters count axes from the end, and `shape` holds core lengths alone, so adding leading axes changes no parameter.
BROADCASTING: set[Primitive] = set()


def broadcasting(name: str, reference: Callable[..., Any], infer: Callable[..., Any], gradient: Any) -> Primitive:
    primitive = Primitive(name, Kind.LIBRARY, reference, infer, gradient, cost=4 * e.SLOW)
    BROADCASTING.add(primitive)
    return primitive


def matrix_call(name: str, reference: Callable[..., Any], infer: Callable[..., Any], gradient: Any) -> Primitive:
    """Declare a function of stacks of matrices. It never raises: where LAPACK fails on a matrix, the result is NaN."""

    def tolerant(*operands: Any, **params: Any) -> Any:
        try:
            return reference(*operands, **params)
        except np.linalg.LinAlgError:
            return matrix_by_matrix(reference, infer)(*operands, **params)

    return broadcasting(name, tolerant, infer, gradient)


def matrix_by_matrix(function: Callable[..., Any], infer: Callable[..., Any]) -> Callable[..., Any]:
    """A reference for stacks from a function of single matrices, which is not called for empty results."""

    def reference(*operands: Any, **params: Any) -> Any:
        types = infer(*(Type(x.shape, x.dtype) for x in operands), **params)
        single = isinstance(types, Type)
        results = [np.full(t.shape, np.nan, t.dtype) for t in ([types] if single else types)]
        batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
        stacks = [np.broadcast_to(x, batch + x.shape[-2:]) for x in operands]
        for index in np.ndindex(batch) if any(result.size for result in results) else ():
            with suppress(np.linalg.LinAlgError):
                parts = function(*(x[index] for x in stacks), **params)
                for result, part in zip(results, [parts] if single else parts):
                    result[index] = part
        return results[0] if single else tuple(results)

    return reference


def finite_svd(a: Any, full_matrices: bool = True) -> Any:
    if not np.isfinite(a).all():  # LAPACK may never return from an infinity
        raise np.linalg.LinAlgError("SVD did not converge")
    return np.linalg.svd(a, full_matrices)


def same_length(name: str, first: Dim, *others: Dim) -> Dim:
    if any(other != first for other in others):
        raise ValueError(f"{name}: expected the lengths {(first, *others)} to be equal. Check the operands' shapes.")
    return first


def batch_of(name: str, *types: Type) -> Shape:
    return broadcast_shapes(name, *(t.shape[:-2] for t in types))


def square_type(*types: Type, **params: Any) -> Type:
    """The type of a function of square matrices of one order that gives another."""
    n = same_length("square matrices", *(dim for t in types for dim in t.shape[-2:]))
    return Type((*batch_of("square matrices", *types), n, n), types[0].dtype)


def conj(x: Var) -> Var:
    return e.conjugate(x) if x.dtype.kind == "c" else x


def adjoint(x: Var) -> Var:
    return swapped(conj(x))


def with_adjoints(rule: Callable[..., Var | None]) -> Callable[..., Var | None]:
    """A rule from one for the conjugates of the cotangents, in which a linear map pulls back by its adjoint."""

    def conjugated(g: Any, *values: Any, **params: Any) -> Var | None:
        g = conj(g) if isinstance(g, Var) else tuple(None if part is None else conj(part) for part in g)
        result = rule(g, *values, **params)
        return None if result is None else conj(result)

    return conjugated


def as_row(x: Var) -> Var:
    return reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Var) -> Var:
    return reshaped(x, (*x.shape, 1))


def offsets(x: Var) -> Var:
    """Column minus row for each element of a matrix of `x`: 0 on the diagonal and positive above it."""
    return iota(shape=(1, x.shape[-1])) - iota(shape=(x.shape[-2], 1))


def column_sums(x: Var) -> Var:
    return reduce_sum(x, axes=(x.ndim - 2,))


def mirrored(lower: bool, x: Var) -> Var:
    """The Hermitian matrix that one triangle of `x` stands for."""
    offset = offsets(x)
    if x.dtype.kind == "c":
        x = e.where(e.equal(offset, 0), e.cast(e.real(x), x.dtype), x)
    return e.where(offset <= 0 if lower else offset >= 0, x, adjoint(x))
