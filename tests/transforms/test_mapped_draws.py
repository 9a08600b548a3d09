"""Under `vmap`, examples get different draws exactly where the turns of a loop would."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import undertow as ut
from undertow import nn

X = np.array([1.0, 2.0, 3.0])


@pytest.fixture(autouse=True)
def interpreted():
    with ut.config(compile="off"):
        yield


DRAWS = {
    "plain": lambda rng, x: x + rng.normal(size=2),
    "filler": lambda rng, x: x + rng.random(),
    "parameters": lambda rng, x: rng.normal(x, x),
    "no rule": lambda rng, x: rng.poisson(10 * x),
    "index": lambda rng, x: (x * X)[rng.permutation(3)],
    "choice": lambda rng, x: rng.choice(x * X, 4),
    "scipy": lambda rng, x: x * stats.gamma.rvs(2.0, random_state=rng),
    "frozen": lambda rng, x: x * stats.norm(1, 2).rvs(size=2, random_state=rng),
    "global": lambda _, x: x + np.random.rand(2),
    "global in scipy": lambda _, x: x + stats.norm.rvs(),
    "afresh": lambda rng, x: x + ut.afresh(lambda: rng.normal())(),
    "seeded": lambda _, x: x + np.random.default_rng(1).spawn(1)[0].normal(),
    "seeded bits": lambda _, x: x + np.random.Generator(np.random.PCG64(1)).normal() + np.random.RandomState(1).rand(),
    "seeded globally": lambda _, x: np.random.seed(1) or x + np.random.rand() + stats.norm.rvs(random_state=1),
    "seeded in Python": lambda _, x: x + random.Random(1).gauss(0, 1),
    "seeded layer": lambda _, x: nn.Linear(1, 2, rng=nn.Generator(0))(x[None]) + nn.Generator(0).normal(2),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_those_of_a_loop(name):
    def fresh():
        np.random.seed(0)
        return np.random.default_rng(0)

    rng = fresh()
    expected = [np.asarray(DRAWS[name](rng, x)) for x in X]
    assert_allclose(ut.vmap(DRAWS[name], (None, 0))(fresh(), X), expected)


def test_a_draw_keeps_its_gradient():
    gradient = ut.vmap(ut.grad(lambda scale, rng: rng.normal(0, scale)), (0, None))(X, np.random.default_rng(0))
    assert_allclose(gradient, np.random.default_rng(0).normal(size=3))


@pytest.mark.parametrize("draw", [lambda: random.gauss(0, 1), lambda: np.random.shuffle(np.arange(3))])
def test_a_draw_that_cannot_differ_is_refused(draw):
    with pytest.raises(ut.BatchingError, match="one draw"):
        ut.vmap(lambda x: (draw(), x))(X)


def test_each_example_has_its_own_dropout_mask():
    dropout = nn.Dropout(0.5, rng=nn.Generator(0))
    gradients = ut.jit(ut.vmap(ut.vmap(ut.grad(lambda x: np.sum(dropout(x))))))
    masks = np.concatenate([gradients(np.ones((2, 3, 2000))).reshape(6, -1) for _ in range(3)])
    assert set(masks.flat) == {0, 2}
    assert_allclose(np.corrcoef(masks), np.eye(18), atol=0.1)


def test_a_generator_differs_only_along_the_maps_that_it_comes_into():
    def outer():
        rng = nn.Generator(0)
        return ut.vmap(lambda: rng.uniform() + rng.numpy().random(), axis_size=3)()

    draws = np.asarray(ut.vmap(outer, axis_size=2)())
    assert len(set(draws[0])) == 3 and np.array_equal(*draws)


def test_batch_norm_in_training_is_refused_and_keeps_its_statistics():
    norm = nn.BatchNorm(1)
    with pytest.raises(ut.BatchingError, match=r"eval\(\)"):
        ut.vmap(norm)(np.arange(6.0).reshape(2, 3, 1))
    assert norm.running_mean.value.tolist() == [0]
