"""`undertow.numpy` as a replacement for `numpy`, and as the Array API namespace."""

import pickle
import pkgutil
import types

import numpy
import pytest

import undertow as ut
import undertow.numpy as np

X = numpy.array([0.5, -1.5, 2.0])


def test_every_public_name_of_numpy_is_there_and_no_submodule_hides_one():
    submodules = {module.name for module in pkgutil.iter_modules(np.__path__)}
    for name in np.__all__:
        ours, theirs = getattr(np, name), getattr(numpy, name)
        assert isinstance(ours, types.ModuleType) == isinstance(theirs, types.ModuleType), name
    assert submodules.intersection(np.__all__) == {"fft", "linalg"}
    assert set(np.__all__) == {name for name in numpy.__all__ if not name.startswith("_")}
    assert (np.random, np.pi, np.float32, np.__version__) == (numpy.random, numpy.pi, numpy.float32, numpy.__version__)
    assert np.abs is np.absolute


CREATIONS = [
    "zeros((2, 3))",
    "zeros((2, 3), order='F').ravel('K')",
    "ones(3, int)",
    "full(2, 1.5)",
    "array([[1, 2]], ndmin=3)",
    "asarray(2.0)",
    "zeros_like(X)",
    "eye(2, 3)",
    "identity(2)",
    "tri(2)",
    "arange(5)",
    "arange(1, stop=2, step=0.25)",
    "linspace(0, 1, 4)",
    "logspace(0, 1, 3)",
    "geomspace(1, 8, 4)",
    "diag([1.0, 2.0])",
    "meshgrid(X, X)[1]",
    "fromiter(range(3), float)",
    "r_[1, X, 0:1:3j]",
    "c_[X, X]",
    "mgrid[0:2, 0:1:3j]",
    "ogrid[0:2, 0:3][1]",
    "asarray_chkfinite(X)",
    "from_dlpack(X)",
]


@pytest.mark.parametrize("call", CREATIONS)
def test_creation_gives_an_array_that_can_be_filled(call):
    made = eval(f"np.{call}")
    assert isinstance(made, ut.Array)
    numpy.testing.assert_array_equal(numpy.asarray(made), eval(f"numpy.{call}"), strict=True)

    def filled(x):
        target = eval(f"np.{call}")
        target[...] = x
        return target.sum() * 1.0

    assert ut.grad(filled)(2.0) == (made.size if made.dtype.kind == "f" else 0)


@pytest.mark.parametrize(
    "call",
    [
        "array(['a', 'b'])",
        "zeros(2, object)",
        "full(2, 'x')",
        "array([None])",
        "zeros(1, 'i,f')",
        "arange('2020-01', '2020-03', dtype='M8[M]')",
        "asanyarray(numpy.ma.ones(2))",
        "sum(X)",
        "exp(X)",
    ],
)
def test_what_is_not_for_an_array_is_left_to_numpy(call):
    ours, theirs = eval(f"np.{call}"), eval(f"numpy.{call}")
    assert type(ours) is type(theirs)
    numpy.testing.assert_array_equal(ours, theirs, strict=True)


LISTS = [
    "np.sum([a, b, 1.0])",
    "np.mean([[a, b], [c, 2]], axis=0)",
    "np.array([a, [b, c][1]])",
    "np.exp([a, b])",
    "np.multiply([a, b], (c, 2))",
    "np.multiply([a, b], c, dtype=float)",
    "np.add.reduce([a, b])",
    "np.subtract.outer([1, 2], [a, b])",
    "np.dot([a, b], [b, c])",
    "np.linalg.norm([a, b])",
    "np.fft.fft([a, b, c]).real",
    "np.where([True, False], [a, b], 0)",
    "np.average([1.0, 2.0], weights=[a, c])",
    "np.interp(0.3, [0, c], [a, b])",
    "np.diag([a, b])",
    "np.full(3, a)",
    "np.pad([1.0, 2.0], 1, constant_values=a)",
    "np.arange(a, 3.2, c / 3)",
    "np.r_[a, x, 1, [b, c]]",
    "np.r_['0,2', x, [c, b, a]]",
    "np.r_['1,2,0', x, x]",
    "np.r_[a:c:4j, 1:3]",
    "np.c_[x, [a, b, 1]]",
    "np.c_[a, b]",
    "np.mgrid[a:c:3j, 0:2]",
    "np.ogrid[a:c:3j, 0:2][0]",
    "np.vectorize(lambda p, q: p * q if p > 0 else q)(x, q=c)",
    "np.vectorize(lambda p: (p * p, 1.0))(x)[0]",
    "np.sum(x.flat) * np.array(x.flat)",
    "np.array([i * p for (i,), p in np.ndenumerate(x)])",
    "x[np.random.default_rng(3).permutation(np.arange(3))]",
    "np.fromiter((p * p for p in x), float)",
]


