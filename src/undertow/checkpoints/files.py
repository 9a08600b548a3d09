"""The file: safetensors, with the format's version and all that is not a tensor in its metadata.

docs/checkpoints.md specifies the format. A change to it takes a new `VERSION`, and `read` keeps opening the old ones.
"""

from __future__ import annotations

import json
import os
import shutil
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from undertow.checkpoints import scratch

VERSION = 2

_PREFIX = "undertow."
_VERSION_KEY, _CHECKSUM_KEY = "undertow.version", "undertow.checksum"
_SECTIONS = {"1": ("tied", "random", "info"), "2": ("tied", "random", "info", "settings", "checksums")}
_REMEDY = "Copy it again, or use an earlier checkpoint."
_RESERVED = "__metadata__"


class CheckpointError(ValueError):
    """A file is damaged, is of a later format, or does not fit what it was to be loaded into."""


class CheckpointWarning(UserWarning):
    """A file has loaded, but it and the tree disagree on something that the program may not have meant."""


@dataclass
class Contents:
    """
    Attributes:
        tied: For each further name of a tensor, the name that it is stored under.
        random: The state of each generator.
        settings: The plain data of each module and optimiser.
        version: That of the format, or 0 if Undertow did not write it, so that it has tensors alone.
    """

    tensors: dict[str, Any]
    tied: dict[str, str] = field(default_factory=dict)
    random: dict[str, Any] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    version: int = VERSION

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


def _tensor_checksum(tensor: np.ndarray) -> int:
    label = f"{tensor.dtype.name}{list(tensor.shape)}".encode()
    return zlib.crc32(tensor.reshape(-1).view(np.uint8).data, zlib.crc32(label))


def _metadata_checksum(metadata: dict[str, str]) -> str:
    return str(zlib.crc32("".join(metadata.get(_PREFIX + name, "") for name in _SECTIONS["2"]).encode()))


def _as_stored(tensor: np.ndarray) -> np.ndarray:
    return np.asarray(tensor, tensor.dtype.newbyteorder("<") if tensor.dtype.byteorder == ">" else None, order="C")


def write(path: Path, contents: Contents) -> None:
    """Replace `path` in one step, with a file that is already whole on the disk."""
    if _RESERVED in contents.tensors:
        raise ValueError(f"checkpoints.save: safetensors reserves the name '{_RESERVED}'. Choose another.")
    tensors = {name: _as_stored(tensor) for name, tensor in contents.tensors.items()}
    sections = vars(contents) | {"checksums": {name: _tensor_checksum(tensor) for name, tensor in tensors.items()}}
    metadata = {_PREFIX + name: json.dumps(sections[name], default=_plain) for name in _SECTIONS[str(VERSION)]}
    metadata |= {_VERSION_KEY: str(VERSION), _CHECKSUM_KEY: _metadata_checksum(metadata)}
    path = path.resolve()  # a link keeps pointing at the checkpoint
    if not path.parent.is_dir():
        raise FileNotFoundError(f"checkpoints.save: there is no folder {path.parent}. Make it first.")
    with scratch.beside(path) as folder:
        partial, template = folder / scratch.CONTENTS, folder / scratch.TEMPLATE
        try:
            safetensors.numpy.save_file(tensors, partial, metadata)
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
    version = metadata.get(_VERSION_KEY, "")
    if not version.isdecimal():
        raise CheckpointError(f"{path} is damaged: it does not say which version of the format it has. {_REMEDY}")
    if version not in _SECTIONS:
        raise CheckpointError(
            f"{path} has format version {version}, and this Undertow reads versions up to {VERSION}. Upgrade Undertow."
        )
    sections: dict[str, Any] = {"version": int(version)}
    for name in _SECTIONS[version]:
        try:
            sections[name] = json.loads(metadata.get(f"undertow.{name}", ""))
        except (json.JSONDecodeError, RecursionError):
            sections[name] = None
        if not isinstance(sections[name], dict):
            raise CheckpointError(f"{path} is damaged: its metadata 'undertow.{name}' is not a JSON object.")
    # A file of version 1 has no checksum, unless it is the version that is damaged.
    if metadata.get(_CHECKSUM_KEY) != (None if version == "1" else _metadata_checksum(metadata)):
        raise CheckpointError(f"{path} is damaged: its metadata is not what was saved. {_REMEDY}")
    return sections


def _tensor(path: Path, file: Any, name: str, checksums: dict[str, int] | None) -> np.ndarray:
    try:
        tensor = file.get_tensor(name)
    except (TypeError, AttributeError):
        dtype = file.get_slice(name).get_dtype()
        raise CheckpointError(f"{path}: '{name}' has the dtype {dtype}, which NumPy lacks. Convert it.") from None
    if checksums is not None and checksums[name] != _tensor_checksum(tensor):
        raise CheckpointError(f"{path} is damaged: '{name}' is not what was saved. {_REMEDY}")
    return widened(tensor)


def read(path: Path, prefix: str = "") -> Contents:
    """What the file has under the names that start with `prefix`."""
    path.open("rb").close()  # for Python's own errors, which name the path
    try:
        with safetensors.safe_open(path, framework="numpy", backend="pread") as file:
            metadata, stored = file.metadata() or {}, file.keys()
            sections: Any = (
                _sections(path, metadata) if any(key.startswith(_PREFIX) for key in metadata) else {"version": 0}
            )
            checksums: Any = sections.pop("checksums", None)
            if checksums is not None and (odd := sorted(checksums.keys() ^ set(stored))):
                fault = "missing" if odd[0] in checksums else "unexpected"
                raise CheckpointError(f"{path} is damaged: '{odd[0]}' is {fault}. {_REMEDY}")
            contents = Contents({}, **sections)
            contents.tied = {name: source for name, source in contents.tied.items() if name.startswith(prefix)}
            if absent := [source for source in contents.tied.values() if source not in stored]:
                raise CheckpointError(f"{path} is damaged: '{absent[0]}', to which another tensor is tied, is missing.")
            sources = set(contents.tied.values())
            wanted = [name for name in stored if name.startswith(prefix) or name in sources]
            contents.tensors = {name: _tensor(path, file, name, checksums) for name in wanted}
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"{path} is truncated, or is not a safetensors file ({error}). {_REMEDY}") from None
    return contents
