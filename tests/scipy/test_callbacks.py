"""While SciPy iterates, the user's function runs on plain numbers, and nothing that it keeps loses its gradient."""

import dataclasses
import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from undertow.frontend.solvers.callbacks import Callbacks
from undertow.recording import levels

SCALE = None


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float


class Model:
    def __init__(self, p):
        self.parts, self.calls = {"rates": [(p[0], p[1])]}, 0

    def __call__(self, x):
        self.calls += 1
        return x * self.parts["rates"][0][0] + self.parts["rates"][0][1]


def _by_global(p):
    global SCALE
    SCALE = p[0]
    return (lambda x: x * SCALE + p[1]), ()


def _by_buffer(p):
    work = np.zeros(2)
    work[:] = p
    return (lambda x: x * work[0] + work[1]), ()


def _by_slot(p):
    held = Slotted(p[0])
    return (lambda x, b: x * held.rate + b), (p[1],)


WAYS = {
    "closure": lambda p: ((lambda x: x * p[0] + float(p[1])), ()),
    "args": lambda p: ((lambda x, a, b: x * a + b), (p[0], p[1])),
    "defaults": lambda p: ((lambda x, a=p[0], *, b=p[1]: x * a + b), ()),
    "partial": lambda p: (functools.partial(lambda a, x, b: x * a + b, p[0], b=p[1]), ()),
    "attributes": lambda p: (Model(p), ()),
    "global": _by_global,
    "buffer": _by_buffer,
    "slot": _by_slot,
}


def _iterated(function, args, count):
    callbacks = Callbacks()
    f = callbacks.add(function, args)
    values = callbacks.solve(lambda: [f.plain(float(x)) for x in range(count)])
    assert callbacks.are_followed
    return values, f(3.0)


@pytest.mark.parametrize("way", WAYS)
def test_iterations_leave_nothing_on_the_tape(way):
    lengths = []

    def loss(p, count):
        values, last = _iterated(*WAYS[way](p), count)
        lengths.append(len(levels.active()[0].tape))
        return last, values

    for count in 3, 30:
        gradient, values = ut.grad(loss, has_aux=True)(np.array([2.0, 5.0]), count)
        assert_allclose(gradient, [3, 1])
        assert_allclose(values, 2 * np.arange(count) + 5)
    assert lengths[0] == lengths[1]


@pytest.mark.parametrize("first", [0, 1, 3])
@pytest.mark.parametrize("store", ["attribute", "buffer", "cache"])
def test_a_value_that_is_cached_during_the_solve_keeps_its_gradient(store, first):
    class Lazy:
        def __init__(self, p):
            self.p, self.table, self.is_ready = p, np.zeros(1), False

        @functools.cached_property
        def attribute(self):
            return math.exp(self.p)

        @property
        def buffer(self):
            if not self.is_ready:
                self.table[0], self.is_ready = math.exp(self.p), True
            return self.table[0]

        @functools.lru_cache  # noqa: B019
        def cache(self):
            return math.exp(self.p)

        def __call__(self, x):
            if x < first:
                return self.p * x
            return x * (self.cache() if store == "cache" else getattr(self, store))

    assert_allclose(ut.grad(lambda p: _iterated(Lazy(p), (), 5)[1])(0.5), 3 * math.exp(0.5))


def test_a_function_that_only_compares_is_followed_and_one_that_uses_nothing_is_not():
    seen = []

    def loss(p):
        for function in (lambda x: 1.0 if x < p else 0.0), math.sin:
            callbacks = Callbacks()
            callbacks.solve(functools.partial(callbacks.add(function).plain, 1.0))
            seen.append(callbacks.are_followed)
        return p

    ut.grad(loss)(2.0)
    assert seen == [True, False]
