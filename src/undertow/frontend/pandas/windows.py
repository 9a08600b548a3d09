"""`rolling`, `expanding` and `ewm`. Pandas finds the windows and labels the result, and this file does the sums."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from undertow.frontend import contents
from undertow.frontend.pandas import border, column, statistics
from undertow.frontend.pandas.column import Column
from undertow.tracing.array import Array, as_array

WINDOW = pd.core.window.rolling.BaseWindow
DECAYS = ("com", "span", "halflife", "alpha")

_OPTIONS = ("ddof", "q", "interpolation")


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
            return Column(compute(np.where(np.isinf(x), np.nan, x)))  # in a window, infinity is missing too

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
    """The solution of `y[i] = x[i] + factors[i] * y[i - 1]`, in a number of steps that is the logarithm of its length."""
    reach = 1
    while reach < len(x):
        x = np.concatenate([x[:reach], x[reach:] + factors[reach:] * x[:-reach]])
        factors = np.concatenate([factors[:reach], factors[reach:] * factors[:-reach]])
        reach *= 2
    return x


def _smoothed(window: Any, x: Any) -> Any:
    """`ewm(...).mean()`."""
    alpha = as_array(vars(window).get("_differentiated_alpha", 1 / (1 + window._com)))
    present = ~np.isnan(x)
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


def has_decay(window: Any) -> bool:
    return "_differentiated_alpha" in vars(window)


def exponential(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    """`table.ewm(...)`, whose rate of decay may be differentiated."""
    given = contents.resolved({**dict(zip(DECAYS, arguments)), **keywords})
    window = function(table, *border.plain(arguments), **border.plain(keywords))
    for name in DECAYS:
        if isinstance(rate := given.get(name), Array) and contents.is_traced(rate):
            alphas = {"com": lambda: 1 / (1 + rate), "span": lambda: 2 / (1 + rate), "alpha": lambda: rate}
            window._differentiated_alpha = alphas.get(name, lambda: -np.expm1(-np.log(2) / rate))()
    return window


def method(function: Any, window: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    name, kind = function.__name__, type(window)
    if kind is pd.core.window.ExponentialMovingWindow and name == "mean" and window.times is None:
        return _with_columns(window, function, (arguments, keywords), lambda x: _smoothed(window, x), has_decay(window))
    if has_decay(window):
        raise column.refusal()
    is_plain = isinstance(window, pd.core.window.rolling.RollingAndExpandingMixin) and window.method == "single"
    # Pandas has formulas of its own for the others in a window.
    if not is_plain or name not in ("sum", "mean", "min", "max", "var", "std", "median", "quantile"):
        return border.converting(function, (window, *arguments), keywords)
    given = inspect.signature(function).bind(window, *arguments, **keywords).arguments
    options = {key: given[key] for key in _OPTIONS if key in given}
    return _with_columns(window, function, (arguments, keywords), lambda x: _reduced(window, name, options, x), False)
