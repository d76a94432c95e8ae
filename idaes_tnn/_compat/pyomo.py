"""What the project assumes of Pyomo beyond its public interface."""

from __future__ import annotations

from collections.abc import Mapping

from pyomo.core import SymbolMap
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.opt import SolverResults


def applied_scaling(block: BlockData | None) -> Mapping[ComponentData, float]:
    """By component, what ``core.scale_model`` has multiplied it by. Empty if nothing is scaled."""
    while block is not None and not hasattr(block, "component_scaling_factor_map"):
        block = block.parent_block()
    return {} if block is None else block.component_scaling_factor_map


def attach_symbols(results: SolverResults, symbols: SymbolMap) -> None:
    """Let ``model.solutions.load_from(results)`` find the components that a solution names."""
    results._smap = symbols
