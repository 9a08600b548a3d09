"""A transform gives its function copies of the models among the arguments. What it does to those must last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import optree

from undertow import frontend
from undertow.errors import BatchingError
from undertow.frontend import escapes
from undertow.models.changes import Changes
from undertow.models.members import NAMESPACE, Model
from undertow.recording.recorder import THREAD
from undertow.runtime.values import Value
from undertow.transforms.kept import KeptResults

Arguments: TypeAlias = tuple[Any, Any]  # by position and by name


def _is_model(thing: Any) -> bool:
    return isinstance(thing, Model)


def _models(tree: Any) -> tuple[Model, ...]:
    return tuple(filter(_is_model, optree.tree_leaves(tree, _is_model, namespace=NAMESPACE)))


def on_copies(
    function: Callable[..., Any], originals: Arguments, copies: Arguments, leaves: Sequence[Value] = ()
) -> Any:
    """Call a function on `copies`, and leave the models among `originals` as the call has left their copies.

    `leaves` has the values that are being differentiated, if any are.
    """
    changes = Changes(_models(originals), _models(copies))
    kept = KeptResults(changes, leaves)
    try:
        result = frontend.inside(function)(*copies[0], **copies[1])
    except Exception as error:
        # What a call keeps when memory has run out may never be computable.
        if not isinstance(error, MemoryError) and not _changes_shared_parameter(changes):
            _carry_back(changes)
        raise
    if _changes_shared_parameter(changes):
        raise BatchingError(
            "vmap: the function changes a parameter of a module, and there is one module for all the examples. Return "
            "the new value, and assign it outside."
        )
    _carry_back(changes)
    kept.review()
    return result


def _changes_shared_parameter(changes: Changes) -> bool:
    return THREAD.recorder.batching and bool(changes.written() or changes.replaces_array())


def _carry_back(changes: Changes) -> None:
    for original, copy in changes.written():
        frontend.store(copy, original, ...)
    changes.rebind(escapes.note)
