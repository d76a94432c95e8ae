"""An exact presolve, which finds the linear balances hidden in a flowsheet's products."""

from idaes_tnn.search.presolve.incumbents import RestoredIncumbents
from idaes_tnn.search.presolve.reduction import Reduction, reduce

__all__ = ["Reduction", "RestoredIncumbents", "reduce"]
