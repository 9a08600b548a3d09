"""The adapter for pandas.

A Series or a DataFrame that holds differentiated values is pandas' own object, whose columns are of an extension type,
`Column`. So pandas' code runs as it was written, and does the aligning, selecting and grouping by its own rules. Where
it asks a `Column` for plain numbers, the call is refused.

Reading order: `column` is the type, and `statistics` its reductions. `blocks` puts columns into pandas' objects and
takes them out, and `border` converts arguments and results. `calls` is the entry. It leaves to `operators`, `stores`,
`functions`, `methods`, `loops` and `windows` the calls that need more than that.
"""

from undertow.frontend.pandas.blocks import buffers
from undertow.frontend.pandas.border import array, stopped
from undertow.frontend.pandas.calls import call

__all__ = ["array", "buffers", "call", "stopped"]
