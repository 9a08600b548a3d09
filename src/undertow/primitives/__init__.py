"""The primitives, a file for each family. Importing a family enters its members in `ir.PRIMITIVES`."""

from undertow.primitives import contraction, elementwise, indexing, ordering, reductions, scans, sources, views

__all__ = ["contraction", "elementwise", "indexing", "ordering", "reductions", "scans", "sources", "views"]
