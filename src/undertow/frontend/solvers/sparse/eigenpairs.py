"""`eigsh`. As in `linear`, Newton steps with a constant Jacobian give SciPy's eigenpairs their derivatives.

The equations are `A v = w M v`, and that each vector keeps its norm.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as original

from undertow.frontend import contents, numerical, reach
from undertow.frontend.calls import replaces
from undertow.frontend.solvers.callbacks import Callbacks, plain
from undertow.frontend.solvers.sparse.iterative import converged
from undertow.frontend.solvers.sparse.linear import Function, Map, order_of, refusing
from undertow.frontend.solvers.sparse.operators import Matrix, Operator, as_operator, operator_of
from undertow.frontend.twins import twin
from undertow.numpy.fallback import refuser
from undertow.primitives import ties
from undertow.primitives.elementwise import stop_gradient
from undertow.tracing import callsites, refusals
from undertow.tracing.array import apply, as_array

_OPERATORS = ("A", "M", "Minv", "OPinv")
_SIGNATURE = inspect.signature(original.eigsh)


def _change(x: Any) -> Any:
    """0, with the derivative of `x`."""
    return x - apply(stop_gradient, x)


def _probe(like: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(like.shape).astype(like.dtype)


class _Pencil:
    """The plain `A` and `M`, as they were at the call."""

    def __init__(self, stiffness: Matrix | Operator, mass: Matrix | Operator, like: np.ndarray, tol: float) -> None:
        self._name, self._tolerance = f"eigsh, {callsites.described()}", max(tol, ties.reach(like))
        self.stiffness, self.mass = stiffness.frozen(like).forward, mass.frozen(like).forward
        are_matrices = isinstance(stiffness, Matrix) and isinstance(mass, Matrix)
        self._matrices = (stiffness.plain, mass.plain) if are_matrices else None

    def _by_factors(self, value: Any, vector: np.ndarray) -> tuple[Function, float]:
        """Fixing the unknown at the vector's largest element makes the system regular (Nelson's method).

        Also gives how far rounding the matrices could move the eigenvalue.
        """
        a, m = map(scipy.sparse.csc_array, self._matrices or ())
        size = abs(vector)
        rounding = (
            ties.epsilon(size) * (size @ (abs(a) + abs(value) * abs(m)) @ size) / abs(np.vdot(vector, m @ vector))
        )
        free = np.delete(np.arange(len(vector)), np.argmax(size))
        lu = original.splu((a - value * m).astype(vector.dtype)[:, free][free].tocsc())

        def solve(rhs: np.ndarray) -> np.ndarray:
            x = np.zeros_like(vector)
            x[free] = lu.solve(rhs[free].astype(vector.dtype))
            return x

        return solve, 8 * rounding

    def _by_iteration(self, value: Any, vector: np.ndarray) -> tuple[Function, float]:
        """Moving the eigenvalue away makes the system regular, and changes no solution that is wanted."""
        direction, probe = self.mass(vector), _probe(vector)
        direction = direction / np.linalg.norm(direction)

        def shifted(x: np.ndarray) -> Any:
            return self.stiffness(x) - value * self.mass(x)

        distance = np.linalg.norm(shifted(probe)) / np.linalg.norm(probe)
        deflated = Map.hermitian(lambda x: shifted(x) + distance * np.vdot(direction, x) * direction)
        solver = original.lgmres if vector.dtype.kind == "c" else original.minres
        return partial(converged, self._name, solver, as_operator(deflated, vector), self._tolerance), 0

    def resolvent(self, value: Any, vector: np.ndarray) -> Function:
        """The inverse of `A - value * M`, away from the eigenvector. It gives NaN if the eigenvalue is repeated."""
        undefined = partial(np.multiply, np.nan)
        try:
            solve, rounding = (self._by_factors if self._matrices else self._by_iteration)(value, vector)
        except RuntimeError:  # it is exactly singular
            return undefined
        image = self.mass(vector)
        weight = np.vdot(vector, image)

        def reduced(rhs: np.ndarray) -> Any:
            x = solve(rhs - image * (np.vdot(vector, rhs) / weight))
            return x - vector * (np.vdot(image, x) / weight)

        # Inverse iteration finds the distance to the nearest other eigenvalue, which may not be among those computed.
        once = reduced(self.mass(_probe(vector)))
        gap = np.linalg.norm(once) / np.linalg.norm(reduced(self.mass(once)))
        return reduced if gap > max(rounding, self._tolerance * abs(value)) else undefined


def _resolvents(pencil: _Pencil, values: np.ndarray, vectors: np.ndarray) -> Map:
    """A map of each column by its own resolvent. A vector that has no cotangent needs none."""
    resolvent = cache(lambda index: pencil.resolvent(values[index], vectors[:, index]))
    return Map.hermitian(
        lambda rhs: np.stack([resolvent(index)(x) if x.any() else x for index, x in enumerate(rhs.T)], axis=1)
    )


def _differentiated(values: Any, vectors: Any, given: dict[str, Any], norm: Function, tol: float) -> tuple[Any, Any]:
    stiffness, mass = given["A"], given["M"]

    def residual(w: Any, v: Any) -> Any:
        return stiffness.product(v) - mass.product(v) * w

    first = residual(values, vectors)
    if not order_of(first):
        return values, vectors
    resolvents = _resolvents(_Pencil(stiffness, mass, vectors[:, 0], tol), values.copy(), vectors.copy())
    # The vectors of a repeated value need not be orthogonal.
    duals = np.linalg.solve(vectors.conj().T @ plain(mass.product(vectors)), vectors.conj().T).T
    sizes = np.sum(vectors.conj() * plain(norm(vectors)), axis=0).real
    w, v = as_array(values), as_array(vectors)
    for step in range(order_of(first)):
        r = as_array(residual(w, v) if step else first).astype(vectors.dtype, copy=False)
        stretch = _change(np.sum(v.conj() * norm(v), axis=0).real) / (2 * sizes)
        w = w + _change(np.sum(duals * r, axis=0).real)
        v = v - resolvents.of_residual(r) - vectors * stretch.astype(values.dtype)
    return w, v


def _check_inverse(name: str, inverse: Any, product: Callable[[Any], Any], like: np.ndarray) -> None:
    """The derivative is that of `A` and `M`, which ARPACK does not use where it has been given an inverse."""
    x = plain(inverse.product(probe := _probe(like)))
    if not np.linalg.norm(plain(product(x)) - probe) <= 0.01 * np.linalg.norm(probe):
        expected = "M" if name == "Minv" else "A - sigma * M"
        raise refusals.noted(
            f"eigsh: expected {name} to be the inverse of {expected}, and it is not. Pass the true A and M."
        )


@replaces(original.eigsh)
def eigsh(*arguments: Any, **keywords: Any) -> Any:
    if reach.of_library([arguments, keywords]) is not None:
        return numerical.carefully(original.eigsh, arguments, keywords)
    options = _SIGNATURE.bind(*arguments, **keywords).arguments
    size = options["A"].shape[0]
    if options.get("k", 6) >= size - np.iscomplexobj(np.empty(0, options["A"].dtype)):  # SciPy solves it as dense
        return twin(original.eigsh)(*arguments, **keywords)
    callbacks = Callbacks()
    given = {name: operator_of(options[name], callbacks) for name in _OPERATORS if options.get(name) is not None}
    settings = contents.plain(options) | {name: each.plain for name, each in given.items()}
    given.setdefault("M", Matrix(scipy.sparse.eye_array(size, dtype=np.float32, format="csr")))
    try:
        values, vectors = callbacks.solve(lambda: original.eigsh(**settings | {"return_eigenvectors": True}))
    except original.ArpackNoConvergence as error:
        sources, refuse = [given[name].product(np.ones(size)) for name in "AM"], refuser(type(error))
        error.eigenvalues, error.eigenvectors = (
            refusing(x, sources, refuse) for x in (error.eigenvalues, error.eigenvectors)
        )
        raise
    a, m, sigma = given["A"].product, given["M"].product, settings.get("sigma")
    for name, product in ("Minv", m), ("OPinv", lambda x: a(x) - sigma * m(x)):
        if name in given:
            _check_inverse(name, given[name], product, vectors[:, 0])
    norm = a if sigma is not None and options.get("mode") == "buckling" else m
    w, v = _differentiated(values, vectors, given, norm, settings.get("tol", 0))
    if options.get("return_eigenvectors", True):
        return w, v
    # Without vectors, ARPACK lists the values in another order.
    alone = callbacks.solve(lambda: original.eigsh(**settings))
    return w[np.argsort(values)[np.argsort(np.argsort(alone))]]
