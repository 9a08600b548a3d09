"""Put the other readers of an array before a write to it, so that the write can be made in place."""

from __future__ import annotations

from undertow.ir import Graph, Kind, Node


def readers_first(graph: Graph) -> Graph:
    """The same nodes, in their order except that each write waits for the readers that do not depend on it."""
    if not any(node.primitive.kind is Kind.SCATTER for node in graph.nodes):
        return graph
    users = graph.users()
    waiting = list(graph.nodes)
    done: dict[Node, None] = {}

    def is_ready(node: Node) -> bool:
        return all(x.node is None or x.node in done for x in node.operands)

    def would_clobber(node: Node) -> bool:
        if node.primitive.kind is not Kind.SCATTER:
            return False
        return any(user is not node and user not in done for user in users[node.operands[0]])

    # Writes that wait for one another are let go in their order; all but the last then work on a copy.
    while waiting:
        chosen = next((node for node in waiting if is_ready(node) and not would_clobber(node)), waiting[0])
        waiting.remove(chosen)
        done[chosen] = None
    return Graph(graph.inputs, graph.scalars, tuple(done), graph.outputs)
