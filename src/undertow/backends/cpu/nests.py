"""A loop nest as explicit vector code.

Each expression is computed in the outermost loop in which it is known. The last vector of a loop is masked, so no
lane outside an array is ever read or written; where a point may be computed twice, it overlaps the one before instead.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from undertow.backends.cpu import arithmetic, stopping
from undertow.backends.cpu.assembler import FLOATS, Function, Operand, Val, Variable, kind_of
from undertow.backends.cpu.stopping import Meter
from undertow.backends.cpu.target import Target
from undertow.backends.cpu.vectorising import choose_layout, varying_axes
from undertow.compiler.loops import Access, Buffer, Expr, Nest, Store, identity_of
from undertow.ir import Dim, DType, Primitive
from undertow.ir.sizes import product, symbols_of, terms_of
from undertow.primitives.elementwise import add, multiply

# A float32 sum takes this many terms in each lane and then adds them to a float64 total, so it errs no more than a
# pairwise sum does and costs little more than a plain one.
_STRIP = 16
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def evaluated(dim: Dim, symbols: Callable[[str], Val]) -> Any:
    """A polynomial as a value, or as an int if it is constant."""
    return _total([reduce(_times, map(symbols, names), coefficient) for names, coefficient in terms_of(dim)])


def _times(x: Any, y: Any) -> Any:
    for a, b in (x, y), (y, x):
        if type(a) is int and a in (0, 1):
            return b if a else 0
    return x * y


def _total(terms: list[Any]) -> Any:
    values = [term for term in terms if type(term) is not int]
    constant = sum(term for term in terms if type(term) is int)
    return reduce(operator.add, [*values, constant] if constant else values) if values else constant


def memory_kind(dtype: DType) -> str:
    return "i8" if dtype.kind == "b" else kind_of(dtype)


def _varying_part(offset: Dim) -> Dim:
    return offset - dict(terms_of(offset)).get((), 0)


def call_nest(
    caller: Function,
    nest: Nest,
    address: Callable[[Buffer, Dim], Val],
    symbols: Callable[[str], Val],
    target: Target,
    estimate: Callable[[Dim], int],
    meter: Meter | None,
) -> None:
    """Emit `nest` as a function, and a call to it. Nests that differ only in their buffers share the function."""
    accesses = nest.loads + nest.writes
    # Accesses a constant distance apart share one pointer, which is to the first of them.
    bases = {(a.buffer, _varying_part(a.offset)): a.offset for a in reversed(accesses) if a.buffer}
    dims = [*nest.shape, *(a.offset for a in accesses if not a.buffer)]
    dims += [dim for a in accesses for group in (a.strides, *a.indirect) for dim in group]
    names = list(dict.fromkeys(name for dim in dims for name in symbols_of(dim)))
    arguments = [address(buffer, offset) for (buffer, _), offset in bases.items()] + [symbols(name) for name in names]
    if meter:
        arguments.append(meter.frame)

    f = Function(caller.module, "void", [x.kind for x in arguments]) if nest.shape else caller
    given = f.parameters if nest.shape else arguments
    pointers = dict(zip(bases, zip(given, bases.values())))
    own_meter = Meter(given[-1]) if meter and nest.shape else None
    _NestEmitter(f, nest, pointers, dict(zip(names, given[len(bases) :])), target, estimate, own_meter).emit()
    if nest.shape:
        caller.call(caller.module.internal(f), "void", *arguments)


class _Point(NamedTuple):
    """Where the code being emitted stands.

    Attributes:
        indices: Those of the open loops. Along the vector axis, that of the first lane.
        mask: The lanes that are inside the array, if some may not be.
        values: The expressions computed so far.
    """

    indices: dict[int, Any]
    mask: Val | None
    values: dict[Expr, Val]


class _Accumulator(NamedTuple):
    store: Store
    running: Variable
    wide: Variable | None


class _NestEmitter:
    def __init__(
        self,
        f: Function,
        nest: Nest,
        bases: Mapping[tuple[Any, Dim], tuple[Val, Dim]],
        symbols: Mapping[str, Val],
        target: Target,
        estimate: Callable[[Dim], int],
        meter: Meter | None,
    ) -> None:
        self.meter = meter
        self.f = f
        self.nest = nest
        self.bases = bases
        self.symbols = symbols
        self.hides_masks = target.has("avx512f")
        self.axes = varying_axes(nest)
        self.order, self.axis, self.lanes = choose_layout(nest, self.axes, target, estimate)
        self.reduced = nest.reduced_axes()
        self.accumulators: list[_Accumulator] = []
        read = {access.buffer for access in nest.reads}
        overwrites = any(a.buffer in read or (a.buffer and a.buffer.shares in read) for a in nest.writes)
        self.may_repeat = not overwrites and self.axis not in self.reduced

    def emit(self) -> None:
        self.level(0, _Point({}, None, {}))

    def dim(self, dim: Dim) -> Any:
        return evaluated(dim, self.symbols.__getitem__)

    # Loops

    def level(self, depth: int, point: _Point) -> None:
        """Emit all that is inside `depth` open loops."""
        unopened = sum(1 << axis for axis in self.order[depth:])
        for expr in self.nest.exprs:
            if not self.axes[expr] & unopened and expr not in point.values:
                point.values[expr] = self.value(expr, point)
        if depth == len(self.order):
            self.body(point)
        elif depth + len(self.reduced) == len(self.order):
            self.accumulators = [self.accumulator(store) for store in self.nest.stores if store.fold]
            self.loop(depth, point)
            for accumulator in self.accumulators:
                self.finish(accumulator, point)
        else:
            self.loop(depth, point)

    def loop(self, depth: int, point: _Point) -> None:
        f, axis = self.f, self.order[depth]
        length, step = self.dim(self.nest.shape[axis]), self.lanes if axis == self.axis else 1

        def inside(index: Any, mask: Val | None = point.mask) -> None:
            self.level(depth + 1, _Point({**point.indices, axis: index}, mask, dict(point.values)))

        is_constant, is_innermost = type(length) is int, depth == len(self.order) - 1
        if is_constant and length % step and length > step and self.may_repeat:
            with self.metered(depth, length, step) as bounds, f.loop(*bounds, step, nonempty=True) as index:
                inside(f.intrinsic("smin", index, length - step))
            return
        whole = length if step == 1 else length & -step
        if is_constant and whole == step:
            inside(0)
        elif not is_constant or whole:
            with (
                self.metered(depth, whole, step) as bounds,
                self.strips(*bounds, step, is_innermost) as (start, stop),
                f.loop(start, stop, step, is_constant) as index,
            ):
                inside(index)
        if step > 1 and (not is_constant or whole < length):
            lanes = f.vector("i32", range(step))
            if is_constant:
                inside(whole, lanes < length - whole)
            else:
                with f.when(whole < length):
                    inside(whole, lanes < (length - whole).cast("trunc", "i32"))
        if is_innermost:
            self.widen()

    @contextmanager
    def metered(self, depth: int, length: Any, step: int) -> Iterator[tuple[Any, Any]]:
        """The bounds of a loop. The innermost one that may be long is cut into stretches, with a poll between them."""
        limit, inner = stopping.WORK_BETWEEN_POLLS, [self.nest.shape[axis] for axis in self.order[depth + 1 :]]
        each = self.nest.point_work() * product(inner)
        is_short = type(length) is int and type(each) is int and each * (length + step) <= limit
        if self.meter is None or type(each) is not int or (inner and each > limit) or is_short:
            yield 0, length
            return
        # Whole strips, so that a float32 sum has the same bits as without polls.
        unit = step if inner else _STRIP * step
        stretch = max(limit // (each * unit), 1) * unit
        with self.f.loop(0, length, stretch, nonempty=True) as start:
            stop = self.f.intrinsic("smin", start + stretch, length)
            self.meter.spend((stop - start + step) * each)
            yield start, stop

    @contextmanager
    def strips(self, start: Any, stop: Any, step: int, is_innermost: bool) -> Iterator[tuple[Operand, Operand]]:
        """The bounds of a loop, which is cut into strips if float32 sums run through it."""
        is_short = type(stop) is int and stop <= _STRIP * step
        if not is_innermost or is_short or not any(accumulator.wide for accumulator in self.accumulators):
            yield start, stop
            return
        with self.f.loop(start, stop, _STRIP * step) as first:
            yield first, self.f.intrinsic("smin", first + _STRIP * step, stop)
            self.widen()

    # Reductions

    def accumulator(self, store: Store) -> _Accumulator:
        assert store.fold is not None
        dtype, terms = store.value.dtype, [self.nest.shape[axis] for axis in self.reduced]
        running = Variable(arithmetic.literal(self.f, identity_of(store.fold, dtype), self.lanes))
        limit = _STRIP * (self.lanes if self.axis in self.reduced else 1)
        is_short = all(type(length) is int for length in terms) and np.prod(terms) <= limit  # type: ignore[arg-type]
        if store.fold is not add or dtype != _FLOAT32 or is_short:
            return _Accumulator(store, running, None)
        return _Accumulator(store, running, Variable(self.f.constant("double", 0, self.lanes)))

    def accumulate(self, accumulator: _Accumulator, point: _Point) -> None:
        store, before = accumulator.store, accumulator.running.get()
        if store.fold is add and store.value.what is multiply and before.kind in FLOATS:
            after = self.f.intrinsic("fmuladd", *(point.values[x] for x in store.value.arguments), before)
        else:
            after = self.folded(store, before, point.values[store.value])
        is_partial = point.mask is not None and self.axis in self.reduced
        accumulator.running.set(self.f.select(point.mask, after, before) if is_partial else after)  # type: ignore[arg-type]

    def folded(self, store: Store, x: Val, y: Val) -> Val:
        assert store.fold is not None
        return arithmetic.computed(store.fold, [x, y], store.value.dtype, store.value.dtype)

    def widen(self) -> None:
        for _, running, wide in self.accumulators:
            if wide is not None:
                wide.set(wide.get() + running.get().cast("fpext", "double"))
                running.set(0)

    def finish(self, accumulator: _Accumulator, point: _Point) -> None:
        store, running, wide = accumulator
        total = (wide or running).get()
        while self.axis in self.reduced and total.lanes > 1:
            half = total.lanes // 2
            total = self.folded(store, total.shuffled(range(half)), total.shuffled(range(half, 2 * half)))
        self.write(
            store, arithmetic.converted(total, _FLOAT64 if wide else store.value.dtype, store.target.dtype), point
        )

    # Elements

    def body(self, point: _Point) -> None:
        for accumulator in self.accumulators:
            self.accumulate(accumulator, point)
        for store in self.nest.stores:
            if not (store.fold and self.reduced):
                value = arithmetic.converted(point.values[store.value], store.value.dtype, store.target.dtype)
                self.write(store, value, point)

    def write(self, store: Store, value: Val, point: _Point) -> None:
        if store.onto:
            value = self.folded(store, self.value(store.target, point), value)
        address, lanes, mask, is_reversed = self.place(store.target, point)
        value = (value.cast("zext", "i8") if value.kind == "i1" else value).spread(lanes)
        address.store(_reversed(value) if is_reversed else value, mask)

    def value(self, expr: Expr, point: _Point) -> Val:
        what = expr.what
        if type(what) is Primitive:
            operands = [point.values[argument] for argument in expr.arguments]
            return arithmetic.computed(what, operands, expr.arguments[-1].dtype, expr.dtype)
        if type(what) is not Access:
            return arithmetic.literal(self.f, what)
        if what.buffer is None:
            return self.f.matched(_total([self.position(expr, point, what.offset), self.lane_offsets(what)]))[0]
        address, lanes, mask, is_reversed = self.place(expr, point)
        loaded = address.load(memory_kind(expr.dtype), lanes, mask)
        loaded = _reversed(loaded) if is_reversed else loaded
        return loaded.ne(0) if expr.dtype.kind == "b" else loaded

    def position(self, expr: Expr, point: _Point, offset: Dim) -> Any:
        """The element of the first lane, or of each if the indices of a gather differ between lanes."""
        access: Access = expr.what
        terms = [_times(index, self.dim(access.strides[axis])) for axis, index in point.indices.items()]
        for argument, (length, stride) in zip(expr.arguments, access.indirect):
            # The recorder has checked the index. Clamping it as well makes this code safe on its own.
            index, length = point.values[argument], self.dim(length)
            index = self.f.intrinsic("umin", self.f.select(index < 0, index + length, index), length - 1)
            terms.append(_times(index, self.dim(stride)))
        return _total([*terms, self.dim(offset)])

    def lane_offsets(self, access: Access) -> Any:
        stride = 0 if self.axis is None else self.dim(access.strides[self.axis])
        if type(stride) is int:
            return self.f.vector("i64", [lane * stride for lane in range(self.lanes)]) if stride else 0
        return self.f.vector("i64", range(self.lanes)) * stride

    def place(self, expr: Expr, point: _Point) -> tuple[Val, int, Val | None, bool]:
        """The address or addresses of an access, its lanes and their mask, and whether memory has them backwards."""
        access: Access = expr.what
        kind, (pointer, offset) = memory_kind(expr.dtype), self.bases[access.buffer, _varying_part(access.offset)]
        address = pointer.at(self.position(expr, point, access.offset - offset), kind)
        stride = 0 if self.axis is None else access.strides[self.axis]
        if address.lanes == 1 and stride == 0:
            return address, 1, None, False
        mask, is_reversed = point.mask, address.lanes == 1 and stride == -1
        if is_reversed:
            address, mask = address.at(1 - self.lanes, kind), None if mask is None else _reversed(mask)
        elif address.lanes > 1 or stride != 1:
            address = address.at(self.lane_offsets(access), kind)
        return address, self.lanes, _hidden(mask) if mask is not None and self.hides_masks else mask, is_reversed


def _reversed(vector: Val) -> Val:
    return vector.shuffled(range(vector.lanes)[::-1])


def _hidden(mask: Val) -> Val:
    """The same lanes, in a mask that LLVM can neither read nor match with another.

    With AVX-512, LLVM 22 leaves the array in two ways if it can. It folds a load into arithmetic under the same mask,
    and may split it out again with none. And it turns a narrowing store of one lane into a scalar store of the wide
    type (llvm-project issue 179489).
    """
    as_floats = mask.cast("sext", "i32").cast("bitcast", "float")
    return mask.function.intrinsic("arithmetic.fence", as_floats).cast("bitcast", "i32") < 0
