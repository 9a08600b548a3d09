"""A model as a graph of Python objects: what `nn`, `optim`, `checkpoints` and the transforms know of one.

`members` opens any object, and `ties` finds the arrays that are views of others. `layouts` uses both to take a model
apart into parameters and to build a copy round others. `changes` carries what a function did to such a copy back to the
original. `sites` names all that a model holds, and `settings` writes its plain values down.
"""
