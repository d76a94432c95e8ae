"""A local solve of a model whose domains are unions: one solve for each cluster."""

from __future__ import annotations

import math
import time
from typing import Any

from pyomo.opt import TerminationCondition

from idaes_tnn.domains.solving import find_domains
from idaes_tnn.solvers.base import Problem
from idaes_tnn.solvers.nlp import NLP, Solution


class Clusters:
    """Holds the binaries of each union at one cluster, by the program's bounds."""

    def __init__(self, problem: Problem, nlp: NLP) -> None:
        self._nlp, self._sign = nlp, -1.0 if problem.maximising else 1.0
        self._lower, self._upper = nlp.lower.copy(), nlp.upper.copy()
        self._pieces = {
            domain: domain.reachable_pieces()
            for domain in find_domains(problem.model)
            if domain.n_pieces > 1 and any(var in nlp.index for var in domain.chosen.values())
        }
        for domain, pieces in self._pieces.items():
            self._hold(domain, pieces[0])

    def solve(self, options: dict[str, Any], limit: float | None, tee: bool) -> Solution:
        """The best solution. A union tries its clusters with the others at their best."""
        deadline = time.perf_counter() + (math.inf if limit is None else limit)
        best = self._nlp.solve(options=options, time_limit=limit, tee=tee)
        tried, iterations = 1, best.iterations
        for domain, (kept, *others) in self._pieces.items():
            for piece in others:
                if (left := deadline - time.perf_counter()) <= 0:
                    break
                self._hold(domain, piece)
                seconds = None if limit is None else left
                found = self._nlp.solve(options=options, time_limit=seconds, tee=tee)
                tried, iterations = tried + 1, iterations + found.iterations
                if self._rank(found) < self._rank(best):
                    best, kept = found, piece
            self._hold(domain, kept)
        if self._pieces:
            best.iterations = iterations
            best.message += f" The best of {tried} solves, each within one cluster of a domain."
        return best

    def _rank(self, found: Solution) -> tuple[bool, float]:
        solved = found.termination == TerminationCondition.optimal
        return not solved, self._sign * found.objective if solved else found.violation

    def _hold(self, domain: Any, piece: int) -> None:
        """The other clusters' weights are held too: rows alone would leave them no interior."""
        nlp = self._nlp
        for k, var in domain.chosen.items():
            if (at := nlp.index.get(var)) is not None:
                nlp.lower[at] = nlp.upper[at] = (self._upper if k == piece else self._lower)[at]
        for (k, _), var in domain.weight.items():
            if (at := nlp.index.get(var)) is not None:
                nlp.upper[at] = (self._upper if k == piece else self._lower)[at]
