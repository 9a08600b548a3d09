"""`scipy.signal`, for `Array`s too."""

import scipy.signal as _original

from undertow.numpy.mirroring import mirror as _mirror

__getattr__ = _mirror(globals(), _original)
