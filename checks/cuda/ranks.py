"""Two ranks, each with a simulated GPU: `mpiexec -n 2 python ranks.py agree`, or `exit`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simulated

import undertow as ut
from undertow import distributed, optim

simulated.install()
world = distributed.init()


def loss(w, x):
    return np.mean(np.tanh(x @ w))


means = world.mean([ut.asarray(np.full(3, world.rank, dtype), device="cuda") for dtype in ("l", "e", "F")])
assert [(x.device, x.dtype.char, x.tolist()) for x in means] == [("cuda", kind, [0.5] * 3) for kind in "deF"]
if sys.argv[1] == "exit" and world.rank == 1:
    sys.exit()

together = optim.SGD(ut.asarray(np.full(3, 1.0 + world.rank), device="cuda"), lr=0.5, world=world)
alone = optim.SGD(np.ones(3), lr=0.5)
before = simulated.CALLS.copy()
for batch in np.random.default_rng(0).normal(size=(3, 4, 3)):
    together.step(ut.grad(loss)(together.params, np.split(batch, 2)[world.rank]))
    alone.step(ut.grad(loss)(alone.params, batch))
calls = simulated.CALLS - before
assert (together.params.device, calls["collective"], calls["download"]) == ("cuda", 3, 0)
np.testing.assert_allclose(together.params, alone.params)
with ThreadPoolExecutor(1) as pool:
    pool.submit(lambda: float(np.sum(together.params))).result()
assert {world.rank} == simulated.CONTEXTS
if world.rank == 0:
    print("agreed")
