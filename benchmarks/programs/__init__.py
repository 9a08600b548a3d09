"""Scientific programs, each as a function for NumPy to run and one for Undertow to differentiate."""

import types

import numpy as np

import undertow.numpy
from programs import dispatched, replaced

NAMES = [*dispatched.PROGRAMS, *replaced.PROGRAMS]


def build(name, seed=0):
    """`(plain, differentiable, x)`. Both functions have one source; at most the meaning of `np` differs."""
    make = dispatched.PROGRAMS.get(name) or replaced.PROGRAMS[name]
    plain, x = make(np.random.default_rng(seed))
    if name in dispatched.PROGRAMS:
        return plain, plain, x
    rebound = types.FunctionType(make.__code__, {**vars(replaced), "np": undertow.numpy})
    return plain, rebound(np.random.default_rng(seed))[0], x
