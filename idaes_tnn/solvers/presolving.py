"""Decides whether ``tnn_global`` searches the model as it was read, or its presolved form."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.modeling.blocks import Embedded
from idaes_tnn.search.checkpoint import CheckpointFile
from idaes_tnn.search.incumbents import Incumbents, LocalSearch
from idaes_tnn.search.presolve import RestoredIncumbents, reduce
from idaes_tnn.search.problem import Problem
from idaes_tnn.solvers.problem import Options
from idaes_tnn.solvers.reader import Reading

_FEW_TERMS = 20  # A model with fewer nonlinear terms is searched as its author wrote it,
_WORTH = 0.75  # and so is one that keeps more than this share of them.
_TIME_SHARE = 0.5


class Searched(NamedTuple):
    """What the search is given."""

    problem: Problem
    incumbents: Incumbents
    start: Array
    embedded: list[Embedded]  # one for each of the problem's networks
    sources: Array  # for each column, the reading's column that it equals, or -1


def presolved(
    reading: Reading,
    incumbents: Incumbents,
    local: LocalSearch,
    start: Array,
    options: Options,
    deadline: float,
) -> Searched:
    """Every point that is found still ends in ``incumbents``, verified on the model's own rows."""
    problem, tolerance, path = reading.problem, options["feasibility_tol"], options["checkpoint"]
    plain = Searched(problem, incumbents, start, reading.embedded, np.arange(len(start)))
    if not options["presolve"] or _nonlinear_terms(problem) < _FEW_TERMS:
        return plain
    # The presolve relies on each network over its whole box, which the search has yet to narrow.
    for use, network in zip(reading.embedded, problem.networks):
        if use.surrogate._guard_in_doubt(
            problem.lower[network.inputs], problem.upper[network.inputs]
        ):
            return plain
    now = time.perf_counter()
    until = now + _TIME_SHARE * (deadline - now)
    if path is not None:
        if CheckpointFile(path, problem, tolerance).is_begun():
            return plain
        until = math.inf  # To be resumed, the result must not depend on the clock.
    found = reduce(reading.factoring, problem.objective, reading.networks, len(start), until)
    if found is None or (
        _nonlinear_terms(found.problem) > _WORTH * _nonlinear_terms(problem)
        and len(found.networks) == len(problem.networks)
    ):
        return plain
    incumbents.consider(start)
    restored = RestoredIncumbents(found, incumbents, tolerance, local, deadline)
    embedded = [reading.embedded[k] for k in found.networks]
    return Searched(found.problem, restored, found.image(start), embedded, found.sources)


def _nonlinear_terms(problem: Problem) -> int:
    return problem.products.shape[1] + sum(len(terms.results) for terms in problem.terms)
