"""Fit a gamma regression by maximum likelihood, with standard errors from the Hessian, and plot it.

The data are 442 diabetes patients' progression after one year, from Efron, Hastie, Johnstone and Tibshirani, "Least
Angle Regression", Annals of Statistics (2004), as shipped with scikit-learn. The likelihood is plain NumPy and SciPy.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize, special, stats
from sklearn.datasets import load_diabetes

import undertow as ut

COVARIATES = {"bmi": "body mass index", "bp": "blood pressure", "s5": "log triglycerides", "s3": "HDL cholesterol"}


def mean_of(params, x):
    return np.exp(params[0] + x @ params[1:-1])


def negative_log_likelihood(params, x, y):
    shape = np.exp(params[-1])
    rate = shape / mean_of(params, x)
    return -np.sum(shape * np.log(rate) + (shape - 1) * np.log(y) - rate * y - special.gammaln(shape))


def fit(x, y):
    """The estimates and their covariance."""
    start = np.r_[np.log(y.mean()), np.zeros(x.shape[1] + 1)]
    hessian = ut.hessian(negative_log_likelihood)
    result = optimize.minimize(
        ut.value_and_grad(negative_log_likelihood), start, (x, y), "trust-exact", jac=True, hess=hessian
    )
    if not result.success:
        raise RuntimeError(f"The fit failed: {result.message}")
    return result.x, np.linalg.inv(hessian(result.x, x, y))


def plot(params, covariance, x, y, bmi, path):
    """Progression against body mass index, with the other covariates at their means."""
    grid = np.linspace(bmi.min(), bmi.max(), 100)
    typical = np.zeros((len(grid), x.shape[1]))
    typical[:, 0] = (grid - bmi.mean()) / bmi.std()
    mean, shape = mean_of(params, typical), np.exp(params[-1])
    slopes = ut.jacobian(mean_of)(params, typical)
    margin = 1.96 * np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))
    patients = [stats.gamma.ppf(level, shape, scale=mean / shape) for level in (0.05, 0.95)]

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(bmi, y * np.exp(-x[:, 1:] @ params[2:-1]), ".", color="0.55", label="patients")
    axes.fill_between(grid, *patients, color="C0", alpha=0.12, linewidth=0, label="90% of patients, by the model")
    axes.fill_between(grid, mean - margin, mean + margin, color="C0", alpha=0.4, linewidth=0, label="95% interval")
    axes.plot(grid, mean, color="C0", label="fitted mean")
    axes.set(xlabel="Body mass index", ylabel="Progression, adjusted for the other covariates")
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("build/diabetes.png"), help="where to save the figure")
    path = parser.parse_args().plot

    patients = load_diabetes(scaled=False)
    raw = patients.data[:, [patients.feature_names.index(name) for name in COVARIATES]]
    x, y = stats.zscore(raw), patients.target
    params, covariance = fit(x, y)

    print(f"{'':20}{'estimate':>10}{'std. error':>12}")
    for name, estimate, error in zip(
        ["intercept", *COVARIATES.values(), "log shape"], params, np.diag(covariance) ** 0.5
    ):
        print(f"{name:20}{estimate:10.4f}{error:12.4f}")
    plot(params, covariance, x, y, raw[:, 0], path)
    print(f"Slopes are of the log mean, for one standard deviation. The plot is in {path}.")


if __name__ == "__main__":
    main()
