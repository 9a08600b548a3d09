"""The builtins, `math`'s functions and NumPy's that a region can hold. Each takes the context and abstract values."""

from __future__ import annotations

import cmath
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from types import UnionType
from typing import Any, TypeVar

import numpy as np

from undertow.frontend.loops import arrays, control, indexing, scalars, sequences
from undertow.frontend.loops.arrays import Indices
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.inputs import IN_REGIONS, dense_strides
from undertow.frontend.loops.values import (
    NONE,
    Formula,
    Items,
    Known,
    NotTaken,
    Roster,
    Scalar,
    Shape,
    Tensor,
    Value,
    described,
)
from undertow.ir import DType, Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import BOOL, COMPLEX, FLOAT, INT, Slot, constant_in

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Value]] = {range: sequences.of_range, len: sequences.length, **sequences.COMBINERS}


def translates(*functions: Any) -> Callable[[F], F]:
    def enter(translation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, translation))
        return translation

    return enter


def number(value: Value) -> Scalar:
    if not isinstance(value, Scalar):
        raise NotTaken(f"{described(value)} in place of a number")
    return value


def operand(t: Context, value: Value) -> Any:
    return arrays.operand(t, sequences.opened(t, value))


def array(t: Context, value: Value) -> Tensor | Formula:
    found = operand(t, value)
    if isinstance(found, Scalar):
        raise NotTaken("an array without axes")
    return found


def truth(t: Context, value: Value) -> Var:
    if isinstance(value, Known) and (value.thing is None or type(value.thing) is str):
        return t.flag(bool(value.thing))
    if isinstance(value, Items | Roster) or t.type_of(value) in (list, tuple):
        return t.build.cast(sequences.length(t, value).var, BOOL)
    return scalars.truth(t, number(value))


def operated(t: Context, function: Any, *operands: Value) -> Value:
    """A function of `operator`."""
    if all(isinstance(x, Scalar) for x in operands) and function in scalars.UFUNCS:
        return scalars.by_ufunc(t, scalars.UFUNCS[function], operands, is_operator=True)  # type: ignore[arg-type]
    if all(isinstance(x, Known) for x in operands) and function in (operator.eq, operator.ne):
        return scalars.literal(t, bool(function(*(t.known(x, "an operand") for x in operands))))
    if function is operator.or_ and all(isinstance(getattr(x, "thing", None), type | UnionType) for x in operands):
        return Known(function(*(t.known(x, "a class") for x in operands)))
    if function is operator.add and all(isinstance(x, Items) and x.kind is tuple for x in operands):
        return Items(operands[0].items + operands[1].items)  # type: ignore[union-attr]
    if not any(arrays.is_array(x) for x in operands):
        raise NotTaken(f"arithmetic on {' and '.join(map(described, operands))}")
    given = [sequences.opened(t, x) for x in operands]
    return (
        arrays.product(t, *given)
        if function is operator.matmul
        else arrays.by_ufunc(t, scalars.UFUNCS[function], given)
    )


def updated(t: Context, target: Value, result: Any) -> Value:
    """Store the result of a ufunc, as `out=` does."""
    arrays.check_writable(target)
    assert isinstance(target, Tensor)
    if not np.can_cast(result.dtype, target.dtype, "same_kind") or len(arrays.shape_of(result)) > len(target.shape):
        raise NotTaken("a result that does not fit the array that it is stored in")
    arrays.assign(t, target, result)
    return target


def call_ufunc(ufunc: np.ufunc, t: Context, *given: Value, out: Value = NONE) -> Value:
    if len(given) == ufunc.nin + 1:
        *given, out = given  # type: ignore[assignment]
    if len(given) != ufunc.nin:
        raise NotTaken(f"{ufunc.__name__} of {len(given)} arguments")
    operands = [sequences.opened(t, x) for x in given]
    result = arrays.product(t, *operands) if ufunc is np.matmul else arrays.by_ufunc(t, ufunc, operands)
    return result if indexing.is_none(out) else updated(t, out, result)


# Python's own

