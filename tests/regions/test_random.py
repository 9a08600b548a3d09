"""Random loops against Python, finite differences and the recorder; and planted faults, which these have to find."""

import re
from dataclasses import replace
from itertools import islice

import pytest

from regions.harness import check
from regions.writer import SIZES, Writer
from undertow.frontend.loops import arrays, indexing, lists
from undertow.regions import reverse


@pytest.mark.parametrize("seed", range(1, 25))
def test_a_random_loop(seed):
    assert check(seed) in ("ran", "ran in part", "raises", "nothing differentiated")


def stores_keep_their_cotangents(patch):
    through = reverse._Reverser._through

    def faulty(self, statement):
        written = len(self._build.statements)
        found = through(self, statement)
        if isinstance(statement, reverse.Store) and len(self._build.statements) > written:
            self._build.statements.pop()
        return found

    patch.setattr(reverse._Reverser, "_through", faulty)


def overwritten_values_are_not_saved(patch):
    begin = reverse._Reverser.__init__

    def faulty(self, block):
        begin(self, block)
        self._stored = {x for x in self._stored if not x.is_mutated}

    patch.setattr(reverse._Reverser, "__init__", faulty)


def overlaps_are_missed(patch):
    patch.setattr(arrays, "_overlaps", lambda target, value: False)


def a_slice_is_one_short(patch):
    window = indexing.window
    patch.setattr(indexing, "window", lambda t, span, n: window(t, replace(span, stop=t.integer(-1)), n))


def a_list_is_read_from_its_front(patch):
    patch.setattr(
        lists, "item", lambda t, roster, index: lists._get(t, roster, lists._position(t, roster, t.integer(0)))
    )


@pytest.mark.parametrize(
    ("plant", "construct"),
    [
        (stores_keep_their_cotangents, r"\] = "),
        (overwritten_values_are_not_saved, r"\] \*= "),
        (overlaps_are_missed, r"(\w)\[1:\] = .* \1\[:-1\]"),
        (a_slice_is_one_short, r"% 9:\] \*= "),
        (a_list_is_read_from_its_front, r"past\.append\(.*past\[-"),
    ],
)
def test_a_planted_fault_is_found(plant, construct, monkeypatch):
    """Only programs with a construct that the fault can affect are run, so no lucky seed is needed."""
    plant(monkeypatch)
    seeds = (seed for seed in range(0, 200_000, len(SIZES)) if re.search(construct, Writer(seed).program()))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        for seed in islice(seeds, 20):
            check(seed)
