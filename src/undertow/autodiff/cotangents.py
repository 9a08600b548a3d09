"""The cotangents of a graph's variables, while they are added up."""

from enum import IntEnum

from undertow.autodiff.zeros import Zeros
from undertow.ir import Var
from undertow.primitives.elementwise import cast
from undertow.primitives.rules import Sparse
from undertow.primitives.traits import KINKED, ROOT


class Channel(IntEnum):
    """Which of a variable's cotangents is meant."""

    PLAIN = 0
    SQUARED = 1  # that of its square, which is smooth where a root is not
    ODD = 2  # see `kinks`


def channels(traits: int) -> list[Channel]:
    """Those that a variable with these traits has."""
    return [Channel.PLAIN] + [Channel.SQUARED] * bool(traits & ROOT) + [Channel.ODD] * bool(traits & KINKED)


class Cotangents:
    """The contributions to each cotangent. One with none is a zero that is never built."""

    def __init__(self, zeros: Zeros) -> None:
        self._zeros = zeros
        self._dense: dict[tuple[Var, Channel], Var] = {}
        self._sparse: dict[tuple[Var, Channel], list[Sparse]] = {}
        self.reached: set[Var] = set()

    def has(self, var: Var, channel: Channel) -> bool:
        return (var, channel) in self._dense or (var, channel) in self._sparse

    def add(self, var: Var, channel: Channel, part: Var | Sparse) -> None:
        key = var, channel
        self.reached.add(var)
        if isinstance(part, Sparse):
            self._sparse.setdefault(key, []).append(part)
            return
        if part.dtype.kind == "c" and var.dtype.kind != "c":
            part = cast(part, var.dtype)
        part = cast(self._zeros.summed(part, var), var.dtype)
        self._dense[key] = self._zeros.added(self._dense[key], part) if key in self._dense else part

    def total(self, var: Var, channel: Channel, carried: Var | None = None) -> Var | None:
        if not self.has(var, channel):
            return carried
        # Sparse parts go last, so that they are added in place to a total that exists anyway.
        total = self._dense.get((var, channel))
        if carried is not None:
            total = carried if total is None else carried + total
        if total is None:
            total = self._zeros.nothing(var)
        for part in self._sparse.get((var, channel), ()):
            total = part.add_to(total)
        return total