_function: Any
FUNCTIONS[abs] = lambda t, x: operated(t, operator.abs, x)
FUNCTIONS[pow] = lambda t, base, exp: operated(t, operator.pow, base, exp)
FUNCTIONS[divmod] = lambda t, x, y: Items((operated(t, operator.floordiv, x, y), operated(t, operator.mod, x, y)))
FUNCTIONS[bool] = lambda t, x: t.element(truth(t, x), is_numpy=False)
FUNCTIONS[int] = lambda t, x: scalars.whole(t, number(x))
FUNCTIONS[np.int64] = lambda t, x: replace(scalars.whole(t, number(x)), is_numpy=t.flag(True))
for _function, _rounding in (round, e.rint), (math.floor, e.floor), (math.ceil, e.ceil), (math.trunc, e.trunc):
    FUNCTIONS[_function] = partial(lambda rounding, t, x: scalars.whole(t, number(x), rounding), _rounding)
for _function in np.float64, np.float32:
    FUNCTIONS[_function] = partial(lambda kind, t, x: t.element(t.build.cast(number(x).var, np.dtype(kind))), _function)


@translates(float)
def as_float(t: Context, x: Value) -> Scalar:
    if isinstance(x, Known) and x.thing in ("inf", "-inf", "nan"):
        return scalars.literal(t, float(x.thing))
    return t.element(t.build.cast(number(x).var, FLOAT), is_numpy=False)


@translates(tuple)
def as_tuple(t: Context, sequence: Value) -> Items:
    found = sequences.as_items(t, sequence) or sequences.listed(t, tuple, sequence)
    if not isinstance(found, Items):
        raise NotTaken("a tuple of any length")
    return Items(found.items)


def extreme_of_two(t: Context, function: Any, best: Value, other: Value) -> Value:
    """One step of `min` or `max`, which keep the first of equals."""
    beats = operated(t, operator.lt if function is min else operator.gt, number(other), number(best))
    return control.chosen(t, truth(t, beats), lambda: other, lambda: best)


def _of_math(ufunc: np.ufunc, t: Context, *given: Value) -> Value:
    if len(given) != ufunc.nin:
        raise NotTaken(f"math's {ufunc.__name__} of {len(given)} arguments")
    result = scalars.by_ufunc(t, ufunc, [as_float(t, x) for x in given])
    if result.dtype == FLOAT and ufunc not in (np.fabs, np.copysign):
        scalars.check_finite(t, result.var, t.flag(False), "a function of math's is outside its domain")
    return replace(result, is_numpy=t.flag(False))


_SAME_NAMES = "exp expm1 log log1p log2 log10 sqrt cbrt sin cos tan sinh cosh tanh hypot fabs copysign fmod isnan isinf"
for _name in (*_SAME_NAMES.split(), "isfinite", "exp2", "degrees", "radians"):
    FUNCTIONS[getattr(math, _name)] = partial(_of_math, getattr(np, _name))
for _name in "sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh":
    FUNCTIONS[getattr(math, f"a{_name}")] = partial(_of_math, getattr(np, f"arc{_name}"))
FUNCTIONS[math.pow] = partial(_of_math, np.power)


def _special(name: str, t: Context, x: Value) -> Value:
    import scipy.special  # it is slow to import, and few programs need it

    return _of_math(getattr(scipy.special, name), t, x)


for _function, _name in (math.erf, "erf"), (math.erfc, "erfc"), (math.lgamma, "gammaln"):
    FUNCTIONS[_function] = partial(_special, _name)


# Complex numbers


@translates(complex)
def as_complex(t: Context, real: Value, imag: Value | None = None) -> Scalar:
    if imag is None:
        return t.element(t.build.cast(number(real).var, COMPLEX), is_numpy=False)
    return t.element(t.build.apply(e.make_complex, as_float(t, real).var, as_float(t, imag).var), is_numpy=False)


def _of_cmath(ufunc: np.ufunc, t: Context, z: Value) -> Value:
    return replace(scalars.by_ufunc(t, ufunc, [as_complex(t, z)]), is_numpy=t.flag(False))


