"""`scipy.special`."""

import scipy.special as _plain

import undertow.scipy.special as _traced
from undertow.autograd.namespaces import mirror as _mirror

__getattr__ = _mirror(globals(), _plain, _traced)
