"""What the ranks of the tests' jobs do: `mpiexec -n 2 python ranks.py SCENARIO`."""

import os
import signal
import sys

import numpy as np

import undertow as ut
from undertow import distributed, optim, settings

if sys.argv[1] == "absent":
    if os.environ["PMI_RANK"] == "1":
        sys.exit(1)
    distributed.init(timeout=0.5)
world = distributed.init()


def new_params(seed):
    rng = np.random.default_rng(seed)
    return {"shared": rng.normal(size=3), "experts": [rng.normal(size=3), rng.normal(size=3).astype(np.float32)]}


def loss(params, rows):
    # The rows of one half of a batch all choose the same expert.
    return sum(np.sum(np.tanh(params["experts"][int(x[0] > 0)] * x) * params["shared"]) for x in rows) / len(rows)


def agree():
    together = optim.AdamW(new_params(world.rank), lr=0.1, max_norm=0.5, world=world)
    alone = optim.AdamW(new_params(0), lr=0.1, max_norm=0.5)
    rng = np.random.default_rng(5)
    for _ in range(4):
        batch = rng.normal(size=(4, 3))
        batch[:, 0] = [-1, -2, 1, 2]
        before = world._collectives
        together.step(ut.grad(loss)(together.params, np.split(batch, world.size)[world.rank]))
        assert world._collectives - before == 4  # a check and a sum for each dtype
        alone.step(ut.grad(loss)(alone.params, batch))
    got, wanted = (np.hstack([each.params["shared"], *each.params["experts"]]) for each in (together, alone))
    np.testing.assert_allclose(got, wanted, rtol=1e-5)
    assert world.broadcast(got.tobytes()) == got.tobytes()

    means = world.mean([world.rank, np.full((2, 3), world.rank, np.float16).T, ut.asarray(2.0 * world.rank)])
    middle = (world.size - 1) / 2
    assert (means[0], isinstance(means[2], ut.Array), means[2].item()) == (middle, True, 2 * middle)
    np.testing.assert_array_equal(means[1], np.full((3, 2), middle, np.float16), strict=True)
    smallest = np.finfo(np.float16).smallest_subnormal  # which half precision cannot divide
    assert world.mean(smallest) == smallest
    in_pieces()
    for other in np.zeros((2, 3)), np.zeros((3, 2), np.float32), [np.zeros((3, 2))]:
        if world.size > 1:
            with np.testing.assert_raises_regex(ValueError, "another rank something else"):
                world.mean(other if world.rank else np.zeros((3, 2)))
    assert settings.current.threads == max(1, len(distributed._usable_cores()) // world.size)
    world.barrier()
    # One rank may go on alone after the last collective.
    if world.rank == 0:
        print("agreed")


def in_pieces():
    """As an MPI whose counts have few bits."""

    class Narrow:
        def __getattr__(self, name):
            def collective(*arguments):
                assert all(x.size <= 100 for x in arguments if isinstance(x, np.ndarray))
                return getattr(ranks, name)(*arguments)

            return collective

    ranks, world._ranks, distributed._MAX_MESSAGE_BYTES = world._ranks, Narrow(), 100
    data = np.arange(1001.0).reshape(7, 143).T
    np.testing.assert_array_equal(world.broadcast(data + world.rank), data)
    np.testing.assert_array_equal(world.mean(data + 2 * world.rank), data + world.size - 1)


def fail(how):
    world.barrier()
    if world.rank == 1:
        how()
    else:
        world.mean(1.0)
        print("went on")


SCENARIOS = {
    "agree": agree,
    "raise": lambda: fail(lambda: 1 / 0),
    "return": lambda: fail(lambda: None),
    "exit": lambda: fail(lambda: sys.exit(3)),
    "kill": lambda: fail(lambda: os.kill(os.getpid(), signal.SIGKILL)),
    "differ": lambda: optim.SGD(np.zeros(1 + world.rank), world=world).step(np.zeros(1 + world.rank)),
}

if __name__ == "__main__":
    SCENARIOS[sys.argv[1]]()
