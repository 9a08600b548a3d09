"""Run machine code with an inaccessible page on each side of every buffer, so that a stray access ends the process.

A buffer seldom fills whole pages, so each launch runs on copies twice: with every buffer against the page after it, and
then against the page before. That goes for inputs, outputs, the frame, each temporary of the arena and each thread's
tiles. Inputs that the code may not change are read-only, and the rest start out as NaN. Then the launch runs in its
real memory, and all three runs must give the same bytes.

The code differs from the usual only in that it loads each temporary's place in the arena from a table.
"""

import ctypes
import mmap
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

import undertow as ut
from undertow.backends.cpu import blocks, frames, plans, products, stopping
from undertow.compiler import lowering, tiling
from undertow.compiler.loops import PART, Origin, Parallel
from undertow.ir.generalise import named_sizes
from undertow.ir.sizes import evaluate, symbol
from undertow.recording import recorder, trie
from undertow.runtime import compilation, programs, variants

_PAGE, _NO_ACCESS = mmap.PAGESIZE, 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_ENTRY = ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)


class Fenced:
    """`count` buffers of `nbytes`, `stride` bytes apart from `address` on, each between two inaccessible pages."""

    def __init__(self, nbytes, at_end, count=1):
        self._room = -(-nbytes // _PAGE) * _PAGE
        self.stride = self._room + _PAGE
        memory = np.frombuffer(mmap.mmap(-1, count * self.stride + _PAGE, mmap.MAP_PRIVATE), np.uint8)
        self._base, start = memory.ctypes.data, self.stride - nbytes if at_end else _PAGE
        self.address, self.bytes = self._base + start, memory[start : start + nbytes]
        for number in range(count):
            ctypes.memset(self.address + number * self.stride, 0xFF, nbytes)
        for number in range(count + 1):
            assert _mprotect(self._base + number * self.stride, _PAGE, _NO_ACCESS) == 0

    def freeze(self):
        assert _mprotect(self._base + _PAGE, self._room, mmap.PROT_READ) == 0


def _memory(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


def _parts(schedule):
    """For each buffer that holds a tile, how many parts have one of their own."""
    return {buffer: step.parts for step in schedule.steps if isinstance(step, Parallel) for buffer in step.scratch}


def _with_table(schedule):
    """The table lies just before the sizes, with an address and a stride between parts for each temporary."""
    tiles = _parts(schedule)
    offsets = {
        buffer: symbol(f"s{-2 * number - 1}") + (PART * symbol(f"s{-2 * number - 2}") if buffer in tiles else 0)
        for number, buffer in enumerate(schedule.offsets)
    }
    return replace(schedule, offsets=offsets)


class _Launch:
    """Stands in for a kernel's entry, at one set of sizes."""

    def __init__(self, kernel, sizes, errors):
        self.entry, self.sizes, self.errors = _ENTRY(kernel.address), sizes, errors
        self.library = kernel.library
        schedule = kernel.schedule
        known, parts = schedule.with_tiles(named_sizes(sizes)), _parts(schedule)
        self.temporaries = []
        for buffer, offset in schedule.offsets.items():
            first, second = (evaluate(offset, known | {"part": part}) for part in (0, 1))
            nbytes, count = evaluate(buffer.nbytes, known), parts.get(buffer, 1)
            assert first >= 0 and first + (count - 1) * (second - first) + nbytes <= evaluate(
                schedule.arena_bytes, known
            )
            self.temporaries.append((first, second - first, nbytes, count))
        arrays = [*schedule.inputs, *(output.buffer for output in schedule.outputs)]
        self.nbytes = [evaluate(buffer.nbytes, known) for buffer in arrays]
        self.inputs = len(schedule.inputs)
        self.origins = [output.origin for output in schedule.outputs]
        self.words = frames.FIRST_INPUT + len(arrays) + frames.SCALAR_WORDS * len(schedule.scalars)
        self.callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(self.run)

    def run(self, address):
        try:
            frame = _memory(address, 8 * self.words).view(np.int64)
            trials = [self.run_fenced(frame, at_end) for at_end in (True, False)]
            arena = int(frame[frames.ARENA])
            self.call(frame, [(arena + offset, stride) for offset, stride, _, _ in self.temporaries], True)
            for real, fenced in (pair for trial in trials for pair in trial.items()):
                same = np.array_equal(_memory(real, len(fenced.bytes)), fenced.bytes)
                assert same, "An output depends on where the buffers lie, or on what they held before."
        except BaseException as error:  # it cannot pass through the frames
            self.errors.append(error)
        return True

    def run_fenced(self, real, at_end):
        """Returns the copies of the outputs, by their real addresses."""
        frame, copies, outputs = real.copy(), {}, {}
        for position, (nbytes, origin) in enumerate(zip(self.nbytes, [None] * self.inputs + self.origins)):
            address = int(real[frames.FIRST_INPUT + position])
            if address not in copies:
                copies[address] = Fenced(nbytes, at_end)
                if origin in (None, Origin.UPDATED, Origin.PASSED):
                    copies[address].bytes[:] = _memory(address, nbytes)
            if origin not in (None, Origin.PASSED, Origin.REPEATED):
                outputs[address] = copies[address]
            frame[frames.FIRST_INPUT + position] = copies[address].address
        for address in copies.keys() - outputs.keys():
            copies[address].freeze()
        temporaries = [Fenced(nbytes, at_end, count) for _, _, nbytes, count in self.temporaries]
        self.call(frame, [(fenced.address, fenced.stride) for fenced in temporaries], at_end)
        return outputs

    def call(self, frame, places, at_end):
        table = [word for place in places for word in place][::-1]
        sizes, copy = Fenced(8 * (len(table) + len(self.sizes)), at_end), Fenced(frame.nbytes, at_end)
        sizes.bytes.view(np.int64)[:] = [*table, *self.sizes]
        words = copy.bytes.view(np.int64)
        words[:] = frame
        words[[frames.ARENA, frames.SIZES]] = 0, sizes.address + 8 * len(table)
        self.entry(copy.address)


def forget_programs():
    """Make whatever is recorded next be compiled anew."""
    trie.forget()
    programs._programs.clear()


_SMALL_AS_LARGE = [
    (tiling, "PARALLEL_WORK", 0),
    (blocks, "PARALLEL_WORK", 0),
    (tiling, "_TILE_BYTES", 1000),
    (tiling, "_PRODUCT_ROWS", 4),
    (lowering, "_MIN_PIECED_ELEMENTS", 0),
    (variants, "LONG_WORK", 300),
    (stopping, "WORK_BETWEEN_POLLS", 100),
    (products, "_PIECE", (7, 9, 5)),
    (programs, "_LARGE_BYTES", 0),
]


@contextmanager
def guarded(threads=1):
    """Compile all that is recorded within the block, and run it between guard pages. Yields the list of launches.

    With more than one thread, small arrays pass for large: they are merged, tiled, polled and kept in pieces.
    """
    emit, errors, guards = blocks.emit, [], []

    def plan_for(kernel, sizes, *others):
        guards.append(_Launch(kernel, sizes, errors))
        address = ctypes.cast(guards[-1].callback, ctypes.c_void_p).value
        return plans.plan_for(kernel._replace(address=address, library=guards[-1]), sizes, *others)

    patches = [
        (blocks, "emit", lambda schedule, *others: emit(_with_table(schedule), *others)),
        (compilation, "plan_for", plan_for),
        *(_SMALL_AS_LARGE if threads > 1 else []),
    ]
    with ExitStack() as stack:
        stack.enter_context(ut.config(compile="now", threads=threads))
        forget_programs()
        stack.callback(forget_programs)
        for arguments in patches:
            stack.enter_context(patch.object(*arguments))
        stack.callback(recorder.flush)
        try:
            yield guards
        finally:
            if errors:
                raise errors[0]
