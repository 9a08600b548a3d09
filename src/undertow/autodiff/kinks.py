"""Derivatives at a kink of `abs`, `maximum` and their kin.

A slope there is `mean + side * half`, where `side` is +1 just above the kink and -1 just below. The derivative is the
average over both sides, so a function that is smooth as a whole gets its own. Taking the mean slope of each kink is not
enough, because the average of `side * side` is 1. So a kinked variable has a second, *odd* cotangent: the factor of
`side`. It arises in two ways, and otherwise is never computed.

- In a second derivative, where a tangent has crossed the kink that the cotangent is about to cross.
- Where the function names a side itself, with a comparison at its tie or with `sign` at 0.

`side` counts as +1 where the distance from a kink, which is 0, moves in the direction of its sign bit. So the kinks of
`z`, `-z` and `y * z` agree.
"""

from collections.abc import Collection, Iterable, Sequence

from undertow.autodiff.inheriting import Traits, declared
from undertow.ir import Graph, Kind, Node, Var, located
from undertow.ir.rewrite import copy_node, rewrite
from undertow.primitives import elementwise as e
from undertow.primitives.markers import averaged, valued
from undertow.primitives.sources import literal
from undertow.primitives.traits import KINKED, ROOT

# Whether the result at a tie is that for a first operand just above the second.
_TIES_GO_UP = {e.greater_equal: True, e.less: True, e.greater: False, e.less_equal: False}
_LARGER = e.maximum, e.fmax


def _direction(x: Var, size: float = 1) -> Var:
    """Which way `side` moves an `x` that is 0."""
    return e.where(e.signbit(x), literal(-size, x.dtype), size)


class Kinks:
    """What the kinks of one forward graph add to its rules."""

    def __init__(self, nodes: Iterable[Node], traits: Traits) -> None:
        self._traits = traits
        self._sides: dict[Var, Var] = {}  # the side that a value was computed for, or 0
        self._jumps: dict[Var, Var] = {}  # the factor of `side` in a value
        for node in nodes if any(own & KINKED for own in traits.values()) else ():
            if node.primitive.kind is Kind.ELEMENTWISE:
                with located(node.source):
                    self._note_side(node)
                    self._note_jump(node)

    def is_kinked(self, var: Var) -> bool:
        return bool(self._traits.get(var, 0) & KINKED)

    def _at_tie(self, x: Var, y: Var, size: float) -> Var:
        """`size` where `x` equals `y` and passes it upwards with `side`, `-size` if downwards, and 0 elsewhere."""
        return e.where(e.equal(x, y), _direction(x - y, size) if x in self._traits else _direction(y - x, -size), 0)

    def _side_of(self, operands: Iterable[Var]) -> Var | None:
        found = None
        for side in (self._sides[x] for x in operands if x in self._sides):
            found = side if found is None else e.where(e.equal(found, 0), e.cast(side, found.dtype), found)
        return found

    def _note_side(self, node: Node) -> None:
        if node.primitive in _TIES_GO_UP:
            own = [self._traits[x] for x in node.operands if x in self._traits and x.dtype.kind != "c"]
            # A length, or another kink, turns back at its tie instead of crossing it.
            if own and not any(traits & (KINKED | ROOT) for traits in own):
                x, y = node.operands
                self._sides[node.result] = self._at_tie(x, y, 1 if _TIES_GO_UP[node.primitive] else -1)
        elif node.primitive is not valued and (side := self._side_of(node.operands)) is not None:
            self._sides[node.result] = side

    def _note_jump(self, node: Node) -> None:
        x, jumps = node.operands[0], self._jumps
        if node.primitive is e.sign and x in self._traits and x.dtype.kind != "c":
            jumps[node.result] = e.where(e.equal(x, 0), _direction(x), 0)
        elif node.primitive is e.negative and x in jumps:
            jumps[node.result] = -jumps[x]
        elif node.primitive is e.multiply and (x in jumps) != (node.operands[1] in jumps):
            signs, factor = node.operands if x in jumps else reversed(node.operands)
            jumps[node.result] = e.scale(jumps[signs], factor)

    def without_sides_in_rules(self, backward: Graph, forward: Collection[Node]) -> Graph:
        """A backward graph in which, should it be differentiated, only the forward nodes that it repeats name sides."""
        if not any(map(self.is_kinked, self._traits)):
            return backward

        def copy(node: Node, operands: list[Var]) -> Sequence[Var]:
            if node in forward:
                return copy_node(node, operands).results
            with located(node.source):
                operands = [
                    valued(new, new) if old in self._sides else new for old, new in zip(node.operands, operands)
                ]
                results = copy_node(node, operands).results
                return [valued(var, var) for var in results] if node.primitive in _TIES_GO_UP else results

        return rewrite(backward, copy)

    def half(self, node: Node, position: int) -> Var | None:
        """The factor of `side` in the slope of a kink. None for any other node."""
        if not declared(node, position, self._traits) & KINKED:
            return None
        x = node.operands[0]
        if len(node.operands) == 1:
            return e.where(e.equal(x, 0), _direction(x), 0)
        return self._at_tie(x, node.operands[1], 0.5 if (node.primitive in _LARGER) != position else -0.5)

    def stopped_at_bound(self, node: Node, position: int, g: Var) -> Var:
        """`g` for an operand that is held to a constant bound, as in `arccos(clip(x, -1, 1))`.

        Where the far side has no finite slope, the kink takes the slope of the side that is held.
        """
        is_bounded = declared(node, position, self._traits) & KINKED and any(
            x not in self._traits for x in node.operands
        )
        return e.where(e.equal(*node.operands) & ~e.isfinite(g), 0, g) if is_bounded else g

    def odd_part(self, node: Node, position: int, g: Var, part: Var | None, passed: Var | None) -> Var | None:
        """The odd cotangent for an operand, from its even `part` and what the rule has made of the result's odd one."""
        x = node.operands[position]
        if not self.is_kinked(x) or node.primitive.kind is not Kind.ELEMENTWISE:
            return passed
        if node.primitive is averaged and position:
            return g
        others = [other for index, other in enumerate(node.operands) if index != position]
        if (jump := self._jump_in_slope(node, position)) is not None:
            passed = e.scale(g, jump) if passed is None else passed + e.scale(g, jump)
        if part is None or (side := self._side_of(others)) is None:
            return passed
        return e.where(e.equal(side, 0), 0 if passed is None else passed, part * e.cast(side, part.dtype))

    def _jump_in_slope(self, node: Node, position: int) -> Var | None:
        if node.primitive is e.multiply:
            return self._jumps.get(node.operands[1 - position])
        if node.primitive is not e.copysign or position or node.operands[1] not in self._traits:
            return None
        size, signs = node.operands
        return e.where(e.equal(size, 0) & e.equal(signs, 0), _direction(size) * _direction(signs), 0)
