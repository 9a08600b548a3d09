import numpy as np
import pytest
from scipy import stats

import undertow as ut
from undertow import nn


def test_machine_code_draws_the_same_bits():
    draws = []
    for setting in "off", "now":
        with ut.config(compile=setting):
            rng, before = nn.Generator(5), ut.stats()
            draws.append([np.asarray(rng.uniform((37, 53))), np.asarray(rng.bernoulli(0.3, (37, 53)))])
    assert ut.stats().interpreted_ops == before.interpreted_ops
    np.testing.assert_equal(*draws)


def test_new_draws_compile_nothing():
    layer, x = nn.Dropout(0.5, rng=nn.Generator(0)), ut.asarray(np.ones((8, 8), np.float32))
    with ut.config(compile="now"):
        first, before = np.asarray(layer(x)), ut.stats()
        layer.p = 0.25
        assert not np.array_equal(layer(x), first)
    assert ut.stats().compiles == before.compiles


def test_a_saved_state_repeats_the_draws():
    rng, other = nn.Generator(2**64 - 1), nn.Generator(0)
    rng.normal(3)
    other.load_state_dict(rng.state_dict())
    np.testing.assert_array_equal(rng.uniform(9), other.uniform(9))
    assert rng.numpy().random() == other.numpy().random() != other.numpy().random()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("method", "distribution"), [("uniform", stats.uniform), ("normal", stats.norm)])
def test_distributions(method, distribution, dtype):
    values = np.asarray(getattr(nn.Generator(0), method)((10, 100, 100), dtype))
    assert values.dtype == dtype and stats.kstest(values.ravel(), distribution.cdf).pvalue > 1e-3


def test_neighbours_in_position_draw_and_seed_are_independent():
    rng = nn.Generator(0)
    x, later, other = (np.asarray(source.uniform((300, 300))) for source in (rng, rng, nn.Generator(1)))
    for y in later, other, np.roll(x, 1, 0), np.roll(x, 1, 1), x[::-1].T:
        table = np.histogram2d(x.ravel(), y.ravel(), 8)[0]
        assert stats.chi2_contingency(table).pvalue > 1e-3


def test_dropout_scales_what_it_keeps_and_its_gradient_has_the_same_mask(mode):
    layer = nn.Dropout(0.2, rng=nn.Generator(0))
    y, pullback = ut.vjp(layer, np.ones((100, 100), np.float32))
    assert y.dtype == np.float32 and set(y.flat) == {0, 1.25}
    assert stats.binomtest(np.count_nonzero(y), y.size, 0.8).pvalue > 1e-3
    np.testing.assert_array_equal(pullback(np.ones_like(y))[0], y)
    np.testing.assert_array_equal(layer.eval()(y), y)


def test_the_ends_of_the_range():
    rng = nn.Generator(0)
    assert rng.bernoulli(1, 1000).all() and not rng.bernoulli(0, 1000).any()
    assert not nn.Dropout(1, rng=rng)(np.full(4, np.inf)).any()
    assert [rng.uniform(shape).shape for shape in ((), 0, (0, 3))] == [(), (0,), (0, 3)]
    with pytest.raises(ValueError, match="seed"):
        nn.Generator(-1)
