"""Fit the Lotka-Volterra equations to counts of prey and predators, with standard errors, and plot the fit.

The counts are simulated, so the estimates can be compared with the truth. The model is plain SciPy. Undertow supplies
the Jacobian for the fit, the Hessian for the standard errors, and the Jacobian of the curves for their error bands.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from undertow import hessian, jacobian

TRUTH = {"births": 0.55, "predation": 0.028, "deaths": 0.8, "conversion": 0.024, "prey": 33.0, "predators": 6.0}
GUESS = 0.6, 0.03, 0.7, 0.02, 30.0, 5.0
NOISE = 0.15  # of the logarithm of a count


def growth(t, counts, births, predation, deaths, conversion):
    prey, predators = counts
    return [(births - predation * predators) * prey, (conversion * prey - deaths) * predators]


def log_counts(log_parameters, years):
    *rates, prey, predators = np.exp(log_parameters)
    solution = solve_ivp(growth, (0, years[-1]), [prey, predators], t_eval=years, args=rates, rtol=1e-7, atol=1e-9)
    return np.log(solution.y)


def residuals(log_parameters, years, counts):
    return (log_counts(log_parameters, years) - np.log(counts)).ravel()


def simulate(years, seed):
    exact = log_counts(np.log(list(TRUTH.values())), years)
    return np.exp(np.random.default_rng(seed).normal(exact, NOISE))


def fit(years, counts):
    """The estimates of the logarithms of the parameters, and their covariance."""
    result = least_squares(residuals, np.log(GUESS), jacobian(residuals), args=(years, counts))
    if not result.success:
        raise RuntimeError(f"The fit failed: {result.message}")
    variance = 2 * result.cost / (counts.size - len(GUESS))

    def negative_log_likelihood(log_parameters):
        return np.sum(residuals(log_parameters, years, counts) ** 2) / (2 * variance)

    return result.x, np.linalg.inv(hessian(negative_log_likelihood)(result.x))


def plot(years, counts, estimates, covariance, path):
    from matplotlib.figure import Figure  # only the plot needs it

    times = np.linspace(0, 1.25 * years[-1], 300)
    curves, slopes = log_counts(estimates, times), jacobian(log_counts)(estimates, times)
    errors = np.sqrt(np.einsum("stp,pq,stq->st", slopes, covariance, slopes))
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, observed, curve, error in zip(("prey", "predators"), counts, curves, errors):
        (line,) = axes.plot(times, np.exp(curve), label=name)
        axes.fill_between(times, np.exp(curve - 2 * error), np.exp(curve + 2 * error), alpha=0.25)
        axes.plot(years, observed, "o", color=line.get_color())
    axes.set(xlabel="year", ylabel="thousands", title="Counts, and the fit with two standard errors")
    axes.legend()
    figure.savefig(path, dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("predators.png"))
    options = parser.parse_args()
    years = np.arange(21.0)
    counts = simulate(years, options.seed)
    estimates, covariance = fit(years, counts)

    print(f"{'':12}{'estimate':>10}{'error':>10}{'truth':>10}")
    for (name, truth), estimate, error in zip(TRUTH.items(), np.exp(estimates), np.sqrt(np.diag(covariance))):
        print(f"{name:12}{estimate:10.4f}{estimate * error:10.4f}{truth:10.4f}")
    plot(years, counts, estimates, covariance, options.plot)
    print(f"The plot is in {options.plot}.")


if __name__ == "__main__":
    main()