@translates(np.angle)
def angle(t: Context, z: Value) -> Value:
    given = arrays.stored(t, operand(t, z))
    return arrays.by_ufunc(t, np.arctan2, [arrays.part_of(t, given, position) for position in (1, 0)])


def _conjugate(t: Context, z: Value) -> Value:
    found = arrays.by_ufunc(t, np.conjugate, [z]) if operand(t, z).dtype == COMPLEX else z
    return replace(found, is_numpy=number(z).is_numpy) if isinstance(found, Scalar) else found


for _name in "exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh":
    FUNCTIONS[getattr(cmath, _name)] = partial(_of_cmath, getattr(np, _name))
FUNCTIONS[cmath.phase] = lambda t, z: as_float(t, angle(t, as_complex(t, z)))
FUNCTIONS[np.complex128] = lambda t, z: t.element(as_complex(t, z).var)
FUNCTIONS[np.real] = lambda t, val: arrays.part_of(t, operand(t, val), 0)
FUNCTIONS[np.imag] = lambda t, val: arrays.part_of(t, operand(t, val), 1)


# Making arrays


def _dtype(t: Context, given: Value, default: DType) -> DType:
    dtype = default if indexing.is_none(given) else np.dtype(t.known(given, "a dtype"))
    if IN_REGIONS.get(dtype) != dtype:
        raise NotTaken(f"an array of {dtype}")
    return dtype


def _own_dtype(t: Context, value: Any) -> DType:
    if t.inputs.narrow and value.dtype == INT:
        raise NotTaken("a new array of integers that may have 32 bits")
    return value.dtype


def shape_in(t: Context, given: Value) -> Shape:
    found = sequences.as_items(t, given)
    lengths = [
        scalars.bounded(t, scalars.index_in(t, x, "a length"), 40).var for x in (found.items if found else [given])
    ]
    for length in lengths:
        t.build.check(t.build.apply(e.greater_equal, length, 0), "a length is negative")
    if not lengths:
        raise NotTaken("an array without axes")
    return tuple(lengths)


def _filled(t: Context, shape: Shape, dtype: DType, fill: Scalar, is_in_c_order: bool = True) -> Tensor:
    var = scalars.as_dtype(t, fill, dtype)
    return arrays.made(t, shape, dtype, lambda _: var, is_in_c_order)


@translates(np.result_type)
def result_type(t: Context, *given: Value) -> Known:
    operands = [operand(t, x) for x in given]
    arrays.common_dtype(t, operands)
    if (dtype := scalars.common_dtype(scalars.kinds_of(operands))) == INT and t.inputs.narrow:
        raise NotTaken("the dtype of integers that may have 32 bits")
    return Known(dtype)


@translates(np.full)
def full(t: Context, shape: Value, fill_value: Value, dtype: Value = NONE) -> Tensor:
    own = arrays.common_dtype(t, [number(fill_value)]) if indexing.is_none(dtype) else FLOAT
    return _filled(t, shape_in(t, shape), _dtype(t, dtype, own), number(fill_value))


@translates(np.full_like)
def full_like(t: Context, a: Value, fill_value: Value, dtype: Value = NONE) -> Tensor:
    like = array(t, a)
    return _filled(t, like.shape, _dtype(t, dtype, like.dtype), number(fill_value), like.is_in_c_order)


def _uniform(fill: float, t: Context, shape: Value, dtype: Value = NONE) -> Tensor:
    return full(t, shape, scalars.literal(t, fill), dtype)


def _uniform_like(fill: float, t: Context, a: Value, dtype: Value = NONE) -> Tensor:
    return full_like(t, a, scalars.literal(t, fill), dtype)


for _name, _number in ("zeros", 0.0), ("empty", 0.0), ("ones", 1.0):
    FUNCTIONS[getattr(np, _name)] = partial(_uniform, _number)
    FUNCTIONS[getattr(np, f"{_name}_like")] = partial(_uniform_like, _number)


