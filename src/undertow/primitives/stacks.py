"""Which library primitives take a stack of problems at once. `vmap` calls any other once for each example."""

from undertow.ir import Primitive

STACKING: set[Primitive] = set()
COLUMNWISE: set[Primitive] = set()


def stacking(primitive: Primitive) -> Primitive:
    """Declare that, given one more leading axis on every operand, `primitive` works on each item of that axis alone.

    `vmap` then adds that axis to the parameter `shape` and moves the parameters `axis` and `axes` up by one. It does
    so only where all operands have one rank.
    """
    STACKING.add(primitive)
    return primitive


def columnwise(primitive: Primitive) -> Primitive:
    """Declare that each column of the result comes from the same column of the second operand alone.

    Where the examples differ only in that operand, `vmap` makes them further columns, so a matrix is factorised once.
    """
    COLUMNWISE.add(primitive)
    return primitive
