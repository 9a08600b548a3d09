"""Ways to see what Undertow does with a program. docs/debugging.md is the manual.

`explaining` puts a `collecting.Collector` in the engine's way. It fills in the `records` of a `report`, which
`findings` sums up and which `text` and `viewer` show.
"""

from undertow.inspect.explaining import explain, gradient_rule

__all__ = ["explain", "gradient_rule"]
