"""The table of operations: the first call of each row, or with `OPERATIONS_EXHAUSTIVE=1` all of them."""

import os

import pytest

import undertow as ut
from operations import checks
from operations.table import discover

ROWS = discover()
del ROWS["indexing.attributes"]  # which expects NumPy's `device`
EXHAUSTIVE = bool(os.environ.get("OPERATIONS_EXHAUSTIVE"))


@pytest.mark.parametrize("name", ROWS)
def test_row(name):
    row = ROWS[name]
    with ut.config(device="cuda"):
        for sample in row.calls if EXHAUSTIVE else row.calls[:1]:
            checks.check_value(row, sample, aliasing=False)
            checks.check_gradient(row, sample)
