"""`eigsh` and `lobpcg`. As in `linear`, Newton steps with a constant Jacobian give eigenpairs their derivatives.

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

from undertow.arrays.array import as_array
from undertow.frontend import contents
from undertow.frontend.solvers.callbacks import Callbacks, plain
from undertow.frontend.solvers.sparse.iterative import converged
from undertow.frontend.solvers.sparse.linear import Function, Map, change, order_of, probe, refuser, refusing
from undertow.frontend.solvers.sparse.operators import Matrix, Operator, as_operator, operator_of, replaces_if_followed
from undertow.frontend.twins import twin
from undertow.numpy import fallback
from undertow.primitives import ties
from undertow.recording import callsites, refusals

_OPERATORS = ("A", "B", "M", "Minv", "OPinv")


class _Pencil:
    """The plain `A` and `M`, as they were at the call."""

    def __init__(self, stiffness: Matrix | Operator, mass: Matrix | Operator, like: np.ndarray, tol: float) -> None:
        self._name, self._tolerance = f"An eigenvector, {callsites.described()}", max(tol, ties.reach(like))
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
        direction, trial = self.mass(vector), probe(vector)
        direction = direction / np.linalg.norm(direction)

        def shifted(x: np.ndarray) -> Any:
            return self.stiffness(x) - value * self.mass(x)

        distance = np.linalg.norm(shifted(trial)) / np.linalg.norm(trial)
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
        once = reduced(self.mass(probe(vector)))
        gap = np.linalg.norm(once) / np.linalg.norm(reduced(self.mass(once)))
        return reduced if gap > max(rounding, self._tolerance * abs(value)) else undefined


def _resolvents(pencil: _Pencil, values: np.ndarray, vectors: np.ndarray) -> Map:
    """A map of each column by its own resolvent. A vector that has no cotangent needs none."""
    resolvent = cache(lambda index: pencil.resolvent(values[index], vectors[:, index]))
    return Map.hermitian(
        lambda rhs: np.stack([resolvent(index)(x) if x.any() else x for index, x in enumerate(rhs.T)], axis=1)
    )


def _differentiated(values: Any, vectors: Any, stiffness: Any, mass: Any, norm: Function, tol: float) -> Any:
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
        stretch = change(np.sum(v.conj() * norm(v), axis=0).real) / (2 * sizes)
        w = w + change(np.sum(duals * r, axis=0).real)
        v = v - resolvents.of_residual(r) - vectors * stretch.astype(values.dtype)
    return w, v


def _check_inverse(name: str, inverse: Any, product: Callable[[Any], Any], like: np.ndarray) -> None:
    """The derivative is that of `A` and `M`, which ARPACK does not use where it has been given an inverse."""
    x = plain(inverse.product(trial := probe(like)))
    if not np.linalg.norm(plain(product(x)) - trial) <= 0.01 * np.linalg.norm(trial):
        expected = "M" if name == "Minv" else "A - sigma * M"
        raise refusals.noted(
            f"eigsh: expected {name} to be the inverse of {expected}, and it is not. Pass the true A and M."
        )


class _Problem:
    """
    Attributes:
        given: By name, the matrices among the arguments.
        settings: All the arguments, as SciPy is to get them.
    """

    def __init__(self, solver: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], mass: str = "M") -> None:
        options = inspect.signature(solver).bind(*arguments, **keywords).arguments
        self._solver, self._callbacks = solver, Callbacks()
        self.size = len(options["X"]) if "X" in options else options["A"].shape[0]
        present = [name for name in _OPERATORS if options.get(name) is not None]
        self.given = {name: operator_of(self._with_shape(options[name], options), self._callbacks) for name in present}
        self.settings = contents.plain(options) | {name: each.plain for name, each in self.given.items()}
        self.stiffness = self.given["A"]
        self.mass = self.given.get(mass) or Matrix(scipy.sparse.eye_array(self.size, dtype=np.float32, format="csr"))

    def _with_shape(self, thing: Any, options: dict[str, Any]) -> Any:
        """`lobpcg` also takes a bare function of a block of vectors."""
        if hasattr(thing, "shape") or not callable(thing):
            return thing
        return original.LinearOperator((self.size,) * 2, None, matmat=thing, dtype=options["X"].dtype)

    def solve(self, **changes: Any) -> Any:
        try:
            return self._callbacks.solve(lambda: self._solver(**self.settings | changes))
        except original.ArpackNoConvergence as error:
            error.eigenvalues, error.eigenvectors = self.refusing((error.eigenvalues, error.eigenvectors), type(error))
            raise

    def refusing(self, results: Any, cause: Any) -> Any:
        sources = [each.product(np.ones(self.size)) for each in (self.stiffness, self.mass, *self.given.values())]
        refuse = refuser(cause) if type(cause) is str else fallback.refuser(cause)
        return contents.mapped(lambda result: refusing(result, sources, refuse), results)


@replaces_if_followed(original.eigsh)
def eigsh(*arguments: Any, **keywords: Any) -> Any:
    problem = _Problem(original.eigsh, arguments, keywords)
    settings = problem.settings
    if settings.get("k", 6) >= problem.size - (settings["A"].dtype.kind == "c"):  # SciPy solves it as dense
        return twin(original.eigsh)(*arguments, **keywords)
    values, vectors = problem.solve(return_eigenvectors=True)
    a, m, sigma = problem.stiffness.product, problem.mass.product, settings.get("sigma")
    for name, product in ("Minv", m), ("OPinv", lambda x: a(x) - sigma * m(x)):
        if name in problem.given:
            _check_inverse(name, problem.given[name], product, vectors[:, 0])
    norm = a if sigma is not None and settings.get("mode") == "buckling" else m
    w, v = _differentiated(values, vectors, problem.stiffness, problem.mass, norm, settings.get("tol", 0))
    if settings.get("return_eigenvectors", True):
        return w, v
    # Without vectors, ARPACK lists the values in another order.
    return w[np.argsort(values)[np.argsort(np.argsort(problem.solve()))]]


@replaces_if_followed(original.eigs)
def eigs(*arguments: Any, **keywords: Any) -> Any:
    problem = _Problem(original.eigs, arguments, keywords)
    return problem.refusing(problem.solve(), original.eigs)


@replaces_if_followed(original.lobpcg)
def lobpcg(*arguments: Any, **keywords: Any) -> Any:
    problem = _Problem(original.lobpcg, arguments, keywords, mass="B")
    settings, name = problem.settings, f"lobpcg, {callsites.described()}"
    values, vectors, *histories = problem.solve(X=np.array(settings["X"]))
    histories = problem.refusing(histories, f"{name}: its histories have no gradient. Use its final results.")
    a, m = problem.stiffness.product, problem.mass.product
    residual = np.linalg.norm(plain(a(vectors) - m(vectors) * values), axis=0).max()
    if settings.get("Y") is not None:
        message = f"{name}: expected no constraints, got Y, which has no gradient rule. Ask for more vectors instead."
    elif not residual <= 2 * (settings.get("tol") or problem.size * ties.epsilon(vectors) ** 0.5):
        message = (
            f"{name}: expected convergence, got a residual of {residual:.1e}, so there is no derivative. Raise maxiter."
        )
    else:
        return *_differentiated(values, vectors, problem.stiffness, problem.mass, m, 0), *histories
    return *problem.refusing((values, vectors), message), *histories
