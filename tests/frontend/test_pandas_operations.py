"""Each expression gives what pandas gives without a transform, labels and dtypes included, and the right gradient."""

import inspect
import math
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import undertow as ut
from differences import numeric_gradient

RANDOM = np.random.default_rng(0)
POINT = np.array([0.7, 1.3, 0.4])
FULL = pd.Series(RANDOM.uniform(0.5, 2, 8), list("abcdefgh"), name="full")
GAPS = pd.Series([np.nan, 1.2, 0.3, np.nan, 2.5, 1.7, 0.9, 1.1], FULL.index, name="gaps")
OTHER = pd.Series([0.2, 1.9, 1.4, 0.6], list("hcza"))
NUMBERS = pd.DataFrame(RANDOM.uniform(0.5, 2, (8, 3)), FULL.index, list("xyz"))
MIXED = pd.DataFrame({"x": FULL, "y": GAPS, "n": np.arange(1, 9), "g": list("uvuuwvuv"), "flag": FULL > 1})
DATED = pd.Series(FULL.to_numpy(), pd.to_datetime("2020-01-01") + pd.to_timedelta([0, 1, 2, 5, 6, 9, 10, 14], "D"))


def full(p):
    return FULL ** p[0] * p[1] + p[2]


def gaps(p):
    return GAPS ** p[0] * p[1] + p[2]


def frame(p):
    return NUMBERS**p


def mixed(p):
    return MIXED.assign(a=full(p), b=gaps(p))


def holed(p):
    return mixed(p)[["a", "b", "y", "n"]]


