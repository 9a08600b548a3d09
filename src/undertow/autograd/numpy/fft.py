"""`numpy.fft`."""

import numpy.fft as _plain

import undertow.numpy.fft as _traced
from undertow.autograd.namespaces import mirror as _mirror

__getattr__ = _mirror(globals(), _plain, _traced)
