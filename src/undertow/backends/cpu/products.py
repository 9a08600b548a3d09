"""A matrix product as calls: to `gemm`, or to BLAS if it turns out to be large."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from undertow.backends.cpu.assembler import Function, Operand, Val, Variable, kind_of
from undertow.backends.cpu.gemm import even_share, gemm_name
from undertow.backends.cpu.stopping import Meter
from undertow.compiler.loops import Product
from undertow.ir import Dim

BLAS_NAMES = {"float": "scipy_cblas_sgemm", "double": "scipy_cblas_dgemm"}
BLAS_SET_THREADS = "scipy_openblas_set_num_threads"
# OpenBLAS is built with buffers for so many callers. The parts of a job beyond them use `gemm`.
BLAS_CALLERS = 64

_MIN_BLAS_SIDE = 384  # below this on any side, what BLAS spends on packing is not paid back
# The rows, columns and inner length of what is done between two polls. BLAS cuts the inner length as short itself.
# A piece with fewer rows or columns is deeper, up to so many times.
_PIECE, _MAX_DEEPENING = (4096, 4096, 256), 64
_SCANNED = 32  # elements at a time
_ROW_MAJOR, _AS_IS, _TRANSPOSED = 101, 111, 112  # CBLAS's constants


def call_product(
    f: Function,
    step: Product,
    matrices: Sequence[Val],
    dim: Callable[[Dim], Operand],
    may_reach: Callable[[Dim, int], bool],
    part: Val | None,
    meter: Meter | None,
) -> set[str]:
    """Emit `step` on the addresses of `a`, `b` and `c`. Returns the symbols that the code calls.

    Args:
        part: The number of the thread's part, if others may run beside it.
    """
    assert step.c.buffer is not None
    kind = kind_of(step.c.buffer.dtype)
    (a, b, c), needs = matrices, {gemm_name(kind)}
    with ExitStack() as scopes:
        for axis, length in enumerate(step.shape[:-3]):
            index = scopes.enter_context(f.loop(0, dim(length), nonempty=True))
            a, b, c = (
                address.at(index * dim(access.strides[axis]), kind)
                for address, access in ((a, step.a), (b, step.b), (c, step.c))
            )
        lengths = f.matched(*map(dim, step.shape[-3:]))
        (a_row, _, a_inner), (_, b_column, b_inner), (c_row, _, _) = (x.strides[-3:] for x in (step.a, step.b, step.c))
        strides = f.matched(*map(dim, (a_row, a_inner, b_inner, b_column, c_row)))
        onto, whole = f.constant("i64", step.onto), tuple(lengths)
        if meter:
            starts = [f.constant("i64", 0)] * 3
            for axis, (side, limit) in enumerate(zip(whole, _PIECE)):
                if may_reach(step.shape[axis - 3], limit + 1):
                    room = f.constant("i64", _PIECE[0] * _PIECE[1]) // (lengths[0] * lengths[1]) if axis == 2 else 1
                    share = even_share(side, f.intrinsic("smin", room, _MAX_DEEPENING) * limit)
                    starts[axis] = scopes.enter_context(f.loop(0, side, share))
                    lengths[axis] = f.intrinsic("smin", share, side - starts[axis])
            row, column, inner = starts
            a, b = (
                a.at(row * strides[0] + inner * strides[1], kind),
                b.at(inner * strides[2] + column * strides[3], kind),
            )
            c, onto = c.at(row * strides[4] + column, kind), onto | inner
            meter.spend(lengths[0] * lengths[1] * lengths[2])
        may_be_large = all(may_reach(length, _MIN_BLAS_SIDE) for length in step.shape[-3:])
        if may_be_large and 1 in (a_row, a_inner) and 1 in (b_inner, b_column):
            needs |= {BLAS_NAMES[kind], BLAS_SET_THREADS}
            turned = a_inner != 1, b_column != 1
            leading = strides[turned[0]], strides[2 + turned[1]], strides[4]
            suits = _suits_blas(whole, lengths, leading, turned)
            goes_to_blas = Variable(suits if part is None else suits & (part < BLAS_CALLERS))
            if step.sparing:  # BLAS spares no term, which makes a difference only if a factor is not finite
                with f.when(goes_to_blas.get()):
                    rows, columns, inner = lengths
                    of_a = _is_finite(kind, a, leading[0], *((inner, rows) if turned[0] else (rows, inner)))
                    of_b = _is_finite(kind, b, leading[1], *((columns, inner) if turned[1] else (inner, columns)))
                    goes_to_blas.set(of_a & of_b)
            otherwise = scopes.enter_context(f.when(goes_to_blas.get()))
            _call_blas(kind, lengths, (a, b, c), leading, turned, onto)
            otherwise()
        f.call(gemm_name(kind), "void", *lengths, a, *strides[:2], b, *strides[2:4], c, strides[4], onto, step.sparing)
    return needs


def _is_finite(kind: str, matrix: Val, stride: Val, lines: Val, length: Val) -> Val:
    """Whether all the elements of a matrix are, whose dense lines are long enough for BLAS."""
    f = matrix.function
    probe = Variable(f.constant(kind, 0, _SCANNED))
    with f.loop(0, lines) as line, f.loop(0, length, _SCANNED) as start:
        elements = matrix.at(line * stride + f.intrinsic("smin", start, length - _SCANNED), kind).load(kind, _SCANNED)
        probe.set(probe.get() + elements * 0)
    return f.call(f"llvm.vector.reduce.and.v{_SCANNED}i1", "i1", probe.get().eq(0))


def _suits_blas(whole: tuple[Val, ...], lengths: list[Val], leading: tuple[Val, ...], turned: tuple[bool, bool]) -> Val:
    """Whether the `whole` product is large, and BLAS can take this piece: 32-bit lengths, no overlapping rows."""
    rows, columns, inner = lengths
    suits = rows.function.constant("i1", True)
    for stride, row in zip(leading, (rows if turned[0] else inner, inner if turned[1] else columns, columns)):
        suits &= stride >= row
    for side, length in zip(whole, lengths):
        suits &= (side >= _MIN_BLAS_SIDE) & (length >= _SCANNED)
    for number in *lengths, *leading:
        suits &= number < 1 << 31
    return suits


def _call_blas(
    kind: str,
    lengths: list[Val],
    matrices: tuple[Val, ...],
    leading: tuple[Val, ...],
    turned: tuple[bool, bool],
    onto: Val,
) -> None:
    f = lengths[0].function
    flags = [f.constant("i32", flag) for flag in (_ROW_MAJOR, *(_TRANSPOSED if t else _AS_IS for t in turned))]
    a, b, c = ((address, stride.cast("trunc", "i32")) for address, stride in zip(matrices, leading))
    sides = [length.cast("trunc", "i32") for length in lengths]
    # Our threads split the work. threadpoolctl finds this copy too, and may have given it threads of its own.
    f.call(BLAS_SET_THREADS, "void", f.constant("i32", 1))
    f.call(BLAS_NAMES[kind], "void", *flags, *sides, f.constant(kind, 1), *a, *b, onto.ne(0).cast("uitofp", kind), *c)
