"""The forward pass. Every value has a leading batch axis."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph.core import Graph
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.maths import Array

Rules = dict[str, Callable[..., Array]]

RULES: Rules = {name: operation.value for name, operation in OPERATIONS.items()}
_VALUES_AT_ONCE = 20_000_000


def evaluate_nodes(graph: Graph, points: ArrayLike, rules: Rules = RULES) -> Iterator[Array]:
    """Yield each node's value, shaped ``(batch, *node.shape)``, for ``(batch, inputs)`` points."""
    batch = np.asarray(points, dtype=float)
    if batch.ndim != 2 or batch.shape[1] != graph.n_inputs:
        raise ValueError(f"Expected points of shape (n, {graph.n_inputs}), not {batch.shape}.")
    for value in graph.interpret(rules, batch):
        yield value if len(value) == len(batch) else value.repeat(len(batch), axis=0)


def evaluate(graph: Graph, points: ArrayLike, rules: Rules = RULES) -> Array:
    """The outputs, ``(batch, outputs)``, at ``(batch, inputs)`` points, in bounded memory."""
    batch = np.asarray(points, dtype=float)
    step = min(max(1, _VALUES_AT_ONCE // sum(node.size for node in graph.nodes)), 1024)
    outputs = np.empty((len(batch), graph.n_outputs))
    for start in range(0, len(batch), step):
        values = evaluate_nodes(graph, batch[start : start + step], rules)
        outputs[start : start + step] = deque(values, maxlen=1).pop()
    return outputs
