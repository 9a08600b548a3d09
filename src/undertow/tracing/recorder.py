"""The open block of each thread. `record1`, `record2` and `record_number` are the hottest code in the product.

Recording an operation computes nothing. It follows one edge of the trie and makes a `Value` with no data. Closing the
block puts a run in the queue, and an entry on the tape of each level that the block depends on.
"""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from undertow import observing
from undertow.backends.holder import Resident
from undertow.errors import BatchingError, GradientError
from undertow.primitives.elementwise import identity
from undertow.runtime import queue
from undertow.runtime.postponing import ARRAYS, Postponed
from undertow.runtime.queue import LOCK, MAX_RUNS, PENDING
from undertow.tracing import trie
from undertow.tracing.trie import Key, Op, Step
from undertow.tracing.values import Signature, Value, next_token

if TYPE_CHECKING:
    from undertow.tracing.batches import Batching
    from undertow.tracing.intercepting import Interceptor
    from undertow.tracing.levels import Level
    from undertow.tracing.transcripts import Transcript

T = TypeVar("T")

MAX_DEPTH = 32

# Where a recorder stands between blocks. It never has an edge, so the first operation looks for its root.
_BETWEEN = Step()

# The levels that are active in any thread, by bit.
ACTIVE_LEVELS: dict[int, Level] = {}


class Batch(NamedTuple):
    """What a value of one example of a `vmap` has for data. See `batches`."""

    level: Batching
    twin: Value

    def refusal(self) -> BatchingError:
        if self.level not in THREAD.recorder.levels:
            return BatchingError(
                "A value of one example was used outside the vmap that made it. Return it from the mapped function."
            )
        error = BatchingError(
            f"vmap: a value was read (by if, .item(), print, a mask or np.asarray) that has {self.level.count} "
            "answers, one for each example. Choose with np.where, or call the function in a Python loop."
        )
        self.level.failure = self.level.failure or error
        return error


