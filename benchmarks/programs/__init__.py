"""Scientific programs in plain NumPy, written with no thought of gradients."""

import numpy as np

from programs import methods, models

PROGRAMS = methods.PROGRAMS | models.PROGRAMS
NAMES = list(PROGRAMS)


def build(name, seed=0):
    """A function, and a point at which to differentiate it."""
    return PROGRAMS[name](np.random.default_rng(seed))
