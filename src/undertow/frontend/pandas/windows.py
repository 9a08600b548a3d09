"""`rolling`, `expanding` and `ewm`. Pandas finds the windows and labels the result, and this file does the sums."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from undertow.arrays.array import Array, as_array
from undertow.frontend import contents
from undertow.frontend.pandas import border, column, statistics
from undertow.frontend.pandas.column import Column

WINDOW = pd.core.window.rolling.BaseWindow
DECAYS = ("com", "span", "halflife", "alpha")

_REDUCTIONS = ("sum", "mean", "min", "max", "var", "std", "median", "quantile")
_OPTIONS = {"ddof": int, "q": float, "interpolation": str}


def _with_columns(
    window: Any, function: Any, given: tuple[Any, Any], compute: Callable[[Any], Any], every: bool
) -> Any:
    """Call a method, with `compute` in place of pandas' kernel for each `Column`, or for `every` column."""
    own = copy.copy(window)

    def prepared(values: Any) -> Any:
        return values if type(values) is Column else type(window)._prep_values(own, values)

    def by_columns(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        def either(values: Any) -> Any:
            if not every and type(values) is not Column:
                return kernel(values)
            x = as_array(column.bare(values)).astype(float)
            return border.inward(compute(np.where(np.isinf(x), np.nan, x)))  # in a window, infinity is missing too

        return type(window)._apply_columnwise(own, either, *arguments, **keywords)

    own._prep_values, own._apply_columnwise = prepared, by_columns
    try:
        return function(own, *given[0], **given[1])
    finally:
        del own._prep_values, own._apply_columnwise  # a cycle would keep the table alive


def _bounds(window: Any, length: int) -> tuple[np.ndarray, np.ndarray, int]:
    indexer = window._get_window_indexer()
    fewest = indexer.window_size if window.min_periods is None else window.min_periods
    starts, ends = indexer.get_window_bounds(length, fewest, window.center, window.closed, window.step)
    return starts, np.maximum(ends - starts, 0), fewest


def _reduced(window: Any, name: str, options: dict[str, Any], x: Any) -> Any:
    starts, lengths, fewest = _bounds(window, len(x))
    if starts.any() or name not in ("sum", "mean", "min", "max") or not len(x) or not lengths.all():
        return statistics.of_segments(name, x, starts, lengths, min_count=fewest, **options)
    # The windows all start at the first row, so one scan serves them all.
    scan = "cumsum" if name == "mean" else f"cum{name}"
    present = ~np.isnan(x)
    totals = statistics.scanned(scan, np.where(present, x, statistics.SCANS[scan][0]))[lengths - 1]
    counts = present.cumsum()[lengths - 1]
    is_enough = counts >= max(fewest, name != "sum")
    return np.where(is_enough, totals / np.maximum(counts, 1) if name == "mean" else totals, np.nan)


def _decayed(x: Any, factors: Any) -> Any:
    """The solution of `y[i] = x[i] + factors[i] * y[i - 1]`, in about log2(len(x)) steps."""
    reach = 1
    while reach < len(x):
        x = np.concatenate([x[:reach], x[reach:] + factors[reach:] * x[:-reach]])
        factors = np.concatenate([factors[:reach], factors[reach:] * factors[:-reach]])
        reach *= 2
    return x


def _alpha(window: Any) -> Any:
    return as_array(vars(window).get("_differentiated_alpha", 1 / (1 + window._com)))


def _smoothed(window: Any, x: Any) -> Any:
    """`ewm(...).mean()`."""
    alpha, present = _alpha(window), ~np.isnan(x)
    counts, values = present.cumsum(), np.where(present, x, 0)
    factors = np.where(present | (not window.ignore_na), 1 - alpha, 1)
    if window.adjust:
        weights = _decayed(present.astype(float), factors)
        result = _decayed(values, factors) / np.where(counts > 0, weights, 1)
    else:
        if not window.ignore_na and np.any(~present & (counts > 0) & (counts < present.sum())):
            raise column.refusal()
        result = _decayed(np.where(counts == 1, 1, alpha) * values, np.where(present, 1 - alpha, 1))
    return np.where(counts >= max(window.min_periods, 1), result, np.nan)


def _smoothed_variance(window: Any, x: Any, bias: bool) -> Any:
    """`ewm(...).var()`, with `adjust=True`."""
    present = ~np.isnan(x)
    counts, factors = present.cumsum(), np.where(present | (not window.ignore_na), 1 - _alpha(window), 1)
    # Sums of squares lose digits unless the values are near 0.
    values, ones = statistics.deviations(x, present), present.astype(float)
    weights = np.where(counts > 0, _decayed(ones, factors), 1)
    variance = _decayed(values**2, factors) / weights - (_decayed(values, factors) / weights) ** 2
    if not bias:
        variance = variance / np.where(counts > 1, 1 - _decayed(ones, factors**2) / weights**2, 1)
    variance = np.where((counts > 1) & (variance > 0), variance, 0)
    return np.where(counts >= max(window.min_periods, 1 if bias else 2), variance, np.nan)


def _applied(window: Any, given: dict[str, Any], x: Any) -> Any:
    """`rolling(...).apply(function)`. The function has been through `border.callback`."""
    results = []
    starts, lengths, fewest = _bounds(window, len(x))
    is_present = ~Column(x).isna()
    x = x if contents.is_traced(x) else contents.plain(x)
    for start, end in zip(starts.tolist(), (starts + lengths).tolist()):
        if is_present[start:end].sum() < fewest:
            results.append(np.nan)
        else:
            part = border.inward(x[start:end])
            part = part if given.get("raw") else pd.Series(part, window._on[start:end])
            results.append(given["func"](part, *given.get("args") or (), **given.get("kwargs") or {}))
    return column.stacked(results).astype(float)


def has_decay(window: Any) -> bool:
    return "_differentiated_alpha" in vars(window)


def exponential(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    """`table.ewm(...)`, whose rate of decay may be differentiated."""
    given = contents.resolved({**dict(zip(DECAYS, arguments)), **keywords})
    window = function(table, *border.plain(arguments), **border.plain(keywords))
    for name in DECAYS:
        if isinstance(rate := given.get(name), Array) and contents.is_traced(rate):
            alphas: Any = {"com": lambda: 1 / (1 + rate), "span": lambda: 2 / (1 + rate), "alpha": lambda: rate}
            window._differentiated_alpha = alphas.get(name, lambda: -np.expm1(-np.log(2) / rate))()
    return window


def _computation(name: str, window: Any, given: dict[str, Any]) -> Callable[[Any], Any] | None:
    """What a method gives for one column. None if it is not covered."""
    if type(window) is pd.core.window.ExponentialMovingWindow and window.times is None:
        if name == "mean":
            return partial(_smoothed, window)
        if name == "var" and window.adjust:
            return lambda x: _smoothed_variance(window, x, given.get("bias", False))
    elif isinstance(window, pd.core.window.rolling.RollingAndExpandingMixin) and window.method == "single":
        if name in _REDUCTIONS:
            options = {key: convert(given[key]) for key, convert in _OPTIONS.items() if key in given}
            return partial(_reduced, window, name, options)
        if name == "apply" and not hasattr(window, "_grouper"):
            return partial(_applied, window, given)
    return None


def method(function: Any, window: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    name = function.__name__
    if name == "std" and type(window) is pd.core.window.ExponentialMovingWindow:
        return np.sqrt(method(type(window).var, window, arguments, keywords))
    compute = _computation(name, window, inspect.signature(function).bind(window, *arguments, **keywords).arguments)
    if compute is not None:
        return _with_columns(window, function, (arguments, keywords), compute, has_decay(window) or name == "apply")
    if has_decay(window):
        raise column.refusal()
    return border.converting(function, (window, *arguments), keywords)
