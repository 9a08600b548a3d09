"""The functions and methods of pandas' that cannot just be given `Column`s. Each rule takes the original first."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from undertow.arrays.array import Array, as_array, unboxed
from undertow.arrays.dispatch import TABLE
from undertow.frontend import contents
from undertow.frontend.pandas import blocks, border, column, functions, operators, statistics, stores, windows
from undertow.frontend.pandas.blocks import TABLES
from undertow.frontend.pandas.column import Column, Element

F = TypeVar("F", bound=Callable[..., Any])

# By name. They serve the methods of a Series, a frame or an index, and the functions of the package itself.
RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[F], F]:
    def enter(function: F) -> F:
        RULES.update(dict.fromkeys(names, function))
        return function

    return enter


rule(*operators.NAMED)(operators.named)
rule("ewm")(windows.exponential)
rule("dot", "__matmul__")(lambda _, table, other: operators.product(table, other))
rule("__rmatmul__")(lambda _, table, other: operators.product(other, table))
rule("__setitem__")(lambda _, *arguments: stores.set_item(*arguments))


@rule(
    *("__repr__", "__str__", "_repr_html_", "info", "to_string", "to_csv", "to_json", "to_html", "to_latex"),
    *("to_markdown", "to_excel", "isna", "isnull", "notna", "notnull", "isin", "equals", "duplicated", "nunique"),
    *("rank", "argsort", "idxmin", "idxmax", "any", "all", "memory_usage", "__int__"),
)
def without_gradient(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Text, integers and booleans."""
    return function(*border.plain(arguments), **border.plain(keywords))


@rule("cut", "qcut")
def cut(function: Any, /, x: Any, *arguments: Any, **keywords: Any) -> Any:
    """Which bin a value is in has no gradient. The edges have, and they are in the result unless it has labels."""
    given = {**dict(zip(("bins", "right", "labels") if function is pd.cut else ("q", "labels"), arguments)), **keywords}
    edges = given.get("bins", 0)
    is_fixed = np.ndim(edges) and True not in map(border.is_differentiated, contents.leaves(edges))
    if not is_fixed and (given.get("labels") is None or given.get("retbins")):
        raise column.refusal()
    return without_gradient(function, x, *arguments, **keywords)


@rule("__float__")
def as_float(function: Any, series: Any) -> Any:
    function(border.plain(series))  # raises or warns, as the installed pandas does
    return TABLE.callee(float)(column.bare(series.iloc[0]))


@rule("to_numpy", "__array__")
def to_numpy(function: Any, /, table: Any, dtype: Any = None, copy: Any = False, **options: Any) -> Any:
    if "na_value" in options:
        table = fillna(type(table).fillna, table, options["na_value"])
    found = border.array(table) if dtype is not None else functions.values(table, bool(copy))
    if dtype is not None and np.dtype(dtype).kind in "fc" and isinstance(found, Array) and not copy:
        found = own if isinstance(own := functions.values(table), Array) else found
    found = functions.values(table) if found is table else found
    return TABLE.callee(np.array if copy else np.asarray)(found, dtype)


@rule("to_numeric")
def to_numeric(function: Any, /, arg: Any, *arguments: Any, **keywords: Any) -> Any:
    if isinstance(border.values_of(contents.current(arg)), Array) and not keywords.get("downcast") and not arguments:
        return arg.copy()
    raise column.refusal()


@rule("select_dtypes")
def select_dtypes(function: Any, /, frame: Any, *arguments: Any, **keywords: Any) -> Any:
    empty = blocks.as_plain(frame.iloc[:0]).set_axis(range(frame.shape[1]), axis=1)
    return frame.take(function(empty, *arguments, **keywords).columns, axis=1)


