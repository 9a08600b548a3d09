import inspect
from pathlib import Path

import numpy as np

import river
import undertow as ut


def test_the_fit_is_that_of_finite_differences_and_finds_the_truth_in_a_compiled_loop():
    data, before = river.simulate(years=3, seed=0), ut.stats()
    found, expected = river.fit(data), river.fit(data, by_differences=True)
    assert ut.stats().loop_runs - before.loop_runs > found.nfev / 2
    errors = np.sqrt(np.diag(river.covariance_of(found.x, data)))
    assert (errors < 0.2).all()
    assert (np.abs(found.x - expected.x) < 0.1 * errors).all()
    assert (np.abs(found.x - np.log(list(river.TRUTH.values()))) < 3 * errors).all()


def test_the_tutorial_has_the_same_model():
    page = Path(river.__file__).parents[1].joinpath("docs/tutorial.md").read_text("utf-8")
    assert inspect.getsource(river.river) in page and inspect.getsource(river.misfit) in page
