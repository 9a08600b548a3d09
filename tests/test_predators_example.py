import numpy as np

import predators
import undertow as ut
from differences import numeric_gradient


def test_the_fit_finds_the_truth_within_its_standard_errors():
    years = np.arange(11.0)
    counts = predators.simulate(years, seed=0)
    with ut.config(compile="off"):
        estimates, covariance = predators.fit(years, counts)
    errors = np.sqrt(np.diag(covariance))
    assert (errors < 0.3).all()
    assert (np.abs(estimates - np.log(list(predators.TRUTH.values()))) < 3 * errors).all()
    slopes = numeric_gradient(lambda p: np.sum(predators.residuals(p, years, counts) ** 2), estimates, 1e-4)
    np.testing.assert_allclose(slopes, 0, atol=1e-2)
