"""What each of SciPy's operations does to entries.

SciPy has made the call on plain values already, so the arguments are valid. A rule takes the result of that call,
and then the call's own arguments with `Contents` for each sparse matrix. It gives `Entries` or a dense `Array`, with as
many elements as the result. Methods, functions and operators go by their names without underscores.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib.array_utils import normalize_axis_tuple

from undertow.arrays.array import Array, as_array, holds_array
from undertow.frontend import contents
from undertow.frontend.sparse.entries import Entries, flat, taken, totals
from undertow.frontend.sparse.matrices import Contents, entries_with
from undertow.frontend.sparse.slots import numbered
from undertow.recording import refusals

Rule = Callable[..., Any]

RULES: dict[str, Rule] = {}
# These change their first argument, which they take in place of a result, and give nothing.
CHANGES: dict[str, Rule] = {}
# These give only integers, truth values or text.
DISCRETE = frozenset(
    {"eq", "ne", "lt", "le", "gt", "ge", "bool", "len", "contains", "keys", "repr", "str", "nonzero", "count_nonzero"}
    | {"argmax", "argmin", "getnnz", "get_shape", "getformat", "getmaxprint", "check_format", "get_index_dtype"}
)
# Each keeps 0 at 0, and is a method too.
_UFUNCS: tuple[str, ...]
_UFUNCS = ("sin", "tan", "arcsin", "arctan", "sinh", "tanh", "arcsinh", "arctanh", "expm1", "log1p", "sqrt", "sign")
_UFUNCS += ("rint", "floor", "ceil", "trunc", "deg2rad", "rad2deg", "abs", "round")


def _rule(*names: str, table: dict[str, Rule] = RULES) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names, rule))
        return rule

    return enter


def dense(thing: Any) -> Any:
    """An `Array` if it holds one, and otherwise an ndarray."""
    if isinstance(thing, Contents):
        return thing.entries.dense()
    return as_array(thing) if holds_array(thing) else np.asarray(thing)


def entries_of(thing: Any) -> Entries:
    if isinstance(thing, Contents):
        return thing.entries
    array = dense(thing)
    return Entries.of_dense(array if array.ndim else array.reshape(1))


def _is_scalar(thing: Any) -> bool:
    return not isinstance(thing, Contents | list | tuple) and not np.ndim(thing)


def _mapped(function: Callable[[Any], Any], entries: Entries) -> Entries:
    return entries.with_values(function(entries.values))


# Making and converting


@_rule("construct")
def _constructed(result: Any, arg1: Any, *_: Any, **__: Any) -> Entries:
    if type(arg1) is not tuple or result.format in ("lil", "dok"):
        return entries_of(arg1)
    data = as_array(dense(arg1[0]))
    if result.format == "dia" or len(arg1) == 3:
        return entries_with(
            result, data.reshape(result.data.shape) if result.format == "dia" else data[: len(result.data)]
        )
    return Entries(result.shape, [np.array(index, np.int64) for index in contents.plain(arg1[1])], data)


@_rule("tocoo", "tocsr", "tocsc", "tolil", "todok", "todia", "tobsr", "asformat", "toarray", "todense", "A")
@_rule("copy", "astype", "asfptype", "sorted_indices", "expand_dims")
def _same(result: Any, matrix: Any, *_: Any, **__: Any) -> Entries:
    return entries_of(matrix)


@_rule("sum_duplicates", "sort_indices", "eliminate_zeros", "prune", table=CHANGES)
def _tidied(matrix: Contents) -> None:
    """The same matrix is stored in another way."""


@_rule("diags", "diags_array")
def _diags(result: Any, diagonals: Any, offsets: Any = 0, *_: Any, **__: Any) -> Entries:
    offsets = contents.plain(offsets)
    parts = []
    for diagonal, offset in zip(diagonals, offsets) if np.ndim(offsets) else [(diagonals, offsets)]:
        top, left = max(0, -int(offset)), max(0, int(offset))
        steps = np.arange(min(result.shape[0] - top, result.shape[1] - left))
        values = np.broadcast_to(dense(diagonal).reshape(-1)[: len(steps)], steps.shape)
        parts.append(Entries(result.shape, (top + steps, left + steps), values))
    return Entries.joined(result.shape, parts)


@_rule("spdiags")
def _spdiags(result: Any, data: Any, diags: Any, *_: Any, **__: Any) -> Entries:
    data = as_array(dense(data))
    numbers = np.arange(1.0, data.size + 1).reshape(data.shape)
    return numbered(scipy.sparse.dia_array((numbers, contents.plain(diags)), shape=result.shape), data.reshape(-1))


@_rule("bmat", "block_array")
def _blocks(result: Any, blocks: Any, *_: Any, **__: Any) -> Entries:
    given = {
        (i, j): entries_of(block).with_axes(2)
        for i, row in enumerate(blocks)
        for j, block in enumerate(row)
        if block is not None
    }
    heights, widths = np.zeros(len(blocks) + 1, int), np.zeros(len(blocks[0]) + 1, int)
    for (i, j), block in given.items():
        heights[i + 1], widths[j + 1] = block.shape
    tops, lefts = np.cumsum(heights), np.cumsum(widths)
    return Entries.joined(result.shape, [x.moved((tops[i], lefts[j]), result.shape) for (i, j), x in given.items()])


RULES["hstack"] = lambda result, blocks, *_, **__: _blocks(result, [blocks])
RULES["vstack"] = lambda result, blocks, *_, **__: _blocks(result, [[block] for block in blocks])


@_rule("block_diag")
def _block_diag(result: Any, mats: Any, *_: Any, **__: Any) -> Entries:
    blocks = [entries_of(block).with_axes(2) for block in mats]
    corners = np.cumsum([(0, 0), *(block.shape for block in blocks)], axis=0)
    return Entries.joined(result.shape, [x.moved(tuple(corner), result.shape) for x, corner in zip(blocks, corners)])


@_rule("kron")
def _kron(result: Any, A: Any, B: Any, format: Any = None) -> Entries:
    return entries_of(A).kron(entries_of(B))


def identity(length: int) -> Entries:
    return Entries((length, length), [np.arange(length)] * 2, np.ones(length, bool))


@_rule("kronsum")
def _kronsum(result: Any, A: Any, B: Any, format: Any = None) -> Entries:
    a, b = entries_of(A), entries_of(B)
    return Entries.joined(result.shape, [identity(b.shape[0]).kron(a), b.kron(identity(a.shape[0]))])


# Rearranging


@_rule("transpose", "T", "permute_dims")
def _transposed(result: Any, A: Contents, axes: Any = None, copy: bool = False) -> Entries:
    return A.entries.transposed(axes)


@_rule("mT", "swapaxes", "matrix_transpose")
def _swapped(result: Any, A: Contents, axis1: int = -1, axis2: int = -2) -> Entries:
    axes = list(range(result.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return A.entries.transposed(axes)


@_rule("getH", "H")
def _adjoint(result: Any, matrix: Contents) -> Entries:
    return _mapped(np.conjugate, matrix.entries.transposed())


@_rule("reshape")
def _reshaped(result: Any, matrix: Contents, *_: Any, order: str = "C", **__: Any) -> Entries:
    return matrix.entries.transposed().reshaped(result.shape[::-1]).transposed() if order == "F" else matrix.entries


@_rule("set_shape", table=CHANGES)
def _set_shape(matrix: Contents, shape: Any) -> None:
    matrix.entries = matrix.entries.reshaped(matrix.shell.shape)


@_rule("resize", table=CHANGES)
def _resize(matrix: Contents, *_: Any) -> None:
    old, shape = matrix.entries, matrix.shell.shape
    if len(shape) != len(old.shape):
        raise refusals.no_rule("Resizing a sparse array to another number of axes")
    kept = old.chosen(np.all([index < length for index, length in zip(old.coordinates, shape)], axis=0))
    matrix.entries = Entries(shape, kept.coordinates, kept.values)


def _triangle(is_inside: Callable[[Any, Any], Any], result: Any, A: Any, k: int = 0, format: Any = None) -> Entries:
    entries = entries_of(A).with_axes(2)
    return entries.chosen(is_inside(entries.coordinates[1] - entries.coordinates[0], k))


RULES["tril"], RULES["triu"] = partial(_triangle, operator.le), partial(_triangle, operator.ge)


@_rule("diagonal")
def _diagonal(result: Any, matrix: Contents, k: int = 0) -> Any:
    return matrix.diagonal(k)


@_rule("trace")
def _trace(result: Any, matrix: Contents, offset: int = 0) -> Any:
    return matrix.diagonal(offset).sum()


# Indexing


def _plain_key(key: Any) -> Any:
    return contents.mapped(lambda x: x.plain if isinstance(x, Contents) else contents.plain(x), key)


def _crossing(key: Any, shape: tuple[int, ...]) -> list[np.ndarray] | None:
    """The rows and the columns of a key that selects all their crossings, and none twice."""
    pair: Any = key if type(key) is tuple and len(key) == 2 else (key, slice(None))
    ranks = ["slice" if type(x) is slice else isinstance(x, np.ndarray | list) and np.ndim(x) for x in pair]
    if ranks == [2, 2] and np.shape(pair[0])[1] == 1 == np.shape(pair[1])[0]:  # as np.ix_ gives
        pair = map(np.ravel, pair)
    elif ranks not in (["slice", "slice"], ["slice", 1], [1, "slice"]):
        return None
    lines = [np.arange(length)[index] for index, length in zip(pair, shape)]
    return lines if all(np.bincount(each, minlength=1).max() <= 1 for each in lines) else None


@_rule("getitem")
def _selected(result: Any, matrix: Contents, key: Any) -> Entries:
    key = _plain_key(key)
    # For a large part, such as the free unknowns of a model, one pass over the entries costs less than making slots.
    is_large = matrix.shell.ndim == 2 and 8 * math.prod(result.shape) > math.prod(matrix.shell.shape)
    if is_large and (lines := _crossing(key, matrix.shell.shape)):
        return matrix.entries.part(lines)
    return matrix.slots.select(key)


def _line(axis: int, result: Any, matrix: Contents, index: int) -> Entries:
    entries = matrix.entries.with_axes(2)
    line = entries.chosen(entries.coordinates[axis] == index % entries.shape[axis])
    return Entries([entries.shape[1 - axis]], [line.coordinates[1 - axis]], line.values)


RULES["getrow"], RULES["getcol"] = partial(_line, 0), partial(_line, 1)


def _stored_as(matrix: Contents, new: Any) -> Any:
    dtype = matrix.shell.dtype
    if isinstance(new, Contents):
        return _mapped(lambda values: values.astype(dtype), new.entries)
    return dense(new).astype(dtype)


@_rule("setitem", table=CHANGES)
def _store(matrix: Contents, key: Any, new: Any) -> None:
    new = _stored_as(matrix, new)
    matrix.slots_to_change().store(_plain_key(key), new)


@_rule("setdiag", table=CHANGES)
def _store_diagonal(matrix: Contents, values: Any, k: int = 0) -> None:
    matrix.slots_to_change().store_diagonal(_stored_as(matrix, values), k)


@_rule("get")
def _get(result: Any, matrix: Contents, key: Any, default: Any = 0.0) -> Any:
    element = matrix.slots.element(key)
    is_element = key in matrix.shell or not (isinstance(default, Array) or default)
    return as_array(element if is_element else default)


@_rule("find")
def _find(result: Any, A: Any) -> tuple[Any, ...]:
    return *result[:2], entries_of(A).with_axes(2).as_listed(result[:2], result[2])[0].copy()


@_rule("values")
def _values(result: Any, matrix: Contents) -> list[Any]:
    listed = matrix.shell.tocoo()
    return list(matrix.entries.as_listed(listed.coords, listed.data)[0])


RULES["items"] = lambda result, matrix: list(zip(matrix.shell.keys(), _values(result, matrix)))


# Arithmetic


def _elementwise(function: Any, result: Any, matrix: Contents, *others: Any, **keywords: Any) -> Entries:
    return _mapped(lambda values: function(values, *others, *keywords.values()), matrix.entries.summed())


def _linear(function: Any, result: Any, matrix: Contents, *_: Any, **__: Any) -> Entries:
    return _mapped(function, matrix.entries)


RULES |= {name: partial(_elementwise, getattr(np, name)) for name in _UFUNCS}
RULES |= {name: partial(_linear, getattr(np, name)) for name in ("real", "imag", "conj", "conjugate")}
RULES["neg"] = partial(_linear, np.negative)


def _stored_and_dropped(matrix: Contents) -> tuple[Entries, Entries]:
    """For an operation that does not keep 0 at 0, and that SciPy does to the elements that it stores."""
    return matrix.entries.split(matrix.plain.tocoo().coords)


@_rule("power")
def _power(result: Any, matrix: Contents, n: Any, dtype: Any = None) -> Entries:
    def raised(entries: Entries) -> Entries:
        return entries.with_values(entries.values.astype(result.dtype) ** n)

    if np.real(contents.plain(n)) > 0:
        return raised(matrix.entries.summed())
    stored, dropped = _stored_and_dropped(matrix)
    return Entries.joined(result.shape, [raised(stored), dropped.scaled(np.nan)])


@_rule("pow")
def _pow(result: Any, matrix: Contents, n: Any) -> Entries:
    if isinstance(matrix.shell, scipy.sparse.sparray):
        return _power(result, matrix, n)
    return reduce(Entries.product, [matrix.entries] * int(n), identity(result.shape[0]))


def _sum(sign: Any, result: Any, left: Any, right: Any) -> Any:
    if not scipy.sparse.issparse(result) or not (isinstance(left, Contents) and isinstance(right, Contents)):
        if not (_is_scalar(left) or _is_scalar(right)):
            return dense(left) + sign(dense(right))
        if contents.is_traced([left, right]):  # SciPy allows it only where it is 0
            raise refusals.no_rule("Adding a scalar to a sparse matrix")
        return left.entries if _is_scalar(right) else _mapped(sign, right.entries)
    total = Entries.joined(result.shape, [left.entries, _mapped(sign, right.entries)])
    # Otherwise a loop that adds to a matrix would make its list ever longer.
    return total.summed() if len(total) > 4 * result.nnz else total


RULES["add"], RULES["sub"] = partial(_sum, lambda x: x), partial(_sum, lambda x: -1 * x)


def _sampled(thing: Any, entries: Entries) -> Any:
    """A dense operand's elements, at the positions of entries whose shape it broadcasts to."""
    if _is_scalar(thing):
        return thing
    array = as_array(dense(thing))
    shape = (1,) * (len(entries.shape) - array.ndim) + array.shape
    return taken(array.reshape(-1), flat(tuple(i % length for i, length in zip(entries.coordinates, shape)), shape))


