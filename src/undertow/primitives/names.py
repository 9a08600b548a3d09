"""Primitives as users name them."""

import difflib
import pkgutil
from importlib import import_module

from undertow.ir import PRIMITIVES, Primitive


def primitive_named(name: str) -> Primitive:
    """Raises `ValueError`, with the nearest names, if there is none."""
    if name not in PRIMITIVES:  # some families are imported on first use
        for family in pkgutil.iter_modules(import_module(__package__).__path__):
            import_module(f"{__package__}.{family.name}")
    if name not in PRIMITIVES:
        near = ", ".join(map(repr, difflib.get_close_matches(name, PRIMITIVES, cutoff=0.45)))
        hint = f"The nearest are {near}. " if near else ""
        raise ValueError(
            f"No primitive is named {name!r}. {hint}undertow.inspect.gradient_rule shows those that a function uses."
        )
    return PRIMITIVES[name]
