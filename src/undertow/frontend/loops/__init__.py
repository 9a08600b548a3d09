"""Hot loops, translated from their syntax trees into regions.

Translation runs a loop's source on abstract values, with the types of the real ones at hand. It knows a list of
constructs and functions. At anything else it raises `NotTaken`, and the loop goes on being recorded, so no side effect
can be lost. Wherever Python would raise, the region has a check; when that fails, Python runs the loop after all.

Reading order: `sites` decides when, and `translating` is the whole. `values` and `context` are the state, and
`translator` is the walk. `scalars`, `arrays`, `sequences` and `functions` know what the values do, and `control` joins
them after a branch or a turn. `inputs` is what a region takes from the program, and `outputs` what it gives back.
"""
