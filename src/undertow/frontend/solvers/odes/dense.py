"""Dense output: `sol.sol(t)`.

One solution often drives a later equation. SciPy picks the step in Python, which would make a branch of each, so in a
right-hand side that is being traced the steps are looked up in a table.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.integrate import OdeSolution

from undertow.frontend import numerical
from undertow.frontend.calls import replaces
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.odes.failures import refusing
from undertow.frontend.solvers.odes.problems import Problem
from undertow.frontend.solvers.odes.trajectories import Trajectory, sampled_steps
from undertow.tracing import borrowing, levels
from undertow.tracing.array import Array, as_array, wrap
from undertow.tracing.recorder import THREAD, live_levels
from undertow.tracing.transcripts import fails, is_unknown

_HIGHEST_DEGREE = 12  # that of LSODA

_tables: WeakKeyDictionary[Any, Trajectory] = WeakKeyDictionary()
_scipys_call = numerical.calling(OdeSolution.__call__)


def _is_replayed(t: Any) -> bool:
    transcript = THREAD.recorder.transcript
    return isinstance(t, Array) and transcript is not None and transcript.keeps_branches and is_unknown(t._value)


def _from_table(solution: Any, times: Any) -> Any:
    sign = 1.0 if solution.ascending else -1.0
    if solution not in _tables:
        _tables[solution] = Trajectory(sign * solution.ts, sampled_steps(solution, _HIGHEST_DEGREE))
    return _tables[solution](sign * times)


@replaces(OdeSolution.__call__)
def _of_plain_solution(solution: Any, t: Any) -> Any:
    if not _is_replayed(t) or solution.t_min == solution.t_max:
        return _scipys_call(solution, t)
    return _from_table(solution, as_array(t).reshape(-1)).T.reshape(-1, *t.shape)


class DenseSolution(OdeSolution):  # type: ignore[misc]
    """That of a differentiated solve. Once the transforms that saw the solve have ended, it is SciPy's own."""

    _captured = ("_mark",)

    def __init__(self, solution: Any, problem: Problem) -> None:
        self._arguments = solution.ts, solution.interpolants, (solution.side == "right") == solution.ascending
        super().__init__(*self._arguments)
        self._problem = problem
        # It depends on those transforms. A solver that wants plain values for a while puts a number in its place.
        mark = borrowing.adopt(np.zeros(()))
        for level in levels.active():
            (mark,) = level.track([mark])
        self._mark = wrap(mark)

    def _is_beyond(self, times: np.ndarray) -> np.ndarray:
        spare = 1e-9 * (self.t_max - self.t_min)
        return (times < self.t_min - spare) | (times > self.t_max + spare)

    def __call__(self, t: Any) -> Any:
        problem = self._problem
        if not (isinstance(self._mark, Array) and live_levels(self._mark._value)):
            return super().__call__(t) if isinstance(t, float) else _of_plain_solution(self, t)
        if _is_replayed(t) and not fails(t._value, lambda data: self._is_beyond(data).any()):
            times = as_array(t).reshape(-1)
            return (_from_table(self, times) + problem.deviations(times, None)).T.reshape(-1, *t.shape)
        times = np.asarray(plain(t), float)
        states, times = super().__call__(times), times.ravel()
        deviations = problem.deviations(times, problem.delay(t))
        if (is_beyond := self._is_beyond(times)).any():
            reason = f"its dense output was read at {times[is_beyond][0]:g}, outside the interval. Solve that far."
            deviations = deviations + is_beyond[:, None] * refusing("solve_ivp", reason, deviations.shape)
        return states + deviations.T.reshape(states.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return OdeSolution, self._arguments
