"""Each engine turns a loss into `(to_array, step)`, where `step(params, batch)` gives `(value, gradients)`."""

import types
import warnings
from functools import partial

import numpy as np

_SAME_IN_TORCH = (
    *("exp", "log", "tanh", "sqrt", "abs", "sin", "cos", "logaddexp", "minimum", "where"),
    *(
        "sum",
        "mean",
        "cumsum",
        "searchsorted",
        "reshape",
        "swapaxes",
        "concatenate",
        "stack",
        "diag",
        "zeros_like",
        "linalg",
    ),
)


def undertow(loss):
    """The default: undertow's arrays and no annotation."""
    import undertow
    import undertow.numpy as xp

    run = undertow.value_and_grad(partial(loss, xp))
    return xp.asarray, lambda params, batch: run(params, *batch)


def undertow_numpy(loss):
    """Plain NumPy code, with ndarrays in and out."""
    import undertow

    run = undertow.value_and_grad(partial(loss, np))
    return np.asarray, lambda params, batch: run(params, *batch)


def undertow_jit(loss):
    """The step is replayed without its Python. One that cannot be runs normally, and the warning is expected."""
    import undertow
    import undertow.numpy as xp

    warnings.simplefilter("ignore", undertow.JitWarning)
    run = undertow.jit(undertow.value_and_grad(partial(loss, xp)))
    return xp.asarray, lambda params, batch: run(params, *batch)


def numpy_forward(loss):
    """The loss alone, with no gradient: a floor for any engine that runs NumPy operation by operation."""
    return np.asarray, lambda params, batch: (loss(np, params, *batch), [])


def autograd(loss):
    import autograd
    import autograd.numpy as xp

    run = autograd.value_and_grad(partial(loss, xp))
    return np.asarray, lambda params, batch: run(params, *batch)


def _torch(loss, prepare):
    import torch

    xp = types.SimpleNamespace(max=torch.amax, **{name: getattr(torch, name) for name in _SAME_IN_TORCH})
    forward = prepare(partial(loss, xp))

    def step(params, batch):
        for p in params:
            p.requires_grad_()
        value = forward(params, *batch)
        return value.detach(), torch.autograd.grad(value, params)

    return torch.from_numpy, step


def torch_eager(loss):
    return _torch(loss, lambda f: f)


def torch_compile(loss):
    import torch

    return _torch(loss, torch.compile)


def _jax(loss, compiled):
    import jax
    import jax.numpy as xp

    jax.config.update("jax_enable_x64", True)
    run = jax.value_and_grad(partial(loss, xp))
    run = jax.jit(run) if compiled else run
    return xp.asarray, lambda params, batch: jax.block_until_ready(run(params, *batch))


def jax_eager(loss):
    return _jax(loss, compiled=False)


def jax_jit(loss):
    return _jax(loss, compiled=True)


ENGINES = {
    make.__name__: make
    for make in (
        undertow,
        undertow_numpy,
        undertow_jit,
        numpy_forward,
        autograd,
        torch_eager,
        torch_compile,
        jax_eager,
        jax_jit,
    )
}


def library(engine):
    """The package that an engine imports."""
    return engine.partition("_")[0]


def is_peer(engine):
    return library(engine) not in ("undertow", "numpy")
