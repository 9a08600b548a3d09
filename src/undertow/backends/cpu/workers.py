"""The one pool of threads, which is part of the support library.

A job is a function and a number of parts. Threads claim parts from a counter, and the caller claims them too, so a job
ends even if no worker ever wakes: after a fork, say. What a part computes does not depend on who runs it.
"""

from __future__ import annotations

from undertow.backends.cpu.assembler import Function, Module, Operand, Val, Variable
from undertow.backends.cpu.stopping import POLL
from undertow.backends.cpu.target import Target
from undertow.settings import MAX_THREADS

PARALLEL, WORKER, SLEEPERS = "undertow_parallel", "undertow_worker", "undertow_sleepers"

# An idle worker spins for about a millisecond, which spans the Python between two steps, and then sleeps.
_SPINS, _SPINS_BETWEEN_YIELDS = 1 << 15, 1 << 10

_UNCLAIMED, _FUNCTION, _FRAME, _IS_UNDER_WAY, _UNFINISHED = 0, 1, 2, 3, 8  # words of the job
SLEEPER_WORDS, LOCK = 8, 1  # for each worker: whether it sleeps, and the lock that it sleeps on


def _atomic_load(address: Val) -> Val:
    return address.function.emit("i64", 1, f"load atomic i64, {address} seq_cst, align 8")


def _atomically(operation: str, address: Val, operand: Operand) -> Val:
    """Returns what was there before."""
    f = address.function
    return f.emit("i64", 1, f"atomicrmw {operation} {address}, {f.matched(operand)[0]} seq_cst")


def _relax(f: Function, spins: Variable, target: Target) -> None:
    spins.set(spins.get() + 1)
    if target.is_x86:
        f.call("llvm.x86.sse2.pause", "void")
    with f.when((spins.get() % _SPINS_BETWEEN_YIELDS).eq(0)):
        f.call("sched_yield", "i32")


def _help(module: Module) -> str:
    """Run parts until none is left unclaimed."""
    f = Function(module, "void", ())
    job = f.symbol("job")
    with f.forever() as leave_if:
        part = _atomic_load(job.at(_UNCLAIMED))
        leave_if(part <= 0)
        outcome = f.emit("{ i64, i1 }", 1, f"cmpxchg {job.at(_UNCLAIMED)}, {part}, {part - 1} seq_cst seq_cst")
        with f.when(f.emit("i1", 1, f"extractvalue {outcome}, 1")):
            # The job cannot end while this part is unfinished, so these two words are its own.
            f.call(job.at(_FUNCTION).load("ptr"), "void", job.at(_FRAME).load("ptr"), part)
            _atomically("sub", job.at(_UNFINISHED), 1)
    return module.internal(f)


def add_workers(module: Module, target: Target) -> None:
    module.zeroed("job", 16)
    module.zeroed(SLEEPERS, SLEEPER_WORDS * MAX_THREADS)
    helping = _help(module)

    with module.function(PARALLEL, "void", "ptr", "ptr", "i64") as f:
        function, frame, parts = f.parameters
        job = f.symbol("job")
        # Only a signal handler, which a poll has called, can begin a job within a job.
        with f.when(job.at(_IS_UNDER_WAY).load().ne(0)):
            with f.loop(0, parts) as part:
                f.call(function, "void", frame, part)
            f.ret()
        job.at(_IS_UNDER_WAY).store(1)
        job.at(_FUNCTION).store(function)
        job.at(_FRAME).store(frame)
        _atomically("xchg", job.at(_UNFINISHED), parts - 1)
        _atomically("xchg", job.at(_UNCLAIMED), parts - 1)
        with f.loop(0, parts - 1) as worker:
            sleeper = f.symbol(SLEEPERS).at(worker * SLEEPER_WORDS)
            with f.when(_atomic_load(sleeper).ne(0)), f.when(_atomically("xchg", sleeper, 0).ne(0)):
                f.call("PyThread_release_lock", "void", sleeper.at(LOCK).load("ptr"))
        f.call(function, "void", frame, 0)
        f.call(helping, "void")
        spins = Variable(f.constant("i64", 0))
        with f.forever() as leave_if:
            leave_if(_atomic_load(job.at(_UNFINISHED)).eq(0))
            _relax(f, spins, target)
            with f.when((spins.get() % _SPINS_BETWEEN_YIELDS).eq(0)):
                f.call(POLL, "i1", frame)
        job.at(_IS_UNDER_WAY).store(0)

    with module.function(WORKER, "void", "ptr") as f:
        (sleeper,) = f.parameters
        unclaimed = f.symbol("job").at(_UNCLAIMED)
        lock, wait = sleeper.at(LOCK).load("ptr"), f.constant("i32", 1)
        f.call("PyThread_acquire_lock", "i32", lock, wait)
        spins = Variable(f.constant("i64", 0))
        with f.forever():
            with f.when(_atomic_load(unclaimed) > 0):
                f.call(helping, "void")
                spins.set(0)
            _relax(f, spins, target)
            with f.when(spins.get() > _SPINS):
                spins.set(0)
                # Whoever clears the flag decides: the caller releases the lock, or the worker does not wait for it.
                _atomically("xchg", sleeper, 1)
                asleep = Variable(f.constant("i1", True))
                with f.when(_atomic_load(unclaimed) > 0):
                    asleep.set(_atomically("xchg", sleeper, 0).eq(0))
                with f.when(asleep.get()):
                    f.call("PyThread_acquire_lock", "i32", lock, wait)
