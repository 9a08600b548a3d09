"""`jit`: replay a recorded call without running its Python.

Read `surveys` (the key), `recordings` (what a call leaves behind) and `replays`, in that order. This file decides which
of those a call gets. A first call always runs normally, and so does any call that cannot be replayed.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
import optree

from undertow import frontend, settings
from undertow.arrays.array import Array
from undertow.errors import JitWarning
from undertow.ir import Source
from undertow.recording.loans import lending
from undertow.recording.recorder import THREAD
from undertow.recording.transcripts import Refusal
from undertow.transforms import trees
from undertow.transforms.jit.border import Border, contained
from undertow.transforms.jit.fresh_calls import afresh, made_already
from undertow.transforms.jit.recordings import Recording
from undertow.transforms.jit.replays import Abandoned, Replay
from undertow.transforms.jit.scopes import Scope, innermost
from undertow.transforms.jit.surveys import Survey
from undertow.transforms.reverse import check_function

__all__ = ["afresh", "jit"]

P = ParamSpec("P")

MAX_RECORDINGS, MAX_BYTES = 256, 256 << 20

# A miss costs one of patience and a hit earns four. With none left, one call in `_PROBE` still looks for a hit.
_PATIENCE, _REWARD, _PROBE = 128, 4, 127
_MAX_UNSETTLED = 3
_TOKEN_BYTES = 32
_NOT_ARRAYS = frozenset({bool, int, float, complex, str})
_NORMALLY, _RECORD = object(), object()
_KEEPS_ARGUMENT = "stores an ndarray that it was given, or a view of one. Store a .copy(), or pass an Array"

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Jitted:
    """
    Attributes:
        _cache: By key, the replay, or None for a call that is known to have none, and the bytes that it holds.
        _unsettled: How many recorded calls in a row have changed their own key.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._scope = Scope()
        self._cache: dict[Hashable, tuple[Replay | None, int]] = {}
        self._unsettled = 0
        self._patience = _PATIENCE
        self._has_warned = False

    def call(self, arguments: Arguments) -> Any:
        recorder = THREAD.recorder
        runs_normally = recorder.transcript or recorder.batching or None in recorder.mode or self._has_given_up()
        tree: Any = arguments
        try:
            # One Array settles the type of the results, so a large tree after the parameters need not be walked.
            is_settled = runs_normally and isinstance(next(iter(optree.tree_iter(tree)), None), Array)
            kinds = set() if is_settled else set(map(type, optree.tree_leaves(tree)))
        except RecursionError:
            kinds = set()
        if runs_normally:
            result = _NORMALLY
        elif np.ndarray in kinds:
            result = self._replayed_across_border(arguments)
        else:
            result = self._replayed(arguments)
        record = self._recorded_across_border if np.ndarray in kinds else self._recorded
        if result is _NORMALLY:
            result = self._normally(*arguments[0], **arguments[1])
        elif result is _RECORD:
            result = record(arguments)
        elif type(result) is Abandoned:
            with made_already(result.results):
                result = record(arguments) if result.is_outdated else self._normally(*arguments[0], **arguments[1])
        if np.ndarray not in kinds or not all(issubclass(k, np.ndarray | np.generic) for k in kinds - _NOT_ARRAYS):
            return result
        leaves, structure = trees.flatten(result)
        if not trees.has_array(leaves):
            return result
        del result  # an array that nothing else can see is handed over without a copy
        return structure.unflatten(trees.exported(leaves, True))

    def _normally(self, /, *arguments: Any, **keywords: Any) -> Any:
        return frontend.inside(self._function)(*arguments, **keywords)

    def _traced(self, arguments: Arguments) -> Any:
        return frontend.resolved(self._normally(*arguments[0], **arguments[1]))

    def _has_given_up(self) -> bool:
        self._patience = self._patience - 1 if self._patience > -_PROBE else -1
        return -_PROBE < self._patience < 0

    def _replayed_across_border(self, arguments: Arguments) -> Any:
        def replayed() -> tuple[Border, Any]:
            border = Border(arguments)
            result = self._replayed(border.arguments)
            border.let_go()
            return border, result

        # No Python of the user's runs in a replay, so that may use large arrays where they lie.
        border, result = lending(replayed)
        border.write_back()
        return border.restored(result)

    def _survey(self, arguments: Arguments) -> tuple[Survey, tuple[Hashable, ...]]:
        recorder, current = THREAD.recorder, settings.current
        try:
            survey = Survey(self._scope, (*arguments[0], *arguments[1].items(), self._function, *recorder.interceptors))
        except RecursionError:
            raise Refusal("takes or captures containers that are nested too deeply to follow") from None
        is_rebinding = survey.is_tracked and bool(recorder.levels) and recorder.levels[-1].follows_autograd
        return survey, (
            len(arguments[0]),
            is_rebinding,
            frontend.is_checking(),
            current.device,
            current.interpret,
            *survey.tokens,
        )

    def _replayed(self, arguments: Arguments) -> Any:
        try:
            survey, key = self._survey(arguments)
        except Refusal as refusal:
            self._warn(refusal)
            return _NORMALLY
        replay, _ = self._cache.get(key, (_RECORD, 0))
        if replay is None:
            return _NORMALLY
        if not isinstance(replay, Replay) or not replay.fits(survey):
            return _RECORD
        try:
            result = replay(survey)
        except Abandoned as abandoned:
            abandoned.__cause__ = abandoned.__context__ = None
            return abandoned.with_traceback(None)
        self._patience = min(max(self._patience, 0) + _REWARD, _PATIENCE)
        return result

    def _recorded_across_border(self, arguments: Arguments) -> Any:
        border = Border(arguments)
        inside, result = border.arguments, None
        key = self._survey(inside)[1]
        try:
            result = self._recorded(inside)
        finally:
            border.let_go()
            border.write_back()
            with suppress(Refusal, RecursionError):  # too much to look through, for which the call has been refused
                if border.restore_kept(Survey(Scope(refuses=False), (self._function, *inside, *contained(result)))):
                    self._keep(key, None, _TOKEN_BYTES * len(key))
                    self._warn(Refusal(_KEEPS_ARGUMENT))
        return border.restored(result)

    def _recorded(self, arguments: Arguments) -> Any:
        survey, key = self._survey(arguments)
        recording, key_bytes = Recording(survey), _TOKEN_BYTES * len(survey.tokens)
        result = recording.take(lambda: frontend.within(lambda: self._traced(arguments), frontend.Settling.NUMBERS))
        refusal = recording.refusal or self._change_of_key(arguments, key)
        refusal = refusal or (None if self._unsettled else recording.conflict)
        if refusal is not None:
            self._keep(key, None, key_bytes)
            self._warn(refusal)
        elif not self._unsettled:
            self._keep(key, Replay(recording), recording.weight + key_bytes)
        return result

    def _change_of_key(self, arguments: Arguments, key: Hashable) -> Refusal | None:
        """A replay cannot change the key. A call that has done so may only have been setting something up."""
        try:
            self._unsettled = 0 if self._survey(arguments)[1] == key else self._unsettled + 1
        except Refusal as refusal:
            return refusal.with_traceback(None)
        if self._unsettled < _MAX_UNSETTLED:
            return None
        return Refusal(
            "changes Python state on every call, such as a step count or a list of arrays. Keep that in an Array, "
            "outside the function, or in a function marked with ut.afresh"
        )

    def _keep(self, key: Hashable, replay: Replay | None, nbytes: int) -> None:
        # A new dictionary, since other threads may be looking at the old one.
        cache = {**self._cache, key: (replay, nbytes)}
        total = sum(nbytes for _, nbytes in cache.values())
        while len(cache) > MAX_RECORDINGS or total > MAX_BYTES:
            total -= cache.pop(next(iter(cache)))[1]
        self._cache = cache

    def _warn(self, refusal: Refusal) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        function = innermost(self._function)
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        source = refusal.source or (code and Source(code.co_filename, code.co_firstlineno))
        name = getattr(function, "__name__", type(function).__name__)
        where = f", at {source}," if source else ""
        warnings.warn_explicit(
            f"jit: {name} runs normally, because{where} it {refusal.reason}.", JitWarning, *(source or ("<jit>", 0))
        )


def jit(function: Callable[P, Any]) -> Callable[P, Any]:
    """`function`, with each kind of call recorded once and from then on replayed without running its Python.

    Calls are of one kind if their arguments, and the variables and attributes that the function can reach, have the
    same structure, array types, aliasing and other values. A replay writes to the same arrays and rebinds the same
    variables to new ones, but does not print or log. A function that reads a value or a file, counts its calls, draws
    from `np.random` or captures an ndarray runs normally, with one `JitWarning`.

    >>> step = jit(ut.grad(lambda x: np.sum(x**2)))
    >>> step(np.array([1.0, 3.0])), step(np.array([5.0, 7.0]))
    (array([2., 6.]), array([10., 14.]))
    """
    check_function("jit", function)
    call = _Jitted(function).call

    @wraps(function, updated=())
    def jitted(*arguments: P.args, **keywords: P.kwargs) -> Any:
        return call((arguments, keywords))

    return jitted
