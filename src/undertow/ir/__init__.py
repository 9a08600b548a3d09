"""The intermediate representation: sizes, types, graphs and the tools that read them."""

from undertow.ir.graph import PRIMITIVES, DType, Graph, Kind, Node, Operand, Primitive, Source, Type, Var, located
from undertow.ir.sizes import Dim, Shape, Size

__all__ = [
    "PRIMITIVES",
    "DType",
    "Dim",
    "Graph",
    "Kind",
    "Node",
    "Operand",
    "Primitive",
    "Shape",
    "Size",
    "Source",
    "Type",
    "Var",
    "located",
]
