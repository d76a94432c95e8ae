"""A solved flowsheet, solved again with its blocks' true outputs and its decisions held."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from pyomo.common.collections import ComponentMap, ComponentSet
from pyomo.core.base.block import BlockData
from scipy.sparse import block_array, csr_array, diags_array, eye_array
from scipy.sparse.linalg import splu

from idaes_tnn.graph import Array
from idaes_tnn.modeling.embedding import origin
from idaes_tnn.modeling.feasibility import Condition
from idaes_tnn.solvers.nlp import NLP
from idaes_tnn.solvers.problem import read_model
from idaes_tnn.solvers.rows import NetworkRows, Stack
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
    split = read_model(model)
    nlp = NLP(split)
    x, low, high = nlp._vectors(None, None, None)
    count, rows = len(nlp.variables), nlp._rows
    free = low < high
    free[:count] &= [var.is_continuous() for var in nlp.variables]
    stack = Stack(nlp._algebra, [NetworkRows(*network, free) for network in nlp._networks])

    def jacobian(at: Array) -> csr_array:
        return csr_array((stack.jacobian(at), stack.jacobian_pattern), (len(nlp.rows), len(at)))

    def by_row(figures: ComponentMap) -> Array:
        return np.pad([figures.get(var, 0.0) for var in nlp._outputs], (nlp._algebra.size, 0))

    equal, before = np.flatnonzero(rows.lower == rows.upper), stack.values(x)
    try:  # Those of check_solution. In a recycle, they are not the blocks' inputs.
        held = analyse(model).decisions
    except NoSensitivities:  # The equations are singular, which a least move can bear.
        held = [var for use in split.networks for var in use.inputs]
    decided = np.isin(np.arange(len(x)), [nlp.index[var] for var in held if var in nlp.index])
    size = free * (abs(x) + 1e-2 / nlp._scale)

    def step(at: Array, change: Array) -> Array:
        """The least move that changes the equations' bodies so."""
        give = size * np.where(decided, _STIFF, 1.0)
        matrix = jacobian(at)[equal] @ diags_array(give)
        norm = abs(matrix).sum(axis=1)
        per = np.divide(1, norm, out=np.zeros(len(norm)), where=norm > 0)
        if not np.isfinite(norm).all():
            return np.full(len(at), np.nan)
        matrix = diags_array(per) @ matrix
        system = [[eye_array(len(at)), matrix.T], [matrix, -(_DAMPING**2) * eye_array(len(equal))]]
        factors = splu(block_array(system, format="csc"))
        return give * factors.solve(np.append(0 * at, per * change[equal]))[: len(at)]

    with np.errstate(all="ignore"):
        true, wanted = x, before + by_row(errors)
        for _ in range(_STEPS):
            true = true + step(true, wanted - stack.values(true))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (3, len(before)))
        spread = max(abs(stack.gradient(x) @ step(x, k * by_row(spreads))) for k in signs)
        change = split.sense * (stack.objective(true) - stack.objective(x))
        after = stack.values(true)
        drift = ComponentMap(zip(nlp.variables, np.nan_to_num(abs(true - x))))
    limits = _limits(nlp.rows, rows.lower, rows.upper, before, after, abs(jacobian(x)) @ abs(x))
    bounds = _limits(nlp.variables, nlp.lower, nlp.upper, x[:count], true[:count], size[:count])
    # Equations may pin a variable to its bound, as an absent phase's share. No margin fits there.
    limits += [k for k in bounds if not abs(k.promised) + abs(k.true) < _PINNED * k.size]
    read = ComponentSet(var for var, k in nlp.index.items() if nlp._is_read[k])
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
