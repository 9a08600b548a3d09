"""Every distribution of SciPy's, against finite differences: `python checks/distributions.py [NAME ...]`.

Each method is differentiated in the point, the shapes, `loc` and `scale` at once, at SciPy's own example parameters and
with each shape in turn at 0 where that is allowed. Densities have their Hessian checked too. It takes some minutes.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete

import undertow as ut

DENSITIES = "pdf", "logpdf"
METHODS = *DENSITIES, "cdf", "sf", "logcdf", "logsf", "ppf", "isf", "nnlf", "stats", "moment", "entropy"
CHANCES = np.array([0.13, 0.42, 0.87])
STEPS = 1e-4, 2e-3, 1e-6, 2e-2  # a method that SciPy integrates is noisy, and one near the end of a range is steep
# Plain calls of anything but their densities take seconds or minutes.
SLOW = "studentized_range", "levy_stable", "kstwo", "ksone", "kstwobign", "irwinhall", "vonmises", "vonmises_line"


def real_shapes(distribution, shapes):
    """The positions of the shapes that are single numbers, and need not be whole."""
    return [i for i, x in enumerate(shapes) if not np.ndim(x) and not distribution._shape_info()[i].integrality]


def variants(distribution, shapes):
    yield tuple(shapes)
    for i in real_shapes(distribution, shapes):
        around = [(*shapes[:i], x, *shapes[i + 1 :]) for x in (-0.01, 0.0, 0.01)]
        if shapes[i] and all(np.all(distribution._argcheck(*map(np.asarray, each))) for each in around):
            yield around[1]


def loss_of(distribution, shapes, method):
    """A weighted sum of the method's finite results, and the point at which to differentiate it."""
    free, is_discrete = real_shapes(distribution, shapes), isinstance(distribution, stats.rv_discrete)
    placing = [] if is_discrete else [0.3, 1.4, 0.0]  # loc, scale, and a shift of the points
    points = CHANCES if method in ("ppf", "isf") else distribution.ppf(CHANCES, *shapes, *placing[:2])
    function = getattr(distribution, method.replace("pdf", "pmf") if is_discrete else method)

    def results(p):
        given = [p[free.index(i)] if i in free else x for i, x in enumerate(shapes)]
        given, x = ([*given, 0], points) if is_discrete else ([*given, p[-3], p[-2]], points + p[-1])
        if method in ("stats", "entropy"):
            return np.ravel(function(*given))
        return np.ravel(function(given, x) if method == "nnlf" else function(2 if method == "moment" else x, *given))

    start = np.array([*(shapes[i] for i in free), *placing], float)
    is_finite = np.isfinite(results(start))
    weights = 1 / (1 + np.flatnonzero(is_finite))
    return (lambda p: results(p)[is_finite] @ weights), start if is_finite.any() else start[:0]


def agrees(found, function, start, direction):
    def difference(step):
        return (function(start + step * direction) - function(start - step * direction)) / (2 * step)

    estimates = ((4 * difference(step) - difference(2 * step)) / 3 for step in STEPS)
    return any(np.allclose(found, estimate, rtol=2e-5, atol=2e-6) for estimate in estimates)


def verdict(loss, start, with_hessian):
    direction = np.random.default_rng(0).uniform(0.3, 1, len(start))
    try:
        value, gradient = ut.value_and_grad(loss)(start)
        product = ut.hvp(loss, (start,), (direction,)) if with_hessian else 0
    except ut.GradientError:
        return "refused"
    if not np.isfinite(gradient + product).all():
        return "NaN"
    is_right = np.isclose(value, loss(start), rtol=1e-8) and agrees(gradient @ direction, loss, start, direction)
    return "right" if is_right and (not with_hessian or agrees(product, ut.grad(loss), start, direction)) else "WRONG"


def main(names):
    found = defaultdict(lambda: defaultdict(list))
    for name, example in distcont + distdiscrete:
        if not isinstance(name, str) or (names and name not in names):
            continue
        distribution = getattr(stats, name)
        if isinstance(distribution, stats.rv_discrete) and not real_shapes(distribution, example):
            continue
        for shapes in variants(distribution, example):
            for method in DENSITIES if name in SLOW else METHODS:
                if method in ("ppf", "isf") and isinstance(distribution, stats.rv_discrete):
                    continue
                if (name, method, shapes[-1:]) == ("kappa4", "entropy", (0,)):
                    continue  # beside that shape the support is so wide that SciPy's own integral misses the peak
                loss, start = loss_of(distribution, shapes, method)
                if len(start):
                    found[verdict(loss, start, method in DENSITIES)][name].append(method)
    for outcome, by_name in found.items():
        print(f"{outcome}: {sum(map(len, by_name.values()))} checks of {len(by_name)} distributions")
        for name, methods in by_name.items() if outcome != "right" else ():
            print(f"  {name}: {' '.join(dict.fromkeys(methods))}")
    return "WRONG" in found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with ut.config(compile="off"):
        sys.exit(main(sys.argv[1:]))
