"""Differentiate ordinary NumPy programs and run them at compiled speed, with no annotation."""

from undertow import numpy
from undertow.configuration import config
from undertow.counters import Stats, stats
from undertow.errors import CompileWarning, FailedRunError, GradientError
from undertow.tracing.array import Array, asarray
from undertow.transforms.checking import check_grads
from undertow.transforms.reverse import grad, stop_gradient, value_and_grad, vjp

__all__ = [
    "Array",
    "CompileWarning",
    "FailedRunError",
    "GradientError",
    "Stats",
    "asarray",
    "check_grads",
    "config",
    "grad",
    "numpy",
    "stats",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]
