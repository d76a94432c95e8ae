"""One immutable float64 graph for every network. It knows nothing of Pyomo or of frameworks."""

from idaes_tnn.graph.builder import GraphBuilder, Operand, Tensor
from idaes_tnn.graph.core import Graph
from idaes_tnn.graph.derivatives import Linearisation
from idaes_tnn.graph.forward import evaluate, evaluate_nodes
from idaes_tnn.graph.node import Node
from idaes_tnn.graph.transform import inline, select_outputs
from idaes_tnn.maths import Array

__all__ = [
    "Array",
    "Graph",
    "GraphBuilder",
    "Linearisation",
    "Node",
    "Operand",
    "Tensor",
    "evaluate",
    "evaluate_nodes",
    "inline",
    "select_outputs",
]
