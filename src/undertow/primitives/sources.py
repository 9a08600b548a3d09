"""Primitives with no operands."""

import math
from typing import Any

import numpy as np

from undertow.ir import Dim, DType, Kind, Primitive, Type, Var

INDEX = np.dtype(np.int64)

constant = Primitive("constant", Kind.SOURCE, lambda value: value, lambda value: Type((), value.dtype), cost=0)

# The number of elements of a shape. This is how a length becomes a value without being built into a graph.
size = Primitive("size", Kind.SOURCE, lambda shape: np.int64(math.prod(shape)), lambda shape: Type((), INDEX), cost=0)

# 0, 1, 2, ... in row-major order.
iota = Primitive(
    "iota",
    Kind.SOURCE,
    lambda shape: np.arange(math.prod(shape), dtype=INDEX).reshape(shape),
    lambda shape: Type(shape, INDEX),
)


def literal(number: Any, dtype: DType) -> Var:
    return constant(value=dtype.type(number))


def length(dim: Dim) -> Var:
    return size(shape=(dim,))
