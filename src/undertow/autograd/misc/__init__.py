"""Flattening nests, optimisers and fixed points."""

from functools import partial

from undertow.autograd.misc.flatten import flatten

__all__ = ["const_graph", "flatten"]

# In autograd this binds arguments and replays the first call's graph. Undertow reuses graphs by itself, so only the
# binding is left, and the function's Python runs on every call.
const_graph = partial
