"""Python objects in messages. Pickle finds the differentiated values in them, at any depth and in any class."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.arrays.array import Array, cell, wrap
from undertow.arrays.numbers import Number, number
from undertow.frontend import adapters, contents
from undertow.frontend.mpi import ledgers, messages
from undertow.frontend.mpi.channels import Channel
from undertow.frontend.mpi.messages import Packet
from undertow.recording import refusals
from undertow.runtime.values import Value

_MAKERS = {"number": number, "scalar": wrap, "array": cell}


def _same(thing: Any) -> Any:
    return thing


def _leaf(position: int, kind: str) -> Any:
    """In a pickle, this name stands for a function that has the packet's values."""
    raise pickle.UnpicklingError("Expected the values that go with this pickle.")


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.values: list[Value] = []
        self.has_arrays = False

    def reducer_override(self, thing: Any) -> Any:
        array = contents.bare(thing) if isinstance(thing, np.ndarray) else thing
        if not isinstance(array, Array):
            if (adapter := adapters.of_type(type(thing))) and contents.is_traced(adapter.array(thing)):
                raise refusals.would_lose(f"Sending a {type(thing).__name__} in place of its arrays")
            return NotImplemented
        self.has_arrays = True
        if not contents.is_traced(array):
            return _same, (contents.plain(thing),)
        if contents.is_subclass_instance(thing):
            raise refusals.would_lose(f"Sending a {type(thing).__name__} in place of a plain ndarray")
        ledgers.check_unbatched("sending an object")
        self.values.append(array._value)
        kind = "number" if type(array) is Number else "scalar" if array._is_scalar else "array"
        return _leaf, (len(self.values) - 1, kind)


class _Unpacker(pickle.Unpickler):
    def __init__(self, body: bytes, values: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(body))
        self._values = values

    def find_class(self, module: str, name: str) -> Any:
        values = self._values
        if (module, name) == (__name__, _leaf.__name__):
            return lambda position, kind: _MAKERS[kind](values[position])
        return super().find_class(module, name)


class Parcel:
    """An object that is about to be sent."""

    def __init__(self, thing: Any) -> None:
        packer = _Packer(file := io.BytesIO())
        packer.dump(thing)
        self._values, self._body = packer.values, file.getvalue()
        self.depths = messages.depths_of(self._values)
        self._plain = pickle.loads(self._body) if packer.has_arrays and not self._values else thing

    def for_mpi(self, channel: Channel, as_packet: bool = False) -> Any:
        """What mpi4py is to send: a packet, or the program's own message if that has no gradient."""
        return messages.packed(channel, self._values, self._body) if self._values or as_packet else self._plain

    def note(self, channel: Channel, sent: Any, destinations: Sequence[int]) -> None:
        """Tape the sending of what `for_mpi` gave."""
        if self._values:
            messages.note_packet(channel, sent, self._values, destinations)


def opened(channel: Channel, received: Any) -> Any:
    """The object that has come, as what `Parcel.for_mpi` gave."""
    if type(received) is not Packet:
        return received
    return _Unpacker(received.body, messages.unpacked(channel, received)).load()
