"""The operations that loops repeat. These need no plain values, so they wait for none, and `jit` and `vmap` work."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import issparse

from undertow.arrays.array import Array, as_array, in_order
from undertow.frontend import contents, items
from undertow.frontend.effects import Arguments
from undertow.frontend.sparse import matrices
from undertow.frontend.sparse.matrices import COMPRESSED, NESTED
from undertow.runtime import orders

_INTEGERS = (int, np.integer)
_NUMBERS = (int, float, complex, np.number)
# Older releases multiply a matrix in COO format by one column after another.
_COO_BY_COLUMNS = (scipy.sparse.coo_array(np.eye(2)) @ np.eye(2)).flags.fnc


def taken(name: str, arguments: Arguments) -> Any:
    """The result of a call, or `NotImplemented` if it has no shortcut."""
    if name in ("getitem", "setitem"):
        matrix, key, *new = arguments
        is_element = type(key) is tuple and len(key) == 2 and all(isinstance(index, _INTEGERS) for index in key)
        if is_element and matrix.ndim == 2 and matrix.format in (*COMPRESSED, *NESTED):
            return (_store_element if new else _element)(matrix, key, *new)
    elif name in ("matmul", "dot", "mul") and len(arguments) == 2:
        is_method = name == "dot" and issparse(arguments[0])
        if name == "matmul" or is_method or (name == "mul" and any(map(scipy.sparse.isspmatrix, arguments))):
            return _product(*map(contents.current, arguments))
    return NotImplemented


def _product(a: Any, b: Any) -> Any:
    """That of a sparse matrix and a dense array."""
    on_left = issparse(a)
    matrix, x = (a, b) if on_left else (b, a)
    if not (isinstance(x, Array) or (type(x) is np.ndarray and x.dtype != object and matrices.is_followed(matrix))):
        return NotImplemented
    axis = -2 if on_left and x.ndim > 1 else -1
    if matrix.ndim != 2 or not x.ndim or x.shape[axis] != matrix.shape[on_left]:
        return NotImplemented
    entries, x = matrices.contents_of(matrix).entries, as_array(x)
    entries = entries if on_left else entries.transposed()
    if x.ndim == 1:
        return entries.times(x)
    result = entries.times(x.swapaxes(0, axis))
    if _COO_BY_COLUMNS and matrix.format == "coo" and result.ndim == 2:
        result = in_order(result, orders.fortran(result.shape))
    return result.swapaxes(0, axis)


def _place_in_data(matrix: Any, key: tuple[int, int]) -> int | None:
    """Where an open matrix keeps an element, if that is all there is to the element."""
    known = matrices.THREAD.cache.get(id(matrix))
    if matrix.format not in COMPRESSED or matrices.closed(matrix) or (known is not None and known.has_dropped):
        return None
    if not all(0 <= index < length for index, length in zip(key, matrix.shape)):
        return None
    major, minor = key if matrix.format == "csr" else key[::-1]
    start, stop = matrix.indptr[major : major + 2]
    (found,) = np.nonzero(matrix.indices[start:stop] == minor)
    return int(start + found[0]) if len(found) == 1 else None


def _element(matrix: Any, key: tuple[int, int]) -> Any:
    if not matrices.is_followed(matrix):
        return matrix[key]
    if (place := _place_in_data(matrix, key)) is not None:
        return items.item(matrix.data, place)
    return matrices.contents_of(matrix).slots.element(key)


def _store_element(matrix: Any, key: tuple[int, int], new: Any) -> Any:
    is_array = isinstance(new, Array)
    if not (new._is_scalar if is_array else isinstance(new, _NUMBERS) and matrices.is_followed(matrix)):
        return NotImplemented
    if matrix.dtype.kind not in "fc" or (matrix.dtype.kind != "c" and np.iscomplexobj(new)):
        return NotImplemented
    if (place := _place_in_data(matrix, key)) is not None:
        return items.store(new, matrix.data, place)
    held = matrices.closed(matrix)
    if held is None:
        if matrix.format in COMPRESSED:
            return NotImplemented
        held = matrices.contents_of(matrix)
        held.prepare()
        matrices.close(matrix, held)
    held.catch_up()
    held.shell[key] = 1  # SciPy checks the index, and makes room
    position = key[0] % matrix.shape[0], key[1] % matrix.shape[1]
    held.unread[position] = held.slots_to_change().store_element(key, new)
    if matrix.format in COMPRESSED:
        matrices.close(matrix, held)
    return None
