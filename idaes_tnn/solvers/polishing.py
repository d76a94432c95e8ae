"""Local solves for the global search, in its columns and with the integers held."""

from __future__ import annotations

import logging
from functools import cached_property

import numpy as np
from pyomo.common.errors import InfeasibleConstraintException

from idaes_tnn.graph import Array
from idaes_tnn.search.incumbents import Incumbents
from idaes_tnn.solvers.nlp import NLP, LocalSolution
from idaes_tnn.solvers.problem import Options, SplitModel, Suffixes, Unsupported
from idaes_tnn.solvers.reader import Reading

_log = logging.getLogger(__name__)
# The usual barrier pulls every start to the middle of its bounds, and so into the same basin.
_NEAR = {"mu_init": 1e-6, "bound_push": 1e-4, "bound_frac": 1e-4}
_SAME_POINT = 1e-5  # of each variable's size


def local_options(tolerance: float, near: bool) -> Options:
    options = {"max_iter": 150, "tol": 1e-9, "bound_relax_factor": 0.0}
    return options | {"constr_viol_tol": tolerance} | (_NEAR if near else {})


class Polisher:
    """The search's ``LocalSearch``. Any failure of the local solver itself is raised."""

    def __init__(self, split: SplitModel, reading: Reading, tolerance: float) -> None:
        self._split, self._reading = split, reading
        self._tolerance = max(tolerance / 2, 1e-14)

    @cached_property
    def _nlp(self) -> NLP | None:
        try:
            return NLP(self._split)
        except (Unsupported, InfeasibleConstraintException) as error:
            _log.warning("tnn_global goes on without local solves. %s", error)
            return None

    def solve(self, guess: Array, deadline: float, near: bool) -> Array | None:
        if (nlp := self._nlp) is None:
            return None
        found = self._solve(nlp, guess, deadline, near)
        point = self._point(guess, found.x)
        # Where a bound leaves no interior, the method stalls just short of the rows.
        return point if found.converged else self.repair(point)

    def repair(self, guess: Array) -> Array | None:
        if (nlp := self._nlp) is None:
            return None
        return self._point(guess, nlp.repair(*self._start(nlp, guess), self._tolerance))

    def multipliers(self, incumbents: Incumbents, deadline: float) -> Suffixes:
        """Those of the incumbent, which this may improve. None unless it is a local optimum."""
        if (point := incumbents.best[1]) is None or (nlp := self._nlp) is None:
            return {}
        found = self._solve(nlp, point, deadline, near=True)
        polished = self._point(point, found.x)
        incumbents.consider(polished)
        columns, best = self._shared[0], incumbents.best[1]
        assert best is not None
        same = np.allclose(polished[columns], best[columns], rtol=_SAME_POINT, atol=_SAME_POINT)
        chosen = found if same and found.converged else None
        # Among equal optima the solve ends at another. Held integers can leave it no interior,
        # and then its multipliers diverge.
        if chosen is None or self._reading.problem.integer.any():
            chosen = nlp.stationary(*self._start(nlp, best), deadline) or chosen
        return {} if chosen is None else nlp.suffixes(chosen)

    def _solve(self, nlp: NLP, guess: Array, deadline: float, near: bool) -> LocalSolution:
        return nlp.solve(*self._start(nlp, guess), local_options(self._tolerance, near), deadline)

    @cached_property
    def _shared(self) -> Array:
        """The search's column and the program's place of each variable that both have."""
        nlp = self._nlp
        assert nlp is not None
        pairs = [(c, nlp.index[v]) for c, v in self._reading.variables.items() if v in nlp.index]
        return np.array(pairs, dtype=int).reshape(-1, 2).T

    def _start(self, nlp: NLP, guess: Array) -> tuple[Array, Array, Array]:
        columns, places = self._shared
        start, lower, upper = nlp.start.copy(), nlp.lower.copy(), nlp.upper.copy()
        start[places] = np.nan_to_num(guess[columns], posinf=0.0, neginf=0.0)
        held = places[self._reading.problem.integer[columns]]
        lower[held] = upper[held] = np.round(start[held])
        return start, lower, upper

    def _point(self, guess: Array, x: Array) -> Array:
        columns, places = self._shared
        point = guess.copy()
        point[columns] = x[places]
        return point
