"""A model in factorable form: linear rows, products, functions of one variable, and networks."""

from __future__ import annotations

from dataclasses import dataclass

from scipy.sparse import csr_array

from idaes_tnn.graph import Array, Graph
from idaes_tnn.search.functions import Function


@dataclass(frozen=True)
class Network:
    """``x[outputs] == graph(x[inputs])``."""

    name: str
    graph: Graph
    inputs: Array
    outputs: Array


@dataclass(frozen=True)
class Terms:
    """``x[results] == function(x[arguments])``."""

    function: Function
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
    networks: tuple[Network, ...]
    objective: int
