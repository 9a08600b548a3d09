"""Where a transform meets MPI. The work is in `frontend/mpi`, which only a program that uses mpi4py imports."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

import optree

from undertow import frontend
from undertow.aborting import abort_on_uncaught_exception
from undertow.arrays.array import Array
from undertow.recording import levels, tape
from undertow.recording.levels import Level
from undertow.runtime.values import Value
from undertow.transforms import trees

if TYPE_CHECKING:
    from undertow.frontend.mpi.teams import Team

Flattened = tuple[optree.PyTreeSpec, list[Value]]


def run(level: Level, *call: Any) -> None:
    """As `level.run`. An error must not leave other ranks waiting for this one."""
    if "mpi4py.MPI" in sys.modules:
        abort_on_uncaught_exception()
    try:
        level.run(*call)
    except BaseException as error:
        if level.ledger is not None:
            frontend.adapters.LOADERS["mpi"]().fail(level, error)
        raise


def team(level: Level, leaves: list[Any], arguments: Flattened, results: Flattened) -> Team | None:
    """The ranks that take a gradient with this one. `leaves` are the arguments as the caller gave them."""
    for leaf, source in zip(leaves, level.sources):
        if source in level.per_rank and isinstance(leaf, Array):
            _mark(leaf)
    nests = [list(zip(map(str, structure.paths()), values)) for structure, values in (arguments, results)]
    return frontend.adapters.LOADERS["mpi"]().meet(level, *nests)


def pull_back(
    level: Level, last_use: bool, seeds: Sequence[tuple[tape.Origin, Value]], sources: Sequence[tape.Origin]
) -> list[Value | None]:
    """Walk a level's tape back, and answer every message on it."""
    if level.ledger is None:
        return tape.pull_back(level.entries(last_use), seeds, sources)
    return level.ledger.walk(lambda given: tape.pull_back(level.entries(last_use), given, sources), seeds)


def _mark(leaf: Array) -> bool:
    """Returns whether the leaf is an argument of a transform."""
    value = leaf._base._value
    owners = [level for level in levels.active() if tape.origin(value) in level.sources]
    for level in owners:
        level.per_rank |= {tape.origin(value)}
    return bool(owners)


def per_rank(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """`function`, for a program on several MPI ranks in which each passes its own part of some arguments.

    An argument that is equal on all ranks is otherwise taken for one parameter, whose gradient is the sum of theirs.
    Give the result straight to a transform.

    >>> ut.grad(per_rank(np.sum))(np.ones(2))
    array([1., 1.])
    """
    positions = list(argnums) if isinstance(argnums, Sequence) else [argnums]

    @wraps(function)
    def marked(*arguments: Any, **keywords: Any) -> Any:
        for leaf in trees.flatten([arguments[position] for position in positions])[0]:
            if isinstance(leaf, Array) and levels.innermost([leaf._value]) and not _mark(leaf):
                raise TypeError(
                    "per_rank: expected the arguments of a transform, got values computed from them. Put per_rank "
                    "around the function that the transform is given."
                )
        return frontend.inside(function)(*arguments, **keywords)

    return marked