COMMON = ("sum", "prod", "mean", "min", "max", "var", "std", "median", "cumsum", "cumprod", "cummax")
ARITHMETIC = [
    lambda p: p[0] * FULL - FULL / p[1] + p[2] ** FULL,
    lambda p: float(p[0]) * MIXED["n"] + MIXED.flag * p[1],
    lambda p: (p[0] - GAPS) ** 2 / (p[1] + GAPS),
    lambda p: full(p) * OTHER,
    lambda p: OTHER / gaps(p),
    lambda p: full(p) * gaps(p) % 0.77 + full(p) // 0.77,
    lambda p: FULL * np.repeat(p[:2], 4) + np.repeat(p[1:], 4) / GAPS,
    lambda p: FULL.to_numpy() * full(p),
    lambda p: FULL * p[:1],
    lambda p: -abs(gaps(p) - 2),
    lambda p: +full(p),
    lambda p: divmod(full(p), 0.77)[1],
    lambda p: FULL.astype("float32") * p[0] > 1,
    lambda p: (full(p) > 2) & (p[1] >= GAPS) | (p[0] == FULL),
    lambda p: NUMBERS * p[0] + p[1] / NUMBERS,
    lambda p: p * NUMBERS - NUMBERS / [p[0], 2.0, p[1]],
    lambda p: NUMBERS * np.outer(FULL, p) + p[None],
    lambda p: NUMBERS * pd.Series(p, list("zxw")),
    lambda p: pd.Series(p, list("zxy")) - NUMBERS,
    lambda p: frame(p) * NUMBERS[["z", "x"]].iloc[::-2],
    lambda p: (frame(p) - frame(p).mean()) / frame(p).std(),
    lambda p: p < NUMBERS,
    lambda p: NUMBERS.mul(gaps(p), axis=0).rsub(p[0]).div(p, axis=1),
    lambda p: gaps(p).add(OTHER, fill_value=1.0).pow(p[0]),
    lambda p: GAPS.mul(OTHER, fill_value=p[0]),
    lambda p: full(p).gt(p[1]),
    lambda p: NUMBERS @ p,
    lambda p: NUMBERS.dot(pd.Series(p, list("zxy"))),
    lambda p: full(p) @ NUMBERS,
    lambda p: NUMBERS.pct_change() @ p,
    lambda p: FULL.dot(full(p)[::-1]),
    lambda p: frame(p).T @ NUMBERS,
    lambda p: p @ NUMBERS.T,
    lambda p: p @ NUMBERS.cov() @ p,
    lambda p: NUMBERS @ np.outer(p, p),
    lambda p: np.exp(-p[0] * pd.RangeIndex(5)).to_numpy(),
    lambda p: DATED.index.day * p[0] + DATED,
    lambda p: sum(p[n] * NUMBERS[name] for n, name in enumerate(NUMBERS)),
    lambda p: (MIXED["n"].astype("Int64") * p[0]).sum(),
]
NUMPY = [
    lambda p: np.log(np.exp(gaps(p)) + np.sqrt(GAPS * p[0])),
    lambda p: np.maximum(FULL, p[1]) + np.arctan2(p[0], GAPS),
    lambda p: np.hypot(full(p), OTHER),
    lambda p: np.tanh(holed(p)),
    lambda p: np.minimum(NUMBERS, p),
    lambda p: np.multiply(NUMBERS, pd.Series(p, list("zyx"))),
    lambda p: np.isnan(gaps(p)),
    lambda p: np.sum(gaps(p)) + np.mean(gaps(p)) * np.std(gaps(p)) + np.var(full(p), ddof=1) + np.max(gaps(p)),
    lambda p: np.mean(holed(p)),
    lambda p: np.sum(holed(p), axis=1),
    lambda p: np.cumsum(gaps(p)),
    lambda p: np.clip(FULL, p[0], p[1]),
    lambda p: np.round(full(p), 1),
    lambda p: np.where(full(p) > 2, full(p), p[0] * FULL),
    lambda p: np.where(FULL > 1, p[0], FULL),
    lambda p: np.asarray(full(p)).std(),
    lambda p: np.array(frame(p), dtype=float),
    lambda p: np.array([full(p), FULL]),
    lambda p: np.column_stack([full(p), FULL]) @ p[:2],
    lambda p: np.dot(NUMBERS, p) + np.diff(full(p), prepend=0),
    lambda p: np.nansum(gaps(p)) + np.median(full(p)) + np.average(FULL, weights=full(p)),
    lambda p: NUMBERS.values.T.dot(full(p)) + p.dot(NUMBERS.iloc[0]),
    lambda p: np.polynomial.chebyshev.chebval(full(p), p),
    lambda p: np.linalg.norm(full(p) - FULL),
    lambda p: np.linalg.lstsq(NUMBERS, full(p), rcond=None)[0],
    lambda p: np.polyval(p, FULL),
    lambda p: np.polynomial.polynomial.polyval(FULL, p),
    lambda p: np.interp(FULL, [0, 1, 3], p),
    lambda p: np.maximum.accumulate(full(p)),
    lambda p: np.add.reduce(full(p)),
    lambda p: np.zeros_like(full(p)) + np.shape(full(p))[0] * p[0],
    lambda p: np.apply_along_axis(lambda row: row @ p, 1, NUMBERS),
    lambda p: special.expit(gaps(p)) + special.gammaln(full(p)) + special.xlogy(FULL, p[0]),
    lambda p: np.vectorize(lambda x: math.sin(x))(full(p)) + np.vectorize(math.cos)(full(p)),
    lambda p: special.logsumexp(full(p)),
    lambda p: stats.norm.logpdf(FULL, p[0], p[1]),
    lambda p: stats.norm.logpdf(FULL[::-1], loc=full(p), scale=NUMBERS.x),
    lambda p: stats.poisson.logpmf(MIXED.n, full(p)),
]
MAKING = [
    lambda p: pd.Series(p),
    lambda p: pd.Series(p, list("abc"), float, "name"),
    lambda p: pd.Series([p[0], 1, p[1], None]),
    lambda p: pd.Series({"a": p[0], "b": 2.0}, dtype=float),
    lambda p: pd.Series(p[0], FULL.index),
    lambda p: pd.Series(x * x for x in p),
    lambda p: pd.Series(full(p), ["c", "z"]),
    lambda p: pd.DataFrame({"a": p, "b": p[0], "c": [1, 2, 3], "d": [p[1], 0.0, p[2]], "e": "text"}),
    lambda p: pd.DataFrame({"a": full(p), "b": OTHER}),
    lambda p: pd.DataFrame(np.outer(p, p[:2]), list("abc"), ["u", "v"]),
    lambda p: pd.DataFrame(p, columns=["u"]),
    lambda p: pd.DataFrame([[p[0], 1.0], [p[1], p[2]]], columns=["u", "v"]),
    lambda p: pd.DataFrame([p, 2 * p]),
    lambda p: pd.DataFrame([{"n": n, "v": x, "s": "a"} for n, x in enumerate(p)]),
    lambda p: pd.DataFrame([("a", p[0]), ("b", p[1])], columns=["k", "v"]),
    lambda p: pd.DataFrame(OrderedDict(a=p, b=[p[0], 1.0, 2.0])),
    lambda p: pd.concat({"a": full(p), "b": OTHER}.values()),
    lambda p: pd.DataFrame(p[0], [1, 2], ["u", "v"]),
    lambda p: pd.DataFrame.from_dict({"a": [p[0], p[1]], "b": [1.0, p[2]]}, orient="index"),
    lambda p: MIXED.assign(a=p[0], b=lambda d: d.a * d.y, c=np.repeat(p[1:], 4)),
    lambda p: pd.concat([full(p), OTHER, gaps(p)]),
    lambda p: pd.concat([frame(p), gaps(p), OTHER], axis=1),
    lambda p: pd.concat([mixed(p), MIXED], ignore_index=True),
    lambda p: MIXED.merge(pd.DataFrame({"g": list("uvz"), "effect": p}), on="g", how="left"),
    lambda p: MIXED.join(full(p)),
    lambda p: full(p).to_frame().reset_index(),
    lambda p: pd.to_numeric(full(p)).astype(float).copy().rename("new"),
]
SELECTING = [
    lambda p: full(p)["c"] * full(p).iloc[-1] + full(p).at["a"] + full(p).iat[1] + full(p).b,
    lambda p: full(p)[FULL > 1],
    lambda p: FULL[FULL.to_numpy() * p[0] > 1] * p[1],
    lambda p: mixed(p).loc[full(p) > 2, ["a", "g"]],
    lambda p: mixed(p).loc[lambda d: d.a > p[1] + 0.5],
    lambda p: mixed(p).loc["c", "b"] + mixed(p).iloc[1]["a"] + mixed(p).at["a", "a"],
    lambda p: holed(p).iloc[3],
    lambda p: frame(p).iloc[1:5, ::2],
    lambda p: frame(p).T,
    lambda p: frame(p).values,
    lambda p: holed(p).to_numpy(),
    lambda p: mixed(p)[["a", "flag"]].to_numpy(float),
    lambda p: mixed(p).values[:, -2].astype(float),
    lambda p: gaps(p).to_numpy(na_value=0.0, copy=True),
    lambda p: full(p).values.std(),
    lambda p: np.array(full(p).tolist()) * full(p).to_dict()["a"] * full(p)[:1].item(),
    lambda p: mixed(p).select_dtypes("float64"),
    lambda p: mixed(p).drop(columns="x").head(5).sort_values("a"),
    lambda p: mixed(p).sort_values(["g", "a"], ascending=False),
    lambda p: gaps(p).sort_values().sort_index(),
    lambda p: gaps(p).nlargest(3),
    lambda p: gaps(p).reset_index(drop=True).asof(3),
    lambda p: full(p).groupby(MIXED.g).apply(lambda s: s.values)["u"],
    lambda p: full(p)[full(p).idxmax()] * full(p).argmin() * full(p).rank(),
    lambda p: full(p).reindex(OTHER.index, fill_value=p[0]),
    lambda p: frame(p).stack().unstack(0),
    lambda p: frame(p).melt(),
    lambda p: mixed(p).pivot(index="n", columns="g", values="a"),
    lambda p: mixed(p).drop_duplicates("g"),
    lambda p: mixed(p).query("a > 2 and n < @POINT.size + 4"),
    lambda p: MIXED.g.map({"u": p[0], "v": p[1]}),
    lambda p: MIXED.g.map(pd.Series(p, list("wvu"))),
    lambda p: MIXED.g.astype("category").map(dict(zip("uvw", p))).astype(float),
    lambda p: p[MIXED.n % 3] * FULL,
    lambda p: pd.Series(p, list("uvw")).loc[MIXED.g].values,
    lambda p: FULL.groupby(pd.cut(full(p), [0, 2, 9]), observed=True).sum().values * p[0],
]
STATISTICS = [
    *(
        lambda p, name=name, make=make, axis=axis: getattr(make(p), name)(axis=axis)
        for name in (*COMMON, "sem", "skew", "kurt", "cummin")
        for make, axis in ((gaps, 0), (holed, 0), (holed, 1))
    ),
    lambda p: gaps(p).std(ddof=0) * gaps(p).count() * len(gaps(p)),
    lambda p: holed(p).sum(skipna=False),
    lambda p: holed(p).sum(axis=1, min_count=3),
    lambda p: mixed(p).mean(numeric_only=True),
    lambda p: holed(p).count(axis=1) * p[0],
    lambda p: full(p)[:0].sum() + p[0],
    lambda p: gaps(p)[1:].cumsum(skipna=False),
    lambda p: gaps(p).quantile(0.3),
    lambda p: holed(p).quantile([0.1, 0.9]),
    lambda p: gaps(p).agg(["mean", "std"]),
    lambda p: gaps(p).corr(FULL) + FULL.cov(gaps(p)) + full(p).autocorr(),
    lambda p: holed(p).cov(),
    lambda p: NUMBERS.corrwith(gaps(p)),
    lambda p: mixed(p).describe(),
    lambda p: gaps(p).describe([0.1, 0.123]),
    lambda p: holed(p).corr(),
    lambda p: (gaps(p) - 2).abs().clip(0.3, 1.0),
    lambda p: GAPS.clip(lower=p[0], upper=p[1]),
    lambda p: NUMBERS.clip(upper=p[1]),
    lambda p: FULL.clip(lower=full(p) - 0.9),
    lambda p: FULL.where(FULL > 1, p[0]),
    lambda p: MIXED.n.where(FULL > 1, full(p)),
    lambda p: full(p).mask(lambda s: s > 2),
    lambda p: frame(p).where(NUMBERS > 1, 0.0),
    lambda p: NUMBERS.where(NUMBERS > 1, frame(p)),
    lambda p: GAPS.fillna(p[0]) + gaps(p).fillna(0) + GAPS.fillna(full(p)),
    lambda p: holed(p).fillna(holed(p).mean()),
    lambda p: gaps(p).ffill() + gaps(p).bfill(),
    lambda p: gaps(p).interpolate(),
    lambda p: gaps(p).combine_first(OTHER),
    lambda p: gaps(p).dropna() ** 2,
    lambda p: holed(p).dropna(),
    lambda p: gaps(p).replace(np.nan, 1.0).replace([np.inf, -np.inf], np.nan),
    lambda p: full(p).diff() ** 2 * full(p).shift(-2),
    lambda p: holed(p).diff(2),
    lambda p: FULL.shift(1, fill_value=p[0]),
    lambda p: (1 + frame(p).pct_change()).cumprod(),
    lambda p: full(p).between(p[1], 2.2),
    lambda p: pd.isna(gaps(p)) | gaps(p).notna() & pd.isna(p[0]),
]
APPLYING = [
    lambda p: FULL.apply(lambda x: math.exp(p[0] * x) if x > 1 else 0.0),
    lambda p: GAPS.apply(lambda x: p[0] * x),
    lambda p: gaps(p).map(math.sin),
    lambda p: full(p).apply(lambda x, k: max(x, 2) * k, args=(p[0],)),
    lambda p: full(p).apply(lambda x: int(x)),
    lambda p: full(p).apply(np.log),
    lambda p: MIXED.apply(lambda row: row.x * p[0] if row["g"] == "u" else p[1], axis=1),
    lambda p: mixed(p).apply(lambda row: row.a * row.n, axis=1),
    lambda p: frame(p).apply(lambda row: row.std(), axis=1),
    lambda p: NUMBERS.apply(lambda row: pd.Series({"u": row @ p, "v": row.x}), axis=1),
    lambda p: NUMBERS.apply(lambda column: column ** p[0]),
    lambda p: frame(p).apply(lambda column: column.max() - column.min()),
    lambda p: frame(p).apply(np.sum),
    lambda p: NUMBERS.map(lambda x: x ** p[0]),
    lambda p: FULL.pipe(lambda s, k: s * k, p[0]),
    lambda p: sum(x * x for x in full(p)) + max(full(p)) + sum(x for _, x in full(p).items()),
    lambda p: sum(row.a * row.n for row in mixed(p).itertuples()),
    lambda p: sum(row["a"] * p[0] for _, row in mixed(p).iterrows()),
    lambda p: sum(row.std() for _, row in frame(p).iterrows()),
    lambda p: sum(column.var() for _, column in frame(p).items()),
    lambda p: mixed(p).eval("a * x + n"),
    lambda p: MIXED.eval("x * @k + n", local_dict={"k": p[0]}),
]
GROUPS = [
    *(
        lambda p, name=name: getattr(mixed(p).groupby("g")["b"], name)()
        for name in (*COMMON, "first", "last", "count", "size", "shift", "diff", "idxmax", "rank")
    ),
    lambda p: mixed(p).groupby(["g", "flag"], as_index=False).mean(),
    lambda p: full(p).groupby(GAPS.round()).sum(),
    lambda p: full(p) - full(p).groupby(MIXED.g).transform("mean"),
    lambda p: full(p).groupby(MIXED.g).transform(lambda s: s / s.sum()),
    lambda p: MIXED.groupby("g").x.transform(lambda s: (s ** p[0]).sum()),
    lambda p: MIXED.groupby("g").x.agg(lambda s: (s ** p[0]).sum()),
    lambda p: mixed(p).groupby("g").a.agg(lambda s: (s**2).sum()),
    lambda p: mixed(p).groupby("g").agg(total=("a", "sum"), spread=("b", "std")),
    lambda p: MIXED.groupby("g")[["x", "n"]].apply(lambda d: (d.x ** p[0] * d.n).mean()),
    lambda p: sum(d.a.sum() ** 2 for _, d in mixed(p).groupby("g")),
    lambda p: mixed(p).pivot_table("a", "g", "flag"),
    lambda p: (DATED ** p[0]).resample("3D").mean(),
    *(
        lambda p, name=name, make=make: getattr(make(gaps(p)), name)()
        for name in ("sum", "mean", "std", "max", "median")
        for make in (lambda s: s.rolling(3), lambda s: s.rolling(4, 2, center=True), lambda s: s.expanding())
    ),
    lambda p: holed(p).rolling(2).var(ddof=0),
    lambda p: (DATED ** p[0]).rolling("3D").mean(),
    lambda p: mixed(p).groupby("g").a.rolling(2).sum(),
    lambda p: gaps(p).ewm(span=3).mean(),
    lambda p: gaps(p).ewm(span=3).std(),
    lambda p: GAPS.ewm(com=p[0]).var(bias=True),
    lambda p: FULL.rolling(3).apply(lambda window: window @ p, raw=True),
    lambda p: gaps(p).rolling(3, min_periods=2).apply(lambda window: window.std()),
    lambda p: FULL.rolling(2).apply(np.sum) * p[0],
    lambda p: holed(p).ewm(alpha=p[0], ignore_na=True, adjust=False, min_periods=2).mean(),
    lambda p: FULL.ewm(halflife=p[1], adjust=False).mean(),
]
EXPRESSIONS = [*ARITHMETIC, *NUMPY, *MAKING, *SELECTING, *STATISTICS, *APPLYING, *GROUPS]


def name_of(expression):
    defaults = [getattr(x, "__name__", x) for x in expression.__defaults__ or ()]
    return f"{inspect.getsourcelines(expression)[1]}{defaults or ''}"


def total(result):
    """A number that depends on each floating element of a result in a way of its own."""
    if isinstance(result, pd.DataFrame):
        return sum((n + 1) * total(result.iloc[:, n]) for n in range(result.shape[1]))
    if isinstance(result, pd.Series):
        return (result * np.cos(np.arange(len(result)))).sum() if result.dtype.kind == "f" else 0.0
    return np.nansum(np.ravel(result) * np.cos(np.arange(np.size(result))))


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=name_of)
def test_expression(expression):
    def function(p):
        result = expression(p)
        return total(result) + p.sum(), result

    expected = expression(POINT)
    gradient, result = ut.grad(function, has_aux=True)(POINT)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(result, expected, rtol=1e-10)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(result, expected, rtol=1e-10)
    else:
        assert isinstance(result, np.ndarray) == isinstance(expected, np.ndarray)
        assert_allclose(result, expected, rtol=1e-10)
    assert_allclose(gradient, numeric_gradient(lambda p: function(p)[0], POINT), rtol=1e-5, atol=1e-6)
