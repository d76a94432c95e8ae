"""Chooses where remainders are condensed. Any choice is sound; a poor one gives wide bounds.

A value that several nodes read needs noise symbols of its own, or the errors that it has just
gained are counted once for each reader and never cancel. But fresh symbols forget what the value
shared with others, so a branch stays on its trunk's symbols until the two are added.
"""

from __future__ import annotations

from idaes_tnn.graph import Graph


def choose_condensations(graph: Graph) -> tuple[set[int], set[int]]:
    """The nodes whose values are condensed, and the layer norms that condense their argument."""
    nodes, consumers = graph.nodes, graph.consumers
    forks, norms, trunk = set(), set(), [0] * len(nodes)
    for position, node in enumerate(nodes):
        root = max((trunk[arg] for arg in node.args), default=0)
        waiting = root > 0 and any(
            reader > position and nodes[reader].op in ("add", "multiply", "scale")
            for reader in consumers[root]
        )
        # A residual layer never waits. The old trunk may be a value that every step reads, such
        # as a scaler's, and an error that is counted twice in each layer grows without limit.
        free = not waiting or _is_residual(graph, position)
        moved = node.op in ("gather", "concatenate", "constant", "input") or (
            node.op == "affine" and node.args[0] == root
        )
        read = any(nodes[r].op not in ("concatenate", "matmul") for r in consumers[position])
        if free and read and len(consumers[position]) > 1 and not moved:
            forks.add(root := position)
        if node.op == "layer_norm" and (
            free or any(_is_residual(graph, r) for r in _scaled(graph, position))
        ):
            norms.add(position)
        trunk[position] = root
    return forks, norms


def _scaled(graph: Graph, position: int) -> list[int]:
    return [reader for reader in graph.consumers[position] if graph.nodes[reader].op == "scale"]


def _is_residual(graph: Graph, position: int) -> bool:
    """Whether the value both enters a layer and is added to something, perhaps scaled."""
    readers = [position, *_scaled(graph, position)]
    ops = {graph.nodes[reader].op for value in readers for reader in graph.consumers[value]}
    return "add" in ops and bool(ops & {"affine", "layer_norm"})
