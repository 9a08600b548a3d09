"""Recording: from an operation on an `Array` to runs in the queue and entries on the tapes.

Reading order: `values`, `trie`, `recorder`, `levels`, `tape`, then `array` and what it calls.
"""
