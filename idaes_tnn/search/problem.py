"""A model in factorable form: linear rows, products, functions of one variable, and networks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from idaes_tnn.graph import Array, Graph
from idaes_tnn.maths.functions import Univariate


@dataclass(frozen=True)
class NetworkConstraint:
    """``x[outputs] == graph(x[inputs])``."""

    name: str
    graph: Graph
    inputs: Array
    outputs: Array


@dataclass(frozen=True)
class Terms:
    """``x[results] == function(x[arguments])``."""

    function: Univariate
    results: Array
    arguments: Array


@dataclass(frozen=True)
class Problem:
    """Minimise ``x[objective]``.

    Each entry of ``matrix`` and each row limit is within one rounding of its exact value.
    """

    lower: Array
    upper: Array
    integer: Array
    auxiliary: Array  # which columns stand for an expression, not for a variable of the model
    matrix: csr_array
    row_lower: Array
    row_upper: Array
    products: Array  # (3, terms): x[products[0]] == x[products[1]] * x[products[2]]
    terms: tuple[Terms, ...]
    networks: tuple[NetworkConstraint, ...]
    objective: int

    @cached_property
    def components(self) -> Array:
        """A guide to heuristics: columns that equations connect have the same number."""
        networks, count = self.networks, len(self.lower)
        equal = self.matrix[np.flatnonzero(self.row_lower == self.row_upper)]
        groups = [
            *np.split(equal.indices, equal.indptr[1:-1]),
            *self.products.T,
            *(pair for terms in self.terms for pair in zip(terms.results, terms.arguments)),
        ]
        row = np.arange(len(groups)).repeat([len(group) for group in groups])
        column = np.concatenate(groups)
        ends = np.concatenate([part for n in networks for part in (n.inputs, n.outputs)])
        # An equation that alone holds a variable, such as a cost, only defines that variable.
        while (alone := np.bincount(np.r_[column, ends, ends])[column] == 1).any():
            kept = ~np.isin(row, row[alone])
            row, column = row[kept], column[kept]
        links = csr_array((np.ones(len(row)), (column, count + row)), (count + len(groups),) * 2)
        return connected_components(links, directed=False)[1][:count]

    @cached_property
    def feeds(self) -> Array:
        """``[j, k]`` if equations connect network j's outputs to k's inputs."""
        networks = self.networks
        if len(networks) < 2:
            return np.zeros((len(networks),) * 2, dtype=bool)
        part = self.components
        gives, takes = np.zeros((2, len(networks), part.max() + 1), dtype=bool)
        for k, network in enumerate(networks):
            gives[k, part[network.outputs]] = takes[k, part[network.inputs]] = True
        return (csr_array(gives) @ csr_array(takes).T).toarray() & ~np.eye(len(gives), dtype=bool)
