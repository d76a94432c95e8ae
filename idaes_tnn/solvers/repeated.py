"""Local solves of one model again and again, as its data change, without reading it each time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from pyomo.common.collections import ComponentSet
from pyomo.core import Constraint, Objective
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.expr import identify_variables
from pyomo.core.expr.visitor import identify_mutable_parameters

from idaes_tnn.common.labels import interval
from idaes_tnn.solvers.interior_point import ipopt_options
from idaes_tnn.solvers.nlp import NLP, LocalSolution
from idaes_tnn.solvers.problem import Options, read_model

_WARM: Options = {
    "warm_start_init_point": "yes",
    "warm_start_bound_push": 1e-3,
    "warm_start_slack_bound_push": 1e-3,
    "warm_start_mult_bound_push": 1e-3,
    "mu_strategy": "adaptive",
}


class RepeatedSolver:
    """Compiles a continuous model once. Its rows, and which variables are fixed, must then stay.

    Values and bounds are read at each solve. A mutable parameter that changes costs a compilation.
    ``options`` are Ipopt's. A solve starts from the multipliers of the last one, if that converged,
    and tries again without them if it fails.
    Each of the ``series`` lists variables or rows in time, whose multipliers first move up by one.
    """

    def __init__(
        self, model: BlockData, options: Options, series: Sequence[Sequence[ComponentData]] = ()
    ) -> None:
        self._next = {id(a): b for path in series for a, b in pairwise(path)}
        self._model, self._options = model, ipopt_options(options)
        ipopt_options(_WARM)  # The first use of an option is slow.
        parts = [x.expr for x in model.component_data_objects((Constraint, Objective), active=True)]
        self._fixed = ComponentSet(v for x in parts for v in identify_variables(x) if v.fixed)
        self._parameters = ComponentSet(p for x in parts for p in identify_mutable_parameters(x))
        self._compile()
        self._solver(-math.inf)(self._options)  # It takes no step, but prepares the networks.

    def _compile(self) -> None:
        """A fixed variable is compiled as a free one, and each solve holds it by its bounds."""
        try:
            for var in self._fixed:
                var.unfix()
            self._nlp = NLP(read_model(self._model))
        finally:
            for var in self._fixed:
                var.fix()
        self._compiled_at = [parameter.value for parameter in self._parameters]
        self._later = [self._successors(parts) for parts in (self._nlp.variables, self._nlp.rows)]
        self._last: LocalSolution | None = None

    def _solver(self, deadline: float) -> Callable[..., LocalSolution]:
        """The program's ``solve``, with the model's present values and bounds."""
        variables = self._nlp.variables
        start = np.array([var.value or 0.0 for var in variables], dtype=float)
        ends = [(var.value,) * 2 if var.fixed else interval(*var.bounds) for var in variables]
        lower, upper = np.array(ends, dtype=float).T
        return partial(self._nlp.solve, start, lower, upper, deadline=deadline, repair=False)

    def _successors(self, parts: Sequence[ComponentData]) -> list[int]:
        place = {id(part): k for k, part in enumerate(parts)}
        return [place.get(id(self._next.get(id(part))), k) for k, part in enumerate(parts)]

    def solve(self, deadline: float = math.inf) -> LocalSolution:
        """Solve from the model's values, and load the point where the solve ends, if it is finite.

        The ``deadline``, on ``time.perf_counter``, is checked at each iteration.
        """
        if [parameter.value for parameter in self._parameters] != self._compiled_at:
            self._compile()
        solve = self._solver(deadline)
        found = None if self._last is None else solve(_WARM | self._options, earlier=self._last)
        if found is None or not (found.converged or time.perf_counter() >= deadline):
            found = solve(self._options)
        self._last, (columns, rows) = None, self._later
        if found.converged:
            at_lower, at_upper = found.at_lower[columns], found.at_upper[columns]
            self._last = replace(
                found, duals=found.duals[rows], at_lower=at_lower, at_upper=at_upper
            )
        if np.isfinite(found.x).all():
            for var, number in zip(self._nlp.variables, found.x.tolist()):
                var.set_value(number, skip_validation=True)
        return found
