"""Zero times infinity.

A cotangent can be 0 for two reasons. A *hard* zero says that the element does not count: `where` left it out, or it was
multiplied by a plain 0. It stays 0 whatever slope it meets. A *soft* zero is a slope that happens to vanish, as that of
`cos` does at 0. Times the infinite slope of `sqrt` it could be anything, so it gives NaN.

Only a rough variable (see `primitives.traits`) can lead back to an infinite slope, so only its cotangent tells the two
apart. A hard zero is -0 there, and a soft one +0. That costs no memory and survives the end of a block. Moving elements
keeps it, and so does adding them, since a sum is -0 only if all its terms are.

Forward mode is the transpose of all this, and meets the infinity first. The alarms make a soft zero answer it with NaN.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from undertow.autodiff.inheriting import EXPONENTIALS, Traits, declared
from undertow.ir import Kind, Node, Shape, Var
from undertow.primitives import elementwise as e
from undertow.primitives import views
from undertow.primitives.contraction import sparing_matmul
from undertow.primitives.markers import alarmed, valued
from undertow.primitives.reductions import reduce_sum, summed_to
from undertow.primitives.sources import literal
from undertow.primitives.traits import FLAT, LOGARITHMIC, POLE, ROOT, ROUGH, SQUARE, STEEP, STEEPER

# Backward graphs are made of these. What comes back through them is a tangent, whose zeros are all hard.
_OF_RULES = e.scale, e.fade, alarmed, sparing_matmul
# A slope of 0 in these is a choice, or a factor that the operand has no say in.
_CHOICES = e.where, e.maximum, e.minimum, e.fmax, e.fmin
# Their slopes reach 0 only at infinity, and no faster than those of these operands grow.
_SATURATING = dict.fromkeys((*EXPONENTIALS, e.logaddexp, e.logaddexp2), LOGARITHMIC) | {
    e.reciprocal: LOGARITHMIC | POLE
}
_ALGEBRAIC = e.divide, e.power, e.arctan, e.arctan2


class Split(NamedTuple):
    """A cotangent whose zeros have any sign, and where they are hard."""

    value: Var
    is_hard: Var


def _with_signs(value: Var, is_hard: Var) -> Var:
    return valued(e.where(is_hard, -0.0, value + 0), value)


def hardened(g: Var) -> Var:
    """A cotangent from outside, such as a row of the identity. Its zeros do not count."""
    return _with_signs(g, e.equal(g, 0))


def _any(mask: Var, like: Var, shape: Shape) -> Var:
    """Whether `mask`, spread over the shape of `like`, holds anywhere in each part that a sum to `shape` takes in."""
    return summed_to(views.broadcasted(e.cast(mask, np.dtype(np.float32)), like.shape), shape) > 0


class Zeros:
    """Keeps the signs of zeros right in one backward graph."""

    def __init__(self, traits: Traits) -> None:
        self._traits = traits
        # Along a chain of rules the two halves stay apart, so that nothing needs the signed value between them.
        self._splits: dict[Var, Split] = {}

    def is_rough(self, var: Var) -> bool:
        return bool(self._traits.get(var, 0) & ROUGH)

    def _signed(self, value: Var, is_hard: Var) -> Var:
        signed = _with_signs(value, is_hard)
        self._splits[signed] = Split(value, is_hard)
        return signed

    def hardened(self, part: Var, of: Var) -> Var:
        return self._signed(part, e.equal(part, 0)) if self.is_rough(of) else part

    def unsigned(self, g: Var) -> Var:
        return self._splits[g].value if g in self._splits else g

    def _is_hard(self, g: Var) -> Var:
        if g in self._splits:
            return self._splits[g].is_hard
        if (spread := g.made_by(views.broadcast)) is not None:
            return self._is_hard(spread.operands[0])
        return e.equal(g, 0) & e.signbit(e.cast(g, e.real_dtype(g.dtype)))

    def split(self, g: Var, of: Var) -> Split:
        return Split(self.unsigned(g), self._is_hard(g) if self.is_rough(of) else e.equal(g, 0))

    def nothing(self, of: Var) -> Var:
        return views.full(of.shape, -0.0 if self.is_rough(of) else 0, of.dtype)

    def added(self, first: Var, second: Var) -> Var:
        if first not in self._splits or second not in self._splits:
            return first + second
        one, other = self._splits[first], self._splits[second]
        return self._signed(one.value + other.value, one.is_hard & other.is_hard)

    def summed(self, part: Var, of: Var) -> Var:
        """`part`, summed down to the shape of a variable."""
        if not self.is_rough(of) or part.shape == of.shape:
            return summed_to(part, of.shape)
        return self._signed(summed_to(self.unsigned(part), of.shape), ~_any(~self._is_hard(part), part, of.shape))

    def moved(self, node: Node, position: int, part: Var) -> Var:
        """The part that a rule has made by moving and adding the elements of a signed cotangent."""
        if not self.is_rough(node.operands[position]):
            return part + 0 if self.is_rough(node.result) else part  # the user is not shown a -0
        cleared = part.made_by(node.primitive)
        if position or cleared is None or node.primitive.kind is not Kind.SCATTER or node.primitive.combine:
            return part
        g, zeros, *places = cleared.operands
        return node.primitive(g, views.full(zeros.shape, -0.0, zeros.dtype), *places, **node.params)

    def scaled(self, node: Node, position: int, g: Var, part: Var, slope: Callable[[], Var]) -> Var:
        """The part that an elementwise rule has made of the unsigned `g`."""
        x, value = node.operands[position], self.unsigned(g)
        is_singular = declared(node, position, self._traits) & ROUGH
        if node.primitive in _OF_RULES:
            return self.hardened(part, x)
        if not is_singular and not self.is_rough(x):
            return part + 0 if part is g and self.is_rough(node.result) else part
        is_hard = self.split(g, node.result).is_hard
        if part is value:
            return self._signed(part, is_hard)
        factor = slope()
        if is_singular:
            part = self._at_infinite_slope(node, position, Split(value, is_hard), part, factor)
        if not self.is_rough(x):
            return part
        is_firm = is_zero = e.equal(factor, 0)
        for is_soft, on in self._soft_slopes(node, position):
            part = alarmed(part, value, is_zero & is_soft, on=on)
            is_firm = is_firm & ~is_soft
        return self._signed(part, is_hard | is_firm)

    def past_root(self, node: Node, position: int, g: Var, part: Var) -> Var:
        """The part that the rule of a root's square has made of the unsigned `g`."""
        x = node.operands[position]
        if not self.is_rough(x):
            return part
        if node.primitive is not e.sqrt:
            part = alarmed(part, self.unsigned(g), e.equal(x, 0), on="nonfinite")
        return self._signed(part, self._is_hard(g))

    def _at_infinite_slope(self, node: Node, position: int, g: Split, part: Var, slope: Var) -> Var:
        x, kind = node.operands[position], declared(node, position, self._traits)
        if node.primitive in (e.hypot, e.absolute):
            # The slope of a length is bounded, but at 0 its curvature is not.
            curvature = e.where(e.equal(node.result, 0) & ~g.is_hard, literal(np.nan, x.dtype), 0)
            return valued(part, part + e.scale(curvature, x))
        is_infinite = e.isinf(slope) & e.equal(x, 0) if kind & POLE else e.isinf(slope)
        # A slope that was rounded to 0 further back absorbs NaN but not infinity. See `fade`.
        is_absorbed = kind & (ROOT | STEEP) and self._traits[x] & FLAT
        is_unknown = is_infinite & ~g.is_hard if is_absorbed else is_infinite & ~g.is_hard & e.equal(g.value, 0)
        part = valued(e.where(is_unknown, np.nan, part), part)
        if not kind & (POLE | LOGARITHMIC):
            return part
        # Later alarms must tell the tangent at a pole from an infinite one that a constant, such as log(0), has made.
        is_pole = is_infinite & (e.real(node.operands[1]) < 0) if node.primitive is e.power else is_infinite
        return alarmed(part, g.value, is_pole, on="nonzero")

    def _soft_slopes(self, node: Node, position: int) -> list[tuple[Var, str]]:
        """Where a slope of 0 may be outrun by the operand's, each with the tangents that show that it is."""
        primitive, x = node.primitive, node.operands[position]
        traits = self._traits[x]
        if primitive in _SATURATING:
            return [(literal(True, np.dtype(bool)), "nan")] if traits & _SATURATING[primitive] else []
        if primitive is e.multiply:
            return [(e.equal(x, 0), "nonfinite")] if self._are_all_steep(node.operands) else []
        soft = [(e.isinf(x), "nan")] if primitive in _ALGEBRAIC and traits & (POLE | LOGARITHMIC) else []
        if primitive in _CHOICES or primitive is e.divide or not traits & (ROOT | STEEP):
            return soft
        if primitive is e.power and not position and not traits & STEEPER:
            exponent = e.real(node.operands[1])
            return [*soft, (e.equal(x, 0) & (exponent > 0) & (exponent <= 2), "nonfinite")]
        return [*soft, (e.isfinite(x) & e.not_equal(x, 0) if traits & SQUARE else e.isfinite(x), "nonfinite")]

    def _are_all_steep(self, operands: Sequence[Var]) -> bool:
        """Whether each may have an infinite slope where it is 0."""
        traits = [self._traits.get(x, 0) for x in operands]
        if any(own & SQUARE for own in traits) and not any(own & STEEPER for own in traits):
            return False
        return all(own & (ROOT | STEEP) for own in traits)

    def mixed(self, node: Node, position: int, gs: Sequence[Var | None], part: Var) -> Var:
        """The part that a rule has made from many elements at once. Its zeros are soft if any that went in are."""
        x = node.operands[position]
        if not self.is_rough(x) or node.primitive in _OF_RULES:
            return self.hardened(part, x)
        is_hard = e.equal(part, 0)
        for g, result in zip(gs, node.results):
            if g is None:
                continue
            value, is_left_out = self.split(g, result)
            reach = _reach(node, position, part)
            is_hard = is_hard & ~_any(e.equal(value, 0) & ~is_left_out, value, reach)
            if node.primitive.kind is Kind.CONTRACTION and self._are_all_steep(node.operands):
                is_zero = e.equal(x if x.shape == part.shape else views.broadcasted(x, part.shape), 0)
                is_hard = is_hard & ~(is_zero & _any(~is_left_out, value, reach))
                part = alarmed(part, summed_to(value, reach), is_zero, on="nonfinite")
        return self._signed(part, is_hard)


def _reach(node: Node, position: int, part: Var) -> Shape:
    """The shape that a cotangent sums to, if each element is to hold all that can reach an element of `part`."""
    if node.primitive.kind is Kind.CONTRACTION:
        *batch, rows, columns = part.shape
        return (*batch, 1, columns) if position else (*batch, rows, 1)
    return node.result.shape if node.primitive.kind is Kind.REDUCTION else ()


def is_signed_as_it_moves(node: Node) -> bool:
    """Whether a node's rule only moves and adds the elements of its cotangent."""
    return node.primitive.kind in (Kind.VIEW, Kind.JOIN, Kind.GATHER, Kind.SCATTER) or node.primitive is reduce_sum
