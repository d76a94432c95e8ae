"""Trained transformers as IDAES surrogates, optimised to certified global optimality.

Importing registers the solvers ``tnn_local``, ``tnn_global`` and ``tnn_scip``. The rest loads
on first use, because worker processes and command lines import this package too.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyomo.contrib.solver.common.factory import SolverFactory

if TYPE_CHECKING:
    from idaes_tnn.solvers.idaes_defaults import use_in_idaes
    from idaes_tnn.surrogate import TransformerSurrogate
    from idaes_tnn.training.relu_plus import ReluPlusTrainer
    from idaes_tnn.training.transformer import TransformerTrainer
    from idaes_tnn.unit import TransformerUnit
    from idaes_tnn.validation import validate
    from idaes_tnn.validation.comparison import compare_formulations
    from idaes_tnn.validation.solutions import check_solution

__all__ = [
    "ReluPlusTrainer",
    "TransformerSurrogate",
    "TransformerTrainer",
    "TransformerUnit",
    "check_solution",
    "compare_formulations",
    "use_in_idaes",
    "validate",
]

_MODULES = {
    "ReluPlusTrainer": "training.relu_plus",
    "TransformerSurrogate": "surrogate",
    "TransformerTrainer": "training.transformer",
    "TransformerUnit": "unit",
    "check_solution": "validation.solutions",
    "compare_formulations": "validation.comparison",
    "use_in_idaes": "solvers.idaes_defaults",
    "validate": "validation",
}


def __getattr__(name: str) -> Any:
    if name == "domains":
        return import_module(f"{__name__}.domains")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _register(name: str, module: str, solver: str, doc: str) -> None:
    """With Pyomo's current factory and its legacy one. The solver's module loads on first use."""

    def maker(kind: str) -> Callable[..., object]:
        return lambda **given: getattr(import_module(f"{__name__}.solvers.{module}"), kind)(**given)

    SolverFactory.register(name, doc=doc)(maker(solver), maker(f"Legacy{solver}"))


_register("tnn_local", "local_solver", "LocalSolver", "Local NLP solver for transformer surrogates")
_register("tnn_global", "global_solver", "GlobalSolver", "Certified global solver")
_register("tnn_scip", "scip", "ScipSolver", "SCIP, started from a forward pass of each surrogate")
