"""`import undertow.numpy as np` replaces `import numpy as np`, for code that NumPy cannot dispatch.

Creation functions return `Array`s, and lists of `Array`s are accepted wherever an array is. A function that is given
no `Array` is NumPy's own, and so is whatever needs no gradient, such as `random` and `pi`.
"""

from typing import Any as _Any

import numpy as _numpy

from undertow.numpy import creation, fallback, namespace, products, reductions, shapes, ufuncs  # noqa: F401

# Importing a submodule makes it an attribute of this package, where it would hide a function of the same name.
for _name in [name for name in globals() if callable(getattr(_numpy, name, None)) and not name.startswith("_")]:
    del globals()[_name]

__all__ = [name for name in _numpy.__all__ if not name.startswith("_")]


def __getattr__(name: str) -> _Any:
    return globals().setdefault(name, namespace.counterpart(getattr(_numpy, name)))


def __dir__() -> list[str]:
    return __all__
