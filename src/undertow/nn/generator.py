"""Random numbers as a function of a seed, the number of the draw and the position in the array.

The host mixes the seed and the draw's number into two 32-bit keys. A kernel hashes each element's position with them,
in integer arithmetic that fuses with whatever uses the result. So nothing random is stored, and neither the number of
threads nor compiling changes a bit.
"""

from __future__ import annotations

import hashlib
import math
import operator
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from undertow import Array, afresh, asarray
from undertow.arrays import examples

_WORD = np.uint32
# The finaliser of MurmurHash3: a permutation of 32-bit words in which each input bit reaches every output bit.
_MULTIPLIERS = _WORD(0x85EBCA6B), _WORD(0xC2B2AE35)


def _mixed(word: Any) -> Any:
    word = (word ^ (word >> 16)) * _MULTIPLIERS[0]
    word = (word ^ (word >> 13)) * _MULTIPLIERS[1]
    return word ^ (word >> 16)


class Generator:
    """A seeded source of random arrays. Its whole state is the seed and a count of the draws so far.

    Under `vmap` each example gets its own. It is not for cryptography.

    >>> first, second = Generator(7), Generator(7)
    >>> bool(np.all(first.uniform(5) == second.uniform(5)))
    True
    """

    # Only `_next_keys` computes with these, and every replay of a `jit` calls that.
    _unguarded = ("_seed", "_draws")

    def __init__(self, seed: int) -> None:
        self._seed, self._draws = operator.index(seed), 0
        if not 0 <= self._seed < 1 << 64:
            raise ValueError(f"Generator: expected a seed from 0 to 2**64 - 1, got {seed}.")
        examples.note_seeded(self)

    def __repr__(self) -> str:
        return f"<Generator of seed {self._seed} after {self._draws} draws>"

    @afresh
    def _next_keys(self) -> tuple[Any, ...]:
        self._draws += 1
        digest = hashlib.blake2b(struct.pack("<QQ", self._seed, self._draws), digest_size=16).digest()
        return tuple(map(_WORD, struct.unpack("<4I", digest)))

    def _words(self, shape: int | Sequence[int]) -> Array:
        lengths = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        if min(lengths, default=0) < 0 or max(math.prod(lengths[:-1]), *lengths[-1:], 0) > 1 << 32:
            raise ValueError(f"Generator: expected up to 2**32 rows of 0 to 2**32 elements, got the shape {lengths}.")
        keys = self._next_keys()
        if (example := examples.number(self)) is not None:
            keys = tuple(_mixed(_mixed(example + keys[n - 1]) ^ key) for n, key in enumerate(keys))
        # Rows and columns are hashed apart, so an element costs one round, and no two rows are shifts of each other.
        rows = asarray(np.arange(math.prod(lengths[:-1]), dtype=_WORD).reshape(*lengths[:-1], 1))
        columns = asarray(np.arange(lengths[-1] if lengths else 1, dtype=_WORD))
        words = _mixed(_mixed(_mixed(rows + keys[0]) ^ keys[1]) + _mixed(_mixed(columns + keys[2]) ^ keys[3]))
        return words.reshape(lengths)

    def bernoulli(self, probability: float, shape: int | Sequence[int] = ()) -> Array:
        """Booleans, each true with the given probability."""
        if not 0 <= probability <= 1:
            raise ValueError(f"Generator.bernoulli: expected a probability from 0 to 1, got {probability}.")
        return (self._words(shape) >> 2).astype(np.int32) < round(probability * (1 << 30))

    def uniform(self, shape: int | Sequence[int] = (), dtype: DTypeLike = np.float32) -> Array:
        """Values from 0 up to, but never, 1."""
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise TypeError(f"Generator: expected the dtype float32 or float64, got {np.dtype(dtype)}.")
        values = (self._words(shape) >> 8).astype(np.int32).astype(dtype) * 2.0**-24
        if np.dtype(dtype) == np.float64:
            values = values + (self._words(shape) >> 3).astype(np.int32).astype(dtype) * 2.0**-53
        return values

    def normal(self, shape: int | Sequence[int] = (), dtype: DTypeLike = np.float32) -> Array:
        """Values of mean 0 and variance 1, by the Box-Muller transform."""
        radius = np.sqrt(-2 * np.log1p(-self.uniform(shape, dtype)))
        return radius * np.cos(2 * math.pi * self.uniform(shape, dtype))

    def numpy(self) -> np.random.Generator:
        """A new NumPy generator, seeded by one draw: for shuffling, sampling and other work outside kernels."""
        generator = np.random.default_rng(sum(int(key) << 32 * n for n, key in enumerate(self._next_keys())))
        examples.note_seeded(generator.bit_generator, self)
        return generator

    def state_dict(self) -> dict[str, Any]:
        """The seed and the count of draws, which decide all that it draws from here on."""
        return {"seed": np.array(self._seed, np.uint64), "draws": np.array(self._draws, np.uint64)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state that `state_dict` gave."""
        if set(state) != {"seed", "draws"}:
            raise ValueError(f"Generator.load_state_dict: expected 'seed' and 'draws', got {sorted(state)}.")
        self._seed, self._draws = operator.index(state["seed"]), operator.index(state["draws"])
        examples.note_seeded(self)
