"""Hot loops, translated from their syntax trees into regions.

Translation runs a loop's source on abstract values, with the types of the real ones at hand. It knows a list of
constructs and functions. At anything else it raises `NotTaken`, and the loop goes on being recorded, so no side effect
can be lost. Wherever Python would raise, the region has a check; when that fails, Python runs the loop after all.

Reading order: `heads`, `turns` and `sites` decide when, and `translating` is the whole. `values` and `context` are the
state. `translator`, `expressions` and `calls` are the walk, and `control` joins values after a branch or a turn.
`scalars`, `arrays`, `indexing`, `sequences`, `grids`, `lists`, `columns`, `tables` and `objects` know what the values
do, and `functions`, `formulas`, `scipy_formulas`, `interpolators` and `draws` what can be called. `inputs` and `guards`
are what a region takes, and `outputs` what it gives.
"""
