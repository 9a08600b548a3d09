"""An exception in the user's function or rule, and running out of memory."""

import contextlib
import gc
import resource
import sys
import traceback
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from faults.harness import DATA, WEIGHTS, check_gradient, in_new_process, loss
from undertow.backends.cpu import blocks

TRANSFORMS = {
    "grad": lambda f: ut.grad(f)(WEIGHTS),
    "vjp": lambda f: ut.vjp(f, WEIGHTS)[1](1.0),
    "jvp": lambda f: ut.jvp(f, (WEIGHTS,), (WEIGHTS,)),
    "hessian": lambda f: ut.hessian(f)(WEIGHTS),
    "vmap": lambda f: ut.vmap(ut.grad(f))(WEIGHTS[None]),
    "jit": lambda f: ut.jit(ut.grad(f))(WEIGHTS),
    "checkpoint": lambda f: ut.grad(ut.checkpoint(f))(WEIGHTS),
}


def failing_in(place, data):
    def fail_if(here, result):
        if here == place:
            raise LookupError(place)
        return result

    rule = ut.custom_vjp(lambda x: x)
    rule.defvjp(lambda x: fail_if("forward", (x, None)), lambda _, g: fail_if("backward", (g,)))
    return lambda w: fail_if("function", np.sum(rule(w[0] * data)))


def raise_everywhere():
    for place in "function", "forward", "backward":
        for name, transform in TRANSFORMS.items():
            with pytest.raises(LookupError, match=place):
                transform(failing_in(place, ut.asarray(DATA) if name == "jit" else DATA))
            check_gradient()


@pytest.mark.parametrize("compile", ["background", "now"])
def test_an_exception_in_a_function_or_rule(compile):
    in_new_process(raise_everywhere, compile=compile)


@contextlib.contextmanager
def room_for(mebibytes):
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + (mebibytes << 20), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def run_out_of_memory():
    # Each is larger than the address space that the C library sets aside for a thread's heap.
    large = np.zeros(100 << 17)

    def saving(w):
        y = large
        for _ in range(4):
            y = np.sort(y * w[0])
        return np.sum(y) + loss(w)

    def escaping(w):
        kept.append(w)
        return w[0] * 2

    kept = []
    check_gradient()
    with room_for(60):
        with pytest.raises(MemoryError):  # in a run
            ut.grad(saving)(WEIGHTS)
        check_gradient()
        with pytest.raises(MemoryError):  # in copying an argument
            ut.grad(np.sum)(large[::-1])
        check_gradient()
        with pytest.raises(MemoryError):  # in the gradient, and again in copying an argument that outlives its loan
            ut.grad(escaping)(large)
        check_gradient()
    assert large.flags.writeable
    with pytest.raises(ut.FailedRunError):
        kept[0].item(0)


def need_the_pool():
    small, large = (ut.asarray(np.ones(mebibytes << 17)) for mebibytes in (70, 90))

    def doubled(x):
        y = x * 2.0
        assert y.item(0) == 2
        return y

    doubled(ut.asarray(np.ones(5)))  # a second size, so that no other compile is to come
    [doubled(small) for _ in range(3)]  # the pool keeps what these leave, and none of it fits
    with room_for(20):
        doubled(large)
    check_gradient()


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize(
    ("function", "compile"), [(run_out_of_memory, "off"), (run_out_of_memory, "now"), (need_the_pool, "now")]
)
def test_running_out_of_memory(function, compile):
    in_new_process(function, compile=compile)


def test_a_failed_compile_keeps_no_array_alive(monkeypatch):
    def compute():
        data = np.ones(5)
        with pytest.warns(ut.CompileWarning):
            assert float(np.sum(np.cosh(ut.asarray(data) - 1) * 3)) == 15
        return weakref.ref(data)

    monkeypatch.setattr(blocks, "emit", lambda *_: 1 / 0)
    with ut.config(compile="now"):
        data = compute()
    gc.collect()
    assert data() is None


def test_a_block_is_compiled_however_deep_the_caller_is():
    def from_depth(depth):
        if depth:
            return from_depth(depth - 1)
        y = ut.asarray(WEIGHTS)
        return np.asarray(-abs(-abs(-abs(-abs(-abs(-abs(-abs(-abs(y * y + 1)))))))))

    used = len(traceback.extract_stack())
    with ut.config(compile="now"):
        float(ut.asarray(1.0) + 1)
        assert_allclose(from_depth(sys.getrecursionlimit() - used - 40), -(WEIGHTS**2) - 1)
