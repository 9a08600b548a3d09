"""`einsum`, as a sequence of matrix products."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any, TypeAlias

import numpy as np

from undertow.arrays import lenses
from undertow.arrays.array import Array, apply, as_array, unboxed, viewed
from undertow.arrays.dispatch import implements
from undertow.ir import DType, Var
from undertow.ir.sizes import product
from undertow.numpy.outputs import deliver
from undertow.primitives.elementwise import cast
from undertow.primitives.reductions import reduce_sum
from undertow.primitives.views import reshaped, transposed
from undertow.recording.operations import ordered
from undertow.runtime import orders
from undertow.runtime.orders import Order

# A label for each axis. A letter is its place in `_LETTERS`, and the axes of an ellipsis count back from -1.
Labels: TypeAlias = tuple[int, ...]

_LETTERS = ascii_uppercase + ascii_lowercase
_MAX_OPERANDS = 63  # of NumPy's iterator, beside the result


def _summed(x: Var, labels: Labels, wanted: set[int]) -> tuple[Var, Labels]:
    """`x` without the axes that are not `wanted`, and without those of length 1, which may stand for any length."""
    axes = tuple(axis for axis, label in enumerate(labels) if label not in wanted and x.shape[axis] != 1)
    x = reduce_sum(x, axes=axes) if axes else x
    kept = [axis for axis in range(x.ndim) if x.shape[axis] != 1]
    return reshaped(x, [x.shape[axis] for axis in kept]), tuple(labels[axis] for axis in kept)


def _arranged(x: Var, labels: Sequence[int], *groups: Sequence[int]) -> Var:
    """`x` with one axis for each group of labels. A label that it lacks has length 1."""
    lengths = dict(zip(labels, x.shape))
    x = transposed(x, [labels.index(label) for group in groups for label in group if label in lengths])
    return reshaped(x, [product(lengths.get(label, 1) for label in group) for group in groups])


def _each(labels: Sequence[int]) -> list[list[int]]:
    return [[label] for label in labels]


def _reduce(labels: Labels, result: Labels, dtype: DType, x: Var) -> Var:
    return _arranged(*_summed(cast(x, dtype), labels, set(result)), *_each(result))


def contract(left: Labels, right: Labels, result: Labels, dtype: DType, a: Var, b: Var) -> Var:
    """The op for `einsum` of two operands, neither of which repeats a label."""
    needed = {label for label, dim in zip(right, b.shape) if dim != 1}
    a, left = _summed(cast(a, dtype), left, {*result, *needed})
    b, right = _summed(cast(b, dtype), right, {*result, *left})
    inner = [label for label in left if label not in result]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]
    if not inner:
        return _arranged(a, left, *_each(result)) * _arranged(b, right, *_each(result))
    if not rows and not columns:
        return _reduce(left, result, dtype, a * _arranged(b, right, *_each(left)))
    batch = [label for label in left if label in right and label in result]
    lengths = dict(zip(left + right, a.shape + b.shape))
    matrices = _arranged(a, left, *_each(batch), rows, inner) @ _arranged(b, right, *_each(batch), inner, columns)
    labels = batch + rows + columns
    return _arranged(reshaped(matrices, [lengths[label] for label in labels]), labels, *_each(result))


def _labels(term: str, ndim: int | None, spanned: int = 0) -> Labels:
    """The labels of an operand with `ndim` axes, or of the output, whose ellipsis stands for `spanned` axes."""
    before, ellipsis, after = term.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"einsum: subscripts must be letters and at most one '...', got {term!r}.")
    if ndim is not None:
        spanned = ndim - len(before + after)
    if spanned < 0 or (spanned and not ellipsis):
        what = "the output, which the operands' '...' adds axes to" if ndim is None else f"an operand with {ndim} axes"
        raise ValueError(f"einsum: the subscripts {term!r} do not fit {what}. Give each axis a letter, or use '...'.")
    return (*map(_LETTERS.index, before), *range(-spanned, 0), *map(_LETTERS.index, after))


@lru_cache(maxsize=1024)
def _parsed(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[tuple[Labels, ...], Labels]:
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(shapes):
        raise ValueError(f"einsum: {subscripts!r} has subscripts for {len(terms)} operands, got {len(shapes)}.")
    inputs = tuple(_labels(term, len(shape)) for term, shape in zip(terms, shapes))
    lengths: dict[int, set[int]] = {}
    for labels, shape in zip(inputs, shapes):
        own: dict[int, int] = {}
        for label, dim in zip(labels, shape):
            lengths.setdefault(label, {1}).add(dim)
            if own.setdefault(label, dim) != dim or len(lengths[label]) > 2:
                raise ValueError(
                    f"einsum: in {subscripts!r} on shapes {shapes}, the axes named "
                    f"{_LETTERS[label] if label >= 0 else '...'!r} differ in length. Check the order of the subscripts."
                )
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        return inputs, tuple(sorted(label for label in counts if label < 0 or counts[label] == 1))
    result = _labels(output, None, sum(label < 0 for label in counts))
    if len(set(result)) < len(result) or not set(result) <= set(counts):
        raise ValueError(f"einsum: each output subscript must appear once, and also in an input, got {subscripts!r}.")
    return inputs, result


@lru_cache(maxsize=1024)
def _order(inputs: tuple[Labels, ...], result: Labels, shapes: tuple[tuple[int, ...], ...]) -> list[tuple[int, ...]]:
    """Which operands to take out at each step. Their product joins the end of the list."""
    if len(inputs) == 2:
        return [(0, 1)]
    import opt_einsum

    names = {label: opt_einsum.get_symbol(index) for index, label in enumerate(sorted(set().union(*inputs)))}
    *terms, output = ("".join(names[label] for label in labels) for labels in (*inputs, result))
    return list(opt_einsum.contract_path(f"{','.join(terms)}->{output}", *shapes, shapes=True)[0])


@lru_cache(maxsize=1024)
def _memory_order(result: Labels, *terms: tuple[Labels, tuple[int, ...], Order]) -> Order:
    """NumPy loops over all the labels at once, in the order that suits the operands, and lays its result out so."""
    lengths = {label: n for labels, shape, _ in terms for label, n in zip(labels, shape) if n != 1}
    loops = [*result, *sorted(set(lengths) - set(result))]
    sides = [*(labels for labels, _, _ in terms), result]
    operands: Any = [*(orders.miniature(shape, order) for _, shape, order in terms), None]
    flags: Any = [["readonly"]] * len(terms) + [["readwrite", "allocate"]]
    axes: Any = [[labels.index(label) if label in labels else -1 for label in loops] for labels in sides]
    iterator = np.nditer(operands, ["reduce_ok", "zerosize_ok"], flags, op_axes=axes)
    return orders.of_array(iterator.operands[-1])


def _result_order(terms: list[tuple[Array, Labels]], result: Labels, order: Any, optimize: Any) -> Order:
    order = orders.letter(order, "K")
    if len(result) < 2 or order == "C":
        return orders.C
    if order == "K":
        # With `optimize`, NumPy's order is an accident of the products that it chooses.
        described = [(labels, x.shape, x._value.signature.order) for x, labels in terms]
        return orders.C if optimize or len(terms) > _MAX_OPERANDS else _memory_order(result, *described)
    if order == "A" and not all(x.flags.f_contiguous for x, _ in terms):
        return orders.C
    lengths = {label: n for x, labels in terms for label, n in zip(labels, x.shape) if n != 1}
    return orders.fortran(tuple(lengths.get(label, 1) for label in result))


def _without_repeats(x: Any, labels: Labels) -> tuple[Array, Labels]:
    for second, label in enumerate(labels):
        first = labels.index(label)
        if first < second:
            rest = [axis for axis in range(x.ndim) if axis not in (first, second)]
            diagonal = viewed(x.transpose(first, second, *rest), lenses.writable_diagonal, 0)
            return _without_repeats(diagonal, (*(labels[axis] for axis in rest), label))
    return x, labels


def _spelled(sublist: Any) -> str:
    labels = [label if label is ... else operator.index(label) for label in sublist]
    if not all(label is ... or 0 <= label < len(_LETTERS) for label in labels):
        raise ValueError(f"einsum: subscripts must be in the range [0, {len(_LETTERS)}), got {labels}.")
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


@implements(np.einsum)
def einsum(
    *operands: Any, out: Any = None, dtype: Any = None, order: Any = "K", casting: Any = "safe", optimize: Any = False
) -> Any:
    if isinstance(operands[0], str):
        subscripts, operands = operands[0], operands[1:]
    else:
        subscripts = ",".join(map(_spelled, operands[1::2]))
        if len(operands) % 2:
            subscripts += "->" + _spelled(operands[-1])
        operands = operands[:-1:2]
    arrays = list(map(as_array, operands))
    inputs, result = _parsed(subscripts, tuple(x.shape for x in arrays))
    dtype = np.result_type(*(x.dtype for x in arrays)) if dtype is None else np.dtype(dtype)
    for x in arrays:
        if x.dtype != dtype and not np.can_cast(x.dtype, dtype, casting):
            raise TypeError(f"einsum: cannot cast from {x.dtype} to {dtype} according to the rule {casting!r}.")

    terms = list(map(_without_repeats, arrays, inputs))
    layout = _result_order(terms, result, order, optimize)
    if len(terms) == 1:
        x, labels = terms[0]
        if len(labels) == len(result) and x.dtype == dtype:  # NumPy gives a view
            return deliver("einsum", unboxed(x.transpose([labels.index(label) for label in result])), out)
        return deliver("einsum", apply((ordered, layout, (_reduce, labels, result, dtype)), x), out)
    for step in _order(tuple(labels for _, labels in terms), result, tuple(x.shape for x, _ in terms)):
        chosen = [terms.pop(position) for position in sorted(step, reverse=True)]
        while len(chosen) > 1:
            (a, left), (b, right) = chosen.pop(), chosen.pop()
            later = set(result).union(*(labels for _, labels in terms + chosen))
            kept = tuple(label for label in dict.fromkeys(left + right) if label in later) if terms + chosen else result
            op = ordered, orders.C if terms + chosen else layout, (contract, left, right, kept, dtype)
            chosen.append((apply(op, a, b), kept))
        terms += chosen
    return deliver("einsum", terms[0][0], out)


@implements(np.einsum_path)
def einsum_path(*operands: Any, **keywords: Any) -> Any:
    return np.einsum_path(*(np.broadcast_to(0.0, x.shape) if isinstance(x, Array) else x for x in operands), **keywords)
