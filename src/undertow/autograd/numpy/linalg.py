"""`numpy.linalg`."""

import numpy.linalg as _plain

from undertow.numpy.mirroring import mirror as _mirror

__getattr__ = _mirror(globals(), _plain)
