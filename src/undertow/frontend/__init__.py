"""The front end: it runs a program under a transform as the program stands.

NumPy hands an operation over only if an operand is itself an `Array`. For all the rest, such as `np.array([a, b])`,
`math.log(x)` or a store into `np.zeros(n)`, the front end runs a *twin* of each function: the same source, compiled
with hooks. The functions themselves are never changed.

Reading order: `sources`, `rewriting` and `twins` make a twin. `calls` is the hook that finds what to call, and
`operators`, `attributes`, `items` and `protocols` are the others. `hooks` and `shortcuts` serve their common cases in
native code. `rules/` has the differentiable forms of Python's own functions, `solvers/` those of SciPy's that call the
user's, and `mpi/` those of mpi4py's. `scope` is what a transform opens.
"""

from functools import partial
from importlib import import_module

from undertow.frontend import adapters, attributes, items, operators, protocols, rules, solvers  # noqa: F401
from undertow.frontend.calls import inside
from undertow.frontend.checking import is_asked_for as is_checking
from undertow.frontend.contents import resolved
from undertow.frontend.items import store
from undertow.frontend.scope import Settling, result_leaf, within

__all__ = ["Settling", "adapters", "inside", "is_checking", "resolved", "result_leaf", "store", "within"]

for _name in "mpi", "pandas", "sparse":
    adapters.LOADERS[_name] = partial(import_module, f"{__name__}.{_name}")
