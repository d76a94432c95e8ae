"""Guaranteed bounds on a graph over boxes of inputs, by Taylor models. No Pyomo in here."""

from idaes_tnn.bounds.bounder import Bounder, node_ranges
from idaes_tnn.bounds.enclosure import Enclosure
from idaes_tnn.bounds.ranging import output_range
from idaes_tnn.bounds.startup import compile_rules, start_compiling

__all__ = [
    "Bounder",
    "Enclosure",
    "compile_rules",
    "node_ranges",
    "output_range",
    "start_compiling",
]