def _combined(function: np.ufunc, matrix: Contents, other: Any) -> Entries:
    """A product or a quotient, element by element, with a dense operand."""
    values = contents.plain(dense(other))
    shape = np.broadcast_shapes(matrix.shell.shape, np.shape(values))

    def combined(entries: Entries) -> Entries:
        return entries.with_values(function(entries.values, _sampled(other, entries)))

    with np.errstate(all="ignore"):
        if not function(0, values).any():
            return combined(matrix.entries.broadcast(shape))
    stored, dropped = (part.broadcast(shape) for part in _stored_and_dropped(matrix))
    return Entries.joined(shape, [combined(stored), dropped.scaled(function(1, _sampled(other, dropped)))])


@_rule("multiply")
def _multiplied(result: Any, matrix: Any, other: Any) -> Entries:
    is_larger = isinstance(other, Contents) and other.shell.shape == result.shape
    if is_larger or not isinstance(matrix, Contents):
        matrix, other = other, matrix
    if isinstance(other, Contents):
        shape = np.broadcast_shapes(matrix.entries.shape, other.entries.shape)
        return matrix.entries.broadcast(shape).multiplied(other.entries)
    return _combined(np.multiply, matrix, other)


@_rule("truediv")
def _divided(result: Any, matrix: Contents, other: Any) -> Any:
    if not isinstance(other, Contents):
        return _combined(np.divide, matrix, other)
    # The result is dense in SciPy too, and is not finite wherever the divisor is 0.
    is_finite = np.isfinite(result := np.asarray(result))
    return np.where(is_finite, dense(matrix) / np.where(is_finite, dense(other), 1), result)


