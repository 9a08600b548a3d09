"""`import undertow.numpy as np` replaces `import numpy as np`, for code that NumPy cannot dispatch.

Creation functions return `Array`s, and lists of `Array`s are accepted wherever an array is. Any other function that is
given no `Array` is NumPy's own, and so is whatever needs no gradient, such as `random` and `pi`. This is also the Array
API namespace of `Array`.
"""

import numpy as _numpy

from undertow.arrays.methods import API_VERSIONS as _API_VERSIONS
from undertow.numpy import (  # noqa: F401
    assigning,
    calculus,
    counting,
    creation,
    diagonals,
    domains,
    einsums,
    elementwise,
    fallback,
    fft,
    inspection,
    joining,
    linalg,
    mapping,
    mirroring,
    moments,
    namespace,
    nans,
    padding,
    polynomials,
    products,
    quantiles,
    ranges,
    rearranging,
    reductions,
    scans,
    selecting,
    sets,
    shapes,
    signal,
    sorting,
    ufuncs,
)

__array_api_version__ = _API_VERSIONS[-1]
__array_namespace_info__ = _numpy.__array_namespace_info__

# Importing a submodule makes it an attribute of this package, where it would hide a function of the same name.
for _name in [name for name in globals() if callable(vars(_numpy).get(name)) and not name.startswith("_")]:
    del globals()[_name]

globals().update(namespace.OBJECTS)
__getattr__ = mirroring.mirror(globals(), _numpy, namespace.PLAIN)
