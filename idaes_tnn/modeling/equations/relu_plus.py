"""Whether ReLU+ is exact for a graph.

ReLU+ keeps only ``z >= 0`` and ``z >= x`` of ``z = relu(x)``. If no output falls when any ``z``
rises, the least outputs that those rows allow are the network's. Bounds and cuts that hold for the
network keep that point feasible, so they change nothing. The signs here use no bounds: they must
hold for slack values too, which the network's bounds do not describe.
"""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakSet

from idaes_tnn.graph import Graph, Node
from idaes_tnn.graph.core import walk_back
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.maths.signs import Signs

_passed: WeakSet[Graph] = WeakSet()


def check(graph: Graph) -> None:
    """Raise ``ValueError``, naming the layer, unless every path from a ReLU to an output rises."""
    if graph in _passed:
        return
    rules = {name: operation.signs for name, operation in OPERATIONS.items()}
    values = list(graph.interpret(rules, Signs.full((graph.n_inputs,), True, True)))
    causes: dict[int, Node] = {}  # for a node with a falling path, an operation that turns it

    def paths(position: int, node: Node, slope: Signs) -> Sequence[Signs]:
        if node.params.get("function") == "relu" and slope.minus.any():
            raise ValueError(_refusal(node, causes[position]))
        shares = OPERATIONS[node.op].vjp_signs(node, slope, *(values[arg] for arg in node.args))
        for arg, share in zip(node.args, shares):
            if share.minus.any():
                causes.setdefault(arg, causes.get(position, node))
        return shares

    walk_back(graph.nodes, paths, Signs.full((graph.n_outputs,), True, False))
    _passed.add(graph)


def _refusal(relu: Node, cause: Node) -> str:
    what = cause.params.get("function", cause.op)
    fault = "a negative weight" if what in ("affine", "scale") else f"a {what} that can decrease"
    return (
        f"relu='relu_plus' is not exact for this network: raising the ReLU "
        f"{relu.name or 'of an unnamed layer'} can lower an output, because "
        f"{cause.name or 'a later layer'} has {fault}. Every weight after the first ReLU must be "
        "non-negative, and every later operation increasing. Use relu='big_m', or train the "
        "network with ReluPlusTrainer."
    )
