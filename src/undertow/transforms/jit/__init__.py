"""`jit`: replay a recorded call without running its Python.

A call that is recorded runs as watched code, and `watchers` and `callees` hear of all that it reads, stores and calls.
From that, `reads` makes the steps of a guard, which `guards` follows before each replay. Code that is not watched has
to be listed in `purity`, and all that it is given counts as read (`exposure`); `intruders` notices any other. `inputs`
and `border` make inputs of the arrays. `recordings` is what a call leaves behind, and `replays` does it again.

This file decides which of those a call gets. Any call that cannot be replayed runs normally.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec

import numpy as np
import optree

from undertow import frontend, settings
from undertow.arrays.array import Array
from undertow.bounded import remember
from undertow.errors import JitWarning
from undertow.frontend import watching
from undertow.ir import Source
from undertow.recording.recorder import THREAD
from undertow.recording.transcripts import Refusal
from undertow.transforms import trees
from undertow.transforms.jit.fresh_calls import afresh, made_already
from undertow.transforms.jit.guards import Step, followed
from undertow.transforms.jit.recordings import CHANGES_STATE, Recording
from undertow.transforms.jit.replays import Abandoned, Replay
from undertow.transforms.jit.watchers import Given
from undertow.transforms.reverse import check_function

__all__ = ["afresh", "jit"]

P = ParamSpec("P")

MAX_RECORDINGS, MAX_BYTES = 256, 256 << 20

# A miss costs one of patience and a hit earns four. With none left, one call in `_PROBE` still looks for a hit.
_PATIENCE, _REWARD, _PROBE = 128, 4, 127
# With less patience than this, a call is recorded only if one with such arguments has come before.
_WARY = _PATIENCE - 16
_MAX_UNSETTLED = 3
_STEP_BYTES = 128
_NOT_ARRAYS = frozenset({bool, int, float, complex, str})


class _Entry(NamedTuple):
    """
    Attributes:
        context: The settings that bear on what a call records.
        outline: A hash of the arguments, which spares most entries their guard.
        replay: None for a call that is known to have none.
    """

    context: Hashable
    outline: int
    steps: list[Step]
    replay: Replay | None
    nbytes: int


def _context() -> Hashable:
    levels, current = THREAD.recorder.levels, settings.current
    return bool(levels) and levels[-1].follows_autograd, frontend.is_checking(), current.device, current.interpret


def _outline(arguments: Any) -> int:
    try:
        leaves, structure = optree.tree_flatten(arguments)
    except RecursionError:
        return 0
    parts = [x.shape if isinstance(x, np.ndarray | Array) else x if type(x) in (int, str) else None for x in leaves]
    return hash((structure.num_nodes, *parts))


def _innermost(function: Callable[..., Any]) -> Any:
    """The function that a decorator, a transform or a `partial` stands for."""
    function = inspect.unwrap(function)
    return _innermost(function.func) if isinstance(function, partial) else function


class _Jitted:
    """
    Attributes:
        _entries: The newest first. The tuple is replaced whole, since other threads may be looking at it.
        _latest: The entry that the last call found.
        _glimpsed: The outlines of the calls that found none.
        _unsettled: How many recorded calls in a row have left a state that fails their own guard.
    """

    # Inside another `jit` that is recording, this one only calls its function.
    _unguarded = ("_entries", "_latest", "_glimpsed", "_unsettled", "_patience", "_has_warned")

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._entries: tuple[_Entry, ...] = ()
        self._latest: _Entry | None = None
        self._glimpsed: dict[int, None] = {}
        self._unsettled = 0
        self._patience = _PATIENCE
        self._has_warned = False

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        recorder = THREAD.recorder
        is_nested = recorder.transcript or recorder.batching or None in recorder.mode or watching.THREAD.watcher
        runs_normally = is_nested or self._has_given_up()
        tree: Any = arguments, keywords
        try:
            # One Array settles the type of the results, so a large tree after the parameters need not be walked.
            is_settled = isinstance(next(iter(optree.tree_iter(tree)), None), Array)
            kinds = set() if is_settled else set(map(type, optree.tree_leaves(tree)))
        except RecursionError:
            kinds = set()
        given = arguments, keywords, self._function, *recorder.interceptors
        result = self._normally(given) if runs_normally else self._by_entry(given)
        if np.ndarray not in kinds or not all(issubclass(k, np.ndarray | np.generic) for k in kinds - _NOT_ARRAYS):
            return result
        leaves, structure = trees.flatten(result)
        if not trees.has_array(leaves):
            return result
        del result  # an array that nothing else can see is handed over without a copy
        return structure.unflatten(trees.exported(leaves, True))

    def _normally(self, given: Given) -> Any:
        return frontend.inside(self._function)(*given[0], **given[1])

    def _has_given_up(self) -> bool:
        self._patience = self._patience - 1 if self._patience > -_PROBE else -1
        return -_PROBE < self._patience < 0

    def _by_entry(self, given: Given) -> Any:
        context, entry = _context(), self._latest
        if entry is None or (found := _passed(entry, context, given)) is None:
            outline = _outline(given[:2])
            others = (each for each in self._entries if each.outline == outline and each is not self._latest)
            for entry in others:
                if (found := _passed(entry, context, given)) is not None:
                    break
            else:
                is_worthwhile = self._patience >= _WARY or outline in self._glimpsed
                remember(self._glimpsed, outline, None, 4 * MAX_RECORDINGS)
                return self._recorded(given) if is_worthwhile else self._normally(given)
            self._latest = entry
        if entry.replay is None:
            return self._normally(given)
        try:
            result = entry.replay(found)
        except Abandoned as error:
            results, is_outdated = error.results, error.is_outdated
        else:
            self._patience = min(max(self._patience, 0) + _REWARD, _PATIENCE)
            return result
        del found
        if is_outdated:  # the next call is recorded, since this one cannot watch the `afresh` functions that have run
            self._entries, self._latest = tuple(each for each in self._entries if each is not entry), None
        with made_already(results):
            return self._normally(given)

    def _recorded(self, given: Given) -> Any:
        context, outline, recording = _context(), _outline(given[:2]), Recording()
        result = recording.take(given)
        # A replay cannot make its own guard fail. A call that has done so may only have been setting something up.
        self._unsettled = 0 if followed(recording.steps, given) is not None else self._unsettled + 1
        refusal = recording.refusal or (None if self._unsettled else recording.conflict)
        if self._unsettled >= _MAX_UNSETTLED:
            refusal, self._patience = refusal or Refusal(CHANGES_STATE, recording.changed_at), 0
        nbytes = _STEP_BYTES * len(recording.steps)
        if refusal is not None:
            self._keep(_Entry(context, outline, recording.steps, None, nbytes))
            self._warn(refusal)
        elif not self._unsettled:
            self._keep(_Entry(context, outline, recording.steps, Replay(recording), recording.weight + nbytes))
            self._patience = max(self._patience, 1)
        return result

    def _keep(self, entry: _Entry) -> None:
        entries = [entry, *self._entries][:MAX_RECORDINGS]
        total = sum(each.nbytes for each in entries)
        while total > MAX_BYTES:
            total -= entries.pop().nbytes
        self._entries, self._latest = tuple(entries), entry

    def _warn(self, refusal: Refusal) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        function = _innermost(self._function)
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        source = refusal.source or (code and Source(code.co_filename, code.co_firstlineno))
        name = getattr(function, "__name__", type(function).__name__)
        where = f", at {source}," if source else ""
        warnings.warn_explicit(
            f"jit: {name} runs normally, because{where} it {refusal.reason}.", JitWarning, *(source or ("<jit>", 0))
        )


def _passed(entry: _Entry, context: Hashable, given: Given) -> list[Any] | None:
    """What the entry's guard finds, if the entry serves this call."""
    found = followed(entry.steps, given) if entry.context == context else None
    return found if found is None or entry.replay is None or entry.replay.fits(found) else None


def jit(function: Callable[P, Any]) -> Callable[P, Any]:
    """`function`, with each kind of call recorded once and from then on replayed without running its Python.

    Calls are of one kind if their arguments, and the variables, items and attributes that the recorded call read, have
    the same structure, array types, aliasing and other values. Arrays, captured ones too, may hold anything. A replay
    writes to the same arrays and rebinds the same variables to new ones, but does not print or log. A function that
    branches on its arguments, reads a file, counts its calls or draws from `np.random` runs normally, with one
    `JitWarning`.

    >>> step = jit(ut.grad(lambda x: np.sum(x**2)))
    >>> step(np.array([1.0, 3.0])), step(np.array([5.0, 7.0]))
    (array([2., 6.]), array([10., 14.]))
    """
    check_function("jit", function)
    call = _Jitted(function).call

    @wraps(function, updated=())
    def jitted(*arguments: P.args, **keywords: P.kwargs) -> Any:
        return call(arguments, keywords)

    return jitted
