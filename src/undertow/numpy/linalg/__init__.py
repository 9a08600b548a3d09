"""`numpy.linalg`, whose functions here also accept lists of `Array`s. It is the Array API's `linalg` extension too."""

import numpy.linalg as _original

from undertow.numpy.linalg import aliases, decompositions, norms, systems  # noqa: F401
from undertow.numpy.mirroring import mirror as _mirror

__getattr__ = _mirror(globals(), _original)
