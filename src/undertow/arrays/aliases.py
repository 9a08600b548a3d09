"""`undertow.numpy.asarray` of an ndarray. It gives an `Array`, and a write to that reaches the ndarray, as in NumPy."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial

import numpy as np

from undertow.arrays import lenses, placing, shadows
from undertow.arrays.array import Array, wrap
from undertow.arrays.lenses import Lens
from undertow.arrays.numbers import is_followed
from undertow.recording import loans
from undertow.recording.buffers import ALIASES, owner_of, shadowed
from undertow.recording.recorder import THREAD, read


def tie(array: Array, source: np.ndarray) -> None:
    """Pass writes on for as long as anything else can see the memory of `source`."""
    owner, key = owner_of(source), id(array)
    if not (source.flags.writeable and isinstance(owner, np.ndarray) and owner.flags.forc):
        return
    layout = source.shape, source.dtype, source.ctypes.data - owner.ctypes.data, source.strides
    references = [weakref.ref(each, partial(ALIASES.pop, key)) for each in (owner, array)]

    def pass_on(array: Array, chain: Sequence[Lens]) -> None:
        memory = references[0]()
        if not isinstance(memory, np.ndarray) or THREAD.recorder.transcript:  # a replay could not repeat it
            return
        whole = np.ndarray(*layout[:2], memory.ravel("K"), *layout[2:])
        target, value = placing.in_ndarray(whole, chain), array._value
        if target is None:
            target, chain = whole, ()
        for lens in chain:
            value = lenses.look(value, lens)
        if is_followed(value) or shadowed(whole) is not whole:
            shadows.of(target)[...] = wrap(value)
        else:
            loans.recall(target)
            target[...] = read(value)

    ALIASES[key] = pass_on
