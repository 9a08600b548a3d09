"""`numpy.linalg`."""

import numpy.linalg as _plain

import undertow.numpy.linalg as _traced
from undertow.autograd.namespaces import mirror as _mirror

__getattr__ = _mirror(globals(), _plain, _traced)