@rule("where", "mask", "fillna", "clip", "replace", "shift", "reindex", "update", "combine_first")
def fillna(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    """These mix their arguments into the table's own values."""

    def converted(thing: Any) -> Any:
        is_array = isinstance(contents.current(thing), Array) and thing.dtype.kind in "fc" and thing.ndim
        if is_array and thing.shape == table.shape and isinstance(table, TABLES):
            return operators.relabelled(contents.current(thing), table)
        return operators.beside(table, thing) if is_array else border.inward_elements(thing)

    given = tuple(map(converted, arguments)), {key: converted(x) for key, x in keywords.items()}
    if True in map(border.is_differentiated, contents.leaves(given)):
        # An integer column of a frame may well get no new value. If it does, pandas makes objects of it.
        kinds = "fc" if table.ndim == 2 or function.__name__ == "fillna" else "iufc"
        if keywords.get("inplace") or function.__name__ == "update":
            blocks.open_to_store(table, range(table.shape[-1]), kinds)
        else:
            table = blocks.lifted(table, kinds)
    if function.__name__ in ("where", "mask") and table.ndim == 2:
        (cond, *rest), named = given[0] or (given[1].pop("cond"),), given[1]
        if isinstance(other := rest[0] if rest else named.get("other"), pd.DataFrame):
            return _chosen_by_column(function, table, cond, other, named.get("inplace", False))
        given = (cond, *rest), named
    return function(table, *given[0], **given[1])


def _chosen_by_column(function: Any, frame: Any, cond: Any, other: Any, inplace: bool) -> Any:
    """`where` or `mask` between two frames, of which pandas would ask the second for its `values`."""
    is_kept = function(pd.DataFrame(0.0, frame.index, frame.columns), cond, 1.0).to_numpy() == 0
    result, other = frame if inplace else frame.copy(), other.reindex_like(frame)
    for position in range(frame.shape[1]):
        new = frame.iloc[:, position].where(is_kept[:, position], other.iloc[:, position].array)
        if inplace:
            stores.set_item(frame.iloc, (slice(None), position), new.array)
        else:
            result.isetitem(position, new.array)
    return None if inplace else result


@rule("assign")
def assign(function: Any, frame: Any, /, **columns: Any) -> Any:
    new = function(frame)
    for name, value in columns.items():
        stores.set_item(new, name, value(new) if callable(value) else value)
    return new


@rule("insert")
def insert(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*border.inward(arguments), **border.inward(keywords))


@rule("nlargest", "nsmallest")
def extremes(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    return table.take(function(border.plain(table).reset_index(drop=True), *arguments, **keywords).index)


@rule("drop_duplicates")
def drop_duplicates(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    if keywords.pop("inplace", False) or not isinstance(table, TABLES):
        raise column.refusal()
    is_renumbered = keywords.pop("ignore_index", False)
    kept = table[~border.plain(table).duplicated(*arguments, **keywords).to_numpy()]
    return kept.reset_index(drop=True) if is_renumbered else kept


@rule("sort_values")
def sort_values(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    by = arguments[0] if arguments else keywords.get("by")
    if table.ndim == 1 or type(by) is not list or not set(by) <= set(table.columns) or keywords.get("inplace"):
        return border.converting(function, (table, *arguments), keywords)
    is_renumbered = keywords.pop("ignore_index", False)
    result = table.take(function(border.plain(table).reset_index(drop=True), *arguments, **keywords).index)
    return result.reset_index(drop=True) if is_renumbered else result


@rule("sum", "prod", "mean", "min", "max", "var", "std", "sem", "median", "skew", "kurt")
def reduction(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    """Along the rows of a frame, or over all of it, this works on a matrix."""
    given = inspect.signature(function).bind(table, *arguments, **keywords).arguments
    if table.ndim == 1 or (axis := given.get("axis", 0)) in (0, "index"):
        return function(table, *arguments, **keywords)
    # Pandas checks the arguments, and its versions differ in what `axis=None` means.
    shape = np.shape(function(pd.DataFrame(np.ones((2, 1))), *arguments, **keywords))
    if axis is None and shape:
        return function(table, *arguments, **keywords)
    matrix = border.array(table.select_dtypes(["number", "bool"]) if given.get("numeric_only") else table)
    if not isinstance(matrix, Array):
        return function(table, *arguments, **keywords)
    if axis is None:
        return unboxed(statistics.reduced(function.__name__, matrix.reshape(-1), **column.reduction_options(given)))
    return pd.Series(
        Column(statistics.reduced(function.__name__, matrix, **column.reduction_options(given))), table.index
    )


@rule("transpose")
def transpose(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    if table.ndim == 1 or not all(dtype.kind in "iufc" for dtype in table.dtypes):
        return function(table, *arguments, **keywords)
    matrix = as_array(functions.values(table)).T
    return border.framed(matrix.copy() if blocks.copies_on_write() else matrix, table.columns, table.index)


def _comoment(x: Any, y: Any, is_scaled: bool, ddof: int, fewest: int | None) -> Any:
    """The covariance or the correlation along the last axis, of the pairs in which neither value is missing."""
    present = ~np.isnan(x) & ~np.isnan(y)
    x, y = statistics.deviations(x, present), statistics.deviations(y, present)
    count, total = present.sum(-1), (x * y).sum(-1)
    squares = (x * x).sum(-1) * (y * y).sum(-1) if is_scaled else count - ddof
    is_defined = (squares > 0) & (count >= (fewest or 1))
    divisor = np.where(is_defined, squares, 1)
    return np.where(is_defined, total / (np.sqrt(divisor) if is_scaled else divisor), np.nan)


@rule("cov", "corr")
def comoment(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    is_scaled = function.__name__ == "corr"
    names = ["other"] * (table.ndim == 1) + (["method", "min_periods"] if is_scaled else ["min_periods", "ddof"])
    given = {**dict(zip(names, arguments)), **keywords}
    if (method := given.get("method", "pearson")) != "pearson":
        if callable(method):
            raise column.refusal()
        return without_gradient(function, table, *arguments, **keywords)  # it depends on ranks alone
    ddof, fewest = given.get("ddof", 1), given.get("min_periods")
    if table.ndim == 1:
        x, y = (as_array(border.values_of(each)).astype(float) for each in table.align(given["other"], join="inner"))
        return unboxed(_comoment(x, y, is_scaled, ddof, fewest))
    chosen = table.select_dtypes(["number", "bool"]) if given.get("numeric_only") else table
    x = as_array(border.values_of(chosen)).astype(float).T
    if not is_scaled and ddof != 1 and np.isnan(x).any():
        ddof = 1  # as in pandas
    return border.framed(_comoment(x[:, None], x[None], is_scaled, ddof, fewest), chosen.columns, chosen.columns)


@rule("corrwith")
def corrwith(function: Any, /, frame: Any, other: Any, *arguments: Any, **keywords: Any) -> Any:
    if arguments or keywords or other.ndim != 1:
        raise column.refusal()
    return constructed(pd.Series, [comoment(pd.Series.corr, each, other) for _, each in frame.items()], frame.columns)


@rule("describe")
def describe(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    """Pandas makes the table for plain values. Its rows say which statistics to put in their place."""
    if any(blocks.holds_elements(block.values) for block in blocks.of(table)):
        raise column.refusal()
    result = without_gradient(function, table, *arguments, **keywords)

    def described(values: Any) -> Any:
        def statistic(label: str) -> Any:
            if label.endswith("%"):
                return statistics.reduced("quantile", values.array, q=next(shares))
            return statistics.reduced(label, values.array) if label in statistics.REDUCTIONS else np.nan

        chosen = arguments[0] if arguments else keywords.get("percentiles")
        wanted = sorted({0.25, 0.5, 0.75} if chosen is None else set(chosen))
        is_complete = len(wanted) == sum(label.endswith("%") for label in result.index)
        shares = iter(wanted if is_complete else sorted([*wanted, 0.5]))
        count = np.count_nonzero(~values.isna())
        return Column._from_sequence([count if label == "count" else statistic(label) for label in result.index])

    if table.ndim == 1:
        return pd.Series(described(table.array), result.index, name=result.name)
    for label in result.columns:
        if type(values := table[label].array) is Column:
            result[label] = described(values)
    return result


@rule("map")
def map_values(function: Any, /, table: Any, *arguments: Any, **keywords: Any) -> Any:
    """Categories cannot be differentiated, so a categorical column gives an ordinary one."""
    if table.ndim == 1 and isinstance(table.dtype, pd.CategoricalDtype):
        mapping = [x for x in (*arguments, *keywords.values()) if isinstance(x, dict | pd.Series)]
        table = table.astype(object) if mapping else table
    return border.converting(function, (table, *arguments), keywords)


@rule("autocorr")
def autocorr(function: Any, series: Any, lag: int = 1) -> Any:
    return comoment(pd.Series.corr, series, series.shift(lag))


def constructed(kind: Any, /, data: Any = None, *arguments: Any, **keywords: Any) -> Any:
    """`pd.Series(...)` or `pd.DataFrame(...)`."""
    is_frame = kind is pd.DataFrame
    names = ("index", "columns", "dtype", "copy") if is_frame else ("index", "dtype", "name", "copy")
    given = border.inward({**dict(zip(names, arguments)), **keywords})
    dtype, matrix = given.pop("dtype", None), contents.current(data)
    if isinstance(matrix, Array) and matrix.ndim == 2:
        if not is_frame:
            raise ValueError(f"Data must be 1-dimensional, got ndarray of shape {matrix.shape} instead")
        is_copied = blocks.copies_on_write() if given.get("copy") is None else given["copy"]
        if matrix is not data and not is_copied:  # it is an ndarray, which the frame is to share
            result = kind(data, **given)
            blocks.awake(result)
        else:
            result = border.framed(matrix.copy() if is_copied else matrix, given.get("index"), given.get("columns"))
    else:
        if not is_frame and type(data) is list and any(np.ndim(x) for x in data if isinstance(x, Array)):
            raise column.refusal()  # its elements would be arrays
        data = border.inward(data)
        if type(data) is Column and is_frame:
            data = pd.DataFrame({0: data})
            data.columns = given.pop("columns") if given.get("columns") is not None else data.columns
            data.index = given.pop("index") if given.get("index") is not None else data.index
        elif type(data) is Element and given.get("index") is not None and not is_frame:
            data = Column(np.broadcast_to(data.scalar, len(given["index"])).copy())  # type: ignore[arg-type]
        result = border.outward(kind(data, **given))
    is_same = dtype is None or (not is_frame and border.outward(result.dtype) == dtype)
    return result if is_same else result.astype(dtype)
