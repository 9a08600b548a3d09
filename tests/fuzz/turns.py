"""One run of a program, and what it should give. The expected values come from NumPy alone."""

from functools import lru_cache

import numpy as np

from fuzz.inputs import ARRAYS, ON_NUMPY, ON_UNDERTOW, arguments
from fuzz.ways import inner

_STEPS = {1: (1e-5, 1e-6, 1e-7), 2: (1e-4, 3e-5, 1e-5)}  # by the order of the derivative
_SHAKES = range(10, 18)
_MAX_MAGNITUDE = 1e5
# Of results, slopes and curvatures, each relative to the size of its terms.
_DOUBLE_TOLERANCES, _SINGLE_TOLERANCES = (1e-10, 1e-7, 1e-4), (3e-5, 1e-4, 1e-3)
_NOISE = np.random.default_rng(0).standard_normal(1 << 16)


class Inconclusive(Exception):
    """NumPy refuses the program, or its own results jump when the inputs barely move."""


@lru_cache(maxsize=8)
def _functions(code):
    """The program for NumPy, for NumPy in double precision throughout, and for Undertow."""
    scopes = dict(ON_NUMPY), ON_NUMPY | {"single": np.float64}, dict(ON_UNDERTOW)
    for scope in scopes:
        exec(code, scope)
    return [scope["program"] for scope in scopes]


def _noise_like(arrays, seed):
    def noise(x, start):
        values = _NOISE.take(np.arange(start, start + x.size), mode="wrap").reshape(x.shape)
        return (values * (0.6 - 0.8j) if x.dtype.kind == "c" else values).astype(x.dtype, "F" if x.flags.fnc else "C")

    return [noise(x, 7919 * seed + 1009 * position) for position, x in enumerate(arrays)]


def _laid_out(x, number):
    """The same values, in each of the ways that a caller's memory may hold them."""
    layouts = (
        lambda: x,
        lambda: np.asfortranarray(x),
        lambda: x[::-1].copy()[::-1],
        lambda: x.astype(x.dtype.newbyteorder()),
        lambda: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    )
    return layouts[number % len(layouts)]()


def _norm(arrays):
    return np.sqrt(sum(np.vdot(x, x).real for x in arrays))


class Turn:
    def __init__(self, code, number, sizes, dtype, is_single):
        self._narrow, self._wide, self.function = _functions(code)
        given = arguments(number, *sizes, dtype)
        names = self.function.__code__.co_varnames[: self.function.__code__.co_argcount]
        self._extras = [given[name] for name in names if name not in ARRAYS]
        self._point = [given[name] for name in names if name in ARRAYS]
        self._tolerances = _SINGLE_TOLERANCES if is_single else _DOUBLE_TOLERANCES
        self._name = f"turn {number}"
        self.arrays = [_laid_out(x.copy(), number + position + x.size) for position, x in enumerate(self._point)]
        # A program can tell its arguments' memory order, so NumPy gets the same.
        self._point = [x.copy("F" if given.flags.fnc else "C") for x, given in zip(self._point, self.arrays)]
        self.direction = _noise_like(self._point, number)
        self._expected = self._on_numpy(self._narrow, [x.copy("K") for x in self._point], dtype)
        self.weights = _noise_like(self._expected, number + 5)

    def extras(self):
        return [x.copy() if type(x) is np.ndarray else x for x in self._extras]

    def program(self, arrays):
        return self.function(*arrays, *self.extras())

    def _on_numpy(self, function, arrays, dtype):
        extras = (x.astype(dtype if x.dtype.kind == "f" else int) if type(x) is np.ndarray else x for x in self._extras)
        try:
            results = list(map(np.asarray, function(*arrays, *extras)))
        except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
            raise Inconclusive from error
        if not _norm(results) < _MAX_MAGNITUDE:
            raise Inconclusive
        return results

    def _moved(self, step, shake=None):
        """The results in double precision, a step along the direction. `shake` seeds a further small move."""
        point = [x + step * v.astype(float) for x, v in zip(self._point, self.direction)]
        if shake is not None:
            point = [x + self._tolerances[0] * v for x, v in zip(point, _noise_like(point, shake))]
        return self._on_numpy(self._wide, point, float)

    def _difference(self, order, step, shake=None):
        """A central difference of the loss, and the size of its terms."""
        above, below = self._moved(step, shake), self._moved(-step, shake)
        if order == 1:
            terms = [(high - low) / (2 * step) for high, low in zip(above, below)]
        else:
            terms = [(high - 2 * x + low) / step**2 for high, x, low in zip(above, self._moved(0, shake), below)]
        return inner(terms, self.weights), 1 + _norm(terms) + _norm(above)

    def judge(self, results, slope, curvature, context):
        where = f"{self._name}, {context}"
        assert all(map(np.array_equal, self.arrays, self._point)), f"An argument was written to ({where})."
        for position, (ours, numpys) in enumerate(zip(map(np.asarray, results), self._expected, strict=True)):
            assert (ours.shape, ours.dtype) == (numpys.shape, numpys.dtype), f"Result {position}'s type ({where})."
            error = abs(ours - numpys).max(initial=0)
            if not error <= self._tolerances[0] * (1 + abs(numpys).max(initial=0)):
                _unless_unsteady(error, numpys, (self._moved(0, shake)[position] for shake in _SHAKES))
                raise AssertionError(f"Result {position} is off by {error} ({where}):\n{ours}\nNumPy has\n{numpys}")
        self._judge_derivative(1, slope, where)
        if curvature is not None:
            self._judge_derivative(2, curvature, where)

    def _judge_derivative(self, order, ours, where):
        # A shorter step may stay clear of a kink. It cannot make a wrong derivative look right.
        found = []
        for step in _STEPS[order]:
            numpys, size = self._difference(order, step)
            if abs(ours - numpys) <= self._tolerances[order] * size:
                return
            found.append(numpys)
        if abs(found[-1] - found[-2]) > self._tolerances[order] * size:
            raise Inconclusive
        shaken = (self._difference(order, step, shake)[0] for shake in _SHAKES)
        _unless_unsteady(abs(ours - numpys), numpys, shaken)
        raise AssertionError(f"Derivative {order} is {ours}, and by differences {numpys} ({where}).")


def _unless_unsteady(error, expected, nearby):
    """Raise `Inconclusive` at a kink, a step or a cancellation: where NumPy's own answer moves about as much."""
    if any(abs(other - expected).max() > error / 4 for other in nearby):
        raise Inconclusive
