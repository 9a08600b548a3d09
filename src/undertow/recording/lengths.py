"""Lengths that remember what has been asked of them, so that one run of an op tells for which others it holds."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from undertow.ir import Dim

# Each is a polynomial and how it compares with 0: "=", "!" for unequal, or ">". A dict keeps them in order.
Tests: TypeAlias = dict[tuple[Dim, str], None]


def formula_of(length: Any) -> Dim:
    return length.formula if isinstance(length, Length) else operator.index(length)


def example_of(length: Any) -> int:
    return length.example if isinstance(length, Length) else operator.index(length)


def _is_whole(thing: Any) -> bool:
    return hasattr(type(thing), "__index__")


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def method(left: Any, right: Any) -> Any:
        if not (_is_whole(left) and _is_whole(right)):
            return function(*(int(x) if isinstance(x, Length) else x for x in (left, right)))
        formula, own = function(formula_of(left), formula_of(right)), left if isinstance(left, Length) else right
        if isinstance(formula, int):
            return formula
        return Length(formula, function(example_of(left), example_of(right)), own.tests)

    return method, lambda right, left: method(left, right)


def _fixing(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def method(left: Any, right: Any) -> Any:
        return function(*(int(x) if isinstance(x, Length) else x for x in (left, right)))

    return method, lambda right, left: method(left, right)


class Length:
    """A polynomial in the lengths, with its value in the example at hand.

    It is no `int`, so nothing can use its value unnoticed. A comparison adds a test, and any other use fixes it.
    """

    __slots__ = ("example", "formula", "tests")
    __array_ufunc__ = None

    def __init__(self, formula: Dim, example: int, tests: Tests) -> None:
        self.formula, self.example, self.tests = formula, example, tests

    def _require(self, formula: Dim, relation: str) -> None:
        if not isinstance(formula, int):
            self.tests[formula, relation] = None

    def _exceeds(self, larger: Any, smaller: Any, margin: int) -> Any:
        """Whether `larger - smaller` is above `margin`."""
        if not (_is_whole(larger) and _is_whole(smaller)):
            return NotImplemented
        excess = formula_of(larger) - formula_of(smaller) - margin
        holds = example_of(larger) - example_of(smaller) > margin
        self._require(excess if holds else 1 - excess, ">")
        return holds

    def __eq__(self, other: Any) -> Any:
        if not _is_whole(other):
            return isinstance(other, float) and int(self) == other
        holds = self.example == example_of(other)
        self._require(self.formula - formula_of(other), "=" if holds else "!")
        return holds

    def __gt__(self, other: Any) -> Any:
        return self._exceeds(self, other, 0)

    def __ge__(self, other: Any) -> Any:
        return self._exceeds(self, other, -1)

    def __lt__(self, other: Any) -> Any:
        return self._exceeds(other, self, 0)

    def __le__(self, other: Any) -> Any:
        return self._exceeds(other, self, -1)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self._require(self.formula - self.example, "=")
        return self.example

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _fixing(operator.floordiv)
    __truediv__, __rtruediv__ = _fixing(operator.truediv)
    __mod__, __rmod__ = _fixing(operator.mod)
    __pow__, __rpow__ = _fixing(operator.pow)
