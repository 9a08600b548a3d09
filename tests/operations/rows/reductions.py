"""Reductions, scans, order statistics and the methods of ufuncs."""

import numpy as np

from operations.table import booleans, call, complexes, each, integers, plain, positives, reals, row

AXES = call(axis=-1), call(), call(axis=0, keepdims=True), call(axis=(0, 2)), call(axis=()), call(axis=3)
MASKED = call(axis=1, where=booleans(3, 5) | np.eye(3, 5, dtype=bool)), call(where=plain([True, False] * 2 + [True]))
CUBE = {"shape": (2, 3, 5)}
METHODS = ("lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf", "hazen", "weibull")


def with_nans(function, *variants, **options):
    """The NaNs are put in by the row, so that the arguments can be moved."""

    def gapped(x, gaps, *arguments, **keywords):
        return function(np.where(gaps, np.nan, x), *arguments, **keywords)

    some, whole_lane = np.eye(3, 5, dtype=bool) | np.eye(3, 5, 3, dtype=bool), np.arange(15).reshape(3, 5) < 6
    calls = [
        call(reals(3, 5), plain(gaps), *v.arguments, **v.keywords) for gaps in (some, whole_lane) for v in variants
    ]
    return row(gapped, *calls, name=f"{function.__name__}_with_nans", **options)


def method(name, ufuncs, *calls):
    return [row(getattr(getattr(np, u), name), *calls, name=f"{u}.{name}") for u in ufuncs.split()]


def at(ufunc):
    calls = [
        call(positives(5), plain([0, 3, 0, -1, 0]), positives(5)),
        call(positives(4, 3), integers(7, low=0, high=4), positives(3)),
        call(positives(4, 3), (slice(None), plain([1, 1])), 1.5),
        call(positives(4, 3), (plain([[0], [0]]), plain([2, 1])), positives(2, 2)),
        call(positives(4), booleans(4), positives()),
        call(positives(4), 2, positives()),
        call(positives(4), slice(1, 3), positives(2)),
        call(positives(4, dtype=np.float32), plain([1, 1]), positives(2)),
        call(integers(4, low=1), plain([1, 1, 2]), integers(3, low=1)),
        call(integers(4, low=1), plain([1, 1, 2]), 1.5),
        call(positives(4), [], 1.0),
        call(positives(4), plain([4]), 1.0),
    ]
    return row(ufunc.at, *calls, name=f"{ufunc.__name__}.at")


FOLDS = "add multiply subtract divide maximum minimum fmax fmin logaddexp logaddexp2 hypot logical_and logical_or "
FOLDS += "logical_xor"
NAN_AXES = call(axis=1), call(), call(axis=0, keepdims=True)
LAST = call(axis=-1), call(), call(axis=0), call(axis=2)

