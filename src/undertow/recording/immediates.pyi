from collections.abc import Sequence

from undertow.ir import Node, Var
from undertow.runtime.values import Signature

class Immediate:
    stores: bool

def immediate(
    operands: list[Var], signatures: Sequence[Signature | None], nodes: Sequence[Node], result: Var, device: str
) -> Immediate | None: ...