@pytest.mark.parametrize("source", LISTS)
def test_lists_of_arrays_go_wherever_an_array_does(source):
    def run(module, x):
        return eval(source, {"np": module, "x": x, **dict(zip("abc", x))})

    expected = run(numpy, X)
    numpy.testing.assert_allclose(numpy.asarray(run(np, ut.asarray(X))), expected, strict=True)
    direction = numpy.array([0.3, 0.7, -0.2])
    above, below = (numpy.sum(numpy.sin(run(numpy, X + h * direction))) for h in (1e-6, -1e-6))
    gradient = ut.grad(lambda x: np.sum(np.sin(run(np, x))))(X)
    assert gradient @ direction == pytest.approx((above - below) / 2e-6, abs=1e-7)


def test_checks_of_type_see_arrays_and_scalars_as_numpy_would():
    x = ut.asarray(X)
    for ours, theirs in (x, X), (x[1:], X[1:]), (x.sum(), X.sum()), (x[0, ...], X[0, ...]), (X, X), ([1], [1]), (1, 1):
        assert isinstance(ours, np.ndarray) == isinstance(theirs, numpy.ndarray)
        assert np.isscalar(ours) == numpy.isscalar(theirs)

    class Labelled(np.ndarray):
        pass

    assert isinstance(X.view(Labelled), Labelled)
    assert not isinstance(x, Labelled)
    assert not isinstance(X, Labelled)
    assert issubclass(ut.Array, np.ndarray)


def test_a_scalar_is_a_key_and_an_index():
    i = np.argmax(ut.asarray(X))
    assert ({2: "found"}[i], "abc"[i], X[i], list(range(i))) == ("found", "c", 2.0, [0, 1])
    with pytest.raises(TypeError, match="unhashable"):
        hash(np.ones(2))
    with pytest.raises(ut.GradientError, match="key"):
        ut.grad(lambda x: {x: 1.0}[x])(1.0)


def test_functions_can_be_pickled():
    for function in np.sum, np.exp, np.zeros, np.linalg.norm:
        assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.skipif("descending" not in np.partition.__doc__, reason="needs NumPy 2.6")
def test_nan_comes_last_in_descending_order():
    x = np.array([1, np.nan, 2])
    for function in np.sort, np.argsort, lambda x, **order: np.partition(x, [0, 1], **order):
        np.testing.assert_array_equal(function(ut.asarray(x), descending=True), function(x, descending=True))


def test_the_array_api_namespace():
    x = ut.asarray([2, 3, 2])
    assert x.__array_namespace__() is x.__array_namespace__(api_version=np.__array_api_version__) is np
    assert x.to_device(x.device) is x
    assert np.sort(x, descending=True).tolist() == [3, 2, 2]
    assert np.argsort(x, descending=True).tolist() == [1, 0, 2]
    for refused in lambda: x.__array_namespace__(api_version="1999.12"), lambda: np.zeros(2, device="moon"):
        with pytest.raises(ValueError, match="Expected"):
            refused()


def test_dlpack_shares_nothing_that_can_be_written():
    source = X.copy()
    x = np.from_dlpack(source)
    source[0] = 9
    exported = numpy.from_dlpack(x[::-1])
    numpy.testing.assert_array_equal(exported, X[::-1])
    shared = numpy.from_dlpack(x, copy=False)
    assert not shared.flags.writeable
    assert numpy.shares_memory(shared, numpy.asarray(x, copy=False))
    assert not numpy.shares_memory(numpy.from_dlpack(x), numpy.asarray(x, copy=False))
    x += 1
    numpy.testing.assert_array_equal(numpy.asarray(x), X + 1)
    numpy.testing.assert_array_equal(shared, X)
    with pytest.raises(ValueError, match="copy"):
        np.from_dlpack(source, copy=False)
