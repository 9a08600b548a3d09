"""The memory of native runs: a NumPy data allocator that aligns to cache lines and keeps large blocks for reuse.

A step allocates much the same blocks as the last one did. The C library would hand them back to the system in between,
and the page faults can cost more than the kernels. Every call comes with the GIL held.
"""

from __future__ import annotations

from undertow.backends.cpu.assembler import Function, Module, Val, Variable
from undertow.backends.cpu.target import Target

# In the order of NumPy's `PyDataMemAllocator`. Each takes an unused context first.
MALLOC, CALLOC, REALLOC, FREE = ALLOCATOR = ("undertow_malloc", "undertow_calloc", "undertow_realloc", "undertow_free")

_ALIGNMENT = 64
_KEPT_FROM = 16 << 10
_MAX_KEPT_BLOCKS = 256
MAX_KEPT_BYTES = 256 << 20
_HUGE_PAGES_FROM, _PAGE, _MADV_HUGEPAGE = 4 << 20, 4096, 14

_BASE, _CAPACITY = -2, -1  # the words before a block
_COUNT, _KEPT, _LIVE, _PEAK = range(4)  # the words of the pool; all but the first count bytes of large blocks


def _adjust(f: Function, word: int, by: Val | int) -> Val:
    address = f.symbol("pool").at(word)
    total = address.load() + by
    address.store(total)
    return total


def _take(module: Module) -> str:
    """Take a block out of the list of kept ones, which runs from the oldest to the newest."""
    f = Function(module, "ptr", ("i64",))
    (position,) = f.parameters
    entry = f.symbol("kept").at(2 * position)
    block = entry.load("ptr")
    _adjust(f, _KEPT, -entry.at(1).load())
    f.call("memmove", "ptr", entry, entry.at(2), (_adjust(f, _COUNT, -1) - position) * 16)
    f.ret(block)
    return module.internal(f)


def _trim(module: Module, take: str) -> str:
    """Give back the oldest blocks until so many bytes at most are kept, and there is room for one more block."""
    f = Function(module, "void", ("i64",))
    (limit,) = f.parameters
    pool = f.symbol("pool")
    with f.forever() as leave_if:
        count = pool.at(_COUNT).load()
        leave_if(count.eq(0) | ((pool.at(_KEPT).load() <= limit) & (count < _MAX_KEPT_BLOCKS)))
        f.call("free", "void", f.call(take, "ptr", 0).at(_BASE).load("ptr"))
    return module.internal(f)


def add_allocator(module: Module, target: Target) -> None:
    module.zeroed("pool", 4)
    module.zeroed("kept", 2 * _MAX_KEPT_BLOCKS)
    take = _take(module)
    trim = _trim(module, take)

    with module.function(MALLOC, "ptr", "ptr", "i64") as f:
        size, pool = f.parameters[1], f.symbol("pool")
        with f.when(f.compare("ugt", size, 1 << 60)):
            f.ret(0)
        with f.when(size >= _KEPT_FROM):
            best, room = Variable(f.constant("i64", -1)), Variable(size + (size >> 1))
            with f.loop(0, pool.at(_COUNT).load()) as position:
                capacity = f.symbol("kept").at(2 * position + 1).load()
                with f.when((capacity >= size) & (capacity <= room.get())):
                    best.set(position)
                    room.set(capacity)
            with f.when(best.get() >= 0):
                _adjust(f, _LIVE, room.get())
                f.ret(f.call(take, "ptr", best.get()))
            # What is kept may raise the process's peak by a quarter.
            live = pool.at(_LIVE).load() + size
            peak = f.intrinsic("smax", pool.at(_PEAK).load(), live)
            f.call(trim, "void", peak + (peak >> 2) - live)
        fresh = Variable(f.call("malloc", "ptr", size + (_ALIGNMENT + 16)))
        with f.when(fresh.get().eq(0)):
            f.call(trim, "void", 0)
            fresh.set(f.call("malloc", "ptr", size + (_ALIGNMENT + 16)))
        base = fresh.get()
        with f.when(base.eq(0)):
            f.ret(0)
        live = _adjust(f, _LIVE, f.select(size >= _KEPT_FROM, size, 0))
        pool.at(_PEAK).store(f.intrinsic("smax", pool.at(_PEAK).load(), live))
        if "linux" in target.triple:
            # As NumPy's own allocator does: huge pages mean hundreds of times fewer faults.
            with f.when(size >= _HUGE_PAGES_FROM):
                skipped = -base.cast("ptrtoint", "i64") & (_PAGE - 1)
                f.call("madvise", "i32", base.at(skipped, "i8"), size - skipped, f.constant("i32", _MADV_HUGEPAGE))
        block = base.at(16 + ((-16 - base.cast("ptrtoint", "i64")) & (_ALIGNMENT - 1)), "i8")
        block.at(_BASE).store(base)
        block.at(_CAPACITY).store(size)
        f.ret(block)

    with module.function(FREE, "void", "ptr", "ptr", "i64") as f:
        block = f.parameters[1]
        with f.when(block.eq(0)):
            f.ret()
        capacity = block.at(_CAPACITY).load()
        _adjust(f, _LIVE, f.select(capacity >= _KEPT_FROM, -capacity, 0))
        with f.when((capacity < _KEPT_FROM) | (capacity > MAX_KEPT_BYTES)):
            f.call("free", "void", block.at(_BASE).load("ptr"))
            f.ret()
        f.call(trim, "void", MAX_KEPT_BYTES - capacity)
        entry = f.symbol("kept").at(2 * (_adjust(f, _COUNT, 1) - 1))
        entry.store(block)
        entry.at(1).store(capacity)
        _adjust(f, _KEPT, capacity)

    with module.function(CALLOC, "ptr", "ptr", "i64", "i64") as f:
        context, count, itemsize = f.parameters
        block = f.call(MALLOC, "ptr", context, count * itemsize)
        with f.when(block.ne(0)):
            f.call("memset", "ptr", block, f.constant("i32", 0), count * itemsize)
        f.ret(block)

    with module.function(REALLOC, "ptr", "ptr", "ptr", "i64") as f:
        context, old, size = f.parameters
        block = f.call(MALLOC, "ptr", context, size)
        with f.when(block.ne(0) & old.ne(0)):
            f.call("memmove", "ptr", block, old, f.intrinsic("smin", size, old.at(_CAPACITY).load()))
            f.call(FREE, "void", context, old, 0)
        f.ret(block)
