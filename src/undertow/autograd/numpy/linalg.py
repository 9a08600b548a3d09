"""`numpy.linalg`."""

import numpy.linalg as _plain

from undertow.autograd.numpy.conventions import of_symmetric as _of_symmetric
from undertow.numpy.mirroring import mirror as _mirror

__getattr__ = _mirror(globals(), _plain)
cholesky = _of_symmetric(__getattr__("cholesky"), 0, "a")
