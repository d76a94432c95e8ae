"""What the project assumes of OMLT beyond its public interface."""

from __future__ import annotations

from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData


def complementarity_slacks(layer: BlockData) -> list[VarData]:
    """The variable ``z - zhat`` of each unit that ``ComplementarityReLUActivation`` wrote."""
    return [pair.v for pair in layer._complementarity.values()]