class Recorder:
    """One thread's open block and active levels.

    Attributes:
        inputs: The values from outside the block, each with its key.
        newest_start: The first token of the innermost level. The level bits of a later value need no checking.
        foreign_bits: All the bits but those of this thread's levels.
        batching: One of the levels is a `vmap`'s, which has no bit.
        is_busy: The open block is being changed, so a signal handler or a `__del__` method must leave it alone.
        interceptors, mode: See `intercepting`. The mode chooses the trie.
        transcript: What listens while `jit` records a call.
    """

    __slots__ = (
        "batching",
        "foreign_bits",
        "inputs",
        "interceptors",
        "is_busy",
        "levels",
        "mode",
        "newest_start",
        "results",
        "scalars",
        "step",
        "token",
        "transcript",
    )

    def __init__(self) -> None:
        self.is_busy = False
        self.step = _BETWEEN
        self.token = next_token()
        self.inputs: dict[Value, int] = {}
        self.scalars: list[Any] = []
        self.results: list[Value] = []
        self.transcript: Transcript | None = None
        self.interceptors: tuple[Interceptor, ...] = ()
        self.mode: tuple[Hashable, ...] = ()
        self.set_levels(())

    def set_levels(self, levels: tuple[Any, ...]) -> None:
        self.levels = levels
        self.newest_start, self.foreign_bits, self.batching = math.inf, -1, False
        for level in levels:
            self.newest_start = level.start
            self.foreign_bits ^= level.bit
            self.batching |= not level.bit

    def within(self, level: Level | Batching, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function with one more level. An interrupt at the end of a `with` would leave it behind."""
        outer = self.levels
        if len(outer) >= MAX_DEPTH:
            raise RecursionError(f"Transforms nest at most {MAX_DEPTH} deep. Check for one that calls itself.")
        self.close()
        try:
            self.token = next_token()
            self.set_levels((*outer, level))
            result = function(*arguments)
            self.close()
            self.set_levels(outer)
        except BaseException:
            try:
                self.close()
            finally:
                self.set_levels(outer)
            raise
        return result

    def admit(self, value: Value) -> int | Signature:
        """The key of an operand from outside the block."""
        inputs = self.inputs
        if value in inputs:
            return inputs[value]
        if value.data is None:
            if len(_RECORDERS) > 1:
                _queue_maker(value)
        elif type(value.data) is Batch and value.data.level not in self.levels:
            raise value.data.refusal()
        inputs[value] = ~len(inputs)
        signature = value.signature
        if signature.levels and (value.run < self.newest_start or signature.levels & self.foreign_bits):
            levels = live_levels(value)
            if levels & self.foreign_bits:
                raise GradientError(
                    "A value that another thread is differentiating was used here, where its gradient would be lost. "
                    "Keep the work of one transform in one thread, or pass ut.stop_gradient(x)."
                )
            return signature.with_levels(levels)
        return signature

    def roll_back(self) -> None:
        """Forget the operands of an operation that was not recorded after all."""
        step, inputs = self.step, self.inputs
        while len(inputs) > step.input_count:
            inputs.popitem()
        del self.scalars[step.scalar_count :]
        del self.results[step.slot + len(step.results) :]

    def detour(self, key: Key, operands: Sequence[Any]) -> Any:
        """Record an operation for which the current step has no edge."""
        self.roll_back()
        root = self.step.cuts.get(key)
        if root is not None:
            self._close("loop")
            self.step = root
        self.is_busy = False
        return self.record(key[0], operands)

    def record(self, op: Op, operands: Sequence[Any]) -> Any:
        if self.is_busy:
            raise _reentered()
        try:
            self.is_busy = True
            if self.step is _BETWEEN:
                self.step = trie.root(self.mode)
            token = self.token
            parts: list[Any] = [op]
            for operand in operands:
                if type(operand) is Value:
                    parts.append(operand.slot if operand.run is token else self.admit(operand))
                else:
                    parts.append(type(operand))
                    self.scalars.append(operand)
            key = tuple(parts)
            step = self.step.edges.get(key)
            if step is None and key not in self.step.cuts:
                if self.interceptors:
                    return self._record_intercepted(key, operands)
                with LOCK:
                    step = trie.extend(self.step, key, self.mode)
            if step is None:
                return self.detour(key, operands)
            results = self.results
            for _, signature in step.results:
                value = Value()
                value.data = None
                value.run = token
                value.slot = len(results)
                value.signature = signature
                results.append(value)
            self.step = step
            return results[-1] if step.signature else tuple(results[step.slot :])
        except BaseException:
            self.roll_back()
            raise
        finally:
            self.is_busy = False

    def _record_intercepted(self, key: Key, operands: Sequence[Any]) -> Any:
        from undertow.tracing.intercepting import intercept

        self.roll_back()
        self.is_busy = False
        if (results := intercept(key[0], operands)) is not None:
            return results
        with LOCK:
            trie.extend(self.step, key, self.mode)
            return self.record(key[0], operands)

    def close(self, reason: observing.Reason = "transform") -> None:
        """End the open block."""
        if self.is_busy:
            raise _reentered()
        try:
            self.is_busy = True
            self._close(reason)
        finally:
            self.is_busy = False

    def _close(self, reason: observing.Reason) -> None:
        step, results = self.step, self.results
        if not results:
            self.step = _BETWEEN
            return
        inputs, scalars, token, fresh = list(self.inputs), self.scalars, self.token, next_token()
        with LOCK:
            ending = step.ending or trie.end(step)
            for level in reversed(self.levels):
                if level.bit:
                    level.note(ending, token, inputs, scalars, results)
                else:
                    ending, inputs, results = level.rewritten(ending, inputs, results)
            run = [ending.block, inputs, scalars, results, None]
            if observing.current is not None:
                is_long = reason == "loop" and len(step.path()) >= trie.MAX_BLOCK
                observing.current.closed(run, "long" if is_long else reason)
            if step.largest > queue.largest:
                queue.largest = step.largest
            # Until here an interrupt leaves the block open. Taping it twice does no harm: the later entry counts.
            self.step, self.token, self.inputs, self.scalars, self.results = _BETWEEN, fresh, {}, [], []
            PENDING.append(run)
        if self.transcript is not None:
            self.transcript.add_run(ending.block, inputs, scalars, results)
        if len(PENDING) > MAX_RUNS:
            del inputs, results, run
            queue.flush()


def _reentered() -> RuntimeError:
    return RuntimeError(
        "A signal handler or a __del__ method has computed with Arrays while another operation was half recorded. "
        "Have it set a flag, or raise an exception, and do the work in the program's own loop or except clause."
    )


def _queue_maker(value: Value) -> None:
    """If `value` is a result of an open block, which is another thread's, queue that block as far as it has come.

    Doing so as soon as the value is used means that the inputs of every open block are queued already. Under the lock
    the block cannot close; it can only grow.
    """
    with LOCK:
        for other in _RECORDERS:
            if other.token == value.run and not other.batching:
                step = other.step
                inputs = list(other.inputs)[: step.input_count]
                results = other.results[: step.slot + len(step.results)]
                ending = step.ending or trie.end(step)
                PENDING.append([ending.block, inputs, other.scalars[: step.scalar_count], results, None])


class _Life:
    """Lasts as long as its thread. `Thread.is_alive` knows nothing of one that a C library has started."""


_RECORDERS: dict[Recorder, weakref.ref[_Life]] = {}


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.recorder, self.life = Recorder(), _Life()
        with LOCK:
            for ended in [recorder for recorder, life in _RECORDERS.items() if life() is None]:
                ended.roll_back()  # a fork may have ended it in the middle of an operation
                ended._close("flush")
                del _RECORDERS[ended]
            _RECORDERS[self.recorder] = weakref.ref(self.life)


THREAD = _PerThread()


def record(op: Op, *operands: Any) -> Any:
    """Record `op` on values and numbers. Returns a `Value`, or a tuple of them if the op gives a tuple."""
    return THREAD.recorder.record(op, operands)


# The next three are `record` unrolled for the commonest operands, and for ops that give one result.


def record1(op: Op, x: Value) -> Value:
    recorder = THREAD.recorder
    if recorder.is_busy:
        raise _reentered()
    try:
        recorder.is_busy = True
        token = recorder.token
        key = op, x.slot if x.run is token else recorder.admit(x)
        step = recorder.step.edges.get(key)
        if step is None:
            return recorder.detour(key, (x,))
        value = Value()
        value.data = None
        value.run = token
        value.slot = step.slot
        value.signature = step.signature
        recorder.results.append(value)
        recorder.step = step
    except BaseException:
        recorder.roll_back()
        raise
    finally:
        recorder.is_busy = False
    return value


def record2(op: Op, x: Value, y: Value) -> Value:
    recorder = THREAD.recorder
    if recorder.is_busy:
        raise _reentered()
    try:
        recorder.is_busy = True
        token = recorder.token
        key = op, x.slot if x.run is token else recorder.admit(x), y.slot if y.run is token else recorder.admit(y)
        step = recorder.step.edges.get(key)
        if step is None:
            return recorder.detour(key, (x, y))
        value = Value()
        value.data = None
        value.run = token
        value.slot = step.slot
        value.signature = step.signature
        recorder.results.append(value)
        recorder.step = step
    except BaseException:
        recorder.roll_back()
        raise
    finally:
        recorder.is_busy = False
    return value


def record_number(op: Op, x: Value, number: Any) -> Value:
    recorder = THREAD.recorder
    if recorder.is_busy:
        raise _reentered()
    try:
        recorder.is_busy = True
        token = recorder.token
        key = op, x.slot if x.run is token else recorder.admit(x), type(number)
        step = recorder.step.edges.get(key)
        if step is None:
            return recorder.detour(key, (x, number))
        value = Value()
        value.data = None
        value.run = token
        value.slot = step.slot
        value.signature = step.signature
        recorder.scalars.append(number)
        recorder.results.append(value)
        recorder.step = step
    except BaseException:
        recorder.roll_back()
        raise
    finally:
        recorder.is_busy = False
    return value


def live_levels(value: Value) -> int:
    """The bits of the active levels that `value` depends on. Bits are reused, so a value's own may be out of date."""
    levels = value.signature.levels
    if not levels:
        return 0
    live = 0
    for bit, level in ACTIVE_LEVELS.copy().items():
        if levels & bit and value.run >= level.start:
            live |= bit
    return live


def flush() -> None:
    """Compute everything that this thread has recorded."""
    THREAD.recorder.close("flush")
    queue.flush()


def ends_runs(error: BaseException) -> bool:
    """Whether it is an interrupt or a `MemoryError`, after which the program is not to wait for heavy computations."""
    return isinstance(error, MemoryError) or not isinstance(error, Exception)


def wind_up(error: BaseException, clean_up: Callable[[], None]) -> None:
    """Clean up while `error` passes."""
    if ends_runs(error):
        THREAD.recorder.close("flush")
        queue.wind_up(clean_up)
    else:
        clean_up()


def computed(value: Value, reason: observing.Reason = "transform") -> np.ndarray | Resident:
    """The data of a value, wherever it lies, computed now if need be."""
    if value.data is None:
        THREAD.recorder.close(reason)
        if len(_RECORDERS) > 1:
            _queue_maker(value)
        queue.flush()
    if type(value.data) is np.ndarray:
        return value.data
    if type(value.data) is Postponed:
        queue.catch_up([value])
    if isinstance(value.data, ARRAYS):
        return value.data
    raise value.data.refusal() if type(value.data) is Batch else queue.failure()


def peek(value: Value) -> np.ndarray:
    """As `read`, for a use that `jit` need not know of."""
    if value.data is None and observing.current is not None:
        with observing.current.reading():
            computed(value, "read")
            return read(value)  # for a device, the wait is in the download
    data = computed(value, "read")
    return data if isinstance(data, np.ndarray) else data.downloaded()


def read(value: Value) -> np.ndarray:
    """The array of a value, on the host. The caller must not write to it."""
    data, recorder = peek(value), THREAD.recorder
    if recorder.transcript is not None:
        recorder.transcript.note_read(value)
    for interceptor in recorder.interceptors:
        interceptor.see_read(value)
    return data


def moved(value: Value, device: str) -> Value:
    """`value` on a device. Its gradient comes back to where it is now."""
    return value if value.signature.device == device else record1((trie.placed, (device,), identity), value)


def _before_fork() -> None:
    LOCK.acquire()


def _after_fork_in_child() -> None:
    # The other threads are gone, and so are their transforms.
    own = THREAD.recorder.levels
    for bit in [bit for bit, level in ACTIVE_LEVELS.items() if level not in own]:
        del ACTIVE_LEVELS[bit]
    LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=LOCK.release, after_in_child=_after_fork_in_child)
