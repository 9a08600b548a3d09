"""A quick seeded run of the generator. `make fuzz` is the long one."""

import pytest

from fuzz.search import search


@pytest.mark.parametrize("seed", [-1, -2])
def test_interpreted_programs_agree_with_numpy(seed):
    tally = search(seed, count=150, compiled_one_in=256)
    assert len(tally.passed) > 10 * len(tally.inconclusive)


@pytest.mark.parametrize("seed", [-3, -4, -5])
def test_compiled_programs_agree_with_numpy(seed):
    tally = search(seed, count=20, compiled_one_in=1)
    assert len(tally.compiled) >= 18
