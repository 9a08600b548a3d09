"""The limits of size and nesting. What is within one works, and what is past it raises at its own line."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from undertow.arrays import strides
from undertow.primitives.elementwise import add
from undertow.recording import recorder

X = np.array([0.5, -1.0, 2.0])


def nested(depth, innermost=1.0):
    for _ in range(depth):
        innermost = [innermost]
    return innermost


def repeated(transform, count, function=np.sin):
    for _ in range(count):
        function = transform(function)
    return function


def endless():
    items = []
    items.append(items)
    return items


PAST_A_LIMIT = {
    "axes by indexing": (lambda x: x[(None,) * 64], ValueError, "at most 64 axes"),
    "axes by stacking": (lambda x: np.stack([x[(None,) * 63]] * 2), ValueError, "at most 64 axes"),
    "bytes by tiling": (lambda x: np.tile(x, 1 << 62), ValueError, "too big"),
    "bytes by repeating": (lambda x: np.repeat(x, 1 << 62), ValueError, "too big"),
    "bytes by broadcasting": (lambda x: np.broadcast_to(x[0], (1 << 59, 1)) * x, ValueError, "too big"),
    "an index": (lambda x: x[1 << 70], IndexError, "out of bounds"),
    "an integer": (lambda x: x.astype(int) + (1 << 70), OverflowError, "too large"),
    "grads": (lambda x: repeated(ut.grad, 33)(x[0]), RecursionError, "at most 32 deep"),
    "vmaps": (lambda x: repeated(ut.vmap, 33)(x[(None,) * 32]), RecursionError, "at most 32 deep"),
    "containers": (lambda x: ut.grad(len)(nested(5000, x)), RecursionError, "recursion depth"),
    "a list that holds itself": (lambda x: ut.grad(len)(endless()), RecursionError, "recursion depth"),
    "an operand that holds itself": (lambda x: x + endless(), RecursionError, "recursion depth"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_and_the_function_goes_on(name, mode):
    attempt, error, message = PAST_A_LIMIT[name]

    def loss(x):
        square = x * x
        with pytest.raises(error, match=message):
            attempt(x)
        return np.sum(square)

    assert_array_equal(ut.grad(loss)(X), 2 * X)


def test_input_at_a_limit_works(mode):
    assert_allclose(ut.grad(lambda x: np.sum(np.sin(x[(None,) * 63])))(X), np.cos(X))
    assert_allclose(repeated(ut.vmap, 32)(X[(None,) * 31]).ravel(), np.sin(X))
    gradient = ut.grad(lambda tree: 1.0)(nested(500))
    for _ in range(500):
        (gradient,) = gradient
    assert gradient == 0


def test_a_number_that_does_not_fit_fails_its_run(mode):
    # The operators check their numbers, so only the recorder itself can be given this one.
    x = ut.asarray(np.arange(3))
    total = recorder.record(add, x._value, 1 << 70)
    for _ in range(2):
        with pytest.raises(OverflowError):
            recorder.read(total)
    assert_array_equal(x + 1, [1, 2, 3])


def turned_and_written(x, seed):
    """Each view is taken of the last, and written through. Only those steps that NumPy keeps as views are taken."""
    rng, base = np.random.default_rng(seed), x * 1.0
    view, total = base, 0.0
    for turn in range(60):
        choice = rng.integers(6)
        if choice == 0:
            view = view.T
        elif choice == 1:
            view = view[::-1]
        elif choice == 2:
            view = view[None][0]
        elif choice == 3 and len(view) > 2:
            view = view[1:-1] if turn % 2 else view[::2]
        elif choice == 4 and len(view) % 2 == 0:
            view = view.reshape(2, -1, *view.shape[1:])
        if turn % 7 == 0:
            view *= 1.5
            base[-1] += 1
            total = total + np.sum(view * np.arange(view.size).reshape(view.shape))
    return total + np.sum(base * np.arange(base.size).reshape(base.shape)), view, base


@pytest.mark.parametrize(("seed", "compile"), [*((seed, "off") for seed in range(12)), (12, "now")])
def test_a_long_chain_of_views_stays_short_and_aliases_as_in_numpy(seed, compile):
    x = np.arange(192.0).reshape(12, 16)
    with ut.config(compile=compile):
        total, view, base = turned_and_written(ut.asarray(x), seed)
        gradient = ut.grad(lambda x: turned_and_written(x, seed)[0])(x)
        expected = turned_and_written(x, seed)
        for found, wanted in zip((total, view, base), expected):
            assert_allclose(found, wanted)
    assert len(view._lenses) <= strides.MAX_LENSES
    assert view.flags.c_contiguous == expected[1].flags.c_contiguous
    direction = np.random.default_rng(0).standard_normal(x.shape)
    assert np.sum(gradient * direction) == pytest.approx(turned_and_written(x + direction, seed)[0] - expected[0])


def test_a_view_may_shrink_to_nothing_or_to_no_axes(mode):
    base = ut.asarray(np.arange(40.0))
    rest = base
    for position in range(40):
        first, rest = rest[0, ...], rest[1:]
        first *= -1
        assert position % 8 or float(first) == -position
    rest += 1
    assert_array_equal(base, -np.arange(40.0))
