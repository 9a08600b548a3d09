"""Save and load models, optimisers and random state as safetensors files. Nothing is pickled."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from undertow.checkpoints import files, matching
from undertow.checkpoints.files import CheckpointError
from undertow.checkpoints.inventory import Inventory, restore, state_of

__all__ = ["CheckpointError", "load", "read", "save"]

_MAX_FAULTS_SHOWN = 20


def save(path: str | os.PathLike[str], tree: Any, *, info: Mapping[str, Any] | None = None) -> None:
    """Write `tree` to a file. Whenever the process dies, `path` holds either its old contents or all of the new.

    Args:
        tree: Arrays, modules, optimisers and random generators, alone or in lists, tuples and dicts.
        info: Anything else that JSON can hold, such as the epoch. `load` returns it.
    """
    inventory = Inventory(tree)
    if any(optimiser._accumulated is not None for optimiser, _ in inventory.optimisers):
        raise ValueError("checkpoints.save: an optimiser has accumulated gradients, which would be lost. Step first.")
    contents = files.Contents(
        tensors={tensor.names[0]: tensor.snapshot() for tensor in inventory.tensors},
        tied={name: tensor.names[0] for tensor in inventory.tensors for name in tensor.names[1:]},
        random={name: state_of(stream.generator) for stream in inventory.streams for name in stream.names},
        info=dict(info or {}),
    )
    files.write(Path(path), contents)


def read(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The tensors of any safetensors file, by name. Those in bfloat16 come as float32."""
    return files.read(Path(path)).by_every_name()


def load(source: str | os.PathLike[str] | Mapping[str, Any], tree: Any, *, prefix: str = "") -> dict[str, Any]:
    """Write a checkpoint into `tree`, in place and in the tree's own dtypes. Returns the `info` that it was saved with.

    Args:
        source: A safetensors file, or tensors by name as `read` gives them.
        prefix: Load only what lies under this name, such as "model" for the tree `{"model": ..., "optimiser": ...}`.

    Raises:
        CheckpointError: The file is damaged, or something is missing, unexpected or misshapen. `tree` is as it was.
    """
    prefix = prefix.removesuffix(".")
    inventory = Inventory(tree, prefix)
    if isinstance(source, Mapping):
        tensors = {name: files.widened(np.array(tensor)) for name, tensor in source.items()}
        contents, origin = files.Contents(tensors, is_foreign=True), "the dict of tensors"
        del tensors
    else:
        contents, origin = files.read(Path(source), prefix), os.fspath(source)

    def chosen(named: dict[str, Any]) -> dict[str, Any]:
        return {name: thing for name, thing in named.items() if not prefix or f"{name}.".startswith(f"{prefix}.")}

    given, states = chosen(contents.by_every_name()), chosen(contents.random)
    if faults := matching.faults(inventory.tensors, inventory.streams, given, states, contents.is_foreign):
        rest = f"; and {len(faults) - _MAX_FAULTS_SHOWN} more" if len(faults) > _MAX_FAULTS_SHOWN else ""
        raise CheckpointError(
            f"checkpoints.load: {origin} does not fit: {'; '.join(faults[:_MAX_FAULTS_SHOWN])}{rest}. Nothing was "
            "loaded. Pass the tree that was saved, choose a part with `prefix`, or edit what `read` returns."
        )
    values = {tensor: next(given[name] for name in tensor.names if name in given) for tensor in inventory.tensors}
    # Each tensor is then freed as soon as it has been written.
    given.clear()
    contents.tensors.clear()
    inventory.assign(values)
    for stream in inventory.streams:
        for name in filter(states.__contains__, stream.names):
            restore(stream.generator, states[name])
    return contents.info