def _chosen(function: np.ufunc, result: Any, matrix: Contents, other: Any) -> Any:
    if isinstance(other, Contents):
        union = Entries.joined(result.shape, [matrix.entries, other.entries]).summed()
        return union.with_values(function(matrix.entries.at(union.coordinates), other.entries.at(union.coordinates)))
    if _is_scalar(other) and not function(0, contents.plain(other)) and (not contents.is_traced(other) or other):
        return _elementwise(function, result, matrix, other)
    return function(dense(matrix), dense(other))


RULES["maximum"], RULES["minimum"] = partial(_chosen, np.maximum), partial(_chosen, np.minimum)


@_rule("matmul")
def _product(result: Any, left: Any, right: Any) -> Any:
    a: Any
    a, b = (x.entries if isinstance(x, Contents) else as_array(dense(x)) for x in (left, right))
    if len(a.shape) > 2 or len(b.shape) > 2:
        raise refusals.no_rule("A product of sparse arrays with more than two axes")
    a = a.with_axes(2) if isinstance(a, Entries) else a
    if not isinstance(b, Entries):
        return a.times(b)
    b = b if len(b.shape) == 2 else b.reshaped((*b.shape, 1))
    return a.product(b) if isinstance(a, Entries) else b.transposed().times(a.T).T