@translates(np.eye, np.identity)
def eye(t: Context, n: Value, *, dtype: Value = NONE) -> Tensor:
    return arrays.made(t, shape_in(t, n) * 2, _dtype(t, dtype, FLOAT), lambda at: t.build.apply(e.equal, *at))


@translates(np.arange)
def arange(t: Context, *bounds: Value) -> Formula:
    each = sequences.of_range(t, *bounds)
    return arrays.formula(t, INT, (each.count,), lambda at: number(each.at(at[0])).var, [])


@translates(np.array, np.copy)
def new_array(t: Context, object: Value, dtype: Value = NONE) -> Tensor:
    given = array(t, object)
    wanted = _dtype(t, dtype, given.dtype)
    is_new = isinstance(object, Items) and isinstance(given, Tensor) and wanted == given.dtype
    return given if is_new else arrays.copied(t, given, wanted)  # type: ignore[return-value]


@translates(np.asarray, np.asanyarray)
def as_array(t: Context, a: Value, dtype: Value = NONE) -> Value:
    if isinstance(a, Scalar):  # which is an array without axes, and behaves as this does until it is written to
        return t.element(scalars.as_dtype(t, a, _dtype(t, dtype, arrays.common_dtype(t, [a]))))
    return a if arrays.is_array(a) and _dtype(t, dtype, a.dtype) == a.dtype else new_array(t, a, dtype)  # type: ignore[union-attr]


@translates(np.stack)
def stack(t: Context, given: Value, axis: Value | None = None) -> Tensor:
    whole = new_array(t, given)
    (along,) = _axes(t, t.integer(0) if axis is None else axis, rank := len(whole.shape))
    order = [*range(1, along + 1), 0, *range(along + 1, rank)]
    return replace(arrays.copied(t, arrays.transposed(t, whole, order)), is_in_c_order=rank < 3) if along else whole


@translates(np.concatenate)
def concatenate(t: Context, given: Value, axis: Value | None = None) -> Tensor:
    parts = [array(t, x) for x in as_tuple(t, given).items]
    if len({len(x.shape) for x in parts}) != 1:
        raise NotTaken("joining arrays of different ranks")
    (along,) = _axes(t, t.integer(0) if axis is None else axis, len(parts[0].shape))
    lengths = [list(each) for each in zip(*(x.shape for x in parts))]
    join = [
        partial(t.build.apply, e.add) if n == along else partial(arrays.same_length, t) for n in range(len(lengths))
    ]
    whole = arrays.allocate(
        t, tuple(map(reduce, join, lengths)), arrays.common_dtype(t, parts), all(x.is_in_c_order for x in parts)
    )
    start = t.build.constant(0)
    for part in parts:

        def fill(at: Indices, part: Any = part, start: Var = start) -> None:
            moved = [t.build.apply(e.add, i, start) if n == along else i for n, i in enumerate(at)]
            arrays.put(t, whole, moved, t.build.cast(arrays.element(t, part, at), whole.dtype))

        arrays.for_each(t, part.shape, fill)
        start = t.build.apply(e.add, start, part.shape[along])
    return whole


@translates(np.diag)
def diag(t: Context, v: Value) -> Tensor:
    given, build = arrays.stored(t, array(t, v)), t.build
    if len(given.shape) == 2:
        length, stride = build.apply(e.minimum, *given.shape), build.apply(e.add, *given.strides)
        return replace(given, shape=(length,), strides=(stride,), is_writable=False)
    if len(given.shape) != 1:
        raise NotTaken("diag of more than two axes")
    square = _filled(t, given.shape * 2, given.dtype, t.integer(0))
    arrays.assign(t, replace(diag(t, square), is_writable=True), given)
    return square


@translates(np.nonzero)
def nonzero(t: Context, a: Value) -> Value:
    return Items(tuple(indexing.nonzero(t, array(t, a))))


