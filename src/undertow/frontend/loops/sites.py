"""A loop in the source: when it is translated, and what becomes of each attempt to run it as a region."""

from __future__ import annotations

import ast
import os
import time
from typing import TYPE_CHECKING, Any

from undertow import observing, settings
from undertow.backends.memory import HOST
from undertow.counters import COUNTERS
from undertow.frontend.kinds import CHECKING
from undertow.frontend.loops.liveness import holds
from undertow.frontend.loops.turns import BaseSite, Turns
from undertow.frontend.loops.values import BREAK, EXIT, ONWARD, POSITION, RESULT, RETURN, SOURCE, Hot, NotTaken
from undertow.frontend.sources import Source as FunctionSource
from undertow.ir import Source
from undertow.recording.recorder import THREAD
from undertow.regions.statements import ENDLESS, HEAP_IS_FULL, STACK_IS_FULL, Failure, Reason

if TYPE_CHECKING:
    from undertow.frontend.loops.guards import Binding
    from undertow.frontend.loops.outputs import Execution, Translation

# A loop is translated once it has recorded so many operations, which takes about a tenth as long as compiling does.
HOT_OPERATIONS, HOT_OPERATIONS_NOW = 20_000, 2000
# From so many times fewer on, what is expected of the rest of the loop counts too, and so do the recorder's misses.
_FORESIGHT, _OPERATIONS_A_MISS = 20, 300
# A run costs about as much as recording so many operations, and one more for so many elements that it copies.
MIN_OPERATIONS, _ELEMENTS_AN_OPERATION = 150, 200
# With more elements to an operation than this, the recorder's fused kernels are quicker.
MAX_ELEMENTS = 400
_MAX_TRANSLATIONS, _MAX_REFUSALS, _FIXING_LENGTHS = 8, 3, 2
# One more translation pushes out the oldest. It waits until recording has cost as much as it will, in case they churn.
_PATIENCE_WHEN_FULL = 10
_MAX_MISSES = 24  # after so many runs in a row have failed, attempts become ever rarer
_NEVER = 1 << 62


def is_possible() -> bool:
    """Whether nothing needs to see each operation."""
    current, recorder = settings.current, THREAD.recorder
    if os.name == "nt":  # which has no machine code
        return False
    if current.loops == "off" or current.compile == "off" or current.interpret or current.device != HOST:
        return False
    if CHECKING.causes or recorder.batching or recorder.transcript is not None or recorder.interceptors:
        return False
    return not any(level.repeatable is not None or level.follows_autograd for level in recorder.levels)


