"""The dtypes that an `Array` can hold: NumPy's booleans and numbers, and the bfloat16 of `ml_dtypes`.

NumPy gives bfloat16 the kind "V", so a test of `dtype.kind` alone would take it for a constant and drop its gradient.
"""

from typing import Any

import numpy as np


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.name == "bfloat16"


def is_floating(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether values of this dtype have gradients."""
    return dtype.kind in "fc" or is_bfloat16(dtype)


def is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or is_bfloat16(dtype)
