"""`scipy.ndimage`'s linear filters and geometric transforms.

SciPy's Python checks the arguments, makes the output, and calls one of a few compiled kernels. The rules take the place
of those kernels, whose signatures are the same in every supported version, and so serve all the public functions.
"""

from undertow.scipy.rules.ndimage import filters, resampling  # noqa: F401
