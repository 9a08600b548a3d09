"""`scipy.stats`: densities and distribution functions, differentiable in the argument and in every parameter.

A distribution is differentiated through SciPy's own Python. `direct` skips the masking there when no point is masked,
and `special_cases` replaces the few formulas whose derivative is not their function's. The commonest distributions have
formulas here instead (`continuous`, `discrete`), which read no value and are several times as fast.

SciPy defines a method such as `logpdf` once for all distributions, so its rule is chosen by the class of the instance.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import scipy.stats
from scipy.stats._distn_infrastructure import rv_continuous_frozen, rv_discrete_frozen

from undertow.arrays.dispatch import TABLE, Rule
from undertow.scipy.rules.stats import continuous, direct, discrete, kernels, multivariate, special_cases  # noqa: F401

UNIVARIATE = continuous.METHODS | discrete.METHODS
METHODS = UNIVARIATE | multivariate.METHODS

_NAMES = {type(getattr(scipy.stats, name)): name for name in METHODS}


def _is_standard(instance: Any, name: str) -> bool:
    """Whether an instance, such as the new one that freezing makes, was constructed as SciPy's own was."""
    own = getattr(scipy.stats, name)
    if instance is own or name not in UNIVARIATE:
        return True
    return (instance.a, instance.b, instance.shapes) == (own.a, own.b, own.shapes) and math.isnan(instance.badvalue)


def _of_distribution(method: str, instance: Any) -> Rule | None:
    name = _NAMES.get(type(instance))
    return METHODS[name].get(method) if name and _is_standard(instance, name) else direct.rule(method, instance)


def _of_frozen(method: str, frozen: Any) -> Rule | None:
    rule = TABLE.find(getattr(frozen.dist, method, None))
    if rule is None:
        return None

    def at_point(*point: Any, **named: Any) -> Any:
        # The methods of a frozen distribution name the point in their own way.
        return rule(*point, *named.values(), *frozen.args, **frozen.kwds)

    return at_point


for _name, _methods in METHODS.items():
    for _method in _methods:
        TABLE.methods[getattr(type(getattr(scipy.stats, _name)), _method)] = partial(_of_distribution, _method)
for _class, _families in (rv_continuous_frozen, continuous.METHODS), (rv_discrete_frozen, discrete.METHODS):
    for _method in {method for methods in _families.values() for method in methods}:
        TABLE.methods[getattr(_class, _method)] = partial(_of_frozen, _method)