ROWS = [
    *(
        each(f, *AXES, *MASKED, call(dtype=np.float32), call(initial=reals()), call(0, out=reals(3, 5)), **CUBE)
        for f in (np.sum, np.prod, np.nansum, np.nanprod)
    ),
    *(
        each(f, *AXES, *MASKED, call(1, initial=reals()), call(2, initial=-1.0, where=booleans(5)), **CUBE)
        for f in (np.max, np.min, np.amax, np.amin, np.nanmax, np.nanmin)
    ),
    row(np.max, call(reals(3, 0), 1, initial=reals()), call(reals(3, 0), 1), name="max_of_nothing"),
    *(each(f, *AXES, *MASKED, call(dtype=np.float32), **CUBE) for f in (np.mean, np.nanmean)),
    *(
        each(f, *AXES[:4], call(ddof=1), call(correction=1), call(where=booleans(3, 5)), call(mean=reals()), **CUBE)
        for f in (np.var, np.std, np.nanvar, np.nanstd)
    ),
    *(each(f, *AXES, *MASKED, **CUBE) for f in (np.any, np.all)),
    *(each(f, *AXES, **CUBE) for f in (np.ptp, np.count_nonzero)),
    *(each(f, *AXES[:4], call(keepdims=True), **CUBE) for f in (np.argmax, np.argmin, np.nanargmax, np.nanargmin)),
    *(each(f, *AXES[:4], call(axis=(0, 1)), **CUBE) for f in (np.median, np.nanmedian)),
    *(
        each(
            f,
            call(0.3 * whole, axis=-1),
            call([0, 0.5 * whole, whole]),
            call(reals(2, low=0, high=whole), axis=(0, 2), keepdims=True),
            *(call([0.1 * whole, 0.5 * whole, 0.8 * whole], axis=2, method=name) for name in METHODS),
            2 * whole,
            **CUBE,
        )
        for f, whole in ((np.quantile, 1), (np.nanquantile, 1), (np.percentile, 100), (np.nanpercentile, 100))
    ),
    *(
        with_nans(f, *NAN_AXES)
        for f in (np.nansum, np.nanprod, np.nanmax, np.nanmin, np.nanmean, np.nanvar, np.nanmedian, np.median)
    ),
    *(with_nans(f, *NAN_AXES[:2]) for f in (np.nanstd, np.nancumsum, np.nancumprod, np.max, np.sort)),
    *(with_nans(f, *NAN_AXES) for f in (np.nanargmax, np.nanargmin, np.argmax, np.argmin)),
    *(with_nans(f, call([0.2, 0.9], 1), call(0.4, 0, method="higher")) for f in (np.nanquantile, np.quantile)),
    each(
        np.average,
        call(1, positives(5)),
        call(),
        call(0, returned=True),
        call(weights=positives(3, 5), returned=True),
        call((1, 0), positives(5, 3), keepdims=True),
        call(weights=positives(5)),
        call(1, plain(np.zeros(5))),
    ),
    each(
        np.cov,
        call(),
        call(reals(5), bias=True),
        call(rowvar=False, ddof=0),
        call(fweights=integers(5, low=1), aweights=positives(5)),
        call(aweights=positives(5), ddof=0),
    ),
    each(np.corrcoef, call(), reals(5), call(rowvar=False)),
    *(each(f, *LAST, call(dtype=np.float32)) for f in (np.cumsum, np.cumprod, np.nancumsum, np.nancumprod)),
    *(each(f, *LAST, call(axis=0, include_initial=True)) for f in (np.cumulative_sum, np.cumulative_prod)),
    row(np.cumprod, reals(19, low=0.5, high=1.5), np.array([2.0, 0, 3, 0, 5]), reals(1), name="cumprod_at_zeros"),
    each(np.sort, *LAST, call(axis=None), call(kind="stable"), call(kind="bogus")),
    each(lambda x, axis: np.argsort(x, axis, stable=True), -1, 0, None, name="argsort", covers=np.argsort),
    each(np.sort_complex),
    each(
        lambda x, k, axis: np.partition(x, k, axis).take(k, axis),
        call(2, -1),
        call([0, 2], 0),
        call(9, 1),
        name="partition",
        covers=np.partition,
    ),
    row(np.argpartition, call(reals(3, 5), 2)),
    row(np.lexsort, call((reals(7), integers(7, low=0, high=2))), integers(2, 5)),
    row(
        np.searchsorted,
        call(np.sort(reals(9)), reals(3, 5)),
        call(np.arange(5), integers(7), "right"),
        call(np.arange(5), 2.5),
        call(np.array([3.0, 1.0, 2.0]), reals(4, high=4), sorter=plain([1, 2, 0])),
        call(reals(0), reals(2)),
        call(reals(2, 2), 1.0),
    ),
    row(np.digitize, call(reals(7), np.sort(reals(4))), call(reals(7), [1, 0], True)),
    each(np.unique, call(), call(True, True, True), call(axis=0), call(return_counts=True, axis=1)),
    *(each(f) for f in (np.unique_all, np.unique_counts, np.unique_inverse)),
    each(lambda x: np.sort(np.unique_values(x)), name="unique_values", covers=np.unique_values),
    *(
        row(
            lambda x, i, j, f=f: f(x[i], x[j]),
            call(reals(7), [0, 1, 2, 2, 3], [3, 2, 5]),
            call(integers(7), [0, 1, 2], []),
            name=f.__name__,
            covers=f,
            maps=f not in (np.setdiff1d, np.setxor1d),
        )
        for f in (np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d, np.isin)
    ),
    row(
        np.bincount,
        call(integers(19, low=0), reals(19)),
        call(plain([1, 1, 0]), reals(3, dtype=np.float32), 5),
        call(integers(7, low=0), minlength=9),
        call(booleans(5), integers(5)),
        call(plain([-1]), reals(1)),
        call(plain([1, 2]), reals(3)),
    ),
    row(
        np.histogram,
        call(reals(37), 4, weights=reals(37)),
        call(reals(3, 5), 3, density=True),
        call(reals(19), np.array([-1.0, 0.2, 1.5]), weights=positives(19), density=True),
        call(reals(19), 3, (-1, 1)),
        call(integers(19)),
        reals(0),
    ),
    row(np.histogram_bin_edges, call(reals(19), 4), call(reals(19), "sturges")),
    row(
        np.histogram2d,
        call(reals(19), reals(19), 3, weights=reals(19)),
        call(reals(19), reals(19), [2, 3], [(-1, 1), (-2, 2)], True),
        call(reals(19), reals(19), [-1.0, 0.0, 2.0]),
    ),
    row(
        np.histogramdd,
        call(reals(19, 3), 2, weights=reals(19)),
        call([reals(9), reals(9)], ([-2, 0, 1], 2), None, True),
    ),
    *method(
        "reduce",
        FOLDS,
        call(positives(3, 5), 1),
        positives(7),
        call(positives(3, 5), None, keepdims=True),
        call(positives(3, 5), 0, initial=1.25, where=booleans(3, 5)),
        call(positives(3, 2), initial=positives()),
        positives(0, 2),
        positives(1),
        integers(3, 4, low=1, dtype=np.int8),
        booleans(3, 4),
    ),
    *method("accumulate", FOLDS, call(positives(3, 5), 1), positives(7), positives(0), integers(5, low=1), positives()),
    *method(
        "reduceat",
        "add multiply maximum subtract logaddexp",
        call(positives(9), [0, 4, 4, 7, 2]),
        call(positives(3, 5), integers(3, low=0, high=5), 1),
        call(integers(5, dtype=np.int8), [0, 2]),
        call(positives(3), [3]),
    ),
    *(entry for name in ("reduce", "accumulate") for entry in method(name, "bitwise_or gcd", integers(3, 5), reals(3))),
    *method("outer", "subtract maximum", call(reals(3), reals(2, 5)), call(reals(), 2), call(complexes(2), [1, 2])),
    *map(at, (np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.logaddexp)),
    row(np.sin.at, call(reals(5), [0, 0, 3]), name="sin.at"),
]
