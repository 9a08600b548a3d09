"""What a solver takes for a matrix: a sparse one, a dense one or a `LinearOperator`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from undertow.arrays.array import as_array, holds_array, wrap
from undertow.frontend import contents, numerical, reach
from undertow.frontend.calls import inside, replaces
from undertow.frontend.operands import operand_for_numpy
from undertow.frontend.solvers.callbacks import Callbacks
from undertow.frontend.solvers.sparse.linear import Function, Map
from undertow.frontend.sparse import matrices, operations
from undertow.frontend.sparse.entries import Entries
from undertow.recording import tape
from undertow.recording.levels import Level
from undertow.runtime.values import Value


def replaces_if_followed(solver: Any) -> Callable[[Any], Any]:
    """Enter a rule for the calls that could meet a differentiated value, or a function that may capture one."""

    def enter(rule: Any) -> Any:
        @replaces(solver)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if reach.of_library([arguments, keywords]) is not None:
                return numerical.carefully(solver, arguments, keywords)
            return rule(*arguments, **keywords)

        return rule

    return enter


def is_followed(thing: Any) -> bool:
    """Whether a sparse or dense array holds an `Array`."""
    return matrices.is_followed(thing) if issparse(thing) else holds_array(operand_for_numpy(thing))


def matrix_parts(matrix: Any) -> tuple[Any, Entries]:
    """A plain copy of a sparse or dense matrix, and its entries."""
    if issparse(matrix):
        held = matrices.contents_of(matrix)
        return held.plain.copy(), held.entries
    array = operations.dense(operand_for_numpy(matrix))
    return np.array(matrices.numbers(array)), Entries.of_dense(array)


def _transposed(function: Function, like: Any) -> Function:
    """The transpose of a linear function of `Array`s, as it is now. Applying it runs none of the function's Python."""
    level = Level()

    def taped() -> tuple[Value, Value]:
        (seed,) = level.track([as_array(like)._value])
        return seed, as_array(function(wrap(seed))).astype(like.dtype, copy=False)._value

    seed, image = level.run(taped)
    source, sinks = tape.origin(seed), [tape.origin(image)] * level.tracks(image)

    def transposed(y: Any) -> Any:
        seeds = [(sink, as_array(y)._value) for sink in sinks]
        (total,) = tape.pull_back(level.entries(), seeds, [source])
        return np.zeros_like(like) if total is None else wrap(total)

    return transposed


class Matrix:
    """
    Attributes:
        plain: What SciPy is given.
    """

    def __init__(self, matrix: Any) -> None:
        if issparse(matrix):
            self.plain, entries = matrix_parts(matrix)
            self.product: Function = entries.times
            self._transposed: Function = entries.transposed().times
        else:
            array = operations.dense(operand_for_numpy(matrix))
            self.plain, self.product = np.array(matrices.numbers(array)), partial(np.matmul, array)
            self._transposed = partial(np.matmul, array.T)

    def adjoint_product(self, y: Any) -> Any:
        return self._transposed(y.conj()).conj()

    def frozen(self, like: np.ndarray) -> Map:
        """The map as it is now, for vectors like this one."""
        matrix = self.plain.tocsr() if issparse(self.plain) else self.plain
        return Map(matrix.dot, matrix.T.dot)


class Operator:
    """As `Matrix`, for functions. What they capture may be differentiated, and may change before the backward pass."""

    def __init__(self, operator: Any, callbacks: Callbacks) -> None:
        self.given = operator = inside(aslinearoperator)(operator)
        self._matvec = callbacks.add(operator.matvec)
        self._rmatvec = callbacks.add(operator.rmatvec)
        self.plain = LinearOperator(operator.shape, self._matvec.plain, self._rmatvec.plain, dtype=operator.dtype)

    def product(self, x: Any) -> Any:
        if x.ndim == 2:
            return np.stack([self.product(column) for column in x.T], axis=1)
        return contents.bare(self._matvec(x.copy()))

    def adjoint_product(self, y: Any) -> Any:
        return contents.bare(self._rmatvec(y.copy()))

    def frozen(self, like: np.ndarray) -> Map:
        backward = _transposed(self.product, like)
        forward = cache(lambda: _transposed(backward, np.zeros(self.given.shape[0], like.dtype)))
        return Map(*(partial(_plainly, get, like.dtype) for get in (forward, lambda: backward)))


def _plainly(get: Callable[[], Function], dtype: Any, x: np.ndarray) -> np.ndarray:
    return contents.plain(get()(np.array(x, dtype).reshape(-1)))


def operator_of(thing: Any, callbacks: Callbacks) -> Matrix | Operator:
    return Operator(thing, callbacks) if hasattr(thing, "matvec") else Matrix(thing)


def as_operator(linear: Map, like: np.ndarray) -> Any:
    """A map, for SciPy."""
    return LinearOperator(
        like.shape * 2, linear.forward, lambda x: np.conj(linear.backward(np.conj(x))), dtype=like.dtype
    )
