"""Leave to cuBLAS the matrix products that it is good at, each in a form that one call takes.

The others become nests. Those fuse with their neighbours and can be part of a CUDA graph, which a call to cuBLAS
cannot: CuPy refuses it during a capture, and its addresses could not be rebound.
"""

from __future__ import annotations

from dataclasses import replace

from undertow.backends.cuda.arithmetic import HALF, SINGLE
from undertow.backends.cuda.threads import Bound
from undertow.compiler.loops import (
    Access,
    Buffer,
    Expr,
    Nest,
    Product,
    Schedule,
    Step,
    Store,
    dense_strides,
    load,
    restrider,
)
from undertow.ir import Shape
from undertow.ir.sizes import product, terms_of
from undertow.primitives import elementwise as e

_SMALL = 1 << 20  # multiplications, which take about as long as the call to cuBLAS would
_MAX_LENGTH = (1 << 31) - 1  # cuBLAS takes 32-bit lengths


def _nest(shape: Shape, store: Store) -> Nest:
    nest = Nest(shape, [store]).reshaped(tuple(dim for dim in shape if dim != 1))
    assert nest is not None
    return nest


def _as_nest(step: Product) -> Nest:
    a, b = (Expr(e.convert, SINGLE, (x,)) if x.dtype == HALF else x for x in (load(step.a), load(step.b)))
    term = Expr(e.scale if step.sparing else e.multiply, a.dtype, (a, b))
    if step.shape[-1] != 1:
        return _nest(step.shape, Store(load(step.c), term, e.add, onto=step.onto, first=not step.onto))
    target = load(step.c)
    term = Expr(e.convert, target.dtype, (term,))
    return _nest(step.shape, Store(target, Expr(e.add, term.dtype, (target, term)) if step.onto else term))


def _suits_cublas(step: Product, bound: Bound) -> bool:
    assert step.c.buffer is not None
    lengths = [product(step.shape[:-3]), *step.shape[-3:], *step.a.strides[-3:], *step.b.strides[-3:]]
    is_large = bound(step.work()) > _SMALL and 1 not in step.shape[-3:]
    return step.c.buffer.dtype.kind == "f" and is_large and max(map(bound, lengths)) <= _MAX_LENGTH


def _for_cublas(step: Product) -> list[Step]:
    """The product over one batch axis, after a copy of each operand that cuBLAS could not read where it lies."""
    shape = (product(step.shape[:-3]), *step.shape[-3:])
    steps: list[Step] = []

    def readable(access: Access, unused: int) -> Access:
        assert access.buffer is not None
        sides = [stride for axis, stride in enumerate(access.strides[-3:], -3) if axis != unused]
        is_forward = all(coefficient >= 0 for stride in access.strides for _, coefficient in terms_of(stride))
        if is_forward and sides.count(1) == 1 and 0 not in sides and restrider(step.shape, shape, [access]):
            return access
        own = tuple(1 if axis == unused else dim for axis, dim in enumerate(step.shape, -len(step.shape)))
        dense = Access(Buffer(access.buffer.dtype, product(own)), 0, dense_strides(own))
        steps.append(_nest(own, Store(load(dense), load(access), first=True)))
        return dense

    step = replace(step, a=readable(step.a, unused=-2), b=readable(step.b, unused=-3))
    restride = restrider(step.shape, shape, [step.a, step.b, step.c])
    assert restride is not None
    return [*steps, step.remapped(shape, restride)]


def choose_products(schedule: Schedule, bound: Bound) -> Schedule:
    steps: list[Step] = []
    for step in schedule.steps:
        if isinstance(step, Product):
            steps += _for_cublas(step) if _suits_cublas(step, bound) else [_as_nest(step)]
        else:
            steps.append(step)
    return replace(schedule, steps=steps)
