"""What is checked for one call of one row. NumPy gives the values, and central differences the derivatives."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

import undertow as ut
import undertow.numpy
from operations.table import Call, Plain, Row

_STEP = 1e-6
_VALUE_TOLERANCE = {2: 4e-3, 4: 2e-5, 8: 1e-11}
_SLOPE_TOLERANCE = {4: 2e-3, 8: 2e-6}
_ERRORS = (IndexError, np.linalg.LinAlgError, ValueError, TypeError, OverflowError, ZeroDivisionError)


def _mapped(function: Callable[[Any], Any], thing: Any) -> Any:
    if isinstance(thing, dict):
        return {key: _mapped(function, item) for key, item in thing.items()}
    if isinstance(thing, list | tuple):
        return (list if isinstance(thing, list) else tuple)(_mapped(function, item) for item in thing)
    return function(thing)


def _leaves(thing: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, thing)
    return found


def arrays_of(sample: Call) -> list[np.ndarray]:
    return [leaf for leaf in _leaves(sample) if isinstance(leaf, np.ndarray)]


def _run(row: Row, sample: Call, arrays: Sequence[Any]) -> list[Any]:
    """The leaves of the result when `arrays` stand for the sample's own."""
    given = iter(arrays)

    def replaced(leaf: Any) -> Any:
        return next(given) if isinstance(leaf, np.ndarray) else leaf.array.copy() if isinstance(leaf, Plain) else leaf

    arguments, keywords = _mapped(replaced, sample)
    return _leaves(row.function(*arguments, **keywords))


def _laid_out(like: np.ndarray, array: Any) -> Any:
    """A copy of an ndarray or `Array`, with the memory layout of `like`."""
    if like.flags.c_contiguous:
        return np.copy(array, order="C")
    return (
        array.T.copy().T
        if like.flags.f_contiguous
        else np.stack([array, array], -1).reshape(*array.shape[:-1], -1)[..., ::2]
    )


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _precision(*arrays: Any) -> int:
    """The size in bytes of the least precise real dtype."""
    return min((np.finfo(x.dtype).dtype.itemsize for x in arrays if x.dtype.kind in "fc"), default=8)


def _assert_same(found: Any, expected: Any, precision: int, factor: float) -> None:
    if not isinstance(expected, np.ndarray | np.generic | float | complex):
        assert found == expected
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected)
        return
    tolerance = factor * _VALUE_TOLERANCE[min(precision, _precision(expected))]
    if not np.array_equal(found, expected):  # which is far quicker, and nearly always so
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def _assert_results(row: Row, sample: Call, found: list[Any], expected: list[Any]) -> None:
    for mine, reference in zip(found, expected, strict=True):
        _assert_same(mine, reference, _precision(*arrays_of(sample)), row.tolerance)
        if isinstance(mine, ut.Array) and not sample.keywords.get("optimize"):  # then einsum's kind varies by its plan
            assert undertow.numpy.isscalar(mine) == np.isscalar(reference), f"NumPy gives {reference!r}."


def check_value(row: Row, sample: Call, only_first: bool = False, aliasing: bool = True) -> None:
    """The results, their dtypes, what happens to the arguments, and which results are views of them.

    With `only_first`, the other arrays stay ndarrays.
    """
    originals = arrays_of(sample)
    theirs = [_laid_out(x, x) for x in originals]
    ours = [_laid_out(x, x if only_first and position else ut.asarray(x)) for position, x in enumerate(originals)]
    with _quietly():
        try:
            expected = _run(row, sample, theirs)
        except _ERRORS as error:
            assert sample is not row.calls[0], "A row's first call must be one that NumPy accepts."
            try:
                _run(row, sample, ours)
            except tuple(kind for kind in _ERRORS if isinstance(error, kind)) as own:
                assert not isinstance(own, ut.GradientError)
                return
            raise AssertionError(f"NumPy raises {error!r}") from None
        found = _run(row, sample, ours)
    _assert_results(row, sample, found + ours, expected + theirs)
    if aliasing and not only_first:
        for mine, reference in zip(found, expected):
            if isinstance(reference, np.ndarray) and reference.flags.writeable and reference.dtype.kind in "biufc":
                mine[...] = reference[...] = 1
        _assert_results(row, sample, ours, theirs)