@_rule("dot")
def _dot(result: Any, left: Any, right: Any) -> Any:
    return (_multiplied if _is_scalar(left) or _is_scalar(right) else _product)(result, left, right)


@_rule("mul")
def _star(result: Any, left: Any, right: Any) -> Any:
    deciding = left if isinstance(left, Contents) else right
    return (_multiplied if isinstance(deciding.shell, scipy.sparse.sparray) else _dot)(result, left, right)


# Reductions


def _axes(matrix: Contents, axis: Any) -> tuple[int, ...]:
    count = matrix.shell.ndim
    return tuple(range(count)) if axis is None else normalize_axis_tuple(axis, count)


@_rule("sum")
def _total(result: Any, matrix: Contents, axis: Any = None, *_: Any, **__: Any) -> Any:
    return totals(matrix.entries.values, *matrix.entries.lanes(_axes(matrix, axis)))


@_rule("mean")
def _mean(result: Any, matrix: Contents, axis: Any = None, *_: Any, **__: Any) -> Any:
    return _total(result, matrix, axis) / math.prod(matrix.shell.shape[each] for each in _axes(matrix, axis))


@_rule("max", "min", "nanmax", "nanmin")
def _extreme(result: Any, matrix: Contents, axis: Any = None, *_: Any, **__: Any) -> Any:
    """The entries that attain it share the derivative equally."""
    entries = matrix.entries.summed()
    lanes, count = entries.lanes(_axes(matrix, axis))
    extremes = np.reshape(result.toarray() if scipy.sparse.issparse(result) else result, -1)
    listed = matrix.plain.tocoo()
    values = contents.plain(Entries(listed.shape, listed.coords, listed.data).at(entries.coordinates))
    # Duplicates may have been added up in another order.
    attains = np.isclose(values, extremes[lanes], rtol=4 * np.finfo(values.dtype).eps, atol=0, equal_nan=True)
    ties = np.bincount(lanes[attains], minlength=count)
    return totals(entries.chosen(attains).values, lanes[attains], count) / np.maximum(ties, 1)
