"""Differentiate ordinary NumPy programs and run them at compiled speed, with no annotation."""

from undertow import numpy, scipy  # noqa: F401
from undertow.arrays.array import Array, asarray
from undertow.configuration import config
from undertow.counters import Stats, stats
from undertow.errors import (
    BatchingError,
    CompileWarning,
    DeviceError,
    FailedRunError,
    GradientError,
    GradientWarning,
    JitWarning,
)
from undertow.inspect.dumping import dump
from undertow.inspect.explaining import explain
from undertow.inspect.nans import find_nans
from undertow.transforms.checking import check_grads
from undertow.transforms.custom import checkpoint, custom_vjp
from undertow.transforms.forward import hvp, jvp
from undertow.transforms.jacobians import hessian, jacobian
from undertow.transforms.jit import afresh, jit
from undertow.transforms.mapping import vmap
from undertow.transforms.overriding import override_gradient
from undertow.transforms.ranks import per_rank
from undertow.transforms.reverse import grad, stop_gradient, value_and_grad, vjp

__all__ = [
    "Array",
    "BatchingError",
    "CompileWarning",
    "DeviceError",
    "FailedRunError",
    "GradientError",
    "GradientWarning",
    "JitWarning",
    "Stats",
    "afresh",
    "asarray",
    "check_grads",
    "checkpoint",
    "config",
    "custom_vjp",
    "dump",
    "explain",
    "find_nans",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "numpy",
    "override_gradient",
    "per_rank",
    "stats",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
