"""A view as an argument of a transform, without the copy that deriving it would make.

That is what lets a model's parameters be views of an optimiser's one buffer. The shared array keeps the buffer from
being overwritten, but only for as long as the transform holds it.
"""

from __future__ import annotations

import numpy as np

from undertow.arrays import lenses
from undertow.arrays.array import Array, View
from undertow.arrays.strides import numpy_index
from undertow.backends.memory import HOST
from undertow.recording.recorder import THREAD, read
from undertow.runtime.values import Signature, Value, concrete


def _forget_value(view: View, signature: Signature) -> None:
    view._derived, view._base_run = Value(signature), -1


def underived(base: Array, chain: tuple[lenses.Lens, ...], signature: Signature) -> View:
    """A view that derives its value when it is first used."""
    view = View()
    view._base, view._lenses = base, chain
    _forget_value(view, signature)
    return view


def shared_value(view: View) -> Value:
    """The value of a view, in its base's memory if it is one dense run of that and no transform is under way."""
    recorder = THREAD.recorder
    if (
        recorder.levels
        or recorder.transcript
        or not all(op in (lenses.index, lenses.reshape) for (op, _), _ in view._lenses)
    ):
        return view._value
    base = view._base._value.signature
    if base.device != HOST or base.order or not view.size or not view._skeleton().flags.c_contiguous:
        return view._value
    # What the view derived when it was made need not be computed after all, nor kept if it has been.
    _forget_value(view, view._derived.signature)
    data: np.ndarray = read(view._base._value)
    for (op, parameter), numbers in view._lenses:
        data = data[numpy_index(parameter, numbers)] if op is lenses.index else data.reshape(parameter)
    return concrete(data)
