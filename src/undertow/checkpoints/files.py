"""The file: safetensors, with the format's version and all that is not a tensor in its metadata.

docs/checkpoints.md specifies the format. A change to it takes a new `VERSION`, and `read` keeps opening the old ones.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

VERSION = 1

_VERSION_KEY = "undertow.version"
_SECTIONS = ("tied", "random", "info")
_RESERVED = "__metadata__"


class CheckpointError(ValueError):
    """A file is damaged, is of a later format, or does not fit what it was to be loaded into."""


@dataclass
class Contents:
    """
    Attributes:
        tied: For each further name of a tensor, the name that it is stored under.
        random: The state of each generator.
        is_foreign: Undertow did not write it, so it has tensors alone.
    """

    tensors: dict[str, Any]
    tied: dict[str, str] = field(default_factory=dict)
    random: dict[str, Any] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)
    is_foreign: bool = False

    def by_every_name(self) -> dict[str, Any]:
        return self.tensors | {name: self.tensors[stored] for name, stored in self.tied.items()}


def widened(tensor: np.ndarray) -> np.ndarray:
    """NumPy has no bfloat16 of its own, and float32 holds every one exactly."""
    return tensor.astype(np.float32) if tensor.dtype == ml_dtypes.bfloat16 else tensor


def _plain(thing: Any) -> Any:
    if not hasattr(thing, "tolist"):
        raise TypeError(f"checkpoints.save: `info` must hold what JSON can, got {type(thing).__name__}.")
    return thing.tolist()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, contents: Contents) -> None:
    """Replace `path` in one step, with a file that is already whole on the disk."""
    if _RESERVED in contents.tensors:
        raise ValueError(f"checkpoints.save: safetensors reserves the name '{_RESERVED}'. Choose another.")
    metadata = {f"undertow.{name}": json.dumps(getattr(contents, name), default=_plain) for name in _SECTIONS}
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in contents.tensors.items()}
    path = path.resolve()  # a link keeps pointing at the checkpoint
    if not path.parent.is_dir():
        raise FileNotFoundError(f"checkpoints.save: there is no folder {path.parent}. Make it first.")
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", suffix=".partial", dir=path.parent) as folder:
        partial, template = Path(folder, "contents"), Path(folder, "permissions")
        try:
            safetensors.numpy.save_file(tensors, partial, metadata | {_VERSION_KEY: str(VERSION)})
        except safetensors.SafetensorError as error:
            raise OSError(f"checkpoints.save: could not write {path}, which is as it was. {error}") from None
        _sync(partial)
        # Safetensors makes a file for its owner alone, whatever the umask.
        template.touch()
        shutil.copymode(path if path.exists() else template, partial)
        os.replace(partial, path)
    if os.name == "posix":
        _sync(path.parent)


def _sections(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    if metadata[_VERSION_KEY] != str(VERSION):
        raise CheckpointError(
            f"{path} has format version {metadata[_VERSION_KEY]}, and this Undertow reads version {VERSION}. "
            "Upgrade Undertow."
        )
    sections = {}
    for name in _SECTIONS:
        try:
            sections[name] = json.loads(metadata.get(f"undertow.{name}", ""))
        except (json.JSONDecodeError, RecursionError):
            sections[name] = None
        if not isinstance(sections[name], dict):
            raise CheckpointError(f"{path} is damaged: its metadata 'undertow.{name}' is not a JSON object.")
    return sections


def _tensor(path: Path, file: Any, name: str) -> np.ndarray:
    try:
        return widened(file.get_tensor(name))
    except (TypeError, AttributeError):
        dtype = file.get_slice(name).get_dtype()
        raise CheckpointError(f"{path}: '{name}' has the dtype {dtype}, which NumPy lacks. Convert it.") from None


def read(path: Path, prefix: str = "") -> Contents:
    """What the file has under the names that start with `prefix`."""
    path.open("rb").close()  # for Python's own errors, which name the path
    try:
        with safetensors.safe_open(path, framework="numpy", backend="pread") as file:
            metadata, stored = file.metadata() or {}, file.keys()
            is_foreign = _VERSION_KEY not in metadata
            contents = Contents({}, is_foreign=True) if is_foreign else Contents({}, **_sections(path, metadata))
            contents.tied = {name: source for name, source in contents.tied.items() if name.startswith(prefix)}
            if absent := [source for source in contents.tied.values() if source not in stored]:
                raise CheckpointError(f"{path} is damaged: '{absent[0]}', to which another tensor is tied, is missing.")
            sources = set(contents.tied.values())
            wanted = [name for name in stored if name.startswith(prefix) or name in sources]
            contents.tensors = {name: _tensor(path, file, name) for name in wanted}
    except safetensors.SafetensorError as error:
        raise CheckpointError(
            f"{path} is truncated, or is not a safetensors file ({error}). Copy it again, or use an earlier checkpoint."
        ) from None
    return contents
