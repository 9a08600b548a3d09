"""What a gradient means when several ranks take it together.

The tapes treat each rank's copy of a value as a variable of its own. But the program means one value by a result that
all ranks return, and one parameter by an argument that all hold. So the first rank alone seeds such a result, and the
gradients of such an argument's copies are added up. That gives every rank what one rank would get by itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from undertow.frontend.mpi import fingerprints, ledgers, messages
from undertow.frontend.mpi.channels import SERIALS, Channel
from undertow.frontend.mpi.fingerprints import Fingerprint
from undertow.primitives.elementwise import multiply
from undertow.recording import levels, refusals, tape
from undertow.recording.levels import Level
from undertow.recording.recorder import read, record2
from undertow.runtime.values import Signature, Value

Cotangents = Sequence[Value | None]
Nest = Sequence[tuple[str, Value]]  # the leaves, each with its path
Totals = list[Value | None]
# From cotangents, and whether this is the last use of the tape.
Walk = Callable[[Cotangents, bool], Totals]

_PER_RANK = "If each rank has a part of its own, differentiate ut.per_rank(function)"
_MANY_RESULTS = (
    "{}: the ranks have exchanged differentiated values, so expected one result from them all, and got {}. Return "
    "their allreduce or allgather, or return a constant on all ranks but one. If the messages are only for logging, "
    "send ut.stop_gradient(x)."
)


class Leaf(NamedTuple):
    """One rank's argument or result. `is_own` says that it is known not to be a copy of another rank's."""

    path: str
    position: int
    fingerprint: Fingerprint
    is_tracked: bool
    is_own: bool


class Ends(NamedTuple):
    """What one rank tells the others about its call. See `Ledger` for the last three."""

    serial: int
    arguments: list[Leaf]
    results: list[Leaf]
    is_coupled: bool
    moves_arrays: bool
    ends_in_agreement: bool


def ends_of(level: Level, arguments: Nest, results: Nest) -> Ends:
    ledger, marked = ledgers.of(level), level.per_rank
    return Ends(
        next(SERIALS),
        [
            Leaf(path, position, fingerprints.of(value), True, level.sources[position] in marked)
            for position, (path, value) in enumerate(arguments)
        ],
        [
            Leaf(path, position, fingerprints.of(value), level.tracks(value), tape.origin(value) in marked)
            for position, (path, value) in enumerate(results)
        ],
        ledger.is_coupled,
        ledger.moves_arrays,
        ledger.ends_in_agreement,
    )


def _aligned(everyones: Sequence[Sequence[Leaf]]) -> list[dict[int, Leaf]]:
    """For each path, the differentiated leaves by rank. Nests may differ, as where only the root passes an array."""
    found: dict[str, dict[int, Leaf]] = {}
    for rank, leaves in enumerate(everyones):
        for leaf in leaves:
            if leaf.is_tracked:
                found.setdefault(leaf.path, {})[rank] = leaf
    return list(found.values())


def _are_near(found: Sequence[Fingerprint | None]) -> bool:
    first = found[0]
    return all(each is first or (first and each and first.is_near(each)) for each in found)


class Team:
    """The ranks of one taped call. Every decision here is made from what all of them know, so all make the same."""

    def __init__(self, channel: Channel, everyones: list[Ends]) -> None:
        self._channel, self._name = channel, f"the backward pass of call {everyones[0].serial}"
        self._moves_arrays = any(ends.moves_arrays for ends in everyones)
        self._ends_in_agreement = all(ends.ends_in_agreement for ends in everyones)
        arguments, results = [ends.arguments for ends in everyones], [ends.results for ends in everyones]
        self._arguments, self._results = _aligned(arguments), _aligned(results)
        self._shapes = [[leaf.fingerprint.shape for leaf in leaves] for leaves in results]

    def _is_one_result(self, leaves: dict[int, Leaf]) -> bool:
        is_own = len(leaves) > 1 and any(leaf.is_own for leaf in leaves.values())
        return not is_own and _are_near([leaf.fingerprint for leaf in leaves.values()])

    def check_one_result(self, name: str) -> None:
        """For a transform that chooses the cotangents itself."""
        if not all(map(self._is_one_result, self._results)):
            raise refusals.noted(_MANY_RESULTS.format(name, "different ones"))

    def check_same_shapes(self, name: str) -> None:
        """For a transform that walks back once for each element of the result."""
        if any(shapes != self._shapes[0] for shapes in self._shapes):
            raise refusals.noted(
                f"{name}: the ranks have exchanged differentiated values, so expected results of the same shapes from "
                "them all, and got different ones. Return their allgather, or use ut.jvp."
            )

    def totals(self, walk: Walk, cotangents: Cotangents, sources: Sequence[Signature], last_use: bool) -> Totals:
        """The gradient of each argument, where `walk` gives that of this rank's copy."""
        self._begin()
        return self._joined(walk(self._counted(cotangents), last_use), sources)

    def gradients(self, name: str, walk: Walk, one: Value | None, sources: Sequence[Signature]) -> Totals:
        """As `totals` for a loss, which is the last use of the tape. `one` is None if this rank has returned None.

        Losses of the ranks' own may be equal by symmetry. So unless the last call has made them agree, a further walk
        gives the gradient of the first rank's loss minus a weighted mean of the others', which has to be 0.
        """
        self.check_one_result(name)
        holders = list(self._results[0]) if self._results else []
        if self._ends_in_agreement or len(holders) < 2:
            return self.totals(walk, [one] if one else [], sources, last_use=True)
        self._begin()
        weights = np.sqrt(np.arange(len(holders)))
        weight = dict(zip(holders, [-1, *weights[1:] / weights.sum()])).get(self._channel.rank)
        seed = record2(multiply, one, float(weight)) if one and weight else None
        differences = self._joined(walk([seed], False), sources, is_checked=False)
        parts = walk([one if self._channel.rank == holders[0] else None], True)
        gaps, sizes = ([fingerprints.of(x) for x in values if x] for values in (differences, parts))
        own = max([0, *(x.norm / x.epsilon**0.5 for x in gaps)]), max([0, *(x.norm for x in sizes)])
        gap, size = np.max(self._channel.comm.allgather(own), axis=0)
        if gap > size:
            raise refusals.noted(_MANY_RESULTS.format(name, "equal values with different gradients"))
        return self._joined(parts, sources)

    def _begin(self) -> None:
        ledgers.check_unbatched("the backward pass")
        self._channel.agree(self._name)

    def _joined(self, totals: Totals, sources: Sequence[Signature], is_checked: bool = True) -> Totals:
        ledgers.enrol(self._channel, "allreduce")
        for leaves in self._arguments:
            own = leaves.get(self._channel.rank)
            total = totals[own.position] if own else None
            if own and self._is_one_argument(leaves):
                if is_checked:
                    self._check_not_slices(leaves[0].fingerprint, total)
                totals[own.position] = messages.summed(self._channel, total or messages.zeros(sources[own.position]))
            elif is_checked:
                self._check_distinct(leaves, total)
                for level in levels.active():
                    level.per_rank |= {tape.origin(total)} if total else set()
        return totals

    def _counted(self, cotangents: Cotangents) -> Cotangents:
        everyones = self._channel.comm.allgather([g and fingerprints.of(g) for g in cotangents])
        counted = list(cotangents)
        for leaves in self._results:
            if len(leaves) > 1 and self._is_one_result(leaves):
                if not _are_near([everyones[rank][leaf.position] for rank, leaf in leaves.items()]):
                    raise refusals.noted(
                        "The ranks have returned the same result, which counts once, so expected the same cotangent "
                        "for it from them all, and got different ones. If each has a part of its own, differentiate "
                        "the allreduce of their products instead."
                    )
                if self._channel.rank in list(leaves)[1:]:
                    counted[leaves[self._channel.rank].position] = None
        return counted

    def _is_one_argument(self, leaves: dict[int, Leaf]) -> bool:
        if len(leaves) < self._channel.size or any(leaf.is_own for leaf in leaves.values()):
            return False
        return all(leaves[0].fingerprint.is_same(leaf.fingerprint) for leaf in leaves.values())

    def _check_distinct(self, leaves: dict[int, Leaf], total: Value | None) -> None:
        """Refuse an argument that some of the ranks that use it may or may not share."""
        if any(leaf.is_own for leaf in leaves.values()):
            return
        pairs = [(i, j) for i, j in combinations(leaves, 2) if leaves[i].fingerprint.is_near(leaves[j].fingerprint)]
        is_used = self._channel.comm.allgather(total is not None and bool(read(total).any())) if pairs else []
        for i, j in pairs:
            if is_used[i] and is_used[j]:
                first, second = self._channel.members[i], self._channel.members[j]
                raise refusals.noted(
                    f"Expected an argument of shape {leaves[i].fingerprint.shape} to be the same on every rank, or "
                    f"different on each. It is not the same on all, but ranks {first} and {second} hold nearly equal "
                    f"ones. {_PER_RANK}. If it is one parameter, broadcast it first."
                )

    def _check_not_slices(self, fingerprint: Fingerprint, total: Value | None) -> None:
        """The slices of a uniform field are equal too. Ranks that share a field would each use a part of it."""
        is_long = math.prod(fingerprint.shape) > 1
        if not (self._moves_arrays and self._channel.size > 1 and fingerprint.is_uniform and is_long):
            return
        users = np.zeros(fingerprint.shape, np.int32) if total is None else (read(total) != 0).astype(np.int32)
        self._channel.comm.Allreduce(MPI.IN_PLACE, users)
        if 2 * np.count_nonzero(users == self._channel.size) > np.count_nonzero(users):
            raise refusals.noted(
                f"An argument of shape {fingerprint.shape} holds one number throughout, on every rank, so it may be "
                f"one parameter or the slices of a field. {_PER_RANK}. If it is one parameter, begin the function with "
                "x = comm.bcast(x)."
            )
