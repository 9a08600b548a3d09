"""`scipy.linalg`."""

import scipy.linalg as _plain

import undertow.scipy.linalg as _traced
from undertow.autograd.namespaces import mirror as _mirror

__getattr__ = _mirror(globals(), _plain, _traced)