def _in_order(array: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """A copy whose axes lie in memory in this order, outermost first."""
    return array.transpose(axes).copy().transpose(np.argsort(axes).tolist())


def _arrangements(arrays: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """The arrays in C order, in Fortran order, with their first axis innermost, and disagreeing."""
    yield [x.copy() for x in arrays]
    if any(x.ndim > 1 for x in arrays):
        yield [x.copy("F") for x in arrays]
    if any(x.ndim > 2 for x in arrays):
        yield [_in_order(x, np.roll(range(x.ndim), -1).tolist()) for x in arrays]
    if sum(x.ndim > 1 for x in arrays) > 1:
        for turn in 0, 1:
            yield [x.copy("FC"[(position + turn) % 2]) for position, x in enumerate(arrays)]


def _visible_strides(x: Any) -> list[int]:
    """NumPy gives an axis of length 1 any stride, and an empty array any strides."""
    return [stride for length, stride in zip(x.shape, x.strides) if length > 1 and x.size]


def _is_dense(x: Any) -> bool:
    return _visible_strides(x) == _visible_strides(x.copy("K"))


def check_memory_order(row: Row, sample: Call) -> None:
    """The strides of the results, and of the arguments afterwards, with the arguments in several memory orders."""
    for theirs in _arrangements(arrays_of(sample)):
        ours, given = list(map(ut.asarray, theirs)), [x.strides for x in theirs]
        with _quietly():
            try:
                expected = _run(row, sample, theirs)
            except _ERRORS:
                continue
            found = _run(row, sample, ours)
        for mine, reference in zip(found + ours, expected + theirs, strict=True):
            if not (isinstance(reference, np.ndarray) and isinstance(mine, ut.Array)):
                continue
            # Where NumPy gives part of a larger temporary, such as a column for `nonzero`, the gaps are not imitated.
            if not any(np.may_share_memory(reference, x) for x in theirs):
                reference = reference.copy("K") if _is_dense(mine) else reference
            assert _visible_strides(mine) == _visible_strides(reference), f"The arguments' strides are {given}."


def check_without_axes(row: Row, sample: Call) -> None:
    """The results for one element of each array, as a scalar and as a 0-d array, if NumPy accepts that.

    A write to a 0-d array reaches its aliases, and `+=` on a scalar does not, so each result must be of NumPy's kind.
    """
    elements = [np.array(x.flat[0] if x.size else 1, x.dtype) for x in arrays_of(sample)]
    for index in (), ...:
        with _quietly():
            try:
                expected = _run(row, sample, [x.copy()[index] for x in elements])
            except (*_ERRORS, AttributeError, RuntimeError):
                continue
            found = _run(row, sample, [ut.asarray(x)[index] for x in elements])
        _assert_results(row, sample, found, expected)


def _is_inexact(thing: Any) -> bool:
    is_array = isinstance(thing, np.ndarray | np.generic | ut.Array)
    return is_array and (thing.dtype.kind in "fc" or thing.dtype.name == "bfloat16")


def _random_like(random: np.random.Generator, array: Any) -> np.ndarray:
    real, imaginary = random.uniform(-1, 1, (2, *array.shape))
    return np.asarray(real + 1j * imaginary if array.dtype.kind == "c" else real)


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.promote_types(array.dtype, np.float64))


def _pairing(x: Any, y: Any) -> Any:
    total = np.sum(x * y)
    return np.real(total) if np.iscomplexobj(total) else total


class Loss:
    """A real scalar function of a call's inexact arrays, which depends on all that the call returns or writes.

    It is quadratic in the results, so that the cotangents depend on the arguments too. With `is_lean`, it leaves
    out the arguments that the call does not change, which are most of its graph.
    """

    def __init__(self, row: Row, sample: Call, is_lean: bool = False) -> None:
        self._row, self._sample, self._originals = row, sample, arrays_of(sample)
        self.point = [np.array(x, order="C") for x in self._originals if _is_inexact(x)]
        self.random = np.random.default_rng(0)
        self._counted = range(len(self._originals))
        try:
            with _quietly():
                if is_lean:
                    _run(row, sample, after := [_laid_out(x, x) for x in self._originals])
                    self._counted = [n for n, x in enumerate(after) if x.tobytes() != self._originals[n].tobytes()]
                results = self._results(self.point)
        except _ERRORS:
            results = []
        self.precision = _precision(*self.point, *results)
        self.is_checkable = bool(self.point and results) and self.precision > 2
        self._weights = [_random_like(self.random, result) for result in results]
        self._finite = [np.isfinite(result) for result in results]

    def _results(self, point: Sequence[Any]) -> list[Any]:
        given = iter(point)
        lifted = ut.asarray if any(isinstance(x, ut.Array) for x in point) else np.asarray
        arrays = [_laid_out(x, next(given) if _is_inexact(x) else lifted(x)) for x in self._originals]
        return list(filter(_is_inexact, _run(self._row, self._sample, arrays) + [arrays[n] for n in self._counted]))

    def __call__(self, point: Sequence[Any]) -> Any:
        terms = []
        with _quietly():
            for result, weight, finite in zip(self._results(point), self._weights, self._finite, strict=True):
                y = result if finite.all() else np.where(finite, result, 0)
                terms.append(_pairing(y, weight + (0.1 * weight) * y))
        return reduce(operator.add, terms or [0.0])

    def assert_slope(self, found: Any, above: Any, below: Any) -> None:
        tolerance = self._row.tolerance * _SLOPE_TOLERANCE[self.precision]
        rounding = 1e-15 * abs(above) / _STEP
        expected = (above - below) / (2 * self.step)
        assert np.isfinite(expected)
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance + rounding)

    @property
    def step(self) -> float:
        # Arguments are widened for the differences. A result that is narrow even then needs a longer step.
        return _STEP if self.precision == 8 or _precision(*self.point) == 4 else 1e-3


