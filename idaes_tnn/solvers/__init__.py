"""The solvers ``tnn_local`` and ``tnn_global``, which ``SolverFactory`` loads on first use."""
