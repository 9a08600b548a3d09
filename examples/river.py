"""Fit a model of a river's flow, with standard errors and a plot, and time that beside finite differences.

The model is plain NumPy and SciPy, with a Python loop over the days. The weather and the gauge's readings are
simulated, so the estimates can be compared with the truth. docs/tutorial.md goes through it step by step.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import optimize, signal, stats

import undertow as ut

TRUTH = {"melting": 3.0, "capacity": 250.0, "shape": 2.0, "drying": 0.2, "fast": 0.3, "seepage": 0.1, "slow": 0.02}
TRUTH |= {"delay": 1.5, "noise": 0.1}
GUESS = 2.0, 150.0, 1.5, 0.1, 0.2, 0.05, 0.05, 1.0, 0.3


def river(parameters, rain, temperature):
    """The flow on each day, in millimetres."""
    melting, capacity, shape, drying, fast, seepage, slow, delay = parameters
    snow, soil, surface, ground = 0.0, 100.0, 0.0, 20.0
    flow = np.zeros(len(rain))
    for day, (water, warmth) in enumerate(zip(rain, temperature)):
        if warmth < 0:
            snow += water
        else:
            melt = min(snow, melting * warmth)
            snow -= melt
            runoff = (water + melt) * (1 - math.exp(-((soil / capacity) ** shape)))
            soil = (soil + water + melt - runoff) * math.exp(-drying * warmth / capacity)
            surface += runoff
        flow[day] = fast * surface + slow * ground
        ground += seepage * surface - slow * ground
        surface -= (fast + seepage) * surface
    kept = math.exp(-1 / delay)
    return signal.lfilter([1 - kept], [1, -kept], flow)


def misfit(logs, rain, temperature, gauge):
    """The mean negative log-likelihood, from the logarithms of the parameters."""
    *parameters, noise = np.exp(logs)
    return -stats.norm.logpdf(np.log(gauge), np.log(river(parameters, rain, temperature)), noise).mean()


def simulate(years, seed):
    rng, days = np.random.default_rng(seed), np.arange(365 * years)
    rain = rng.gamma(0.3, 8, len(days))
    temperature = rng.normal(6 - 12 * np.cos(2 * np.pi * days / 365), 3)
    *parameters, noise = TRUTH.values()
    return rain, temperature, rng.lognormal(np.log(river(parameters, rain, temperature)), noise)


def fit(data, by_differences=False):
    start = np.log(GUESS)
    objective, jac = (misfit, None) if by_differences else (ut.value_and_grad(misfit), True)
    result = optimize.minimize(objective, start, data, jac=jac, bounds=optimize.Bounds(start - 1.2, start + 1.2))
    if not result.success:
        raise RuntimeError(f"The fit failed: {result.message}")
    return result


def covariance_of(logs, data):
    return np.linalg.inv(len(data[0]) * ut.hessian(misfit)(logs, *data))


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def plot(logs, errors, data, times, path):
    from matplotlib.figure import Figure  # only the plot needs it

    rain, temperature, gauge = data
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplot_mosaic([["flow", "flow"], ["estimates", "times"]])
    axes["flow"].plot(gauge[-365:], ".", color="0.55", markersize=4, label="gauge")
    for label, point, colour in ("first guess", np.log(GUESS), "C1"), ("fit", logs, "C0"):
        axes["flow"].plot(river(np.exp(point[:-1]), rain, temperature)[-365:], colour, linewidth=1.2, label=label)
    axes["flow"].set(xlabel="Day of the last year", ylabel="Flow, mm a day")
    axes["flow"].legend(frameon=False)
    axes["estimates"].axvline(0, color="0.55", linewidth=1)
    axes["estimates"].errorbar(100 * (logs - np.log(list(TRUTH.values()))), list(TRUTH), xerr=200 * errors, fmt="o")
    axes["estimates"].set(xlabel="% from the truth, with two standard errors")
    bars = axes["times"].barh(list(times), list(times.values()), color=["0.55", "C0", "C0"])
    axes["times"].bar_label(bars, fmt="%.2f", padding=3)
    axes["times"].set(xlabel="Seconds for the fit", xmargin=0.25)
    for name in "estimates", "times":
        axes[name].invert_yaxis()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--years", type=int, default=25, help="how long the record is")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("build/river.png"), help="where to save the figure")
    options = parser.parse_args()
    if options.years < 1:
        parser.error("--years must be at least 1")
    data = simulate(options.years, options.seed)
    print(f"Fitting {len(TRUTH)} parameters to {len(data[0]):,} simulated days.\n", flush=True)

    # With an empty cache, the first fit pays for all of its compiling on every run.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache, ut.config(cache_dir=cache):
        first, again = timed(fit, data), timed(fit, data)
        logs = first[0].x
        covariance, hessian_seconds = timed(covariance_of, logs, data)
        with ut.explain() as report:
            ut.grad(misfit)(logs, *data)
    errors = np.sqrt(np.diag(covariance))
    print(f"{'':12}{'estimate':>10}{'std. error':>12}{'truth':>10}")
    for (name, truth), estimate, error in zip(TRUTH.items(), np.exp(logs), errors):
        print(f"{name:12}{estimate:10.4f}{estimate * error:12.4f}{truth:10.4f}")

    print(f"\n{'The same fit, by':22}{'seconds':>9}{'model runs':>12}{'misfit':>12}", flush=True)
    fits = {"finite differences": timed(fit, data, by_differences=True), "Undertow, compiling": first}
    fits["Undertow, again"] = again
    for name, (result, seconds) in fits.items():
        print(f"{name:22}{seconds:9.2f}{result.nfev:12}{result.fun:12.6f}")
    print(f"The standard errors took {hessian_seconds:.2f} s, with their compiling.")

    print("\nFrom ut.explain(), for one gradient:")
    for source, loop in report.loops.items():
        print(f"  The loop at line {source.line} {'ran as machine code' if loop.runs else 'was recorded'}.")
    print("  " + ", ".join(f"{name} {1e3 * seconds:.1f} ms" for name, seconds in report.seconds.items() if seconds))
    plot(logs, errors, data, {name: seconds for name, (_, seconds) in fits.items()}, options.plot)
    report.save(page := options.plot.with_suffix(".html"))
    print(f"\nThe plot is in {options.plot}, and the whole report in {page}.")


if __name__ == "__main__":
    main()
