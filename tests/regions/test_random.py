"""Random loops against Python, finite differences and the recorder; and planted faults, which these have to find."""

from dataclasses import replace

import pytest

from regions.harness import check
from regions.writer import SIZES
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
    "plant",
    [
        stores_keep_their_cotangents,
        overwritten_values_are_not_saved,
        overlaps_are_missed,
        a_slice_is_one_short,
        a_list_is_read_from_its_front,
    ],
)
def test_a_planted_fault_is_found(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        for seed in range(0, 1900, len(SIZES)):
            check(seed)
