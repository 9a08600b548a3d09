"""`scipy.stats`, whose distributions take `Array`s too."""

from __future__ import annotations

import pkgutil
from typing import Any

import scipy.stats as _original

from undertow.arrays.array import holds_array
from undertow.numpy.mirroring import counterpart, mirror
from undertow.scipy.rules.stats import METHODS, UNIVARIATE


class _Proxy:
    """One of SciPy's objects, with counterparts in place of the methods that have rules."""

    def __init__(self, original: Any, name: str) -> None:
        self._original, self._name = original, name
        for key in METHODS[name].keys() - {"__call__"}:
            setattr(self, key, counterpart(getattr(original, key), __name__, f"{name}.{key}"))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Proxy, (self._original, self._name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._original, name)


class Distribution(_Proxy):
    """Calling it fixes its parameters."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{__name__}:{self._name}",)

    def __call__(self, *parameters: Any, **keywords: Any) -> Any:
        if self._name in UNIVARIATE:
            return Frozen(self, parameters, keywords)
        if holds_array([*parameters, *keywords.values()]):
            frozen = METHODS[self._name]["__call__"](*parameters, **keywords)
            if frozen is not NotImplemented:
                return frozen
        return _Proxy(self._original(*parameters, **keywords), self._name)

    freeze = __call__


class Frozen:
    """A distribution of one variable with its parameters. SciPy's own is slow to make, so it is made only on demand."""

    def __init__(self, distribution: Distribution, parameters: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._distribution, self._parameters, self._keywords = distribution, parameters, keywords

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = vars(self._distribution).get(name)
        if method is None:
            return getattr(self._distribution._original(*self._parameters, **self._keywords), name)
        return lambda *point, **named: method(*point, *named.values(), *self._parameters, **self._keywords)


globals().update({name: Distribution(getattr(_original, name), name) for name in METHODS})
__getattr__ = mirror(globals(), _original)
