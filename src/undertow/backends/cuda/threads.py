"""How the threads of a GPU share the points of one nest.

Sizes are arguments of a kernel, but these choices are built into it. They go by a *bound* on each size, and a size
beyond its bound gets other code.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from undertow.compiler.loops import Nest
from undertow.ir import Dim
from undertow.ir.sizes import evaluate, product, symbol, terms_of

THREADS = 256  # in every block
WARP = 32
BUSY_BLOCKS = 128  # about one for each multiprocessor of a large GPU

_MAX_TERMS = 32  # a thread that would fold more gets help from other blocks, if there are idle ones
_SPLIT_TERMS, _SPLIT_BLOCKS = 8, 1024  # the fewest terms that a thread is left with, and the most blocks in all

Bound: TypeAlias = Callable[[Dim], int]


def bounded_by(bounds: Mapping[str, int]) -> Bound:
    """A function that gives the most that a length can be."""
    return lambda dim: sum(
        coefficient * evaluate(product(map(symbol, names)), bounds)
        for names, coefficient in terms_of(dim)
        if coefficient > 0
    )


def ceiling(count: int, each: int) -> int:
    return -(-count // each)


def power_of_two(count: int) -> int:
    """The least that is no less than `count`."""
    return 1 << max(count - 1, 0).bit_length()


class Sharing(NamedTuple):
    """A block takes `slots` points of the `kept` axes at a time, and `lanes` threads fold the terms of each.

    Attributes:
        kept, reduced: Axes, the slowest first.
        lanes_adjacent: Neighbouring threads are lanes of one slot. Otherwise they are in neighbouring slots.
        splits: How many blocks share the terms of one point.
        terms: The most that one thread folds.
        is_small: Points and terms can be counted in 32 bits, in which division is much faster.
    """

    kept: tuple[int, ...]
    reduced: tuple[int, ...]
    lanes: int
    lanes_adjacent: bool
    splits: int
    terms: int
    is_small: bool

    @property
    def slots(self) -> int:
        return THREADS // self.lanes


def _fastest_axis(nest: Nest, bound: Bound) -> int | None:
    """The axis along which most memory is contiguous. Neighbouring threads go along it, so their accesses coalesce."""

    def contiguous(axis: int) -> int:
        return sum(bound(a.buffer.size) for a in nest.reads + nest.writes if a.buffer and a.strides[axis] in (1, -1))

    return max(reversed(range(len(nest.shape))), key=contiguous, default=None)


def sharing_of(nest: Nest, bound: Bound, in_one_block: bool = False, may_split: bool = True) -> Sharing:
    fastest, folded = _fastest_axis(nest, bound), nest.reduced_axes()
    order = sorted(range(len(nest.shape)), key=lambda axis: axis == fastest)
    kept, reduced = (tuple(axis for axis in order if (axis in folded) == side) for side in (False, True))
    points, terms = (bound(product(nest.shape[axis] for axis in axes)) for axes in (kept, reduced))
    is_small = max(points, terms) < 1 << 31
    if fastest in reduced:
        lanes = max(WARP, power_of_two(terms) // 4)
    else:
        idle = THREADS * (1 if in_one_block else BUSY_BLOCKS) // power_of_two(points)
        lanes = max(1, min(idle, THREADS // min(WARP, power_of_two(points))))
    lanes = min(lanes, THREADS, power_of_two(terms))
    blocks, terms, splits = ceiling(points, THREADS // lanes), ceiling(terms, lanes), 1
    if may_split and not in_one_block and terms > _MAX_TERMS and blocks < 2 * BUSY_BLOCKS:
        splits = min(terms // _SPLIT_TERMS, _SPLIT_BLOCKS // blocks)
    return Sharing(kept, reduced, lanes, fastest in reduced, splits, ceiling(terms, splits), is_small)
