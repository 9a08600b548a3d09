"""Save and load models, optimisers and random state as safetensors files. Nothing is pickled."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from undertow.checkpoints import files, generators, plain
from undertow.checkpoints.files import CheckpointError, CheckpointWarning
from undertow.checkpoints.inventory import Inventory
from undertow.checkpoints.matching import Match

__all__ = ["CheckpointError", "CheckpointWarning", "load", "read", "save"]

_MAX_SHOWN = 20


def _listed(items: list[str]) -> str:
    return "; ".join(items[:_MAX_SHOWN]) + (f"; and {len(items) - _MAX_SHOWN} more" if len(items) > _MAX_SHOWN else "")


def save(path: str | os.PathLike[str], tree: Any, *, info: Mapping[str, Any] | None = None) -> None:
    """Write `tree` to a file. Whenever the process dies, `path` holds either its old contents or all of the new.

    Args:
        tree: Arrays, modules, optimisers and random generators, alone or in lists, tuples, dicts and dataclasses.
        info: Anything else that JSON can hold, such as the epoch. `load` returns it.
    """
    inventory = Inventory(tree)
    if any(optimiser._accumulated is not None for optimiser, _ in inventory.optimisers.values()):
        raise ValueError("checkpoints.save: an optimiser has accumulated gradients, which would be lost. Step first.")
    contents = files.Contents(
        tensors={tensor.names[0]: tensor.snapshot() for tensor in inventory.tensors},
        tied={name: tensor.names[0] for tensor in inventory.tensors for name in tensor.names[1:]},
        random={name: generators.state_of(stream.generator) for stream in inventory.streams for name in stream.names},
        info=dict(info or {}),
        settings=plain.entries(inventory),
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
        contents, origin = files.Contents(tensors, version=0), "the dict of tensors"
        del tensors
    else:
        contents, origin = files.read(Path(source), prefix), os.fspath(source)

    def chosen(named: dict[str, Any]) -> dict[str, Any]:
        return {name: thing for name, thing in named.items() if not prefix or f"{name}.".startswith(f"{prefix}.")}

    given, states = chosen(contents.by_every_name()), chosen(contents.random)
    restoration = plain.Restoration(inventory, chosen(contents.settings), given)
    match = Match(inventory, given, states, contents.version)
    if faults := match.faults + restoration.faults:
        raise CheckpointError(
            f"checkpoints.load: {origin} does not fit: {_listed(faults)}. Nothing was loaded. Pass the tree that was "
            "saved, choose a part with `prefix`, or edit what `read` returns."
        )
    if match.left_out:
        message = f"{origin} is of format version {contents.version}, which lacks {_listed(match.left_out)}"
        warnings.warn(f"checkpoints.load: {message}. The tree keeps its own.", CheckpointWarning, 2)
    if restoration.differences:
        message = f"the tree was built with other values than that in {origin}: {_listed(restoration.differences)}"
        warnings.warn(f"checkpoints.load: {message}. To choose another, assign it after loading.", CheckpointWarning, 2)
    # Each tensor is then freed as soon as it has been written.
    given.clear()
    contents.tensors.clear()
    inventory.assign(match.values)
    for store in restoration.stores:
        store()
    for stream in inventory.streams:
        for name in filter(states.__contains__, stream.names):
            generators.restore(stream.generator, states[name])
    return contents.info
