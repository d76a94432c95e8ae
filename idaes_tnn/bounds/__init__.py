"""Guaranteed bounds on a graph over boxes of inputs, by Taylor models. No Pyomo in here."""

from idaes_tnn.bounds.bounder import Bounder, output_range
from idaes_tnn.bounds.enclosure import Enclosure

__all__ = ["Bounder", "Enclosure", "output_range"]
