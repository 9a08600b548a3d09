"""Traits: bits that say which awkward points a differentiated value may be at, going by how it was computed.

A primitive declares the traits that each operand gives its result. `autodiff.inheriting` passes them on.
"""

ROOT = 1  # a square root or a length, whose square is smooth where it is not
STEEP = 2  # it may be finite and have an infinite slope, as 1 + sqrt(x) has at 0
POLE = 4  # it may be infinite as 1 / x is at 0
LOGARITHMIC = 8  # it may be infinite as log(x) is at 0
FLAT = 16  # its slope may have been rounded to 0, as that of exp(-800) has
KINKED = 32  # it may have two slopes, as exp(abs(x)) has at 0
STEEPER = 64  # it may be steeper than a square root, as cbrt(x) is at 0
SQUARE = 128  # the square of a steep value that is no steeper, so its slope is finite where it is 0
POSITIVE = 256  # a sum of exponentials and constants, as in a sigmoid or a softmax, which is taken never to be 0

# A value with any of these may have an infinite slope.
ROUGH = ROOT | STEEP | POLE | LOGARITHMIC
