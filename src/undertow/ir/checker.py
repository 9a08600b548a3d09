"""The invariants of a graph, for tests of whatever builds one."""

from undertow.ir.graph import Graph


class MalformedGraphError(AssertionError):
    pass


def check(graph: Graph) -> None:
    """Raise unless each variable is defined once, before its uses, and with the type that its primitive gives."""
    variables = graph.variables()
    if len(set(variables)) != len(variables):
        raise MalformedGraphError("A variable is defined twice.")
    if any(var.shape for var in graph.scalars):
        raise MalformedGraphError("A scalar input has a shape.")
    defined = {*graph.inputs, *graph.scalars}
    for position, node in enumerate(graph.nodes):
        what = f"Node {position} ({node.primitive.name})"
        if not defined.issuperset(node.operands):
            raise MalformedGraphError(f"{what} reads a variable that is not defined before it.")
        declared = [var.type for var in node.results]
        inferred = node.primitive.result_types([var.type for var in node.operands], node.params)
        if declared != inferred:
            raise MalformedGraphError(f"{what} is declared as {declared}, but its rule gives {inferred}.")
        defined.update(node.results)
    if not defined.issuperset(graph.outputs):
        raise MalformedGraphError("An output is not defined.")