@translates(np.where)
def where(t: Context, condition: Value, x: Value | None = None, y: Value | None = None) -> Value:
    if x is None or y is None:
        return nonzero(t, condition) if x is y else number(NONE)
    test, *choices = (operand(t, each) for each in (condition, x, y))
    dtype = scalars.common_dtype(scalars.kinds_of(choices))
    arrays.common_dtype(t, choices)

    def choose(elements: Sequence[Var]) -> Var:
        return t.build.apply(e.where, *map(t.build.cast, elements, (BOOL, dtype, dtype)))

    if all(isinstance(each, Scalar) for each in (test, *choices)):
        return t.element(choose([each.var for each in (test, *choices)]))
    return arrays.mapped(t, dtype, [test, *choices], choose)


# Shapes

for _name in "ndim", "shape", "size":
    FUNCTIONS[getattr(np, _name)] = partial(lambda name, t, a: attribute(t, operand(t, a), name) or NONE, _name)


def _axes(t: Context, given: Value, rank: int) -> list[int]:
    found = sequences.as_items(t, given)
    axes = [t.known(x, "an axis") for x in (found.items if found else [given])]
    if not all(type(x) is int and -rank <= x < rank for x in axes) or len({x % rank for x in axes}) < len(axes):
        raise NotTaken("an axis that the array does not have")
    return [x % rank for x in axes]


@translates(np.transpose)
def transpose(t: Context, a: Value, *axes: Value) -> Tensor:
    rank = len((given := array(t, a)).shape)
    order = _axes(t, axes[0] if len(axes) == 1 else Items(axes), rank) if axes else list(range(rank))[::-1]
    if len(order) != rank:
        raise NotTaken("a transpose of some axes")
    return arrays.transposed(t, given, order)


@translates(np.reshape)
def reshape(t: Context, a: Value, *shape: Value) -> Tensor:
    """Only where NumPy gives a view too, as it does of an array that is dense."""
    given, build = arrays.stored(t, array(t, a)), t.build
    found = sequences.as_items(t, shape[0]) if len(shape) == 1 else None
    lengths = [
        scalars.bounded(t, scalars.index_in(t, x, "a length"), 20).var for x in (found.items if found else shape)
    ]
    size, free = arrays.size_of(t, given.shape), [n for n, x in enumerate(lengths) if constant_in(x) == -1]
    if not given.is_in_c_order or not 0 < len(lengths) < 4 or len(free) > 1:
        raise NotTaken("this reshape")
    for position in free:
        others = arrays.size_of(t, (*lengths[:position], *lengths[position + 1 :]))
        build.check(build.apply(e.greater, others, 0), "a length cannot be inferred")
        lengths[position] = build.apply(e.floor_divide, size, others)
    for length in lengths:
        build.check(build.apply(e.greater_equal, length, 0), "a length is negative")
    arrays.same_length(t, size, arrays.size_of(t, tuple(lengths)))
    step = given.strides[-1] if len(given.shape) == 1 else build.constant(1)
    for length, stride, dense in zip(given.shape, given.strides, dense_strides(build, given.shape)):
        is_dense = build.apply(e.equal, stride, build.apply(e.multiply, dense, step))
        build.check(
            build.apply(e.bitwise_or, is_dense, build.apply(e.less, length, 2)), "an array with gaps is reshaped"
        )
    strides = tuple(build.apply(e.multiply, x, step) for x in dense_strides(build, tuple(lengths)))
    return replace(given, shape=tuple(lengths), strides=strides)


@translates(np.ravel)
def ravel(t: Context, a: Value) -> Tensor:
    """It is a copy in NumPy if there are gaps, so it may not be written to."""
    return replace(reshape(t, a, t.integer(-1)), is_writable=False)


# Reductions


