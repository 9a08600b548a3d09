"""Rule 2: deferral is invisible. Errors come from the user's line, and leave the library usable."""

import traceback
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut

GRID = np.arange(12.0).reshape(3, 4)

# Each is applied to an array of shape (3, 4): the mistake, its error, and what the message must say.
MISTAKES = {
    "broadcast": (lambda x: x + np.ones(3), ValueError, r"add.*\(3, 4\) \(3,\).*reshape"),
    "matmul": (lambda x: x @ x, ValueError, r"matmul.*\(3, 4\)"),
    "reshape": (lambda x: x.reshape(5, 2), ValueError, r"reshape.*12.*\(5, ?2\)"),
    "concatenate": (lambda x: np.concatenate([x, x.T]), ValueError, r"concatenate"),
    "axis": (lambda x: np.sum(x, axis=2), np.exceptions.AxisError, r"axis 2"),
    "empty maximum": (lambda x: np.max(x[:0]), ValueError, r"zero-size|empty"),
    "index": (lambda x: x[3], IndexError, r"3.*size 3"),
    "negative index": (lambda x: x[0, -5], IndexError, r"-5.*size 4"),
    "too many indices": (lambda x: x[0, 0, 0], IndexError, r"too many"),
    "index array": (lambda x: x[np.array([0, 7])], IndexError, r"7.*size 3"),
    "computed index": (lambda x: x[np.argmax(x)], IndexError, r"11.*size 3"),
    "computed indices": (lambda x: x[np.argmax(x, axis=1)], IndexError, r"3.*size 3"),
    "float index": (lambda x: x[1.0], IndexError, r"integer"),
    "mask": (lambda x: x[np.ones(4, bool)], IndexError, r"boolean index"),
    "stored shape": (lambda x: x.__setitem__(0, np.ones(3)), ValueError, r"broadcast.*\(3,\).*\(4,\)"),
    "stored index": (lambda x: x.__setitem__([0, 9], 1.0), IndexError, r"9.*size 3"),
    "dtype": (lambda x: x & x, TypeError, r"bitwise_and"),
    "text": (lambda x: x + np.array(["a"]), TypeError, r"numbers|loop"),
    "truth": (lambda x: bool(x > 1), ValueError, r"ambiguous.*any"),
    "negative power": (lambda x: x.astype(int) ** -1, ValueError, r"negative integer"),
    "overflowing number": (lambda x: x.astype(np.int8) + 300, OverflowError, r"300"),
    "cholesky": (lambda x: np.linalg.cholesky(-x[:, :3]), np.linalg.LinAlgError, r"positive definite"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_at_its_line_and_can_be_caught(name, mode):
    mistake, error, message = MISTAKES[name]
    with pytest.raises(error):
        mistake(GRID.copy())

    def loss(w):
        x = w * 1.0
        for _ in range(2):  # the second time, the recorder has seen it before
            with pytest.raises(error, match=message) as caught:
                mistake(x)
            places = [
                (frame.f_code.co_filename, frame.f_code.co_firstlineno) for frame, _ in traceback.walk_tb(caught.tb)
            ]
        assert (__file__, mistake.__code__.co_firstlineno) in places
        return np.sum(x * w)

    assert_allclose(ut.grad(loss)(GRID), 2 * GRID)


def test_an_index_is_checked_again_when_its_block_is_cached(mode):
    gradient = ut.grad(lambda x, row, columns: np.sum(x[row][columns]))
    for row in (0, 2, -3):
        assert gradient(GRID, row, np.array([0, -4]))[row, 0] == 2
    for row, columns in [(3, [0, 1]), (-4, [0, 1]), (0, [0, 4]), (0, [-5, 0]), (10**12, [0, 1])]:
        with pytest.raises(IndexError, match="out of bounds"):
            gradient(GRID, row, np.array(columns))
    assert gradient(GRID, 1, np.array([3, 3]))[1, 3] == 2


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_out_of_a_transform_leaves_nothing_behind(error, mode):
    kept = []

    def failing(x):
        kept.append(x * 2)
        raise error

    for _ in range(40):  # more than transforms can nest, were a level left open each time
        with pytest.raises(error):
            ut.grad(lambda x: np.sum(ut.grad(failing)(x)))(GRID)
    assert_array_equal(np.asarray(kept[0]), 2 * GRID)
    assert_allclose(ut.grad(lambda x: np.sum(x * x))(GRID), 2 * GRID)


@pytest.mark.parametrize(
    "read", [bool, int, str, repr, print, "{:.3f}".format, lambda y: y.item(), lambda y: range(9)[np.argmax(y)]]
)
def test_reading_a_value_detaches_nothing(read, mode):
    def loss(x):
        y = np.sum(x * x)
        read(y)
        return y * y

    x = np.array([1.0, 2.0])
    assert_allclose(ut.grad(loss)(x), 20 * x)


def test_reads_give_the_value():
    def loss(x):
        y = np.sum(x * x)
        assert (f"{y:.3f}", str(y), y.item(), int(y), bool(y > 6)) == ("6.250", "6.25", 6.25, 6, True)
        return y

    assert ut.value_and_grad(loss)(np.array([1.5, 2.0]))[0] == 6.25


def test_values_steer_branches_and_loops(mode):
    def halved_until_small(x):
        while x > 1:
            x = x / 2
        return x * x if x > 0.7 else -x

    gradient = ut.grad(halved_until_small)
    assert [gradient(x) for x in (0.5, 0.75, 6.0, 10.0, 0.75)] == [-1, 1.5, 1.5 / 8, -1 / 16, 1.5]


def test_floating_point_warnings_are_not_raised(mode):
    x = ut.asarray([0.0, -1.0, 1000.0])
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        results = [np.asarray(y) for y in (np.log(x), 1 / x, np.exp(x))]
    assert (results[0][0], results[1][0], results[2][2]) == (-np.inf, np.inf, np.inf)
    assert np.isnan(results[0][1])
