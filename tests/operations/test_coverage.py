import inspect

import numpy as np
import pytest

from operations import coverage
from undertow.arrays.dispatch import TABLE

# Keywords that NumPy deprecated, and dropped in 2.4.
REMOVED = {"corrcoef": {"bias", "ddof"}, "reshape": {"newshape"}}
REMOVED |= {name: {"interpolation"} for name in ("percentile", "nanpercentile", "quantile", "nanquantile")}
# Functions that came after the NumPy for which docs/numpy.md gives its figure.
NEWER = {"minmax", "top_k"}


def test_every_dispatchable_function_is_tested():
    own, _, missing = coverage.classify()
    assert own and not {prefix + name for prefix, name in missing} - NEWER


def test_the_documented_table_is_current():
    documented = coverage.GENERATED.search(coverage.PAGE.read_text()).group()
    if coverage.VERSION not in documented:
        pytest.skip("The table was generated with another release of NumPy.")
    assert documented == coverage.text(), "Run `cd tests && python -m operations.coverage`."


def test_every_implementation_takes_the_keywords_of_its_numpy_function():
    lacking = {}
    for function in coverage.dispatchable().keys() & TABLE.functions.keys():
        try:
            theirs = inspect.signature(function).parameters.values()
        except ValueError:
            continue
        ours = inspect.signature(TABLE.functions[function]).parameters
        if isinstance(function, np.ufunc) or any(p.kind is p.VAR_KEYWORD for p in ours.values()):
            continue
        names = {p.name for p in theirs if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        if missing := names - ours.keys() - REMOVED.get(function.__name__, set()):
            lacking[function.__name__] = missing
    assert not lacking
