"""Letting SciPy call the user's functions on plain numbers, and learning whether they depend on anything else.

    callbacks = Callbacks()
    f = callbacks.add(function, args)
    root = callbacks.solve(lambda: brentq(f.plain, a, b))
    if callbacks.are_followed:
        residual = f(root)  # differentiated, in whatever it captures

A call is recorded like any other code, and its result is read. That is always right, and is slow. So after the first
call that has touched an `Array`, plain values take the places of those that the functions capture (`captures`), and the
rest of the solve runs at SciPy's own speed, with nothing on the tape. If a function then turns out to keep what it
computes, its stores are undone and it goes back to being recorded.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from undertow.frontend import adapters, contents
from undertow.frontend.calls import callee, inside
from undertow.frontend.kinds import SCALARS, is_unshadowed
from undertow.frontend.operands import exposed
from undertow.frontend.solvers.captures import Captures
from undertow.recording import recorder as recording

T = TypeVar("T")

# So many calls of each function are checked one by one for stores. Some solvers make their first three at one point.
_TRIALS = 3


class _PerThread(threading.local):
    depth = 0  # above 0 while a solver is calling the user's functions


THREAD = _PerThread()


def numbers_in(thing: Any) -> Any:
    """`thing`, with an `Array` for each table or ndarray that stands for one."""
    return contents.mapped(exposed, thing)


def plain(thing: Any) -> Any:
    """`thing` as SciPy is to see it. A Jacobian may be a sparse matrix."""
    kind = type(thing)
    is_plain = kind in SCALARS or (kind is np.ndarray and is_unshadowed(thing))
    return thing if is_plain else adapters.plain(numbers_in(thing))


def has_gradient(thing: Any) -> bool:
    """Whether a transform follows any part of `thing`, even inside a table or a sparse matrix."""
    leaves = contents.leaves(numbers_in(thing))
    return contents.is_traced([kind.array(x) if (kind := adapters.of_type(type(x))) else x for x in leaves])


class Callback:
    """A function of the user's, with the arguments that follow the solver's own."""

    def __init__(self, owner: Callbacks, function: Any, args: Iterable[Any], kwargs: Mapping[str, Any]) -> None:
        self._owner = owner
        self.parts: list[Any] = [function, tuple(args), dict(kwargs)]

    def __call__(self, *leading: Any) -> Any:
        """Call it as the program would, differentiated."""
        function, args, kwargs = self.parts
        depth = THREAD.depth
        try:
            THREAD.depth = depth + 1
            return inside(function)(*leading, *args, **kwargs)
        finally:
            THREAD.depth = depth

    def plain(self, *leading: Any) -> Any:
        """What SciPy calls, inside `Callbacks.solve`."""
        if self not in self._owner.trusted:
            return self._owner.call_plainly(self, leading)
        function, args, kwargs = self.parts
        result = callee(function)(*leading, *args, **kwargs)
        return result if type(result) in SCALARS else plain(result)


class Callbacks:
    """The functions that one call of a solver is given.

    Attributes:
        are_followed: A call has used an `Array`, if only to compare it. Otherwise SciPy's result is all there is to it.
        may_have_gradient: Such an `Array` may have been more than a constant.
        are_watched: The next two attributes are known. Set this before the solve to have them known in any case.
        keep_state: They may store what they compute, so one call may affect the next.
        may_catch: They may handle exceptions.
        trusted: Those that run on plain values, and have passed their trials.
    """

    def __init__(self) -> None:
        self.are_followed = self.may_have_gradient = self.are_watched = self.keep_state = self.may_catch = False
        self.trusted: set[Callback] = set()
        self._all: list[Callback] = []
        self._captures: Captures | None = None  # while plain values are in place
        self._trials: dict[Callback, int] = {}

    def add(self, function: Any, args: Iterable[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Callback:
        self._all.append(Callback(self, function, args, kwargs or {}))
        return self._all[-1]

    def solve(self, run: Callable[[], T]) -> T:
        """Call `run`, which has SciPy call the `plain` forms. It may be called again, and must start afresh."""
        depth = THREAD.depth
        try:
            THREAD.depth = depth + 1
            return self._solve(run)
        finally:
            THREAD.depth = depth

    def _solve(self, run: Callable[[], T]) -> T:
        try:
            result = run()
            if self._captures is None or not self._captures.has_changed():
                return result
            self._give_up()
        finally:
            if self._captures is not None:
                self.trusted.clear()
                self._captures.restore()
                self._captures = None
        return run()

    def call_plainly(self, callback: Callback, leading: tuple[Any, ...]) -> Any:
        if self._captures is None:
            return self._recorded(callback, leading)
        self._trials[callback] = self._trials.get(callback, 0) + 1
        if self._trials[callback] == _TRIALS:
            self.trusted.add(callback)
        try:
            result = plain(callback(*leading))
            if not self._captures.has_changed():
                return result
        except (AttributeError, TypeError):
            pass  # it may use what only an `Array` has; if not, the error comes again
        self._give_up()
        return self._recorded(callback, leading)

    def _give_up(self) -> None:
        assert self._captures is not None
        self.trusted.clear()
        self._captures.undo()
        self._captures, self.keep_state = None, True

    def _recorded(self, callback: Callback, leading: tuple[Any, ...]) -> Any:
        recorder = recording.THREAD.recorder
        before = recorder.progress()
        result = numbers_in(callback(*leading))
        is_plain = type(result) in SCALARS or not contents.has_arrays(result)
        if not is_plain or recorder.progress() != before:
            self.are_followed = self.are_watched = True
        elif self.keep_state or not self.are_watched:
            return adapters.stopped(result)
        self.may_have_gradient |= contents.is_traced(result)
        result = plain(result)
        if not self.keep_state:
            self._watch(Captures([each.parts for each in self._all]))
        return result

    def _watch(self, captures: Captures) -> None:
        self.keep_state, self.may_catch = not captures.is_complete, captures.may_catch
        is_unclear = self.are_followed and (self.keep_state or not captures.arrays)
        self.may_have_gradient |= is_unclear or has_gradient([captures.arrays, captures.matrices])
        if captures.is_complete:
            self.are_followed |= bool(captures.arrays or captures.matrices)  # a later use would go unseen
            self._captures, self._trials = captures, {}
            captures.make_plain()
