"""`scipy.stats`: densities and distribution functions, differentiable in the argument and in every parameter."""

import scipy.stats as _original

from undertow.scipy.mirroring import Mirror as _Mirror
from undertow.scipy.stats import continuous as _continuous
from undertow.scipy.stats import discrete as _discrete
from undertow.scipy.stats import multivariate as _multivariate
from undertow.scipy.stats.distributions import Distribution as _Distribution

_METHODS = _continuous.METHODS | _discrete.METHODS | _multivariate.METHODS
globals().update({name: _Distribution(name, methods) for name, methods in _METHODS.items()})

__getattr__ = _Mirror(_original).original
__all__ = list(_METHODS)
