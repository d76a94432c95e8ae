"""Bounds a node by one network's whole polynomial, with the rest of the LP priced by its duals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds import Enclosure
from idaes_tnn.bounds.monomials import Monomials, monomials
from idaes_tnn.bounds.subdivision import minimise
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, gamma
from idaes_tnn.search.problem import NetworkConstraint, Problem
from idaes_tnn.search.relaxation import Relaxation

_MOST_CONSTRAINTS = 10  # Further rows keep the LP's multipliers.
_MOST_INPUTS = 32
_NODES = 40  # about the cost of one node of the tree


class Subdivided(NamedTuple):
    """At each feasible point below the cutoff, ``bound`` holds and the ``columns`` are in range."""

    bound: float
    columns: Array
    lower: Array
    upper: Array
    point: Array  # this and the next only guide heuristics
    unresolved: float  # what more work on the polynomial could add to the bound


class _Inequalities(NamedTuple):
    """``weights @ x + constants``: the first is at most the objective, and the others at most 0.

    That holds but for ``rounding * (sizes @ abs(x) + constant_sizes)``.
    """

    weights: Array
    constants: Array
    sizes: Array
    constant_sizes: Array
    rounding: float


class Lagrangian:
    """For one network. The model's rows on its inputs and outputs alone stay constraints."""

    def __init__(self, problem: Problem, network: NetworkConstraint) -> None:
        self._problem, self._network = problem, network
        own = problem.lower == problem.upper
        own[network.inputs] = own[network.outputs] = True
        # A row with an auxiliary column only defines a sum of outputs.
        own &= ~problem.auxiliary
        rows = np.flatnonzero(abs(problem.matrix) @ ~own == 0)
        outputs = network.outputs[~problem.auxiliary[network.outputs]]
        self._columns = np.flatnonzero(own)
        matrix = np.vstack(
            [problem.matrix[rows][:, self._columns].toarray(), outputs[:, None] == self._columns]
        )
        least = np.concatenate([problem.row_lower[rows], problem.lower[outputs]])
        most = np.concatenate([problem.row_upper[rows], problem.upper[outputs]])
        limits = np.concatenate([most, -least])
        finite = np.isfinite(limits)
        # `matrix @ x[columns] <= limits`, and the row that each side comes from, or -1 for a bound.
        self._matrix, self._limits = np.vstack([matrix, -matrix])[finite], limits[finite]
        self._rows = np.tile(np.concatenate([rows, np.full(len(outputs), -1)]), 2)[finite]
        self._signs = np.repeat([1.0, -1.0], len(matrix))[finite]

    def minimise(
        self, lp: Relaxation, duals: Array, enclosure: Enclosure, cutoff: float, target: float
    ) -> Subdivided | None:
        """Any ``duals`` will do. The enclosure must cover the LP's box. ``None`` says nothing."""
        table = monomials(enclosure.exponents)
        if len(table.variables) > _MOST_INPUTS:
            return None
        polynomials, errors = self._functions(lp, duals, enclosure, table)
        usable = abs(polynomials).sum(axis=1) + abs(errors).sum(axis=1) < 1e100
        if not (usable[0] and errors.any()):
            return None
        polynomials, errors = polynomials[usable], errors[usable]
        found = minimise(polynomials, errors, table, cutoff, target, _NODES)
        centre, radius = enclosure.centre[table.variables], enclosure.radius[table.variables]
        slack = 4 * EPS * (abs(centre) + radius)
        # What the remainder cannot explain is due to the other rows, which a smaller box helps.
        explained = cutoff - 2 * abs(found.multipliers @ errors).sum()
        return Subdivided(
            found.bound,
            self._network.inputs[table.variables],
            centre + radius * found.lower - slack,
            centre + radius * found.upper + slack,
            centre + radius * found.point,
            max(0.0, min(max(found.estimate, explained), cutoff) - found.bound),
        )

    def _functions(
        self, lp: Relaxation, duals: Array, enclosure: Enclosure, table: Monomials
    ) -> tuple[Array, Array]:
        """The inequalities, as polynomials in the scaled inputs and weights on the remainders."""
        network, lower, upper = self._network, lp.lower, lp.upper
        found = self._inequalities(lp, duals)
        weights, n = found.weights.copy(), len(table.variables)
        reach = np.maximum(abs(lower), abs(upper))

        # Each column's weight is spent once: on its polynomial, on its input, or else on its range.
        useful = np.flatnonzero(enclosure.remainder < enclosure.upper - enclosure.lower)
        outputs, first = np.unique(network.outputs[useful], return_index=True)
        useful = useful[first]
        coefficients, remainder = enclosure.coefficients[:, useful], enclosure.remainder[useful]
        polynomials, errors = weights[:, outputs] @ coefficients.T, weights[:, outputs] * remainder
        weights[:, outputs] = 0.0
        reach[outputs] = np.maximum(reach[outputs], abs(coefficients).sum(axis=0) + remainder)

        inputs, first = np.unique(network.inputs[table.variables], return_index=True)
        linear = np.empty(n + 1, dtype=int)
        terms = table.low[table.low[:, 2] == n]
        linear[terms[:, 1]] = terms[:, 0]
        centre, radius = (x[table.variables[first]] for x in (enclosure.centre, enclosure.radius))
        polynomials[:, linear[first]] += weights[:, inputs] * radius
        polynomials[:, 0] += weights[:, inputs] @ centre
        weights[:, inputs] = 0.0
        reach[inputs] = np.maximum(reach[inputs], abs(centre) + radius)

        least = np.where(weights == 0, 0.0, weights * np.where(weights > 0, lower, upper))
        # A weight is multiplied once, and a coefficient sums fewer than two for each column.
        size = np.where(found.sizes == 0, 0.0, found.sizes * reach).sum(axis=1)
        slack = (found.rounding + gamma(2 * len(lower))) * (size + found.constant_sizes) + TINY
        polynomials[:, 0] += found.constants + least.sum(axis=1) - slack
        return polynomials, errors

    def _inequalities(self, lp: Relaxation, duals: Array) -> _Inequalities:
        """By weak duality, the objective less each row's dual times its slack is no more."""
        (rows, lower, upper, _), matrix, columns = lp, self._matrix, self._columns
        ends = np.where(matrix > 0, upper[columns], lower[columns])
        own = self._rows + len(rows.lower) - len(self._problem.row_lower)
        active = (self._rows < 0) | (self._signs * duals[own % len(duals)] < 0)
        # Propagation has moved the box up to a limit, so one that it only touches may still cut.
        excess = np.where(matrix == 0, 0.0, matrix * ends).sum(axis=1) - self._limits
        span = np.where(matrix == 0, 0.0, abs(matrix) * (upper - lower)[columns]).sum(axis=1)
        # An output that the model fixes has no span, and always cuts.
        cutting = np.flatnonzero(np.where(span > 0, excess > -1e-6 * span, self._rows < 0))
        ranks = np.lexsort((-(excess / span)[cutting], ~active[cutting]))
        chosen = cutting[ranks[:_MOST_CONSTRAINTS]]

        limits = np.where(duals > 0, rows.lower, rows.upper)
        priced = np.isfinite(limits)
        priced[own[chosen[(self._rows[chosen] >= 0) & active[chosen]]]] = False
        duals, limits = np.where(priced, duals, 0.0), np.where(priced, limits, 0.0)
        entries = rows.value * duals[rows.row]
        weights = np.zeros((1 + len(chosen), len(lower)))
        weights[1:, columns] = matrix[chosen]
        sizes = abs(weights)
        weights[0] = -np.bincount(rows.column, entries, len(lower))
        sizes[0] = np.bincount(rows.column, abs(entries), len(lower))
        weights[0, self._problem.objective] += 1.0
        sizes[0, self._problem.objective] += 1.0
        constants = np.concatenate([[duals @ limits], -self._limits[chosen]])
        constant_sizes = np.concatenate([[abs(duals) @ abs(limits)], abs(constants[1:])])
        # A row may be off by a rounding for each of its terms, and a sum here has one for each row.
        rounding = gamma(len(duals) + 2 * len(lower))
        return _Inequalities(weights, constants, sizes, constant_sizes, rounding)
