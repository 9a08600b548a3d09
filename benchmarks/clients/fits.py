"""Run lifelines and pymanopt on one engine, and print their estimates and times as JSON. `compare.py` calls this."""

import argparse
import json
import pickle
import statistics
import sys
import time
import warnings

import numpy as np


def survival_fits():
    """By name, a function that fits one model to a data set that comes with lifelines."""
    import lifelines as ll
    from lifelines.datasets import load_diabetes, load_rossi, load_waltons

    rossi, waltons, diabetes = load_rossi(), load_waltons(), load_diabetes()
    diabetes["male"] = diabetes.pop("gender") == "male"

    def univariate(fitter, *arguments):
        return lambda: fitter(*arguments).fit(waltons["T"], waltons["E"])

    def regression(fitter, fit_options=None, **options):
        return lambda: fitter(**options).fit(rossi, "week", "arrest", **(fit_options or {}))

    return {
        "exponential": univariate(ll.ExponentialFitter),
        "weibull": univariate(ll.WeibullFitter),
        "log_normal": univariate(ll.LogNormalFitter),
        "log_logistic": univariate(ll.LogLogisticFitter),
        "generalized_gamma": univariate(ll.GeneralizedGammaFitter),
        "piecewise_exponential": univariate(ll.PiecewiseExponentialFitter, [30, 55]),
        "spline": univariate(ll.SplineFitter, [6, 50, 75]),
        "weibull_left_censored": lambda: ll.WeibullFitter().fit_left_censoring(waltons["T"], waltons["E"]),
        "weibull_aft": regression(ll.WeibullAFTFitter),
        "weibull_aft_ancillary": regression(ll.WeibullAFTFitter, {"ancillary": True}),
        "weibull_aft_penalised": regression(ll.WeibullAFTFitter, penalizer=0.05, l1_ratio=0.5),
        "weibull_aft_robust": regression(ll.WeibullAFTFitter, {"robust": True}),
        "weibull_aft_intervals": lambda: ll.WeibullAFTFitter().fit_interval_censoring(diabetes, "left", "right"),
        "log_normal_aft": regression(ll.LogNormalAFTFitter),
        "log_logistic_aft": regression(ll.LogLogisticAFTFitter),
        "generalized_gamma_regression": regression(
            ll.GeneralizedGammaRegressionFitter,
            {"regressors": {"mu_": "fin + prio", "sigma_": "1", "lambda_": "1"}},
        ),
        "cox_spline": regression(ll.CoxPHFitter, baseline_estimation_method="spline", n_baseline_knots=3),
        "cox_piecewise": regression(ll.CoxPHFitter, baseline_estimation_method="piecewise", breakpoints=[20, 35]),
    }


def survival_estimates(model):
    model = pickle.loads(pickle.dumps(model))
    found = {"estimates": model.summary["coef"], "errors": model.summary["se(coef)"], "optimum": model.log_likelihood_}
    # A univariate model also has a band, from the derivative of its curve with respect to the parameters.
    if hasattr(model, "confidence_interval_cumulative_hazard_"):
        found["band"] = model.confidence_interval_cumulative_hazard_
    return found


def manifold_fits():
    """By name, a function that solves one problem with pymanopt."""
    import autograd.numpy as anp
    import pymanopt
    from pymanopt import manifolds, optimizers

    random = np.random.default_rng(0)
    data = random.normal(size=(200, 12)) * np.linspace(3, 0.5, 12)
    covariance = data.T @ data / len(data)
    waves = data[:100] + 1j * data[100:]
    hermitian = waves.conj().T @ waves / len(waves)

    def solver(manifold, cost, optimizer):
        def solve():
            np.random.seed(0)
            problem = pymanopt.Problem(manifold, pymanopt.function.autograd(manifold)(cost))
            return optimizer(verbosity=0, min_gradient_norm=1e-7).run(problem)

        return solve

    def gaussian(sigma):
        return anp.linalg.slogdet(sigma)[1] + anp.trace(anp.linalg.solve(sigma, covariance))

    return {
        "sphere": solver(manifolds.Sphere(12), lambda x: -x @ covariance @ x, optimizers.TrustRegions),
        "stiefel": solver(
            manifolds.Stiefel(12, 3),
            lambda x: -anp.trace(x.T @ covariance @ x @ np.diag([3.0, 2.0, 1.0])),
            optimizers.TrustRegions,
        ),
        "positive_definite": solver(manifolds.SymmetricPositiveDefinite(12), gaussian, optimizers.TrustRegions),
        "complex_circle": solver(
            manifolds.ComplexCircle(12), lambda z: -anp.real(anp.conj(z) @ hermitian @ z), optimizers.TrustRegions
        ),
        "fixed_rank": solver(
            manifolds.FixedRankEmbedded(12, 12, 2),
            lambda u, s, vt: anp.linalg.norm(u @ anp.diag(s) @ vt - covariance) ** 2,
            optimizers.ConjugateGradient,
        ),
    }


def manifold_estimates(result):
    point = result.point
    if isinstance(point, tuple):
        point = (point[0] * point[1]) @ point[2]
    return {"estimates": np.stack([point.real, point.imag]), "optimum": result.cost}


def large_fit(rows):
    """A function that fits a Weibull AFT model to simulated data, and a list that collects seconds in derivatives."""
    import lifelines.fitters
    import pandas as pd

    random = np.random.default_rng(0)
    covariates = random.normal(size=(rows, 7))
    lifetimes = np.exp(1 + covariates @ np.linspace(-0.5, 0.5, 7)) * random.weibull(1.5, rows)
    limits = random.exponential(8, rows)
    table = pd.DataFrame(covariates).add_prefix("x").assign(T=np.minimum(lifetimes, limits), E=lifetimes < limits)
    seconds = []

    def clocked(operator):
        def make(*arguments):
            derivative = operator(*arguments)

            def call(*arguments):
                start = time.perf_counter()
                result = derivative(*arguments)
                seconds.append(time.perf_counter() - start)
                return result

            return call

        return make

    # These two names are how a fit reaches its likelihood.
    for name in "value_and_grad", "hessian":
        setattr(lifelines.fitters, name, clocked(getattr(lifelines.fitters, name)))
    return lambda: lifelines.WeibullAFTFitter().fit(table, "T", "E"), seconds


def measured(fit, estimates, repeats, inner_seconds=None):
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = fit()
        times.append(time.perf_counter() - start)
        if inner_seconds is not None:
            times[-1] = sum(inner_seconds)
            inner_seconds.clear()
    values = {name: np.ravel(value).tolist() for name, value in estimates(result).items()}
    return {"values": values, "first": times[0], "later": statistics.median(times[1:] or times)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["autograd", "undertow"])
    parser.add_argument("part", choices=["small", "large"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()
    if options.engine == "undertow":
        import undertow.autograd

        undertow.autograd.install()
    warnings.simplefilter("ignore")

    if options.part == "large":
        fit, seconds = large_fit(options.rows)
        found = {f"weibull_aft, {options.rows} rows": measured(fit, survival_estimates, options.repeats, seconds)}
    else:
        found = {name: measured(fit, survival_estimates, options.repeats) for name, fit in survival_fits().items()}
        for name, fit in manifold_fits().items():
            found[f"pymanopt {name}"] = measured(fit, manifold_estimates, options.repeats)
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()
