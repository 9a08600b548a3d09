"""Graphs as text."""

from undertow.ir.graph import Graph, Var


def show(graph: Graph, sources: bool = False) -> str:
    """One line for each node, with the user's line beside it if `sources`."""
    names = {var: f"%{index}" for index, var in enumerate(graph.variables())}

    def declare(variables: tuple[Var, ...]) -> str:
        return ", ".join(f"{names[var]}: {var.type}" for var in variables)

    scalars = f"; {declare(graph.scalars)}" if graph.scalars else ""
    lines = [f"graph({declare(graph.inputs)}{scalars}):"]
    for node in graph.nodes:
        arguments = [names[var] for var in node.operands] + [f"{name}={p}" for name, p in node.params.items()]
        where = f"  # {node.source}" if sources and node.source else ""
        lines.append(f"  {declare(node.results)} = {node.primitive.name}({', '.join(arguments)}){where}")
    lines.append(f"  return {', '.join(names[var] for var in graph.outputs)}")
    return "\n".join(lines)
