"""`vmap` and `jvp` on every row of the table of operations, against a loop and against `grad`.

A row that `vmap` is meant to refuse says so with `maps=False`.
"""

import numpy as np
import pytest

import undertow as ut
from operations import checks
from operations.table import discover

ROWS = {
    name: row
    for name, row in discover().items()
    if row.order and any(x.dtype.kind in "fc" for x in checks.arrays_of(row.calls[0]))
}


@pytest.mark.parametrize("name", ROWS)
def test_an_operation_pushes_forward_and_maps(name):
    row = ROWS[name]
    loss = checks.Loss(row, row.calls[0], is_lean=True)
    if not loss.is_checkable:  # its results are integers, so only the arguments can carry a gradient past it
        loss = checks.Loss(row, row.calls[0])
    both = ut.value_and_grad(loss)
    examples = [loss.point, [np.asarray(x * (1 - 1e-3)) for x in loss.point]]
    tolerance = row.tolerance * (1e-8 if loss.precision == 8 else 1e-5)
    close = {"rtol": tolerance, "atol": tolerance / 10}
    with ut.config(compile="off"):
        expected = [both(example) for example in examples]
        slope = ut.jvp(loss, (loss.point,), (loss.point,))[1]
        np.testing.assert_allclose(slope, sum(np.sum(g * x).real for g, x in zip(expected[0][1], loss.point)), **close)
        stacks = [np.stack(pair) for pair in zip(*examples)]
        if not row.maps:
            with pytest.raises(ut.BatchingError):
                ut.vmap(both)(stacks)
            return
        values, gradients = ut.vmap(both)(stacks)
    for number, (value, gradient) in enumerate(expected):
        for found, right in zip([values, *gradients], [value, *gradient]):
            np.testing.assert_allclose(found[number], right, **close)