def _reduction(fold: Callable[..., Var], t: Context, a: Value, axis: Value = NONE, *, keepdims: Value = NONE) -> Value:
    """`fold` takes the context, the shape to go through, the dtype and what gives an element."""
    given = operand(t, a)
    if isinstance(given, Scalar):
        given = arrays.formula(t, arrays.common_dtype(t, [given]), (t.build.constant(1),), lambda _, x=given: x.var, [])  # type: ignore[misc]
        axis = keepdims = NONE
    rank, is_kept = len(given.shape), t.known(keepdims, "keepdims")
    axes = list(range(rank)) if indexing.is_none(axis) else sorted(_axes(t, axis, rank))
    others = [n for n in range(rank) if n not in axes]

    def folded(outer: Indices) -> Var:
        def term(inner: Indices) -> Var:
            indices = dict(zip([*others, *axes], [*([outer[n] for n in others] if is_kept else outer), *inner]))
            return arrays.element(t, given, [indices[n] for n in range(rank)])

        return fold(t, tuple(given.shape[n] for n in axes), given.dtype, term)

    shape = tuple(t.build.constant(1) if n in axes else given.shape[n] for n in (range(rank) if is_kept else others))
    if not shape:
        return t.element(folded(()))
    with t.build.block():
        dtype = folded([t.build.constant(0)] * len(shape)).dtype
    return arrays.made(t, shape, dtype, folded, given.is_in_c_order or len(others) < 2)


Term = Callable[[Indices], Var]


def _sum(t: Context, shape: Shape, dtype: DType, term: Term) -> Var:
    return arrays.summed(t, shape, INT if dtype == BOOL else dtype, term)


def _count(t: Context, shape: Shape) -> Var:
    t.build.check(t.build.apply(e.greater, count := arrays.size_of(t, shape), 0), "an array is empty")
    return count


def _mean(t: Context, shape: Shape, dtype: DType, term: Term) -> Var:
    wide = COMPLEX if dtype == COMPLEX else FLOAT
    mean = t.build.apply(e.divide, arrays.summed(t, shape, wide, term), t.build.cast(_count(t, shape), wide))
    return t.build.cast(mean, dtype if dtype.kind == "f" else wide)


def _by(primitive: Any, start: int, target: DType | None, t: Context, shape: Shape, dtype: DType, term: Term) -> Var:
    own = target or (INT if dtype == BOOL else dtype)
    return arrays.folded(
        t, shape, t.build.constant(start, own), lambda x, at: t.build.apply(primitive, x, t.build.cast(term(at), own))
    )


def _best(beats: Any, gives_place: bool, t: Context, shape: Shape, dtype: DType, term: Term) -> Var:
    """A NaN is left to the recorder, and so is a tie among which it would share a gradient."""
    build, best, place, is_tied = t.build, Slot(dtype), Slot(INT), Slot(BOOL)
    _count(t, shape)
    build.put(best, term([build.constant(0)] * len(shape)))
    build.put(place, 0)
    build.put(is_tied, False)

    def step(at: Indices) -> None:
        x, old = term(at), build.get(best)
        position = reduce(
            partial(build.apply, e.add), map(partial(build.apply, e.multiply), at, dense_strides(build, shape))
        )
        build.check(build.apply(e.equal, x, x), "an array has a NaN")
        with build.when(build.apply(e.bitwise_and, build.apply(e.equal, x, old), build.apply(e.greater, position, 0))):
            build.put(is_tied, True)
        with build.when(build.apply(beats, x, old)):
            build.put(best, x)
            build.put(place, position)
            build.put(is_tied, False)

    arrays.for_each(t, shape, step)
    result = build.get(place if gives_place else best)
    build.check(build.apply(e.invert, build.get(is_tied)), "several elements share an extreme", subject=result)
    return result


for _functions, _fold in (
    ((np.sum,), _sum),
    ((np.mean,), _mean),
    ((np.prod,), partial(_by, e.multiply, 1, None)),
    ((np.any,), partial(_by, e.bitwise_or, 0, BOOL)),
    ((np.all,), partial(_by, e.bitwise_and, 1, BOOL)),
    ((np.max, np.amax), partial(_best, e.greater, False)),
    ((np.min, np.amin), partial(_best, e.less, False)),
    ((np.argmax,), partial(_best, e.greater, True)),
    ((np.argmin,), partial(_best, e.less, True)),
):
    translates(*_functions)(partial(_reduction, _fold))


