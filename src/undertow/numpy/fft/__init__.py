"""`numpy.fft`, whose functions here also accept lists of `Array`s. It is the Array API's `fft` extension too."""

import numpy.fft as _original

from undertow.arrays.dispatch import implements as _implements
from undertow.numpy.fft import transforms as _transforms
from undertow.numpy.mirroring import mirror as _mirror

_FREQUENCIES = {"fftfreq": _transforms.fftfreq, "rfftfreq": _transforms.rfftfreq}
for _name, _rule in _FREQUENCIES.items():
    _implements(getattr(_original, _name))(_rule)

__getattr__ = _mirror(globals(), _original, _FREQUENCIES)
