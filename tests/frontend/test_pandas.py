"""Programs that use pandas: stores, shared memory, what outlives a transform, the other transforms and refusals."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from differences import numeric_gradient

POINT = np.array([0.7, 1.3])
SHARES_MEMORY = int(pd.__version__.partition(".")[0]) < 3
needs_shared_memory = pytest.mark.skipif(not SHARES_MEMORY, reason="pandas 3 copies on write")


def table():
    x = np.array([1.0, 2.0, 3.5, 0.5, 1.5])
    return pd.DataFrame({"x": x, "y": [2.0, np.nan, 1.0, 0.3, 4.0], "n": np.arange(5), "g": list("ababa")})


def floats():
    return pd.DataFrame(np.arange(1.0, 13).reshape(4, 3) / 5, columns=list("abc"))


def score(frame):
    numbers = frame.select_dtypes("number")
    return (numbers**2).mul(np.arange(1, len(frame) + 1), axis=0).sum().dot(np.arange(1, numbers.shape[1] + 1))


def check(function, point=POINT):
    for _ in range(2):
        value, gradient = ut.value_and_grad(function)(point)
        assert_allclose(value, function(point), rtol=1e-12)
        assert_allclose(gradient, numeric_gradient(function, point), rtol=1e-5, atol=1e-6)


def without_source(text, **names):
    return eval(text, {"np": np, "pd": pd, **names})


STORES = []


def store(function):
    STORES.append(function)
    return function


@store
def new_columns(df, p):
    df["k"] = p[0]
    df["model"] = df.x * p[1]
    df["array"] = df.x.values ** p[0]
    df["list"] = [p[0] * n for n in range(len(df))]
    df[["u", "v"]] = np.outer(df.x, p)
    df.insert(0, "first", df.y * p[0])
    df.x = df.x * p[1]


@store
def by_label(df, p):
    df.loc[1, "x"] = p[0]
    df.at[2, "y"] = p[1]
    df.loc[df.g == "a", "x"] = df.y * p[1]
    df.loc[3:, ["x", "y"]] = p
    df.loc[:1, ["y", "x"]] *= np.outer(p, p)


@store
def by_position(df, p):
    df.iloc[0, 1] = p[0]
    df.iat[1, 0] = p[1]
    df.iloc[2:4, :2] = np.outer(p, [1.0, 2.0])
    df.iloc[:, 0] += p[0]


@store
def into_new_column(df, p):
    df.loc[df.x > 1, "new"] = p[0]
    df.at[0, "other"] = p[1]
    df.loc[:, "whole"] = df.x * p[0]


@store
def into_new_row(df, p):
    df.loc[len(df)] = [p[0], p[1], 7, "c"]
    df.loc[9, "x"] = p[1]


@store
def in_place(df, p):
    df["x"] *= p[0]
    df["n"] += p[1]
    df[["x", "y"]] -= p
    df.loc[df.x > 1, "y"] /= p[1]


@store
def in_place_methods(df, p):
    df.fillna({"y": p[0]}, inplace=True)
    df.update(pd.DataFrame({"x": p}, [1, 3]))
    df.sort_values("x", inplace=True)


@store
def stepping(df, p):
    df["s"] = 1.0
    for i in range(1, len(df)):
        df.loc[i, "s"] = df.loc[i - 1, "s"] * p[0] + df.loc[i, "x"] ** p[1]


@store
def while_iterating_rows(df, p):
    for i, row in df.iterrows():
        df.loc[i, "y"] = row.x ** p[0] + p[1]


@store
def while_iterating_tuples(df, p):
    for row in df.itertuples():
        df.at[row.Index, "y"] = row.x ** p[0] + p[1]


@store
def while_iterating_a_column(df, p):
    for i, x in enumerate(df["x"]):
        df.at[i, "y"] = x ** p[0] + p[1]


@store
def by_groups(df, p):
    for k, (_, group) in zip(p, df.groupby("g")):
        df.loc[group.index, "y"] = group.x * k


@pytest.mark.parametrize("change", STORES)
def test_stores(change):
    def function(p):
        df = table()
        change(df, p)
        return score(df), df

    check(lambda p: function(p)[0])
    pd.testing.assert_frame_equal(ut.grad(function, has_aux=True)(POINT)[1], function(POINT)[1])


def test_stores_in_a_series():
    def function(p):
        s = pd.Series(0.0, list("abcde"))
        s["a"], s.iloc[1] = p
        s[s == 0] = p[0] * p[1]
        s.iloc[3:] = p**2
        s["f"] = p[0]
        s *= p[1]
        empty = pd.Series(dtype=float)
        empty["k"] = p[0]
        return (s**2).cumsum().sum() * empty.sum()

    check(function)


def test_stores_in_a_frame_of_floats():
    def function(p):
        df = floats()
        df[df > 2] = p[0]
        df.loc[0] = [p[0], 1.0, p[1]]
        df.iloc[1] = df.iloc[0] * p[1]
        df[df.a > 1.3] *= p[0]
        df -= p[1]
        return score(df)

    check(function)


def test_filling_a_frame_made_without_data():
    def function(p):
        df = pd.DataFrame(index=range(3), columns=["u", "v"])
        for i in df.index:
            df.loc[i, "u"], df.loc[i, "v"] = p**i
        rows = pd.DataFrame(columns=["u", "v"])
        for i in range(2):
            rows.loc[i] = p * (i + 1)
        return score(df.astype(float)) + score(rows)

    check(function)


def test_a_row_sees_stores_as_it_does_in_pandas():
    def function(p):
        df = floats()
        for i, row in df.iterrows():
            if i < 3:
                df.loc[i + 1, "a"] = row.a * p[0] + row.b * p[1]
        return score(df)

    check(function)


def test_an_array_that_a_series_is_added_to_becomes_a_series():
    def function(p):
        total = np.zeros(5)
        alias = total
        total += table().x * p[0]
        other = np.repeat(p[1], 5)
        other *= table().x
        return total.std() + alias.std() + other.std()

    check(function)


def test_a_store_into_one_column_leaves_the_others_constant():
    def function(p):
        df = floats()
        df["a"] *= p[0]
        df.loc[1, "b"] = p[1]
        means = df.groupby("c").a.mean() * df.c.mode().sum()
        df.loc[2, "c"] = p[0]
        return means.sum() * score(df)

    check(function)


def test_views_and_copies():
    def function(p):
        df = table()
        column, values, part, copy = df["x"], df["x"].values, df.iloc[:2], df.copy()
        df.loc[1, "x"] = p[0] * p[1]
        return column.sum() + 2 * values.sum() + 3 * part.x.sum() + 4 * copy.x.sum() + score(df)

    check(function)


@needs_shared_memory
@pytest.mark.filterwarnings("ignore")
def test_chained_stores():
    def function(p):
        df = table()
        df["x"][1] = p[0]
        df["y"].iloc[2] = p[1]
        df["y"].fillna(p[0], inplace=True)
        return score(df)

    check(function)


@needs_shared_memory
def test_stores_into_values():
    def function(p):
        df, square = table(), floats()
        grouped = df.groupby("g")["x"]
        df["x"].values[1:3] = p
        for i in range(2):
            square.values[i, i] = p[i]
        return df.x.sum() * df.y.mean() + grouped.sum().prod() + score(df) + score(square)

    check(function)


@needs_shared_memory
def test_a_store_into_the_values_of_a_computed_frame_is_refused_if_the_frame_is_used_again():
    def function(p, is_used):
        df = floats() * p[0]
        values = df.values
        np.fill_diagonal(values, 0)
        return df.sum().sum() if is_used else values.sum()

    check(lambda p: function(p, False))
    with pytest.raises(ut.GradientError, match=r"store into its \.values"):
        ut.grad(function)(POINT, True)


def test_an_ndarray_with_a_shadow_goes_into_pandas():
    def function(p):
        vector, matrix = np.ones(5), np.ones((5, 2))
        early = pd.Series(vector, copy=False)
        vector[:2], matrix[3] = p, p
        df = table().assign(v=vector)
        late, wide = pd.Series(vector), pd.DataFrame(matrix)
        vector[4] = matrix[0, 0] = p[0] ** 2
        return early.std() + late.var() + score(wide) + score(df) + (df.x * vector).sum()

    check(function)


def test_code_without_source_cannot_skip_the_marks_of_a_shadow():
    values = np.ones(4)
    total = without_source("lambda: series.sum()", series=pd.Series(values, copy=False))

    def function(p):
        values[:2] = p
        return total()

    with pytest.raises(ut.GradientError):
        ut.grad(function)(POINT)


def test_pandas_writes_to_an_array_on_loan():
    size = 200_000

    def function(p):
        df = pd.DataFrame({"x": np.linspace(0, 1, size)})
        first = np.sin(p[0] * df.x.values).sum() + np.sin(p[1] * df.x).sum()
        df.loc[:, "x"] = 5.0
        second = np.sin(p[1] * df.x.values).sum()
        df.clip(upper=2.0, inplace=True)
        return (first + second) / size

    check(function)


def test_the_users_frame_is_ordinary_afterwards():
    df, expected = table(), table()

    def function(p, df):
        df["model"] = df.x ** p[0]
        df.loc[1, "y"] = p[1]
        return ((df.model - df.y) ** 2).sum()

    for point in POINT, 2 * POINT:
        gradient = ut.grad(function)(point, df)
        function(point, expected)
        pd.testing.assert_frame_equal(df, expected)
        assert type(df.model.values) is np.ndarray
        assert_allclose(gradient, numeric_gradient(lambda p: function(p, table()), point), rtol=1e-6)
    json.dumps(df.to_dict())


def test_the_users_frame_is_ordinary_after_an_error():
    df = floats()

    def function(p):
        df.loc[0, "a"] = p[0]
        df["d"] = p[1]
        raise KeyError

    with pytest.raises(KeyError):
        ut.grad(function)(POINT)
    expected = floats().assign(d=POINT[1])
    expected.loc[0, "a"] = POINT[0]
    pd.testing.assert_frame_equal(df, expected)


def test_a_frame_still_shares_its_memory_afterwards():
    matrix = np.ones((3, 2))
    df = pd.DataFrame(matrix, copy=False)

    def function(p):
        df.iloc[0] = p
        return df.sum().sum()

    ut.grad(function)(POINT)
    assert_array_equal(matrix[0], POINT)
    assert np.shares_memory(df.values, matrix)


def test_types_and_text():
    def look(p):
        df = table().assign(model=table().y * p[0])
        s = df.model
        kinds = type(s), type(df), isinstance(s, pd.Series), isinstance(s.values, np.ndarray), type(s.sum())
        dtypes = s.dtype, s.dtype == float, df.dtypes.tolist(), pd.api.types.is_float_dtype(s), s.shape
        narrow = (df.x.astype("float32") * p[0]).dtype, type(next(iter(s))), np.issubdtype(s.dtype, np.floating)
        text = str(s), repr(df), f"{s.mean():.3f} {s}", df.to_csv(), str(df.iloc[0]), "{}".format(s), str([s])  # noqa: UP032
        return s.sum(), [(kinds, dtypes, narrow, text).__repr__()]

    assert ut.grad(look, has_aux=True)(POINT)[1] == look(POINT)[1]


def test_query_finds_local_variables():
    def function(p):
        least, k = 1.2, p[0]  # noqa: F841
        return table().query("x > @least").eval("y * @k").sum() * p[1]

    check(function)


def test_a_subclass():
    class Prices(pd.DataFrame):
        @property
        def _constructor(self):
            return Prices

        @property
        def spread(self):
            return float(self.a.max() - self.b.min())

    check(lambda p: (Prices(floats()) ** p[0]).spread * Prices({"a": p, "b": 1.0}).spread)


def residuals(p):
    df = table()
    return df.y - p[0] * df.x ** p[1]


def loss(p):
    return (residuals(p) ** 2).groupby(table().g).mean().sum() + residuals(p).std()


def test_higher_derivatives_pass_over_missing_values(mode):
    gradient = numeric_gradient(loss, POINT)
    assert_allclose(ut.grad(loss)(POINT), gradient, rtol=1e-6)
    assert_allclose(ut.jvp(loss, (POINT,), (np.array([1.0, 2.0]),))[1], gradient @ [1, 2], rtol=1e-6)
    rows = [numeric_gradient(lambda p, n=n: numeric_gradient(loss, p, 1e-4)[n], POINT, 1e-4) for n in range(2)]
    assert_allclose(ut.hessian(loss)(POINT), rows, rtol=1e-5)


def test_jacobian_of_a_series():
    rows = [numeric_gradient(lambda p, n=n: residuals(p).dropna().iloc[n], POINT) for n in range(4)]
    assert_allclose(ut.jacobian(lambda p: residuals(p).dropna())(POINT), rows, rtol=1e-6, atol=1e-9)
    assert ut.jacobian(lambda p: floats() * p[0])(POINT).shape == (4, 3, 2)


def test_stop_gradient():
    def function(p, weights=None):
        weights = ut.stop_gradient(residuals(p)) if weights is None else weights
        return (weights * residuals(p)).sum()

    expected = numeric_gradient(lambda p: function(p, residuals(POINT)), POINT)
    assert_allclose(ut.grad(function)(POINT), expected, rtol=1e-6)
    assert_allclose(ut.vmap(ut.grad(function))(POINT[None])[0], expected, rtol=1e-6)


def test_a_custom_rule_is_not_passed_over():
    halved = ut.custom_vjp(lambda x: x.sum())
    halved.defvjp(lambda x: (x.sum(), len(x)), lambda size, g: (np.ones(size) * g / 2,))
    assert_allclose(ut.grad(lambda k: halved((k * table().x).to_numpy()))(2.0), table().x.sum() / 2)
    with pytest.raises(ut.GradientError, match="to_numpy"):
        ut.grad(lambda k: halved(k * table().x))(2.0)


def test_checkpoint():
    check(lambda p: ut.checkpoint(lambda s, k: np.sin(s * k).std())(residuals(p), p[0]))


def test_vmap():
    points = np.stack([POINT, 2 * POINT, 0.5 * POINT])
    assert_allclose(ut.vmap(loss)(points), list(map(loss, points)))
    assert_allclose(ut.vmap(residuals)(points), list(map(residuals, points)))
    assert_allclose(ut.vmap(ut.grad(loss))(points), [numeric_gradient(loss, p) for p in points], rtol=1e-6)
    with pytest.raises(ut.BatchingError):
        ut.vmap(lambda p: residuals(p)[residuals(p) > 0].sum())(points)


@pytest.mark.filterwarnings("ignore::undertow.JitWarning")
def test_jit():
    df = table()

    def of_captured(p):
        return (df.x * p[0]).std()

    for function in loss, residuals, ut.grad(loss), of_captured:
        jitted = ut.jit(function)
        for point in POINT, 2 * POINT, 3 * POINT, POINT:
            df.loc[0, "x"] += 1
            assert_allclose(jitted(point), function(point))


@pytest.mark.parametrize(
    "text",
    [
        "(p[0] * df.x).std() + (df.y * p[1]).mean()",
        "np.sum(np.exp(df.y / p[0]) - df.x ** p[1])",
        "np.maximum(df.x, p[1]).var() + np.power(p[0], df.x).var()",
        "(df[['x', 'y']] * p).sum().sum() + (p * df[['x', 'y']]).mean(axis=1).std()",
        "(p @ df[['x', 'n']].T).std()",
        "(p[0] * df.y).groupby(df.g).mean().prod()",
    ],
)
def test_without_source(text):
    check(without_source(f"lambda p: {text}", df=table()))


@pytest.mark.parametrize("text", ["np.asarray(p[0] * df.x).sum()", "(p[0] * df.x).rolling(2).sum().sum()"])
def test_without_source_conversions_are_refused(text):
    with pytest.raises(ut.GradientError):
        ut.grad(without_source(f"lambda p: {text}", df=table()))(POINT)


def test_outside_a_transform_an_array_times_a_column_is_an_ordinary_column():
    pd.testing.assert_series_equal(ut.asarray(2.0) * table().x, 2.0 * table().x)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("Rolling.skew", lambda s: s.rolling(3).skew().sum()),
        ("mode", lambda s: s.mode().sum()),
        ("value_counts", lambda s: s.value_counts().index[0]),
        ("interpolate", lambda s: s.interpolate("cubic").sum()),
        ("astype", lambda s: s.astype("Float64").sum()),
    ],
)
def test_what_is_not_covered_is_refused_by_name(name, use):
    def function(p):
        try:
            return use(table().x * p[0])
        except Exception:
            return 0.0

    with pytest.raises(ut.GradientError, match=rf"{name}.*test_pandas\.py"):
        ut.grad(function)(POINT)


def test_an_error_that_pandas_raises_anyway_can_be_caught():
    def function(p):
        s = table().x * p[0]
        for mistake in (lambda s: s["absent"], lambda s: s + np.ones(2), lambda s: s.sum(axis=3), bool):
            try:
                mistake(s)
            except (KeyError, ValueError):
                s = s * p[1]
        return s.sum()

    check(function)


def test_pandas_is_imported_only_by_programs_that_use_it():
    program = "import sys, undertow as ut; ut.grad(lambda x: x * x)(2.0); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
