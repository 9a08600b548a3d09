"""`Rotation` and `RigidTransform`.

Each has a compiled back end, and one in Python for other libraries' arrays. Differentiated values are sent to the
second. Where that takes a shortcut at the identity or at an exact rotation, which is where a fit begins, its derivative
is not the function's, so those few steps have rules here. So have the commonest, which SciPy writes element by element.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.spatial.transform import _rigid_transform_cy, _rigid_transform_xp, _rotation_cy, _rotation_xp

from undertow.arrays.array import apply, as_array, wrap
from undertow.arrays.dispatch import TABLE, implements
from undertow.ir import Var
from undertow.numpy.fallback import anywhere, ever, values_of
from undertow.numpy.linalg.operands import is_differentiated
from undertow.numpy.mapping import called
from undertow.primitives import elementwise as e
from undertow.primitives.markers import valued
from undertow.recording.recorder import record

# Power series in the square of an angle or of a tangent, which are exact to rounding below `_SMALL`.
_SMALL = 0.01
_COSINE = [(-1 / 4) ** k / math.factorial(2 * k) for k in range(6)]
_SINE = [(-1 / 4) ** k / math.factorial(2 * k + 1) / 2 for k in range(6)]
_ARCTANGENT = [(-1) ** k / (2 * k + 1) for k in range(10)]
# Each step of Newton's method after convergence doubles the number of derivatives that are right.
_FURTHER_STEPS = 3


for _compiled, _python in (_rotation_cy, _rotation_xp), (_rigid_transform_cy, _rigid_transform_xp):
    for _name, _function in inspect.getmembers(_python, inspect.isfunction):
        # The two forms of `reduce` give different results.
        if _function.__module__ == _python.__name__ and hasattr(_compiled, _name) and _name != "reduce":
            TABLE.functions[getattr(_compiled, _name)] = partial(called, _function)


def _bilinear(tensor: np.ndarray, p: Any, q: Any) -> Any:
    products = p[..., :, None] * q[..., None, :]
    stack = products.shape[:-2]
    return (products.reshape(*stack, 16) @ tensor.reshape(16, -1)).reshape(*stack, *tensor.shape[2:])


_UNITS = np.eye(4)[:, None], np.eye(4)[None, :]
_PRODUCT = _rotation_xp.compose_quat(*np.broadcast_arrays(*_UNITS))
_MATRIX = (_rotation_xp.as_matrix(np.add(*_UNITS)) - _rotation_xp.as_matrix(np.subtract(*_UNITS))) / 4
TABLE.functions[_rotation_xp.compose_quat] = partial(_bilinear, _PRODUCT)
TABLE.functions[_rotation_xp.as_matrix] = lambda quat: _bilinear(_MATRIX, quat, quat)
TABLE.functions[_rotation_xp.inv] = lambda quat: quat * np.array([-1.0, -1, -1, 1])


@implements(_rotation_xp.from_quat)
def from_quat(quat: Any, normalize: bool = True, copy: bool = True, *, scalar_first: bool = False) -> Any:
    if not normalize:
        return NotImplemented
    squared = np.square(quat).sum(-1, keepdims=True)
    if anywhere(squared == 0):
        raise ValueError("from_quat: expected quaternions that can be normalised, got one of zero norm.")
    return (np.roll(quat, -1, -1) if scalar_first else quat) / np.sqrt(squared)


@implements(_rotation_xp.from_euler)
def from_euler(seq: str, angles: Any, degrees: bool = False) -> Any:
    _rotation_xp.from_euler(seq, np.zeros(angles.shape[-1:]))  # for its errors
    halves = np.atleast_1d(angles)[..., None] * (math.pi / 360 if degrees else 0.5)
    units = np.eye(4)
    turns = np.sin(halves) * units[["xyz".index(axis) for axis in seq.lower()]] + np.cos(halves) * units[3]
    steps = [turns[..., position, :] for position in range(len(seq))]
    return reduce(partial(_bilinear, _PRODUCT), steps if seq.isupper() else steps[::-1])


def _series(coefficients: Sequence[float], x: Var) -> Var:
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def _half_angle(squared: Var) -> tuple[Var, Var]:
    """`sin(angle / 2) / angle` and `cos(angle / 2)`."""
    is_small = squared < _SMALL
    angle = e.sqrt(e.where(is_small, 1, squared))
    sine = e.where(is_small, _series(_SINE, squared), e.sin(angle * 0.5) / angle)
    return sine, e.where(is_small, _series(_COSINE, squared), e.cos(angle * 0.5))


def _angle_over_sine(squared_sine: Var, cosine: Var) -> Var:
    is_small = squared_sine < e.square(cosine) * _SMALL
    sine, divisor = e.sqrt(e.where(is_small, 1, squared_sine)), e.where(is_small, cosine, 1)
    return e.where(
        is_small, _series(_ARCTANGENT, squared_sine / e.square(divisor)) / divisor, e.arctan2(sine, cosine) / sine
    )


@implements(_rotation_xp.from_rotvec)
def from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
    rotvec = np.deg2rad(rotvec) if degrees else as_array(rotvec)
    if rotvec.shape[-1:] != (3,):
        return NotImplemented
    sine, cosine = map(wrap, record(_half_angle, np.square(rotvec).sum(-1, keepdims=True)._value))
    return np.concatenate([rotvec * sine, cosine], -1)


@implements(_rotation_xp.as_rotvec)
def as_rotvec(quat: Any, degrees: bool = False) -> Any:
    quat = called(_rotation_xp.as_quat, quat, canonical=True)
    vector = quat[..., :3]
    rotvec = vector * (2 * apply(_angle_over_sine, np.square(vector).sum(-1, keepdims=True), quat[..., 3:]))
    return np.rad2deg(rotvec) if degrees else rotvec


@implements(_rotation_xp.magnitude)
def magnitude(quat: Any) -> Any:
    return np.linalg.norm(as_rotvec(quat), axis=-1)


def _newton_step(matrix: Any) -> Any:
    return (matrix + np.linalg.inv(matrix).mT) / 2


@implements(_rotation_xp.from_matrix)
def from_matrix(matrix: Any, assume_valid: bool = False) -> Any:
    """The nearest rotation. SciPy skips its SVD for an exact one, where the singular values are tied in any case."""
    if assume_valid:
        return NotImplemented
    if matrix.shape[-2:] != (3, 3) or anywhere(np.linalg.det(matrix) <= 0):
        raise ValueError(f"from_matrix: expected 3 by 3 matrices with positive determinants, got shape {matrix.shape}.")
    while ever(abs(matrix @ matrix.mT - np.eye(3)) > 1e-6):
        matrix = _newton_step(matrix)
    for _ in range(_FURTHER_STEPS):
        matrix = _newton_step(matrix)
    return called(_rotation_xp.from_matrix, matrix, assume_valid=True)


def _power(logarithm: Any, exponential: Any, base: Any, n: Any) -> Any:
    if not is_differentiated(n) or n.shape not in ((), (1,)):
        return NotImplemented
    return called(exponential, called(logarithm, base) * n)


TABLE.functions[_rotation_xp.pow] = partial(_power, _rotation_xp.as_rotvec, _rotation_xp.from_rotvec)
TABLE.functions[_rigid_transform_xp.pow] = partial(
    _power, _rigid_transform_xp.as_exp_coords, _rigid_transform_xp.from_exp_coords
)


def _angles(name: str, *arguments: Any, **keywords: Any) -> Any:
    """The back ends wrap a half turn to opposite signs, so the values are the compiled one's."""

    def compiled(*given: Any) -> Any:  # it wants buffers that can be written to
        return getattr(_rotation_cy, name)(*(x.copy() if type(x) is np.ndarray else x for x in given), **keywords)

    values = values_of(compiled, *arguments)
    angles = called(getattr(_rotation_xp, name), *arguments, **keywords | {"suppress_warnings": True})
    return apply(valued, values, angles)


TABLE.functions.update({getattr(_rotation_cy, name): partial(_angles, name) for name in ("as_euler", "as_davenport")})
