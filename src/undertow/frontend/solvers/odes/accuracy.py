"""Choosing the solution along which the deviation is computed.

The errors of a solution can count many times over in its sensitivities. SciPy's is used as it is, unless it has a
sudden transition or has strayed far beyond a loose tolerance, as an oscillation does within a few periods.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.frontend.solvers.odes.failures import NoDerivative
from undertow.frontend.solvers.odes.meshes import Mesh
from undertow.frontend.solvers.odes.sensitivities import Sensitivity
from undertow.frontend.solvers.odes.spikes import Spikes

# A clock is used once a transition would magnify errors by this much. It makes a sparse Jacobian dense.
_MAX_GROWTH, _MAX_WITH_CLOCK = 300, 256
_LOOSE = 1e-6
# A solution is corrected if its error exceeds this many tolerances, and is below this part of its size.
_STRAYED, _CORRECTABLE = 3, 0.25
_MAX_CORRECTIONS = 4


def _with_clock(mesh: Mesh, spikes: Spikes, stride: int, start: Any, start_delay: Any) -> Sensitivity:
    if start is not None or start_delay is not None:
        start = np.zeros(mesh.field.width) if start is None else start
        start = np.append(start, 0.0 if start_delay is None else start_delay)
    field, trajectory = mesh.field.extended(spikes.with_clock), mesh.trajectory.with_clock()
    return Sensitivity(Mesh(field, trajectory, spikes.tolerance, stride, has_clock=True), start, None)


def _corrected(sensitivity: Sensitivity, start: Any, start_delay: Any) -> Sensitivity:
    field, tolerance, sizes = sensitivity.field, sensitivity.tolerance, sensitivity.trajectory.sizes
    best, limit = sensitivity, _CORRECTABLE
    for _ in range(_MAX_CORRECTIONS):
        sensitivity.refine()
        # The corrected solution could meet a surface at another time than that which SciPy's results reflect.
        if field.is_local or any(trace.formula.moves.any() for trace in field.traces):
            break
        mesh, correction = sensitivity.mesh, sensitivity.correction()
        errors = np.abs(correction).max((0, 1))
        part = np.max(errors / (sizes + _STRAYED / _CORRECTABLE * tolerance.absolute + np.finfo(float).tiny))
        if not part < limit:
            break
        best, limit = sensitivity, part / 2
        if (errors <= _STRAYED * tolerance.of(sizes)).all():
            break
        mesh = Mesh(field, mesh.trajectory_through(mesh.states() + correction), tolerance, 1)
        sensitivity = Sensitivity(mesh, start, start_delay)
    return best


def accurate(mesh: Mesh, stride: int, start: Any, start_delay: Any) -> Sensitivity:
    """A finished `Sensitivity` with these arguments. `stride` is that of the mesh."""
    field, loosest = mesh.field, mesh.tolerance.relative.max()
    sensitivity = Sensitivity(mesh, start, start_delay)
    spikes, growth = Spikes(mesh.trajectory, mesh.tolerance, stride), 1.0
    if spikes.suddenness.max() ** field.order > _MAX_GROWTH:
        growth = spikes.growth(mesh.ends, sensitivity.columns[:, :, -1]) ** field.order
    if growth > _MAX_GROWTH and not field.is_local and field.width <= _MAX_WITH_CLOCK:
        sensitivity = _with_clock(mesh, spikes, stride, start, start_delay)
    elif growth > _MAX_GROWTH and growth * loosest > 0.1:
        raise NoDerivative(
            f"a sudden transition magnifies the errors of its sensitivities some {growth:.0e} times. Make rtol and "
            "atol smaller by as much."
        )
    elif loosest >= _LOOSE:
        sensitivity = _corrected(sensitivity, start, start_delay)
    sensitivity.finish()
    return sensitivity