def check_gradient(row: Row, sample: Call, is_lean: bool = False) -> None:
    """The gradient's shape and dtype, and its value along a random direction in each argument."""
    loss = Loss(row, sample, is_lean)
    if row.order < 1 or not loss.is_checkable:
        return
    gradients = ut.grad(loss)(loss.point)
    for position, (gradient, x) in enumerate(zip(gradients, loss.point, strict=True)):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        direction = _random_like(loss.random, x)
        above, below = (
            loss([_widened(y) + h * direction if i == position else _widened(y) for i, y in enumerate(loss.point)])
            for h in (loss.step, -loss.step)
        )
        loss.assert_slope(_pairing(gradient, direction), above, below)


def check_second_derivative(row: Row, sample: Call) -> None:
    """The Hessian between two random directions, against differences of the gradient that `check_gradient` checks."""
    loss = Loss(row, sample, is_lean=True)
    if row.order < 2 or not loss.is_checkable or loss.precision < 8:
        return
    first, second = ([_random_like(loss.random, x) for x in loss.point] for _ in range(2))

    def slope(point: Sequence[Any]) -> Any:
        return reduce(operator.add, map(_pairing, ut.grad(loss)(point), first))

    found = sum(map(_pairing, ut.grad(slope)(loss.point), second))
    with ut.config(compile="off"):
        above, below = (slope([np.asarray(x + h * v) for x, v in zip(loss.point, second)]) for h in (_STEP, -_STEP))
    loss.assert_slope(found, above, below)
