"""The type of a traced array. `tracer.getval` gives its contents."""

from undertow import Array

__all__ = ["ArrayBox"]

ArrayBox = Array
