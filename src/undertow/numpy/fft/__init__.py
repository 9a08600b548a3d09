"""`numpy.fft`, whose functions here also accept lists of `Array`s. It is the Array API's `fft` extension too."""

import numpy.fft as _original

from undertow.numpy import namespace as _namespace
from undertow.numpy.fft.transforms import fftfreq, rfftfreq  # noqa: F401

__getattr__, __dir__, _names = _namespace.mirror(_original)
__all__ = list(_names)
