"""A dictionary for caches on the hot path."""

from contextlib import suppress
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(cache: dict[K, V], key: K, value: V, limit: int) -> V:
    """Enter `value`, forgetting the oldest entry if the cache is full. A hit stays a plain dictionary lookup."""
    if len(cache) >= limit:
        with suppress(RuntimeError, StopIteration):  # another thread got in between
            cache.pop(next(iter(cache)), None)
    cache[key] = value
    return value
