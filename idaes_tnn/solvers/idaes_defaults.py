"""Put ``tnn_local`` where IDAES looks for its solver."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack

from pyomo.opt import SolverFactory

_NAMES = ("ipopt", "ipopt_v2")


def use_in_idaes() -> AbstractContextManager[object]:
    """Make IDAES's ``get_solver()`` and its Initializers use ``tnn_local``.

    IDAES asks for ``ipopt`` and ``ipopt_v2`` by name, so both names then give ``tnn_local``, in
    ``SolverFactory`` too. That lasts for the process or, used in a ``with``, until its end.
    """
    import idaes
    import pyomo.environ  # noqa: F401  (registers the stock solvers, which must not come later)
    from idaes.core.solvers import ipopt_has_linear_solver

    undo = ExitStack()
    for name in _NAMES:
        stock = SolverFactory.register(name, SolverFactory.doc(name))
        undo.callback(stock, SolverFactory.get_class(name))
        SolverFactory.register(name, SolverFactory.doc("tnn_local"))(
            SolverFactory.get_class("tnn_local")
        )
    if idaes.cfg.default_solver not in _NAMES:
        undo.callback(setattr, idaes.cfg, "default_solver", idaes.cfg.default_solver)
        idaes.cfg.default_solver = "ipopt"
    # IDAES remembers its answers, which are about whichever solver had the name.
    ipopt_has_linear_solver.cache_clear()
    undo.callback(ipopt_has_linear_solver.cache_clear)
    return undo
