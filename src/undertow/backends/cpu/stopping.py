"""How a long run notices Ctrl-C. The code of a short run has none of this.

Loops count their work with a `Meter`, and call `POLL` every millisecond or so. About fifteen times a second, the poll
of the thread that began the run lets Python's signal handlers run. If one raises, every thread leaves at its next poll.

A run that is stopped must be able to begin again. So from its *point of no return*, the first step that overwrites an
input, it cannot be stopped. `plans` keeps that part short.
"""

from __future__ import annotations

from undertow.backends.cpu import frames
from undertow.backends.cpu.assembler import Function, Module, Operand, Val, Variable

POLL = "undertow_poll"
WORK_BETWEEN_POLLS = 1 << 22  # as the compiler counts it

_CLOCK_REALTIME = 0  # the one clock that has the same number on every system
_TICK_BITS = 26  # a tick is 2**26 nanoseconds


def _tick(f: Function) -> Val:
    now = f.stack("[2 x i64]")
    f.call("clock_gettime", "i32", f.constant("i32", _CLOCK_REALTIME), now)
    return (now.load() * 1_000_000_000 + now.at(1).load()) >> _TICK_BITS


def _this_thread(f: Function) -> Val:
    return f.call("PyThread_get_thread_ident", "i64")


def begin_watch(frame: Val) -> None:
    """Make the current thread the one whose polls look for signals."""
    frame.at(frames.WATCHER).store(_this_thread(frame.function))
    frame.at(frames.TICK).store(_tick(frame.function))


def add_poll(module: Module) -> None:
    """`POLL(frame)` returns whether the run has been stopped. If so, the watcher has an exception set."""
    with module.function(POLL, "i1", "ptr") as f:
        (frame,) = f.parameters
        stopped = frame.at(frames.STOPPED)
        with f.when(f.emit("i64", 1, f"load atomic i64, {stopped} monotonic, align 8").ne(0)):
            f.ret(True)
        is_too_late = frame.at(frames.STEP).load() >= frame.at(frames.NO_RETURN).load()
        with f.when(is_too_late | frame.at(frames.WATCHER).load().ne(_this_thread(f))):
            f.ret(False)
        # Getting the GIL from a busy thread takes milliseconds.
        with f.when(_tick(f).eq(frame.at(frames.TICK).load())):
            f.ret(False)
        state = f.call("PyGILState_Ensure", "i32")
        has_raised = f.call("PyErr_CheckSignals", "i32").ne(0)
        f.call("PyGILState_Release", "void", state)
        frame.at(frames.TICK).store(_tick(f))
        f.line(f"store atomic {has_raised.cast('zext', 'i64')}, {stopped} monotonic, align 8")
        f.ret(has_raised)


class Meter:
    """Counts the work of one call of a function, which returns early, with nothing or false, once it is stopped."""

    def __init__(self, frame: Val) -> None:
        self.frame = frame
        self._left = Variable(frame.function.constant("i64", WORK_BETWEEN_POLLS))

    def poll(self) -> None:
        f = self.frame.function
        with f.when(f.call(POLL, "i1", self.frame)):
            f.ret(None if f.result == "void" else False)

    def spend(self, work: Operand) -> None:
        f = self.frame.function
        self._left.set(self._left.get() - work)
        with f.when(self._left.get() <= 0):
            self._left.set(WORK_BETWEEN_POLLS)
            self.poll()
