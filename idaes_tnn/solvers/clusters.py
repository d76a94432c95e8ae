"""A local solve of a model whose domains are unions: one solve for each cluster."""

from __future__ import annotations

import time

from idaes_tnn.domains.block import DomainBlockData
from idaes_tnn.domains.solving import find_domains
from idaes_tnn.solvers.iteration_log import IterationLog
from idaes_tnn.solvers.nlp import NLP, LocalSolution
from idaes_tnn.solvers.problem import Options, SplitModel


class ClusterSearch:
    """Holds the binaries of each union at one cluster, by the program's bounds."""

    def __init__(self, problem: SplitModel, nlp: NLP) -> None:
        self._nlp, self._sign = nlp, problem.sense
        self._lower, self._upper = nlp.lower.copy(), nlp.upper.copy()
        self._pieces = {
            domain: domain.reachable_pieces()
            for domain in find_domains(problem.model)
            if domain.n_pieces > 1 and any(var in nlp.index for var in domain.chosen.values())
        }
        for domain, pieces in self._pieces.items():
            self._hold(domain, pieces[0])

    def solve(self, options: Options, deadline: float, log: IterationLog) -> LocalSolution:
        """The best solution. A union tries its clusters with the others at their best."""
        best = self._solve(options, deadline, log)
        tried, iterations = 1, best.iterations
        for domain, (kept, *others) in self._pieces.items():
            for piece in others:
                if time.perf_counter() >= deadline:
                    break
                self._hold(domain, piece)
                found = self._solve(options, deadline, log)
                tried, iterations = tried + 1, iterations + found.iterations
                if self._rank(found) < self._rank(best):
                    best, kept = found, piece
            self._hold(domain, kept)
        if self._pieces:
            best.iterations = iterations
            best.message += f" The best of {tried} solves, each within one cluster of a domain."
        return best

    def _solve(self, options: Options, deadline: float, log: IterationLog) -> LocalSolution:
        refuted = self._nlp.refute(options.get("constr_viol_tol", 1e-6), deadline)
        return refuted or self._nlp.solve(options=options, deadline=deadline, log=log)

    def _rank(self, found: LocalSolution) -> tuple[bool, float]:
        return (False, self._sign * found.objective) if found.converged else (True, found.violation)

    def _hold(self, domain: DomainBlockData, piece: int) -> None:
        """The other clusters' weights are held too: rows alone would leave them no interior."""
        nlp = self._nlp
        for k, var in domain.chosen.items():
            if (at := nlp.index.get(var)) is not None:
                nlp.lower[at] = nlp.upper[at] = (self._upper if k == piece else self._lower)[at]
        for (k, _), var in domain.weight.items():
            if (at := nlp.index.get(var)) is not None:
                nlp.upper[at] = (self._upper if k == piece else self._lower)[at]
