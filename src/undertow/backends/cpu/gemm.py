"""The matrix product of the support library, for one thread. Very large products go to BLAS instead.

    gemm(rows, columns, inner, a, a_row, a_inner, b, b_inner, b_column, c, c_row, onto, sparing)

A tile of `c` stays in registers while a *panel* of `b`, two vectors wide, streams past. `a` is read where it lies, one
element at a time, so its strides are free. A panel is copied to the stack first, unless it is dense or barely used.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import chain

from undertow.backends.cpu.assembler import Function, Module, Val, Variable
from undertow.backends.cpu.target import Target

_PANEL_BYTES = 16 << 10  # half of a first-level cache
_BLOCK_BYTES = 192 << 10  # of `a`, to stay in the second-level cache while the panels pass
_CACHE_LINE = 64
_UNROLL = 2
_SIGNATURE = ("i64", "i64", "i64", "ptr", "i64", "i64", "ptr", "i64", "i64", "ptr", "i64", "i64", "i64")


def gemm_name(kind: str) -> str:
    return f"undertow_gemm_{kind}"


class _Gemm:
    def __init__(self, kind: str, target: Target) -> None:
        self.kind = kind
        self.itemsize = 4 if kind == "float" else 8
        self.lanes = target.vector_bytes // self.itemsize
        self.width = 2 * self.lanes
        self.heights = (6, 4, 2) if target.registers == 16 else (8, 4, 2)
        self.depth = _PANEL_BYTES // (self.width * self.itemsize)
        self.module = Module()

    def tile(self, height: int) -> str:
        """Up to `height` rows by up to one panel's width of `c`."""
        kind, lanes = self.kind, self.lanes
        f = Function(self.module, "void", _SIGNATURE[:8] + _SIGNATURE[9:])
        rows, columns, inner, a, a_row, a_inner, b, b_inner, c, c_row, onto, sparing = f.parameters
        # A tile that is a row or two short repeats its last row, and does not store the repeats.
        starts = [a.at(f.intrinsic("smin", row, rows - 1) * a_row, kind) for row in range(height)]
        sums = [[Variable(f.constant(kind, 0, lanes)) for _ in range(2)] for _ in range(height)]

        def step(k: Val, multiply_add: Callable[[Val, Val, Val], Val] = _multiply_add) -> None:
            line, along = b.at(k * b_inner, kind), k * a_inner
            halves = [line.at(half * lanes, kind).load(kind, lanes) for half in range(2)]
            for start, pair in zip(starts, sums):
                element = start.at(along, kind).load(kind).spread(lanes)
                for total, half in zip(pair, halves):
                    total.set(multiply_add(element, half, total.get()))

        for row in range(height):
            for column in range(0, self.width, _CACHE_LINE // self.itemsize):
                _prefetch(c.at(c_row * row + column, kind))
        unrolled = inner & -_UNROLL if height == self.heights[0] else 0
        with f.loop(0, unrolled, _UNROLL) as k:
            for offset in range(_UNROLL * (height == self.heights[0])):
                step(k + offset)
        with f.loop(unrolled, inner) as k:
            step(k)

        # Leaving terms out changes a sum only if it is NaN, so only such a tile is done again.
        with f.when(sparing.ne(0)):
            is_nan = reduce(operator.or_, (f.compare("uno", first.get(), second.get()) for first, second in sums))
            with f.when(f.call(f"llvm.vector.reduce.or.v{lanes}i1", "i1", is_nan)):
                for total in chain.from_iterable(sums):
                    total.set(0)
                with f.loop(0, inner) as k:
                    step(k, _sparing_multiply_add)

        def finish(masks: list[Val | None]) -> None:
            for row, pair in enumerate(sums):
                with f.when(rows > row):
                    places = [c.at(c_row * row + half * lanes, kind) for half in range(2)]
                    with f.when(onto.ne(0)):
                        for place, total, mask in zip(places, pair, masks):
                            total.set(total.get() + place.load(kind, lanes, mask))
                    for place, total, mask in zip(places, pair, masks):
                        place.store(total.get(), mask)

        with f.when(columns.eq(self.width)) as otherwise:
            finish([None, None])
            otherwise()
            finish([self.first_lanes(columns - half * lanes) for half in range(2)])
        return self.module.internal(f)

    def first_lanes(self, count: Val) -> Val:
        return count.function.vector("i32", range(self.lanes)) < count.cast("trunc", "i32")

    def pack(self) -> str:
        """Copy `inner` by `columns` elements of `b` into a panel, with zeros in any columns left over."""
        kind, lanes, width = self.kind, self.lanes, self.width
        f = Function(self.module, "void", ("i64", "i64", "ptr", "i64", "i64", "ptr"))
        columns, inner, b, b_inner, b_column, panel = f.parameters

        with f.when(b_column.eq(1)):
            with f.when(columns.eq(width)), self.returning(f), f.loop(0, inner) as k:
                panel.at(k * width, kind).store(b.at(k * b_inner, kind).load(kind, width))
            masks = [self.first_lanes(columns - half * lanes) for half in range(2)]
            with self.returning(f), f.loop(0, inner) as k:
                for half, mask in enumerate(masks):
                    part = b.at(k * b_inner + half * lanes, kind).load(kind, lanes, mask)
                    panel.at(k * width + half * lanes, kind).store(part)

        with f.when(columns < width), f.loop(0, inner) as k:
            panel.at(k * width, kind).store(f.constant(kind, 0, width))
        side = min(lanes, 32 // self.itemsize)
        squared_inner = f.select(b_inner.eq(1), inner & -side, 0)
        squared_columns = columns & -side
        with f.loop(0, squared_columns, side) as j, f.loop(0, squared_inner, side) as k:
            square = [b.at((j + line) * b_column + k, kind).load(kind, side) for line in range(side)]
            for line, vector in enumerate(_transposed(square, 16 // self.itemsize)):
                panel.at((k + line) * width + j, kind).store(vector)
        with f.loop(0, columns) as j, f.loop(f.select(j < squared_columns, squared_inner, 0), inner) as k:
            panel.at(k * width + j, kind).store(b.at(k * b_inner + j * b_column, kind).load(kind))
        return self.module.internal(f)

    @staticmethod
    @contextmanager
    def returning(f: Function) -> Iterator[None]:
        yield
        f.ret()

    def driver(self) -> None:
        kind, width, tallest = self.kind, self.width, self.heights[0]
        pack, tiles = self.pack(), {height: self.tile(height) for height in self.heights}
        with self.module.function(gemm_name(kind), "void", *_SIGNATURE) as f:
            rows, columns, inner, a, a_row, a_inner, b, b_inner, b_column, c, c_row, onto, sparing = f.parameters
            panel = f.stack(f"[{self.depth * width} x {kind}]")
            depth = even_share(inner, self.depth)
            block = even_share(rows, f.constant("i64", _BLOCK_BYTES // self.itemsize) // depth)
            block = (block + (tallest - 1)) // tallest * tallest
            # Rows of b that lie far apart would push one another out of the cache between tiles.
            is_near = f.compare("ule", b_inner * depth, _PANEL_BYTES // self.itemsize)
            in_place = b_column.eq(1) & (is_near | (rows <= 2 * tallest))
            with f.loop(0, rows, block) as top, f.loop(0, inner, depth) as k, f.loop(0, columns, width) as j:
                bottom = f.intrinsic("smin", top + block, rows)
                deep, wide = f.intrinsic("smin", inner - k, depth), f.intrinsic("smin", columns - j, width)
                source = b.at(k * b_inner + j * b_column, kind)
                direct = in_place & wide.eq(width)
                with f.when(~direct):
                    f.call(pack, "void", wide, deep, source, b_inner, b_column, panel)
                lines = f.select(direct, source, panel), f.select(direct, b_inner, width)
                # Each tile asks for its share of the next panel, whose rows lie too far apart to be foreseen.
                share = f.select(b_column.eq(1) & ~in_place, (deep * tallest - 1) // (bottom - top) + 1, 0)
                fetched = Variable(f.constant("i64", 0))
                with f.loop(top, bottom, tallest) as i:
                    until = f.intrinsic("smin", fetched.get() + share, deep)
                    with f.loop(fetched.get(), until) as line:
                        for column in range(2 * width - 1, width - 1, -_CACHE_LINE // self.itemsize):
                            _prefetch(source.at(line * b_inner + column, kind))
                    fetched.set(until)
                    left, tile = bottom - i, f.symbol(tiles[tallest])
                    for height in self.heights[1:]:
                        tile = f.select(left <= height, f.symbol(tiles[height]), tile)
                    of_a = a.at(i * a_row + k * a_inner, kind), a_row, a_inner
                    f.call(
                        tile,
                        "void",
                        left,
                        wide,
                        deep,
                        *of_a,
                        *lines,
                        c.at(i * c_row + j, kind),
                        c_row,
                        onto | k,
                        sparing,
                    )


def _multiply_add(x: Val, y: Val, total: Val) -> Val:
    return x.function.intrinsic("fmuladd", x, y, total)


def _sparing_multiply_add(x: Val, y: Val, total: Val) -> Val:
    return x.function.select(x.ne(0) & y.ne(0), _multiply_add(x, y, total), total)


def _prefetch(address: Val) -> None:
    """A hint, which cannot fault wherever it points."""
    f = address.function
    f.call("llvm.prefetch.p0", "void", address, *(f.constant("i32", flag) for flag in (0, 2, 1)))


def even_share(total: Val, limit: Val | int) -> Val:
    """The size of the fewest equal parts of `total` that are no larger than `limit`."""
    parts = (total - 1) // limit + 1
    return (total - 1) // parts + 1


def _transposed(square: list[Val], group: int) -> list[Val]:
    """A square of vectors, transposed. Only the last round moves anything between 16-byte groups of `group` lanes."""
    side = len(square)

    def interleaved(x: Val, y: Val, high: int) -> Val:
        chosen = [start + high * group // 2 + lane for start in range(0, side, group) for lane in range(group // 2)]
        return x.shuffled([lane + offset for lane in chosen for offset in (0, side)], y)

    blocks = [square[start : start + group] for start in range(0, side, group)]
    for _ in range(group.bit_length() - 1):
        blocks = [
            [interleaved(b[i], b[i + group // 2], high) for i in range(group // 2) for high in (0, 1)] for b in blocks
        ]
    if len(blocks) == 1:
        return blocks[0]
    halves = ([*range(start, start + group), *range(side + start, side + start + group)] for start in (0, group))
    return [x.shuffled(half, y) for half in halves for x, y in zip(*blocks)]


def gemm_module(kind: str, target: Target) -> Module:
    gemm = _Gemm(kind, target)
    gemm.driver()
    return gemm.module
