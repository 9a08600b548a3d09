"""An oracle for gradients that runs nothing of Undertow's."""

import numpy as np


def numeric_gradient(function, x, step=1e-6):
    """Central differences of a scalar function of a float64 ndarray."""
    gradient = np.zeros(x.shape)
    for position in np.ndindex(x.shape):
        above, below = x.copy(), x.copy()
        above[position] += step
        below[position] -= step
        gradient[position] = (function(above) - function(below)) / (2 * step)
    return gradient
