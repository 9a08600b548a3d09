"""Products of vectors and matrices."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from undertow.arrays.array import Array, apply, as_array, boxed, unboxed
from undertow.arrays.dispatch import implements
from undertow.ir import Var
from undertow.numpy.einsums import contract, einsum
from undertow.numpy.layouts import by_rule
from undertow.numpy.outputs import deliver
from undertow.recording.order_rules import as_stack


def _tensordot(name: str, first: tuple[int, ...], second: tuple[int, ...], a: Var, b: Var) -> Var:
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    if [a.shape[axis] for axis in first] != [b.shape[axis] for axis in second]:
        raise ValueError(
            f"{name}: shapes {a.shape} and {b.shape} are not aligned: the lengths of the first's axes {first} must "
            f"equal those of the second's axes {second}. Transpose or reshape an operand."
        )
    left = tuple(range(a.ndim))
    right = tuple(first[second.index(axis)] if axis in second else a.ndim + axis for axis in range(b.ndim))
    result = tuple(label for label in left + right if label not in first)
    return contract(left, right, result, np.result_type(a.dtype, b.dtype), a, b)


def _conjugated(x: Array) -> Array:
    return x.conj() if x.dtype.kind == "c" else x


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return deliver("dot", a * b, out)
    product = a @ b if b.ndim <= 2 else apply((_tensordot, "dot", (-1,), (-2,)), a, b)
    return deliver("dot", product if a.ndim <= 2 else product.copy(), out)  # unlike matmul, always in C order


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Array:
    return apply((_tensordot, "vdot", (0,), (0,)), _conjugated(as_array(a)).reshape(-1), as_array(b).reshape(-1))


@implements(np.inner)
def inner(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return apply((_tensordot, "inner", (-1,), (-1,)), a, b) if a.ndim and b.ndim else a * b


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return deliver("outer", as_array(a).reshape(-1, 1) * as_array(b).reshape(-1), out)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    sides: Any = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = (tuple(map(operator.index, side if np.iterable(side) else [side])) for side in sides)
    return boxed(apply((_tensordot, "tensordot", first, second), a, b))


@implements(np.kron)
def kron(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    left, right = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    blocks = a.reshape([n for dim in left for n in (dim, 1)]) * b.reshape([n for dim in right for n in (1, dim)])
    return unboxed(blocks.reshape([m * n for m, n in zip(left, right)]))


@implements(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        raise ValueError(f"cross: each operand needs at least one axis, got shapes {a.shape} and {b.shape}.")
    u, v = np.moveaxis(a, axisa, 0), np.moveaxis(b, axisb, 0)
    lengths = (2, 3) if np.lib.NumpyVersion(np.__version__) < "2.5.0" else (3,)
    if len(u) not in lengths or len(v) not in lengths:
        expected = " or ".join(map(str, lengths))
        raise ValueError(f"cross: expected vectors of length {expected}, got {len(u)} and {len(v)}. Choose with axis=.")
    if len(u) == len(v) == 2:
        return boxed(u[0] * v[1] - u[1] * v[0])
    (x, y, z), (p, q, r) = ([*w, np.zeros((), w.dtype)][:3] for w in (u, v))
    product = np.stack([y * r - z * q, z * p - x * r, x * q - y * p], -1).copy()
    return product if axisc == -1 else np.moveaxis(product, -1, axisc)


def _check_cores(name: str, a: Array, b: Array, first: int, second: int) -> None:
    """Core axes, unlike those of `einsum`, do not broadcast."""
    if a.ndim < -first or b.ndim < -second or a.shape[-1] != b.shape[second]:
        raise ValueError(
            f"{name}: expected operands of at least {-first} and {-second} axes whose summed lengths are equal, got "
            f"shapes {a.shape} and {b.shape}. Transpose or reshape an operand."
        )


def _in_stack_order(result: Array, a: Array, b: Array, cores: tuple[int, int]) -> Array:
    """The result of a generalised ufunc, whose operands have this many core axes."""
    return by_rule(partial(as_stack, cores=cores), result, a, b)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1, keepdims: bool = False, dtype: Any = None) -> Any:
    a, b = as_array(x1), as_array(x2)
    if axis != -1:
        a, b = (x.transpose(sorted(range(x.ndim), key=normalize_axis_index(axis, x.ndim).__eq__)) for x in (a, b))
    _check_cores("vecdot", a, b, -1, -1)
    result = einsum("...i,...i->...", _conjugated(a), b, dtype=dtype, casting="same_kind")
    result = _in_stack_order(result, a, b, (1, 1))
    return np.expand_dims(result, axis) if keepdims else result


def matvec(x1: Any, x2: Any, *, dtype: Any = None) -> Array:
    a, b = as_array(x1), as_array(x2)
    _check_cores("matvec", a, b, -2, -1)
    return _in_stack_order(einsum("...ij,...j->...i", a, b, dtype=dtype, casting="same_kind"), a, b, (2, 1))


def vecmat(x1: Any, x2: Any, *, dtype: Any = None) -> Array:
    a, b = as_array(x1), as_array(x2)
    _check_cores("vecmat", a, b, -1, -2)
    result = einsum("...i,...ij->...j", _conjugated(a), b, dtype=dtype, casting="same_kind")
    return _in_stack_order(result, a, b, (1, 2))


if hasattr(np, "matvec"):  # since NumPy 2.2
    implements(np.matvec)(matvec)
    implements(np.vecmat)(vecmat)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    chain = list(map(as_array, arrays))
    if len(chain) < 2:
        raise ValueError(f"multi_dot: expected at least two arrays, got {len(chain)}.")
    if len(chain) == 2:
        return dot(chain[0], chain[1], out)
    shapes = [x.shape for x in chain]
    if {chain[0].ndim, chain[-1].ndim} - {1, 2} or any(x.ndim != 2 for x in chain[1:-1]):
        raise np.linalg.LinAlgError(f"multi_dot: expected matrices, with a vector at either end, got shapes {shapes}.")
    # Multiply away the longest inner axis first, and an axis beside a vector before any other.
    while len(chain) > 1:
        vectors = [i for i in (0, len(chain) - 2) if 1 in (chain[i].ndim, chain[i + 1].ndim)]
        i = vectors[0] if vectors else max(range(len(chain) - 1), key=lambda i: chain[i].shape[-1])
        chain[i : i + 2] = [chain[i] @ chain[i + 1]]
    return deliver("multi_dot", chain[0], out)
