"""The compiled functions of `scipy.sparse.csgraph`. They have no rule, but many give only integers."""

from __future__ import annotations

from functools import wraps
from typing import Any

from scipy.sparse import issparse

from undertow.frontend import compiled, contents
from undertow.frontend.sparse import matrices


def call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """As for any compiled code, which is given the entries of each matrix so that its floating results refuse."""
    given = arguments, keywords
    followed = [leaf for leaf in contents.leaves(given) if issparse(leaf) and matrices.is_followed(leaf)]
    plain = contents.mapped(lambda leaf: matrices.stopped(leaf) if issparse(leaf) else leaf, given)

    @wraps(function)
    def without_entries(entries: Any, /, *positional: Any, **named: Any) -> Any:
        return function(*positional, **named)

    entries = [matrices.contents_of(matrix).entries.values for matrix in followed]
    return compiled.call(without_entries, (entries, *plain[0]), plain[1])
