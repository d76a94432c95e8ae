"""What holds a search's gap open, by the branching's own estimates. No bound depends on this."""

from __future__ import annotations

import numpy as np

from idaes_tnn.graph import Array

_MEMORY = 0.95  # Best-first search is always at the nodes that hold the bound, so the latest count.


class Causes:
    """Weights on a problem's columns, which fade as further nodes are branched on."""

    def __init__(self, columns: int) -> None:
        self._weights = np.zeros((4, columns))
        # A term's is at its result, and a network's at its first output and again over its inputs.
        self.terms, self.integers, self.networks, self.inputs = self._weights
        self.unbounded = np.zeros(columns, dtype=bool)  # in the latest node

    @property
    def total(self) -> float:
        return float(self._weights[:3].sum())

    def absorb(self, costs: Causes, columns: Array | slice = slice(None)) -> None:
        """Take in a node's ``costs``, or a search's on a problem that begins with ``columns``."""
        count = len(self.terms[columns])
        self.unbounded[columns] = costs.unbounded[:count]
        if 0 < (total := costs.total) < np.inf:
            self._weights *= _MEMORY
            self._weights[:, columns] += costs._weights[:, :count] / total
