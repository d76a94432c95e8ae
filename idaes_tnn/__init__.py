"""Trained transformers as IDAES surrogates, optimised to certified global optimality.

Importing registers the solvers ``tnn_local``, ``tnn_global`` and ``tnn_scip``. The rest loads
on first use, because worker processes and command lines import this package too.
"""

from collections.abc import Callable
from importlib import import_module

import lazy_loader
from pyomo.contrib.solver.common.factory import SolverFactory

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _register(name: str, module: str, solver: str, doc: str) -> None:
    """With Pyomo's current factory and its legacy one. The solver's module loads on first use."""

    def maker(kind: str) -> Callable[..., object]:
        return lambda **given: getattr(import_module(f"{__name__}.solvers.{module}"), kind)(**given)

    SolverFactory.register(name, doc=doc)(maker(solver), maker(f"Legacy{solver}"))


_register("tnn_local", "local_solver", "LocalSolver", "Local NLP solver for transformer surrogates")
_register("tnn_global", "global_solver", "GlobalSolver", "Certified global solver")
_register("tnn_scip", "scip", "ScipSolver", "SCIP, started from a forward pass of each surrogate")
