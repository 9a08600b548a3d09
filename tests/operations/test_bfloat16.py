"""bfloat16: the first call of each row of the table, against NumPy on the same values in float64, and its rounding."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import undertow as ut
from operations import checks
from operations.table import discover
from undertow import checkpoints, nn, optim

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
ROWS = discover()


def is_double(thing):
    return isinstance(thing, np.ndarray | ut.Array) and thing.dtype == np.float64


def narrowed(array):
    with np.errstate(over="ignore"):
        return array.astype(BFLOAT16) if is_double(array) else array


def assert_near(found, expected, scale):
    found, expected = (np.asarray(x).astype(complex) for x in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=0.03, atol=0.03 * scale)


UNSUITED = {
    "functions.special_values": "its results are the dtype's own limits",
    "functions.round": "rounding puts a sample on a step",
    "reductions.histogram2d": "rounding moves the edges",
    "sparse.systems": "SciPy's sparse matrices hold no bfloat16",
    **dict.fromkeys(("sampling.recursive_filters", "sampling.ndimage"), "SciPy's filters take no bfloat16"),
    "stats.dirichlet": "the rounded sample does not add up to 1",
    **dict.fromkeys(("indexing.as_pairs", "indexing.as_bits"), "it sees the bits of a float64"),
    **dict.fromkeys(
        ("scipy_linalg.sparse_operators", "shapes.kinds", "text.save", "text.savez", "text.savez_compressed"),
        "NumPy or SciPy cannot do it with bfloat16",
    ),
}
SUITED = [
    name for name, row in ROWS.items() if name not in UNSUITED and any(map(is_double, checks.arrays_of(row.calls[0])))
]


@pytest.mark.parametrize("name", SUITED)
def test_values_and_gradients(name):
    row = ROWS[name]
    rounded = checks._mapped(lambda x: narrowed(x).astype(float) if is_double(x) else x, row.calls[0])
    sample = type(row.calls[0])(*rounded)
    arrays = checks.arrays_of(sample)
    with ut.config(compile="off"), checks._quietly():
        expected = checks._run(row, sample, [x.copy() for x in arrays])
        found = checks._run(row, sample, [ut.asarray(narrowed(x)) for x in arrays])
        for mine, theirs in zip(found, expected, strict=True):
            if isinstance(theirs, np.ndarray | np.number):
                assert_near(mine, theirs, np.abs(theirs[np.isfinite(theirs)] * 1.0).max(initial=1))

        loss = checks.Loss(row, sample)
        if row.order < 1 or not loss.is_checkable:
            return
        gradients = ut.grad(loss)(list(map(narrowed, loss.point)))
        assert [g.dtype for g in gradients] == [narrowed(x).dtype for x in loss.point]
        directions = [checks._random_like(loss.random, x) for x in loss.point]
        above, below = (loss([x + h * v for x, v in zip(loss.point, directions)]) for h in (loss.step, -loss.step))
        terms = np.concatenate([np.real(g * v).ravel() for g, v in zip(gradients, directions)])
        assert_near(terms.sum(), (above - below) / (2 * loss.step), 2 * np.linalg.norm(terms) + 1e-3)


def test_each_operation_is_rounded_as_in_numpy(mode):
    def function(x, y):
        z = (x * y + 0.1 - y / 3) ** 2
        z[1:] -= np.abs(x[:-1])
        return [z, np.nextafter(x, y), np.spacing(x), x.view(np.uint16), x + y.astype(np.float32), x[None] @ y]

    x, y = np.random.default_rng(0).integers(-200, 200, (2, 37)).astype(BFLOAT16)
    for found, expected in zip(function(ut.asarray(x), ut.asarray(y)), function(x, y), strict=True):
        np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def test_sums_are_kept_in_float32(mode):
    """In bfloat16, a running sum of ones stops at 256."""
    ones = ut.asarray(np.ones((1024, 2), BFLOAT16))
    rows = np.zeros(1024, int)
    repeated = ut.grad(lambda table: table[rows].sum())(ones)[0]
    for total in ones.sum(0), np.cumsum(ones, 0)[-1], ones.mean(0) * 1024, repeated:
        assert total.dtype == BFLOAT16 and total.tolist() == [1024, 1024]


def test_transforms(mode, tmp_path):
    def cubes(x):
        return np.sum(x**3)

    x = np.array([1, 2, -3], BFLOAT16)
    replayed = ut.jit(ut.grad(cubes))
    with ut.find_nans(), ut.dump(tmp_path):
        watched = ut.grad(cubes)(x)
    assert np.load(min(tmp_path.glob("*.npy"))).tolist() == [1, 8, -27]
    slopes = watched, replayed(x), replayed(x), ut.vmap(ut.grad(cubes))(x), ut.jvp(lambda x: x**3, (x,), (x / x,))[1]
    for found in *slopes, np.diag(ut.hessian(cubes)(x)) * x / 2:
        assert found.dtype == BFLOAT16 and found.tolist() == [3, 12, 27]


def test_a_model_computes_in_bfloat16_and_is_trained_in_float32(mode, tmp_path):
    optimiser = optim.SGD({"w": np.array([1, 2], np.float32)}, lr=2**-12)
    optimiser.step(ut.grad(lambda params: np.sum(params["w"].astype(BFLOAT16) ** 2))(optimiser.params))
    assert optimiser.params["w"].tolist() == [1 - 2**-11, 2 - 2**-10]

    layer = nn.Module()
    layer.w = ut.asarray([1.5, -2], BFLOAT16)
    assert ut.grad(lambda layer: np.sum(layer.w**2))(layer).w.tolist() == [3, -4]
    with pytest.raises(TypeError, match="array of bfloat16"):
        optim.SGD(layer, 0.1)
    checkpoints.save(tmp_path / "layer", layer)
    layer.w[...] = 0
    checkpoints.load(tmp_path / "layer", layer)
    assert layer.w.dtype == BFLOAT16 and pickle.loads(pickle.dumps(layer.w)).tolist() == [1.5, -2]
