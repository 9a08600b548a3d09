"""The example's gradient on all ranks, on two and on one, beside central differences. Run it on four ranks."""

import numpy as np
from mpi4py import MPI

import undertow as ut
import waves

world, cells = MPI.COMM_WORLD, 10
speed, direction = np.random.default_rng(0).uniform(0.9, 1.1, (2, cells, cells))
gradients = []
for comm in world, world.Split(world.rank // 2), MPI.COMM_SELF:
    survey = waves.Survey(cells, comm)
    recordings = list(survey.listen(waves.true_speed(cells)))
    gradients.append(ut.grad(survey.misfit)(speed, recordings))
    np.testing.assert_allclose(gradients[-1], gradients[0], rtol=1e-10, atol=1e-12)

above, below = (survey.misfit(speed + step * direction, recordings) for step in (1e-6, -1e-6))
np.testing.assert_allclose(np.sum(gradients[0] * direction), (above - below) / 2e-6, rtol=1e-6)
if world.rank == 0:
    misfits = [survey.misfit(np.ones((cells, cells)), recordings)]
    waves.invert(survey, recordings, 4, misfits.append)
    print(misfits[-1] / misfits[0])
