"""Arrays that exist only as expressions for their elements, and what views and elementwise operations do to those.

A concatenation, or a write to a fixed window, gives an array in *pieces*: boxes, each with its own expression. Slices
and arithmetic keep it so, which is how a stencil and its adjoint fuse with the padding around them. An array in
several pieces has a constant shape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from undertow.compiler.loops import Access, Buffer, Expr, accesses_in, dense_strides, load, rebuilt, restrider
from undertow.ir import Dim, Shape
from undertow.ir.sizes import product


class Piece(NamedTuple):
    """A box of an array. The indices in `expr` count from the box's own corner."""

    start: tuple[Any, ...]
    shape: tuple[Any, ...]
    expr: Expr

    def window(self, start: Sequence[Dim], shape: Shape, steps: Sequence[int] | None = None) -> Expr:
        """The expression for a box that begins at `start` within this one."""
        if shape == self.shape and not steps:
            return self.expr
        return rebuilt([self.expr], lambda access: windowed(access, start, shape, steps))[0]

    def overlap(self, start: Sequence[int], shape: Sequence[int]) -> Piece | None:
        low = tuple(map(max, self.start, start))
        lengths = tuple(min(a + m, b + n) - at for a, m, b, n, at in zip(self.start, self.shape, start, shape, low))
        if min(lengths, default=1) <= 0:
            return None
        return Piece(low, lengths, self.window([at - own for at, own in zip(low, self.start)], lengths))

    def moved(self, by: Sequence[int]) -> Piece:
        return self._replace(start=tuple(at + shift for at, shift in zip(self.start, by)))


def windowed(access: Access, start: Sequence[Dim], shape: Shape, steps: Sequence[int] | None = None) -> Access:
    offset = access.offset
    for at, stride in zip(start, access.strides):
        offset = offset + at * stride
    scaled = zip(access.strides, shape, steps or [1] * len(shape))
    return access._replace(offset=offset, strides=tuple(0 if dim == 1 else stride * by for stride, dim, by in scaled))


def is_constant(dims: Sequence[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in dims)


class Virtual(NamedTuple):
    shape: Shape
    pieces: Sequence[Piece]

    @staticmethod
    def whole(shape: Shape, expr: Expr) -> Virtual:
        return Virtual(shape, [Piece((0,) * len(shape), shape, expr)])

    @staticmethod
    def of_buffer(buffer: Buffer, shape: Shape) -> Virtual:
        return Virtual.whole(shape, load(Access(buffer, 0, dense_strides(shape))))

    @property
    def expr(self) -> Expr:
        (piece,) = self.pieces
        return piece.expr

    @property
    def cost(self) -> int:
        return max(piece.expr.cost for piece in self.pieces)

    @property
    def weight(self) -> int:
        return max(piece.expr.weight for piece in self.pieces)

    def accesses(self) -> list[Access]:
        return accesses_in(piece.expr for piece in self.pieces)

    def as_access(self) -> Access | None:
        """Its access, if this is no more than a view of a buffer."""
        what = self.pieces[0].expr.what
        return what if len(self.pieces) == 1 and type(what) is Access and what.buffer and not what.indirect else None

    def as_buffer(self) -> Buffer | None:
        """Its buffer, if this is all of one in row-major order."""
        access = self.as_access()
        if access is None or access.buffer is None or access.buffer.size != product(self.shape):
            return None
        return access.buffer if access.offset == 0 and access.strides == dense_strides(self.shape) else None

    def rearranged(self, shape: Shape, axes: Sequence[int | None]) -> Virtual:
        """Axis i of the result is `axes[i]` of this array. Along None the elements repeat."""

        def pick(values: Sequence[Any], fill: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(default if axis is None else values[axis] for axis, default in zip(axes, fill))

        zeros = [0] * len(shape)
        exprs = rebuilt([piece.expr for piece in self.pieces], lambda a: a._replace(strides=pick(a.strides, zeros)))
        return Virtual(
            shape, [Piece(pick(p.start, zeros), pick(p.shape, shape), e) for p, e in zip(self.pieces, exprs)]
        )

    def broadcast(self, shape: Shape) -> Virtual:
        if shape == self.shape:
            return self
        own = range(len(self.shape) - len(shape), len(self.shape))
        return self.rearranged(shape, [axis if axis >= 0 and self.shape[axis] != 1 else None for axis in own])

    def reshaped(self, shape: Shape) -> Virtual | None:
        long_axes = [axis for axis, dim in enumerate(self.shape) if dim != 1]
        if [self.shape[axis] for axis in long_axes] == [dim for dim in shape if dim != 1]:
            return self.rearranged(shape, [None if dim == 1 else long_axes.pop(0) for dim in shape])
        restride = restrider(self.shape, shape, self.accesses()) if len(self.pieces) == 1 else None
        return Virtual.whole(shape, rebuilt([self.expr], restride)[0]) if restride else None

    def sliced(self, start: Sequence[Any], shape: tuple[Any, ...], steps: Sequence[int]) -> Virtual | None:
        if len(self.pieces) == 1:
            return Virtual.whole(shape, self.pieces[0].window(start, shape, steps))
        if not is_constant([*start, *shape]) or set(steps) != {1}:
            return None
        overlaps = filter(None, (piece.overlap(start, shape) for piece in self.pieces))
        return Virtual(shape, [piece.moved([-at for at in start]) for piece in overlaps])

    def overwritten(self, start: Sequence[int], part: Virtual) -> Virtual:
        """This array with `part` in the window at `start`."""
        kept = (piece.overlap(*box) for box in _around(self.shape, start, part.shape) for piece in self.pieces)
        return Virtual(self.shape, [*filter(None, kept), *(piece.moved(start) for piece in part.pieces)])


def _around(shape: Any, start: Sequence[int], inner: Any) -> Iterator[tuple[list[int], list[int]]]:
    """Boxes, some of them empty, that cover `shape` except for a window."""
    for axis in range(len(shape)):
        end = start[axis] + inner[axis]
        for at, length in (0, start[axis]), (end, shape[axis] - end):
            yield [*start[:axis], at] + [0] * (len(shape) - axis - 1), [*inner[:axis], length, *shape[axis + 1 :]]


def combined(operands: Sequence[Virtual], combine: Callable[..., Expr]) -> Virtual:
    """`combine` applied to the elements of arrays of one shape."""
    shape = operands[0].shape
    if all(len(operand.pieces) == 1 for operand in operands):
        return Virtual.whole(shape, combine(*(operand.expr for operand in operands)))
    rows: list[list[Any]] = [[piece] for piece in operands[0].pieces]
    for operand in operands[1:]:
        meetings = ((row, piece.overlap(*row[-1][:2])) for row in rows for piece in operand.pieces)
        rows = [[*row, shared] for row, shared in meetings if shared]
    pieces = []
    for row in rows:
        start, lengths, _ = row[-1]
        pieces.append(Piece(start, lengths, combine(*(piece.overlap(start, lengths).expr for piece in row))))
    return Virtual(shape, pieces)
