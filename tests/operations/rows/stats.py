"""scipy.stats. Given ndarrays, these distributions call SciPy's."""

import numpy as np

from operations.merging import merged
from operations.table import call, plain, positives, reals, row
from undertow.scipy import stats

CONTINUOUS = {
    **dict.fromkeys(
        ("norm", "halfnorm", "cauchy", "laplace", "logistic", "gumbel_r", "gumbel_l", "expon", "uniform"), 0
    ),
    **dict.fromkeys(("weibull_min", "lognorm", "t", "pareto", "gamma", "invgamma", "chi2"), 1),
    "beta": 2,
}
EDGES = np.array([-1.0, 0.0, 0.5, 1.0, 5.0, np.nan])


def every(distribution, *methods):
    return lambda *arguments, **keywords: [getattr(distribution, name)(*arguments, **keywords) for name in methods]


def chances(*shape):
    return reals(*shape, low=0.1, high=0.9)


def continuous(name, count):
    distribution, shapes = getattr(stats, name), [positives(2, 1) + 1 for _ in range(count)]
    functions = every(distribution, "logpdf", "pdf", "cdf", "sf", "logcdf", "logsf")
    quantiles = every(distribution, "ppf", "isf")
    everything = lambda x, q, *parameters: functions(x, *parameters) + quantiles(q, *parameters)  # noqa: E731
    return [
        row(
            everything,
            call(reals(5, low=-1, high=3), chances(3), *shapes, reals() / 4, positives() + 0.5),
            call(plain([0.4, 1.2]), 0.3, *(x[0, 0, ...] for x in shapes), 0.1, positives()),
            name=name,
            tolerance=10,
        ),
        row(
            everything,
            call(EDGES, EDGES, *shapes),
            call(chances(2), chances(2), *shapes, 0.0, np.array([-1.0, 1.0])),
            call(chances(2), chances(2), *(-x for x in shapes)),
            name=f"{name}_at_edges",
            order=0,
            tolerance=10,
        ),
    ]


def discrete(name, *shapes):
    functions = every(getattr(stats, name), "logpmf", "pmf", "cdf", "sf", "logcdf", "logsf")
    edges = every(getattr(stats, name), "logpmf", "pmf", "cdf", "sf")
    counts = plain([-1, 0, 1, 1.5, 2, 5, 9, np.nan])
    return [
        row(functions, call(counts, *shapes), call(np.arange(4), *shapes, loc=1), name=name, tolerance=10),
        row(edges, call(counts, *shapes[:-1], np.array([[-0.5], [0], [1]])), name=f"{name}_at_edges", order=0),
    ]


def normal(x, mean, root):
    cov = root @ root.T + np.eye(len(root)) if root.ndim == 2 else root
    frozen = stats.multivariate_normal(mean, cov)
    return frozen.logpdf(x), stats.multivariate_normal.pdf(x, mean, cov), frozen.entropy()


def singular_normal(z, mean, root):
    return stats.multivariate_normal.logpdf(mean + z @ root.T, mean, root @ root.T, allow_singular=True)


def dirichlet(weights, alpha):
    x = weights / weights.sum(0)
    return stats.dirichlet.logpdf(x, alpha), stats.dirichlet(alpha).pdf(x[:-1])


def family(name, *members):
    """Each member is a typical row and one at the edges."""
    typical, edges = zip(*members)
    return merged(name, *typical), merged(f"{name}_at_edges", *edges)


ROWS = [
    *family("without_shapes", *(continuous(name, 0) for name, count in CONTINUOUS.items() if not count)),
    *family("with_shapes", *(continuous(name, count) for name, count in CONTINUOUS.items() if count)),
    *family(
        "discrete",
        discrete("poisson", positives(2, 1)),
        discrete("bernoulli", chances(2, 1)),
        discrete("geom", chances(2, 1)),
        discrete("binom", 5, chances(2, 1)),
        discrete("nbinom", positives(), chances(2, 1)),
    ),
    row(lambda x, a, scale: stats.gamma(a=a, scale=scale).logpdf(x), call(*positives(3, 2)), name="frozen"),
    row(
        normal,
        call(reals(4, 3), reals(3), reals(3, 3)),
        call(reals(3), reals(3), positives(3)),
        call(reals(2, 1, 3), reals(3), positives()),
        call(reals(4), reals(), positives()),
        call(reals(2), reals(2), -positives(2)),
        call(reals(2), reals(2), positives(3)),
    ),
    row(singular_normal, call(reals(4, 2), reals(3), reals(3, 2)), call(reals(2), reals(2), np.eye(2)), order=1),
    row(
        dirichlet,
        call(positives(3), positives(3)),
        call(positives(3, 4), positives(3)),
        call(positives(2), -positives(2)),
    ),
]
