"""Symbolic sizes: polynomials with integer coefficients, in one canonical form.

Arithmetic gives a plain `int` whenever the result is constant, so code that handles a `Dim` need not ask which it has.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import TypeAlias

Monomial: TypeAlias = tuple[str, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Size:
    """A polynomial that is not constant. A symbol in a shape stands for a length of at least 2."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __add__(self, other: Dim) -> Dim:
        return _collect(self.terms + terms_of(other))

    def __mul__(self, other: Dim) -> Dim:
        return _collect((tuple(sorted(m + n)), a * b) for m, a in self.terms for n, b in terms_of(other))

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: int) -> Dim:
        return self * -1 + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return "+".join("*".join(names if c == 1 and names else (str(c), *names)) for names, c in self.terms)


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Size:
    return Size((((name,), 1),))


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Size) else (((), dim),)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    totals: dict[Monomial, int] = {}
    for names, coefficient in terms:
        totals[names] = totals.get(names, 0) + coefficient
    kept = tuple(sorted(term for term in totals.items() if term[1]))
    return Size(kept) if any(names for names, _ in kept) else totals.get((), 0)


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def substitute(dim: Dim, known: Mapping[str, Dim]) -> Dim:
    """`dim` with the symbols that `known` names replaced."""
    if not isinstance(dim, Size):
        return dim
    total: Dim = 0
    for names, coefficient in dim.terms:
        total = total + product(known[name] if name in known else symbol(name) for name in names) * coefficient
    return total


TYPICAL_LENGTH = 256


def estimate(dim: Dim) -> int:
    """A guess for heuristics alone. A size that changes is taken to be fairly long."""
    if not isinstance(dim, Size):
        return dim
    return sum(coefficient * TYPICAL_LENGTH ** len(names) for names, coefficient in dim.terms)


def symbols_of(dim: Dim) -> list[str]:
    return [name for names, _ in terms_of(dim) for name in names]


def common_factor(a: Dim, b: Dim) -> Dim:
    """The greatest monomial that divides both, or `a` if they are equal."""
    if a == b:
        return a
    terms = terms_of(a) + terms_of(b)
    shared = reduce(operator.and_, (Counter(names) for names, _ in terms))
    return product(map(symbol, shared.elements())) * math.gcd(*(coefficient for _, coefficient in terms))


def quotient(dim: Dim, factor: Dim) -> Dim:
    """`dim` divided by itself, or by a monomial that divides it."""
    if dim == factor:
        return 1
    ((names, divisor),) = terms_of(factor)
    return _collect((tuple((Counter(m) - Counter(names)).elements()), c // divisor) for m, c in terms_of(dim))


def evaluate(dim: Dim, known: Mapping[str, int]) -> int:
    if isinstance(dim, int):
        return dim
    total = 0
    for names, term in terms_of(dim):
        for name in names:
            term *= known[name]
        total += term
    return total


def evaluate_shape(shape: Shape, known: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([evaluate(dim, known) for dim in shape])
