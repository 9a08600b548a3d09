"""Loops that read pandas' tables, against the same Python and its differences."""

import numpy as np
import pandas as pd
import pytest

import undertow as ut
from differences import numeric_gradient
from regions.harness import compiling

POINT = np.array([0.4, 0.7])
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"rain": RANDOM.random(9), "day": np.arange(9) % 4, "wet": RANDOM.random(9) < 0.5, "site": "a"})
SHUFFLED = FRAME.iloc[RANDOM.permutation(9)]


def looping(read, table):
    def function(p):
        level = total = 0.0
        for t in range(len(table)):
            level = p[0] * level + read(table, t)
            total += np.sin(level * p[1])
        return total

    return function


def check(function, is_compiled=True):
    with compiling() as outcomes:
        value, gradient = ut.value_and_grad(function)(POINT)
    assert is_compiled is None or ("ran" in outcomes) == is_compiled
    np.testing.assert_allclose(value, function(POINT), rtol=1e-12)
    np.testing.assert_allclose(gradient, numeric_gradient(function, POINT), rtol=1e-6)


BY_LABEL = [
    lambda table, t: table["rain"][t] * table.day[t],
    lambda table, t: table.loc[t, "rain"] + table.at[t, "day"] * table.wet.loc[t],
]
BY_POSITION = [
    lambda table, t: table["rain"].iloc[t - 1] + table.day.iat[t],
    lambda table, t: table.rain.values[t:].sum() + table["day"].to_numpy()[t] / len(table.rain),
]


@pytest.mark.parametrize("read", BY_LABEL + BY_POSITION)
def test_a_column_is_read_by_machine_code(read):
    check(looping(read, FRAME))


@pytest.mark.parametrize("read", BY_LABEL + BY_POSITION)
def test_labels_are_not_taken_for_positions(read):
    check(looping(read, FRAME))
    check(looping(read, SHUFFLED), is_compiled=read in BY_POSITION)


def test_going_through_columns_gives_pythons_numbers():
    def function(p):
        total = 0.0
        for rain, day, wet in zip(SHUFFLED.rain, SHUFFLED["day"], SHUFFLED.wet):
            total = total * p[0] + rain * p[1] ** day + (wet + wet) + isinstance(day, int)
        return total

    check(function)


def test_a_column_that_has_a_gradient_is_recorded():
    def function(p):
        scaled, total = FRAME.rain * p[0], 0.0
        for t in range(9):
            total = total * p[1] + scaled[t]
        return total

    check(function, is_compiled=False)


def test_a_negative_label_is_a_key_error():
    with compiling(), pytest.raises(KeyError):
        ut.grad(looping(lambda table, t: table.rain[t - 1] if t > 3 else table.rain[2 - t], FRAME))(POINT)


def test_a_store_into_the_memory_of_a_column_is_seen():
    def function(p):
        memory, total = np.ones(9), 0.0
        column = pd.Series(memory, copy=False)
        for t in range(1, 9):
            memory[t] = 0.5 * memory[t - 1] + t
            total = total * p[1] + column[t] * p[0]
        return total

    check(function, is_compiled=None)  # that depends on whether this release of pandas gives a read-only view
