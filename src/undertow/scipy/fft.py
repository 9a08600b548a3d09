"""`scipy.fft`, for `Array`s too."""

import scipy.fft as _original

from undertow.numpy.mirroring import mirror as _mirror

__getattr__ = _mirror(globals(), _original)
