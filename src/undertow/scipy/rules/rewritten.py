"""For a rule that leaves part of its work to SciPy's own Python."""

from typing import Any

import numpy as np

from undertow.numpy.fallback import map_leaves
from undertow.tracing.buffers import shadowed
from undertow.tracing.dispatch import TABLE


def called(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call a function as rewritten code would. A rule has no hooks, so it gets the `Array` for a shadowed ndarray."""
    result = TABLE.callee(function)(*arguments, **keywords)
    return map_leaves(lambda leaf: shadowed(leaf) if type(leaf) is np.ndarray else leaf, result)
