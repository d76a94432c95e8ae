"""A solved flowsheet, solved again with its blocks' true outputs and its decisions held."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from pyomo.common.collections import ComponentMap, ComponentSet
from pyomo.core.base.block import BlockData
from scipy.sparse import block_array, diags_array, eye_array
from scipy.sparse.linalg import splu

from idaes_tnn.graph import Array
from idaes_tnn.modeling.embedding import origin
from idaes_tnn.modeling.feasibility import Condition
from idaes_tnn.solvers.nlp import NLP
from idaes_tnn.solvers.problem import read_model
from idaes_tnn.solvers.slopes import Slopes
from idaes_tnn.validation.sensitivities import NoSensitivities, analyse

_STEPS = 6  # Of Newton's method.
_STIFF = 1e-5  # How far a decision gives way, which matters only where the rest is singular.
_DAMPING = 1e-10
_ROUNDING = 1e-11  # Of a limit's terms.
_PINNED = 1e-8


class Limit(NamedTuple):
    """One side of an inequality or of a variable's bounds, with its slack by network and truth."""

    component: Condition
    upper: bool
    promised: float
    true: float
    size: float

    @property
    def is_met(self) -> bool:
        """As well as the solver met it, at least."""
        return self.true >= min(self.promised, 0.0) - _ROUNDING * self.size


class Truth(NamedTuple):
    change: float  # Of the objective.
    spread: float  # How far the objective goes, for a spread of each output.
    limits: list[Limit]  # Those that the errors move, and that are near enough to matter.
    read: ComponentSet  # The variables that some row or the objective reads.
    drift: ComponentMap  # How far each variable moves.


def with_true_outputs(model: BlockData, errors: ComponentMap, spreads: ComponentMap) -> Truth:
    """What the output variables' ``errors``, the truth less their values, do to the flowsheet."""
    nlp = NLP(split := read_model(model))
    x, before = nlp.start, nlp.slopes()
    free = (nlp.lower < nlp.upper) & [var.is_continuous() for var in nlp.variables]
    equal = np.flatnonzero(before.lower == before.upper)

    def by_row(figures: ComponentMap) -> Array:
        rows = np.zeros(len(nlp.rows))
        for var, figure in figures.items():
            if id(var) in before.outputs:
                rows[before.outputs[id(var)]] = figure
        return rows

    try:  # Those of check_solution. In a recycle, they are not the blocks' inputs.
        held = analyse(model).decisions
    except NoSensitivities:  # The equations are singular, which a least move can bear.
        held = [var for use in split.networks for var in use.inputs]
    decided = np.isin(np.arange(len(x)), [nlp.index[var] for var in held if var in nlp.index])
    size = free * (abs(x) + 1e-2 / nlp.scale)

    def step(at: Slopes, change: Array) -> Array:
        """The least move that changes the equations' bodies so."""
        give = size * np.where(decided, _STIFF, 1.0)
        matrix = at.jacobian[equal] @ diags_array(give)
        norm = abs(matrix).sum(axis=1)
        per = np.divide(1, norm, out=np.zeros(len(norm)), where=norm > 0)
        if not np.isfinite(norm).all():
            return np.full(len(x), np.nan)
        matrix = diags_array(per) @ matrix
        system = [[eye_array(len(x)), matrix.T], [matrix, -(_DAMPING**2) * eye_array(len(equal))]]
        factors = splu(block_array(system, format="csc"))
        return give * factors.solve(np.append(0 * x, per * change[equal]))[: len(x)]

    with np.errstate(all="ignore"):
        true, after, wanted = x, before, before.values + by_row(errors)
        for _ in range(_STEPS):
            true = true + step(after, wanted - after.values)
            after = nlp.slopes(true)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (3, len(nlp.rows)))
        spread = max(abs(before.gradient @ step(before, k * by_row(spreads))) for k in signs)
        change = after.objective - before.objective
        drift = ComponentMap(zip(nlp.variables, np.nan_to_num(abs(true - x))))
    terms = abs(before.jacobian) @ abs(x)
    limits = _limits(nlp.rows, before.lower, before.upper, before.values, after.values, terms)
    bounds = _limits(nlp.variables, nlp.lower, nlp.upper, x, true, size)
    # Equations may pin a variable to its bound, as an absent phase's share. No margin fits there.
    limits += [k for k in bounds if not abs(k.promised) + abs(k.true) < _PINNED * k.size]
    read = ComponentSet(var for var, k in nlp.index.items() if nlp.is_read[k])
    return Truth(float(change), float(np.nan_to_num(spread)), limits, read, drift)


def _limits(
    parts: list[Condition], lower: Array, upper: Array, before: Array, after: Array, size: Array
) -> list[Limit]:
    moved, found = abs(after - before), []
    for is_upper, sign, ends in ((False, 1, lower), (True, -1, upper)):
        promised, true = sign * (before - ends), sign * (after - ends)
        idle = (moved <= _ROUNDING * size) | (np.minimum(promised, true) > 2 * moved + 1e-6 * size)
        for k in np.flatnonzero(np.isfinite(ends) & (lower < upper) & ~idle):
            if (part := origin(parts[k])) is not None:
                found.append(Limit(part, is_upper, promised[k], true[k], size[k]))
    return found
