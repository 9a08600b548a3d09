"""Packages whose containers are served as a whole, in place of rewriting their code. Each is optional."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

from undertow.arrays.dispatch import TABLE
from undertow.frontend import contents
from undertow.frontend.classes import package_of
from undertow.recording import callsites, refusals

PACKAGES = ("pandas",)
# By name, what imports an adapter, when the program first uses its package. The front end's `__init__` fills it.
LOADERS: dict[str, Callable[[], Any]] = {}


class Adapter(Protocol):
    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Make a call in which the function or an argument is the package's.

        The function may be the package's own, NumPy's, SciPy's, one of `operator`, or `getattr`, `setattr` or `iter`.
        """

    def array(self, container: Any) -> Any:
        """The `Array` that a container holds, or the container itself if it holds none."""

    def stopped(self, container: Any) -> Any:
        """A container with the same values, as constants."""

    def buffers(self, container: Any) -> list[Any]:
        """The ndarrays that the package's code reads and writes when it is given a container."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        # What the adapters have asked to do when the outermost transform ends.
        self.endings: list[Callable[[], None]] = []


THREAD = _PerThread()


def of_package(package: str) -> Adapter | None:
    return LOADERS[package]() if package in PACKAGES else None


def of_module(module: Any) -> Adapter | None:
    """Of SciPy, only the sparse matrices and the functions that build them have one."""
    if type(module) is str and module.startswith("scipy.sparse._") and module != "scipy.sparse._sputils":
        return LOADERS["sparse"]()
    return of_package(package_of(module))


def _of_type(kind: type) -> Adapter | None:
    if issubclass(kind, tuple):  # a named tuple, such as a row, holds ordinary values
        return None
    return next(filter(None, (of_module(base.__module__) for base in kind.__mro__)), None)


of_type: Callable[[type], Adapter | None] = lru_cache(maxsize=256)(_of_type)


def stopped(thing: Any) -> Any:
    """`thing` without its gradient if it is a container, and otherwise as it is."""
    adapter = of_type(type(thing))
    return thing if adapter is None else adapter.stopped(thing)


def plain(thing: Any) -> Any:
    """As `contents.plain`, for sparse matrices too. A table shows its values by itself."""
    return contents.mapped(
        lambda x: stopped(x) if package_of(type(x).__module__) == "scipy" else x, contents.plain(thing)
    )


def check_argument_of_rule(thing: Any) -> None:
    """A rule of the user's gives cotangents for arrays alone, so it would be passed over for a container."""
    if (adapter := of_type(type(thing))) is not None and contents.is_traced(adapter.array(thing)):
        raise refusals.noted(
            f"A function with a gradient rule of its own, {callsites.described()}, expected arrays and got a "
            f"differentiated {type(thing).__name__}. Pass its .to_numpy(), or the .data of a sparse matrix."
        )


def end() -> None:
    while THREAD.endings:
        THREAD.endings.pop()()


def dispatched(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Serve a call that has reached an `Array` by NumPy's dispatch, with a container among its arguments."""
    return next(filter(None, map(of_type, map(type, arguments)))).call(function, arguments, {})


TABLE.with_labels = dispatched
