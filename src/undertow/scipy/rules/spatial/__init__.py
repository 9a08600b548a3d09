"""`scipy.spatial`: distances, k-d trees and rotations."""

import importlib.util

from undertow.scipy.rules.spatial import distances, trees  # noqa: F401

# Before SciPy 1.17 the whole of `Rotation` is compiled, so a gradient is refused there.
if importlib.util.find_spec("scipy.spatial.transform._rotation_xp"):
    from undertow.scipy.rules.spatial import rotations  # noqa: F401
