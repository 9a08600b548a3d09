"""More than 2**31 elements, between guard pages. This takes about 9 GB, so only `make fuzz` runs it."""

import numpy as np

import undertow as ut
from fuzz.guards import guarded

LENGTH = 2**31 + 37
PLACES = np.array([5, 2**31 - 1, 2**31, LENGTH - 1])


def test_reading_a_huge_array():
    plain = np.zeros(LENGTH, np.int8)
    plain[PLACES] = 1, 2, 3, 4
    x = ut.asarray(plain)
    with guarded():
        found = x.sum(), x[::-1][:40].sum(), x[2**31], x[PLACES] * 1, x[:-1].reshape(4, -1).max(1)
        assert [np.asarray(part).tolist() for part in found] == [10, 9, 3, [1, 2, 3, 4], [1, 0, 0, 3]]


def test_writing_a_huge_array():
    with guarded():
        x = np.full_like(ut.asarray(np.int8(0)), 1, shape=LENGTH)
        x[PLACES] = 2
        x[-20:] += 3
        written = np.asarray(x)
    assert written[PLACES].tolist() == [2, 2, 2, 5]
    assert written.sum() == LENGTH + len(PLACES) + 60


def test_the_gradient_through_a_huge_intermediate():
    x, y = np.random.default_rng(0).random((2, 46_349))
    assert x.size * y.size > 2**31
    with guarded():
        gradient = ut.grad(lambda x: np.sum((x[:, None] - y) ** 2))(x)
    np.testing.assert_allclose(gradient, 2 * (x * y.size - y.sum()), atol=1e-6)
