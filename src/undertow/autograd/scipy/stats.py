"""The distributions that autograd has. Each is a module there, and can be imported as one here."""

import sys
from types import ModuleType

import scipy.stats

from undertow.numpy.mirroring import mirror

__all__ = ["beta", "chi2", "dirichlet", "gamma", "multivariate_normal", "norm", "poisson", "t"]
__path__: list[str] = []


def _module(name: str) -> ModuleType:
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}", f"`scipy.stats.{name}`.")
    vars(module)["__getattr__"] = mirror(vars(module), getattr(scipy.stats, name))
    return module


beta, chi2, dirichlet, gamma, multivariate_normal, norm, poisson, t = map(_module, __all__)
