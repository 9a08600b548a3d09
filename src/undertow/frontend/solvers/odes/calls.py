"""How SciPy calls the functions of an equation, which it does thousands of times.

After the first call, plain values stand in for what the functions capture, and a function that then touches no `Array`
runs as it was written, with no hooks. Its stores, into work arrays for instance, are no obstacle. They are withdrawn
when SciPy has finished, so that the derivative is taken of the function as it was at first, and are made again at the
end. What they hold depends on where the solver happened to call, so it has no derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from undertow.arrays.array import Array, as_array, cell
from undertow.arrays.numbers import number
from undertow.frontend import contents
from undertow.frontend.solvers.callbacks import Callback, Callbacks, numbers_in, plain
from undertow.frontend.solvers.captures import Captures, Stores
from undertow.frontend.solvers.odes.failures import refusing
from undertow.recording import levels, refusals
from undertow.recording.buffers import SHADOWS
from undertow.recording.recorder import THREAD, live_levels

T = TypeVar("T")

_MAX_MISSES = 3
_KEPT = (
    "the result uses a number that one of its functions has stored, and that depends on where the solver happened to "
    "call it. Compute that number from the solution afterwards, or add it to the state."
)


def followed(thing: Any) -> Array | None:
    """An argument as an `Array`, if it is differentiated."""
    thing = numbers_in(thing)
    return as_array(thing) if any(live_levels(x._value) for x in contents.arrays_in(thing)) else None


def _map_floats(function: Callable[[Any], Any], thing: Any) -> Any:
    if type(thing) in (list, tuple) or (isinstance(thing, tuple) and hasattr(thing, "_fields")):
        items = [_map_floats(function, item) for item in thing]
        return items if type(thing) is list else tuple.__new__(type(thing), items)
    if type(thing) is dict:
        return {key: _map_floats(function, item) for key, item in thing.items()}
    is_array = type(thing) is np.ndarray or isinstance(thing, np.generic | Array)
    return function(thing) if type(thing) is float or (is_array and thing.dtype.kind in "fc") else thing


def _without_derivative(name: str, things: list[Any]) -> list[Any]:
    sizes: list[int] = []
    _map_floats(lambda x: sizes.append(np.size(x)), things)
    if not sizes:
        return things
    zeros, ends = refusing(name, _KEPT, (sum(sizes),)), iter(np.cumsum(sizes).tolist())

    def marked(x: Any) -> Any:
        end = next(ends)
        if type(x) is float:
            return number((zeros[end - 1] + x)._value)
        total = (x + zeros[end - x.size : end].reshape(x.shape)).astype(x.dtype, copy=False)
        return cell(total._value) if type(x) is np.ndarray else total

    return _map_floats(marked, things)


class Calls(Callbacks):
    """A context that lasts for the whole of a rule.

    Args:
        name: That of SciPy's function.
        arguments: Its others that may be differentiated.
    """

    def __init__(self, name: str, *arguments: Any) -> None:
        super().__init__()
        self._name, self._arguments = name, arguments
        self._watched: Captures | None = None
        self._stores: Stores | None = None
        self._is_plain = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        if (stores := self._stores) is not None:
            is_marked = stores.values and error is None and self.is_differentiated()
            stores.make(_without_derivative(self._name, stores.values) if is_marked else stores.values)

    def looks_differentiated(self) -> bool:
        """A guess at `is_differentiated`, before any call."""
        if not levels.active():
            return False
        if any(followed(argument) is not None for argument in self._arguments):
            return True
        captures = Captures([each.parts for each in self._all])
        return bool(captures.arrays or captures.matrices or not captures.is_complete)

    def is_differentiated(self) -> bool:
        """Whether there may be a derivative. SciPy can step over the only branch that uses a captured parameter."""
        captured = self._watched.arrays if self._watched else []
        things = (*self._arguments, *captured)
        return bool(levels.active()) and (self.are_followed or any(followed(x) is not None for x in things))

    def solve(self, run: Callable[[], T]) -> T:
        self._watched = None
        try:
            return run()
        finally:
            self._stores = self._watched and self._watched.withdraw()

    def call_plainly(self, callback: Callback, leading: tuple[Any, ...]) -> Any:
        return self._hooked(callback, leading)[0]

    def _hooked(self, callback: Callback, leading: tuple[Any, ...]) -> tuple[Any, bool]:
        """The plain result, and whether the call has touched an `Array`."""
        recorder = THREAD.recorder
        progress = recorder.progress()
        try:
            result = numbers_in(callback(*leading))
        except (AttributeError, TypeError):
            if not (self._watched and self._is_plain):
                raise
            # It may use what only an `Array` has. If not, the error comes again.
            self._watched.restore()
            self._is_plain = False
            return self._hooked(callback, leading)
        has_touched = recorder.progress() != progress or contents.has_arrays(result)
        self.are_followed |= has_touched
        result = plain(result)
        if self._watched is None:
            self._watched = Captures([each.parts for each in self._all])
            self._is_plain = self._watched.is_complete
            if self._is_plain:
                self._watched.make_plain()
            return result, True
        return result, has_touched

    def quickly(self, callback: Callback) -> Callable[[Any, Any], Any]:
        """As `callback.plain`, for a function of two arguments that gives numbers."""
        recorder, noted, parts = THREAD.recorder, refusals.THREAD.refusals, callback.parts
        assert noted is not None
        is_trusted, misses = False, 0

        def call(first: Any, second: Any) -> Any:
            nonlocal is_trusted, misses
            if is_trusted:
                progress, earlier = recorder.progress(), len(noted)
                try:
                    result = np.asarray(parts[0](first, second, *parts[1]))
                    # A shadowed buffer that was not found reads as NaN.
                    is_sound = not SHADOWS or not np.isnan(result).any()
                    if is_sound and recorder.progress() == progress:
                        return result
                except Exception:  # a branch may have met an `Array`. If not, the error comes again.
                    pass
                del noted[earlier:]
                misses += 1
            result, has_touched = self._hooked(callback, (first, second))
            is_trusted = self._is_plain and not has_touched and misses < _MAX_MISSES
            return result

        return call
