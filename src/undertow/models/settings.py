"""A model's plain data as JSON, and whether it is still what the model was built with.

docs/checkpoints.md specifies the encoding.
"""

from __future__ import annotations

import hashlib
import json
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.arrays.array import Array, asarray
from undertow.arrays.numbers import Number
from undertow.dtypes import is_bfloat16
from undertow.models.members import ARRAYS, Model, state_attributes
from undertow.models.sites import DICTS, Site, below

_STORABLE = "?" + np.typecodes["AllInteger"] + "efdF"
_SEQUENCES = {kind.__name__: kind for kind in (tuple, set, frozenset)}


def is_tensor(thing: Any) -> bool:
    """Whether safetensors can hold it."""
    return isinstance(thing, ARRAYS) and (thing.dtype.char in _STORABLE or is_bfloat16(thing.dtype))


def encoded(value: Any, name: str, stored: Callable[[str, Any], Any]) -> Any:
    """A setting as JSON. `stored` takes the name and the array of each tensor in it, and gives what stands for that."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is Number:
        return encoded(value.item(), name, stored)
    if kind is complex or kind is bytes:
        return {"complex": [value.real, value.imag]} if kind is complex else {"bytes": value.hex()}
    if is_tensor(value):
        return {"array" if isinstance(value, Array) else "ndarray": stored(name, value)}
    if isinstance(value, (*ARRAYS, np.generic)):
        data = np.asarray(value)
        dtype = data.dtype.name if is_bfloat16(data.dtype) else data.dtype.str
        return {"scalar" if isinstance(value, np.generic) else "inline": [dtype, data.shape, data.tobytes().hex()]}
    if kind in DICTS:
        return {"dict": [[encoded(key, name, stored), encoded(x, f"{name}.{key}", stored)] for key, x in value.items()]}
    items = sorted(value, key=repr) if kind in (set, frozenset) else value
    parts = [encoded(item, f"{name}.{position}", stored) for position, item in enumerate(items)]
    return parts if kind is list else {"deque": [parts, value.maxlen]} if kind is deque else {kind.__name__: parts}


def decoded(text: Any, fetched: Callable[[Any], np.ndarray]) -> Any:
    """The inverse of `encoded`."""
    if type(text) is list:
        return [decoded(item, fetched) for item in text]
    if type(text) is not dict:
        return text
    ((tag, content),) = text.items()
    match tag:
        case "array" | "ndarray":
            return (asarray if tag == "array" else np.array)(fetched(content))
        case "scalar" | "inline":
            array = np.frombuffer(bytes.fromhex(content[2]), content[0]).reshape(content[1]).copy()
            return array[()] if tag == "scalar" else array
        case "complex":
            return complex(*content)
        case "bytes":
            return bytes.fromhex(content)
        case "dict":
            return dict(decoded(content, fetched))
        case "deque":
            return deque(decoded(content[0], fetched), content[1])
    return _SEQUENCES[tag](decoded(content, fetched))


def tensors_in(site: Site) -> dict[str, Any]:
    found: dict[str, Any] = {}
    encoded(site.value, site.name, found.__setitem__)
    return found


def outline(value: Any) -> str:
    """A digest of all but the contents of the tensors."""
    text = json.dumps(encoded(value, "", lambda _, array: (array.dtype.name, array.shape)))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def note_first(model: Model, attribute: str, value: Any) -> None:
    """An attribute is getting its first value."""
    state_attributes(model)  # made now, so that the first transform does not change what `jit` sees of the model
    if isinstance(value, Model | Number) or attribute in Model.__slots__:
        return
    start = Site("", model).child(attribute, value)
    found = [site for site in below(start, enters_models=False) if site.is_setting and not _is_unread(site.value)]
    if found:
        first: frozenset[tuple[str, str]] = getattr(model, "_first_settings", frozenset())
        object.__setattr__(model, "_first_settings", first | {(site.place, outline(site.value)) for site in found})


def _is_unread(value: Any) -> bool:
    """Whether encoding would read an `Array`, which a transform may not allow."""
    if type(value) in (list, tuple, deque, *DICTS):
        return any(map(_is_unread, value.values() if type(value) in DICTS else value))
    return isinstance(value, Array) and (type(value) is Number or not is_tensor(value))


def has_changed(site: Site) -> bool:
    """Whether a setting is no longer the first that its place was given, apart from the contents of its tensors."""
    return (site.place, outline(site.value)) not in getattr(site.model, "_first_settings", ())
