"""The table that maps a function of NumPy's or SciPy's to its rule: the form of it that takes `Array`s.

`undertow.numpy` fills it on import. SciPy is slow to import, so each family of its rules waits until it is asked for.
"""

import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from undertow.bounded import remember

F = TypeVar("F", bound=Callable[..., Any])
Rule: TypeAlias = Callable[..., Any]

_MAX_UFUNCS = 4096  # np.frompyfunc makes new ones


class Table:
    """
    Attributes:
        functions: By function or ufunc, what takes its arguments when one of them is an `Array`.
        methods: By the function that a class defines, what gives the rule for one instance, or None if it has none.
        stateful: The methods among `functions` whose rule is also asked when only the instance may hold an `Array`.
        ufunc_call: `(ufunc, method, inputs, keywords)`, for every use of a ufunc but a plain call of a primitive.
        ufunc_rule: `(ufunc, method)`, which gives what `find` has for a ufunc or its method. That may call the ufunc,
            and so end in `call`, which is why it is kept out of `functions`.
        without_rule: `(function, arguments, keywords)`, for what `functions` lacks.
        with_labels: `(function, arguments)`, when an argument is a pandas object or a sparse matrix.
        callee: What a rule calls in place of a function that the user has passed to it.
        unloaded: By subpackage of SciPy, what enters its rules. `undertow.scipy` fills it.
    """

    ufunc_call: Callable[[Any, str, tuple[Any, ...], dict[str, Any]], Any]
    ufunc_rule: Callable[[np.ufunc, str], Rule | None]
    with_labels: Callable[[Any, tuple[Any, ...]], Any]
    without_rule: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

    def __init__(self) -> None:
        self.functions: dict[Any, Rule] = {}
        self.methods: dict[Any, Callable[[Any], Rule | None]] = {}
        self.stateful: set[Any] = set()
        self.callee: Callable[[Any], Any] = lambda function: function
        self._ufuncs: dict[Any, Rule | None] = {}
        self.unloaded: dict[str, Callable[[], Any]] = {}

    def find(self, function: Any) -> Rule | None:
        """The rule of any callable. That of a bound method takes no `self`.

        A rule may return `NotImplemented`, for arguments that it does not cover.
        """
        kind: Any = type(function)
        if kind is np.ufunc:
            return self._ufuncs.get(function) or self._of_ufunc(function, function, "__call__")
        if kind is MethodType:
            defined = function.__func__
            bind = self._entry(self.methods, defined) if type(defined) is FunctionType else None
            return bind and bind(function.__self__)
        if kind is BuiltinFunctionType:
            if type(function.__self__) is np.ufunc:
                return self._ufuncs.get(function) or self._of_ufunc(function, function.__self__, function.__name__)
        elif kind.__hash__ is not object.__hash__:
            return None  # it is unhashable, or hashing it would run the user's code
        return self._entry(self.functions, function)

    def _entry(self, entries: dict[Any, F], function: Any) -> F | None:
        found = entries.get(function)
        if found is None:
            module = getattr(function, "__module__", None)
            if type(module) is str and module.startswith("scipy."):
                self.load(module.split(".")[1])
                return entries.get(function)
        return found

    def _of_ufunc(self, function: Any, ufunc: np.ufunc, method: str) -> Rule | None:
        return remember(self._ufuncs, function, self.ufunc_rule(ufunc, method), _MAX_UFUNCS)

    def load(self, family: str) -> None:
        if load := self.unloaded.get(family):
            # It stays listed during the import, so that another thread waits for its rules.
            load()
            self.unloaded.pop(family, None)

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Serve a call that NumPy has dispatched."""
        implementation = self.functions.get(function)
        if implementation is None:
            # A ufunc does not say which module it is from.
            if "scipy.special" in sys.modules and isinstance(function, np.ufunc):
                self.load("special")
            implementation = self.functions.get(function)
        if implementation is None:
            return self.without_rule(function, arguments, keywords)
        return implementation(*arguments, **keywords)


TABLE = Table()


def implements(*functions: Any) -> Callable[[F], F]:
    def enter(implementation: F) -> F:
        TABLE.functions.update(dict.fromkeys(functions, implementation))
        return implementation

    return enter


def implements_method(*functions: Any) -> Callable[[F], F]:
    """As `implements`, for methods of a class whose instances may hold `Array`s. The rule takes the instance first."""
    TABLE.stateful.update(functions)
    return implements(*functions)
