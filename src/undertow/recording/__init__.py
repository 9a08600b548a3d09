"""Recording: from an operation to runs in the queue and entries on the tapes.

What happens on every operation is in the `.pyx` files, and what happens only on a miss is in Python.

Reading order: `recorder`, with `steps` and `immediates`; `trie` and `recipes`, which serve its misses; then `levels`,
`entries`, `tape` and `rules` for the way back.
"""