class Site(BaseSite):
    def __init__(self, function: FunctionSource, node: Hot) -> None:
        super().__init__()
        self.may_leave = holds(node, ast.Break, ast.Return)
        self._misses = 0
        self._function, self._node = function, node
        self._source = Source(function.code.co_filename, node.lineno)
        self._translations: list[Translation] = []
        self._refusals = 0
        self._obstacle: Reason | None = None

    def review(self) -> None:
        """Work out when it is next worth an attempt. The hook calls this when the settings have changed."""
        if self._translations or (self._obstacle is not None and observing.current is not None):
            self.due = 0
        elif settings.current.loops == "off":
            self.due = _NEVER
        else:
            self.due = self._hot() // (1 if self._obstacle else _FORESIGHT)
        self.least = MIN_OPERATIONS

    def _hot(self) -> int:
        """A refusal makes attempts rarer but does not end them, since the loop may be given another function."""
        first = HOT_OPERATIONS_NOW if settings.current.compile == "now" else HOT_OPERATIONS
        return first << 2 * min(self._refusals, _MAX_REFUSALS)

    def attempt(self, turns: Turns, variables: dict[str, Any], namespace: dict[str, Any]) -> bool:
        """Run the present turn and all the rest as a region, if that can be done."""
        if not is_possible():
            turns.give_up()
            return False
        start = ready = time.perf_counter()
        try:
            variables |= {SOURCE: turns.source, POSITION: turns.position}
            if (found := self._bound(variables, namespace, turns)) is None:
                return False
            ready = time.perf_counter()
            execution, is_paused = self._executed(*found, turns)
        except Failure as failure:
            self._report(failure.reason, ready - start, time.perf_counter() - ready)
            self._misses += bool(self._translations)
            if self._misses > _MAX_MISSES:
                self.due = self.operations + (self._hot() << min(self._misses - _MAX_MISSES, 20))
            return False
        count, results, self._misses = execution.turns, execution.commit(self._source), 0
        how = results.pop(EXIT, ONWARD)
        is_paused = is_paused and how == ONWARD
        turns.finish(results, count, is_paused, how == BREAK, how == RETURN, results.pop(RESULT, None))
        COUNTERS.loop_runs += 1
        self._report(None, ready - start, time.perf_counter() - ready)
        return True

    def _executed(self, translation: Translation, binding: Binding, turns: Turns) -> tuple[Execution, bool]:
        """Also whether it is *paused*: it has run only the turns before one that fails, which Python is to run."""

        def is_worth(operations: float) -> bool:
            return not MIN_OPERATIONS or binding.elements() <= _ELEMENTS_AN_OPERATION * operations

        turns.limit *= translation.can_pause
        if not is_worth(turns.expected_operations()):
            turns.give_up()
            raise Failure(Reason("its arrays are large for the little that it does"))
        try:
            try:
                return translation.executed(binding, turns.limit or ENDLESS), bool(turns.limit)
            except Failure as failure:
                saved = failure.turns * self.operations_a_turn()
                if not (translation.can_pause and failure.turns and saved >= 2 * MIN_OPERATIONS and is_worth(saved)):
                    raise
                self._report(failure.reason, 0, 0)
                turns.limit = failure.turns if failure.reason in (HEAP_IS_FULL, STACK_IS_FULL) else turns.limit
                return translation.executed(binding, failure.turns), True
        except MemoryError:
            turns.give_up()
            raise Failure(Reason("it needs more memory than there is")) from None

    def _report(self, obstacle: Reason | None, compiling: float, running: float) -> None:
        if observing.current is not None:
            observing.current.looped(self._source, obstacle, compiling, running)

    def _bound(
        self, variables: dict[str, Any], namespace: dict[str, Any], turns: Turns
    ) -> tuple[Translation, Binding] | None:
        """None if there is no translation for these inputs, and it is not yet time for one."""
        for translation in reversed(self._translations):
            if (binding := translation.guards.bind(variables, namespace)) is not None:
                return translation, binding
        turns.misses = turns.misses or COUNTERS.misses
        cost = self.operations + turns.expected_operations() / 2 + _OPERATIONS_A_MISS * (COUNTERS.misses - turns.misses)
        if self._obstacle is not None and self.operations < self._hot():
            turns.give_up()
            raise Failure(self._obstacle)
        is_full = len(self._translations) >= _MAX_TRANSLATIONS
        if cost < self._hot() * turns.patience() * (_PATIENCE_WHEN_FULL if is_full else 1):
            turns.put_off()
            return None
        try:
            if self.elements > MAX_ELEMENTS * self.operations:
                self._refusals = _MAX_REFUSALS
                raise NotTaken("arrays so large that fused kernels serve them better")
            from undertow.frontend.loops.translating import Outlook, translated  # it loads the compiler

            elements = turns.expected_operations() * self.elements / max(self.operations, 1)
            outlook = Outlook(len(self._translations) < _FIXING_LENGTHS, elements)
            translation = translated(self._function, self._node, variables, namespace, outlook)
        except NotTaken as error:
            COUNTERS.refused_loops += not self._obstacle
            self._refusals, self._obstacle = self._refusals + 1, Reason(f"it has {error.what}", error.source)
            self.is_refused = True
            self.begin_again()
            self.review()
            raise Failure(self._obstacle) from None
        COUNTERS.compiled_loops += 1
        self._translations = [*self._translations[is_full:], translation]
        self.begin_again()
        self.review()
        return None if (binding := translation.guards.bind(variables, namespace)) is None else (translation, binding)