@translates(np.dot)
def dot(t: Context, a: Value, b: Value) -> Value:
    first, second = operand(t, a), operand(t, b)
    if isinstance(first, Scalar) or isinstance(second, Scalar):
        return arrays.by_ufunc(
            t, np.multiply, [replace(x, is_numpy=t.flag(True)) if isinstance(x, Scalar) else x for x in (first, second)]
        )
    return arrays.product(t, first, second)


@translates(np.einsum)
def einsum(t: Context, subscripts: Value, *given: Value) -> Value:
    text, factors = t.known(subscripts, "the subscripts of einsum"), [arrays.stored(t, array(t, x)) for x in given]
    if type(text) is not str or not re.fullmatch(r"[a-zA-Z,]+(->[a-zA-Z]*)?", text := text.replace(" ", "")):
        raise NotTaken("this form of einsum")
    inputs, arrow, kept = text.partition("->")
    terms, lengths = inputs.split(","), dict[str, Var]()
    kept = kept if arrow else "".join(sorted(x for x in inputs if x != "," and inputs.count(x) == 1))
    dtype, others = np.result_type(*(x.dtype for x in factors)), sorted({*inputs} - {*kept, ","})
    is_view = len(factors) == 1 and not others
    if (
        list(map(len, terms)) != [len(x.shape) for x in factors]
        or len({*kept} & {*inputs}) != len(kept)
        or is_view
        or dtype == BOOL
    ):
        raise NotTaken("this form of einsum")
    for term, factor in zip(terms, factors):
        for letter, length in zip(term, factor.shape):
            lengths[letter] = arrays.same_length(t, lengths.get(letter, length), length)

    def entry(outer: Indices) -> Var:
        def product(inner: Indices) -> Var:
            at = dict(zip([*kept, *others], [*outer, *inner]))
            elements = [arrays.element(t, x, [at[letter] for letter in term]) for term, x in zip(terms, factors)]
            return reduce(partial(t.build.apply, e.multiply), [t.build.cast(x, dtype) for x in elements])

        return arrays.summed(t, tuple(lengths[x] for x in others), dtype, product)

    return arrays.scalar_or_array(t, tuple(lengths[x] for x in kept), dtype, entry, is_in_c_order=False)


# Methods and attributes of arrays


def _fill(t: Context, a: Value, value: Value) -> Value:
    arrays.assign(t, a, number(value))  # type: ignore[arg-type]
    return NONE


def _copy(t: Context, a: Value) -> Value:
    return a if isinstance(a, Scalar) else replace(new_array(t, a), is_in_c_order=True)


def _item(t: Context, a: Value) -> Value:
    x = number(a)
    return replace(
        x, var=t.build.cast(x.var, FLOAT) if x.dtype.kind == "f" else x.var, is_numpy=t.flag(False), pin=None
    )


_BY_FUNCTION = (
    "sum mean prod any all max min argmax argmin dot transpose reshape ravel clip trace cumsum cumprod var std nonzero"
)
METHODS: dict[str, Any] = {name: getattr(np, name) for name in _BY_FUNCTION.split()}
METHODS |= {"astype": np.array, "fill": _fill, "copy": _copy, "item": _item, "conj": _conjugate}
METHODS["conjugate"] = _conjugate
METHODS["flatten"] = lambda t, a: reshape(t, _copy(t, a), t.integer(-1))


def attribute(t: Context, owner: Scalar | Tensor | Formula, name: str) -> Value | None:
    shape = arrays.shape_of(owner)
    if name == "shape":
        return Items(tuple(map(t.integer, shape)))
    if name in ("ndim", "size"):
        return t.integer(len(shape) if name == "ndim" else arrays.size_of(t, shape))
    if name == "dtype" and not (isinstance(owner, Scalar) and scalars.is_doubtful(owner)):
        return Known(_own_dtype(t, owner))
    if name == "T" and shape:
        return transpose(t, owner)
    if name in ("real", "imag"):
        return arrays.part_of(t, owner, name == "imag")
    return owner if name == "T" else None
