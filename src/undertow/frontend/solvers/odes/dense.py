"""Dense output: `sol.sol(t)`.

One solution often drives a later equation. SciPy picks the step in Python, which would make a branch of each, so in a
right-hand side that is being traced the steps are looked up in a table.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.integrate import OdeSolution

from undertow.arrays.array import Array, as_array, wrap
from undertow.frontend import numerical
from undertow.frontend.calls import replaces
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.odes.failures import refusing
from undertow.frontend.solvers.odes.problems import Problem
from undertow.frontend.solvers.odes.trajectories import Trajectory, sampled_steps
from undertow.recording import borrowing, levels, refusals
from undertow.recording.recorder import THREAD, live_levels
from undertow.recording.transcripts import fails, is_unknown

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
    if isinstance(t, float):
        return OdeSolution.__call__(solution, t)
    if not _is_replayed(t) or solution.t_min == solution.t_max:
        return _scipys_call(solution, t)
    return _from_table(solution, as_array(t).reshape(-1)).T.reshape(-1, *t.shape)


class DenseSolution(OdeSolution):  # type: ignore[misc]
    """That of a differentiated solve. Once the transforms that saw the solve have ended, it is SciPy's own.

    Args:
        ts: The solution's, with the derivatives of the first and the last.
    """

    _captured = ("_mark",)

    def __init__(self, solution: Any, problem: Problem, ts: Any) -> None:
        self._solution, self._problem, self._ts = solution, problem, ts
        # It depends on those transforms. A solver that wants plain values for a while puts a number in its place.
        mark = borrowing.adopt(np.zeros(()))
        for level in levels.active():
            (mark,) = level.track([mark])
        self._mark = wrap(mark)

    def _is_followed(self) -> bool:
        return isinstance(self._mark, Array) and bool(live_levels(self._mark._value))

    def __getattr__(self, name: str) -> Any:
        if self._is_followed():
            if name == "interpolants":
                raise refusals.would_lose("Reading the interpolants of a solution")
            ts = self._ts if self._solution.ascending else self._ts[::-1]
            if name in (moving := {"ts": self._ts, "ts_sorted": ts, "t_min": ts[0], "t_max": ts[-1]}):
                return moving[name]
        return getattr(self._solution, name)

    def __call__(self, t: Any) -> Any:
        solution, problem = self._solution, self._problem
        if not self._is_followed():
            return _of_plain_solution(solution, t)

        def are_beyond(times: np.ndarray) -> np.ndarray:
            spare = 1e-9 * (solution.t_max - solution.t_min)
            return (times < solution.t_min - spare) | (times > solution.t_max + spare)

        if _is_replayed(t) and not fails(t._value, lambda data: are_beyond(data).any()):
            times = as_array(t).reshape(-1)
            return (_from_table(solution, times) + problem.deviations(times, None)).T.reshape(-1, *t.shape)
        times = np.asarray(plain(t), float)
        states, times = solution(times), times.ravel()
        deviations = problem.deviations(times, problem.delay(t))
        if (is_beyond := are_beyond(times)).any():
            reason = f"its dense output was read at {times[is_beyond][0]:g}, outside the interval. Solve that far."
            deviations = deviations + is_beyond[:, None] * refusing("solve_ivp", reason, deviations.shape)
        return states + deviations.T.reshape(states.shape)

    def __copy__(self) -> DenseSolution:
        return self

    def __deepcopy__(self, memo: Any) -> DenseSolution:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return OdeSolution, (self.ts, self.interpolants, (self.side == "right") == self.ascending)
