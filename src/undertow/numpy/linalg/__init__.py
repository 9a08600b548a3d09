"""`numpy.linalg`, whose functions here also accept lists of `Array`s. It is the Array API's `linalg` extension too."""

import numpy.linalg as _original

from undertow.numpy import namespace as _namespace
from undertow.numpy.linalg import aliases, decompositions, norms, systems  # noqa: F401

__getattr__, __dir__, _names = _namespace.mirror(_original)
__all__ = list(_names)
