"""Regions: whole loops as structured programs on scalars, their derivatives, and their machine code.

A region is a function from a heap to a heap. All that a loop reads is copied into the heap first, and all that it has
changed is copied out afterwards, so a run that fails a check has done nothing. A large array lies apart from the heap,
and is copied only if the loop stores into it.

Reading order: `statements`, `building` and `complexes`; `analysis`; `reverse` and `tangent`; `emitting`; `running` and
`taping`. `frontend.loops` makes regions from the user's source.
"""
