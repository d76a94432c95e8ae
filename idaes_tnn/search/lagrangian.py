"""Bounds a node by one network's whole polynomial, with the rest of the LP priced by its duals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import eye_array, vstack

from idaes_tnn.bounds import Enclosure
from idaes_tnn.bounds.monomials import monomials
from idaes_tnn.bounds.subdivision import minimise
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, UNDERFLOW, UP, gamma
from idaes_tnn.search.expansion import Expansion, Models
from idaes_tnn.search.problem import Problem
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
    """For network ``k``. Rows and bounds on the columns of its expansion alone stay constraints."""

    def __init__(self, problem: Problem, k: int) -> None:
        self._problem, self._k = problem, k
        self.expansion = expansion = Expansion(problem, k)
        outputs = np.concatenate([problem.networks[j].outputs for j in expansion.networks])
        self._enclosed = np.concatenate([outputs, expansion.terms])
        others = np.ones(len(problem.lower), dtype=bool)
        others[expansion.columns] = False
        others[outputs[problem.auxiliary[outputs]]] = True  # Such a row defines a sum of outputs.
        rows = np.setdiff1d(np.flatnonzero(abs(problem.matrix) @ others == 0), expansion.rows)
        given = np.setdiff1d(
            np.flatnonzero(problem.lower < problem.upper), problem.networks[k].inputs
        )
        bounded = np.intersect1d(np.union1d(given, outputs), expansion.columns)
        matrix = vstack([problem.matrix[rows], eye_array(len(others), format="csr")[bounded]])
        limits = np.concatenate(
            [problem.row_upper[rows], problem.upper[bounded]]
            + [-problem.row_lower[rows], -problem.lower[bounded]]
        )
        finite = np.flatnonzero(np.isfinite(limits))
        # `matrix @ x <= limits`, and the row that each side comes from, or -1 for a bound.
        self._matrix, self._limits = vstack([matrix, -matrix], format="csr")[finite], limits[finite]
        self._rising, self._falling = self._matrix.maximum(0), self._matrix.minimum(0)
        self._rows = np.tile(np.concatenate([rows, np.full(len(bounded), -1)]), 2)[finite]
        self._signs = np.repeat([1.0, -1.0], matrix.shape[0])[finite]

    def minimise(
        self,
        lp: Relaxation,
        duals: Array,
        enclosures: Sequence[Enclosure],
        cutoff: float,
        target: float,
    ) -> Subdivided | None:
        """Any ``duals`` will do. The enclosures must cover the LP's box. ``None`` says nothing."""
        enclosure = enclosures[self._k]
        table, count = monomials(enclosure.exponents), len(enclosure.exponents)
        if len(table.variables) > _MOST_INPUTS:
            return None
        models = self.expansion.expand(lp.lower, lp.upper, enclosures)
        functions = self._functions(lp, self._inequalities(lp, duals), models)
        usable = abs(functions).sum(axis=1) < 1e100
        if not (usable[0] and functions[usable, 1:count].any()):
            return None
        polynomials, errors = functions[usable, :count], functions[usable, count:]
        found = minimise(polynomials, errors, table, cutoff, target, _NODES)
        centre, radius = enclosure.centre[table.variables], enclosure.radius[table.variables]
        slack = 4 * EPS * (abs(centre) + radius)
        # What the remainders cannot explain is due to the other rows, which a smaller box helps.
        explained = cutoff - 2 * abs(found.multipliers @ errors).sum()
        return Subdivided(
            found.bound,
            self._problem.networks[self._k].inputs[table.variables],
            centre + radius * found.lower - slack,
            centre + radius * found.upper + slack,
            centre + radius * found.point,
            max(0.0, min(max(found.estimate, explained), cutoff) - found.bound),
        )

    def _functions(self, lp: Relaxation, found: _Inequalities, models: Models) -> Array:
        """Terms that are at most each inequality. A column with no model is at its cheap end."""
        columns, weights = self.expansion.columns, found.weights
        functions = weights[:, columns] @ models.terms
        least = weights * np.where(weights > 0, lp.lower, lp.upper)
        least[:, columns] = -abs(weights[:, columns]) * models.slack
        reach = np.maximum(abs(lp.lower), abs(lp.upper))
        reach[columns] = models.size
        size = np.where(found.sizes == 0, 0.0, found.sizes * reach).sum(axis=1)
        # A weight is multiplied once, and a coefficient sums at most two for each column.
        slack = (found.rounding + gamma(2 * len(reach))) * (size + found.constant_sizes) * UP + TINY
        functions[:, 0] += found.constants + np.where(weights == 0, 0.0, least).sum(axis=1) - slack
        return functions

    def _inequalities(self, lp: Relaxation, duals: Array) -> _Inequalities:
        """By weak duality, the objective less each row's dual times its slack is no more."""
        rows, lower, upper, owners = lp
        first = len(rows.lower) - len(self._problem.row_lower)
        active = (self._rows < 0) | (self._signs * np.append(duals[first:], 0.0)[self._rows] < 0)
        count = len(self._problem.lower)
        most = self._rising @ upper[:count] + self._falling @ lower[:count]
        least = self._rising @ lower[:count] + self._falling @ upper[:count]
        # Propagation has moved the box up to a limit, so one that it only touches may still cut.
        excess, span = most - self._limits, most - least
        cutting = np.flatnonzero(excess >= -1e-6 * span)
        ranks = np.lexsort((-(excess / span)[cutting], ~active[cutting]))
        chosen = cutting[ranks[:_MOST_CONSTRAINTS]]

        limits = np.where(duals > 0, rows.lower, rows.upper)
        priced = np.isfinite(limits) & ~np.isin(owners, self._enclosed)
        kept = self._rows[chosen[active[chosen]]]
        priced[first + kept[kept >= 0]] = priced[first + self.expansion.rows] = False
        duals, limits = np.where(priced, duals, 0.0), np.where(priced, limits, 0.0)
        entries = rows.value * duals[rows.row]
        weights = np.zeros((1 + len(chosen), len(lower)))
        weights[1:, :count] = self._matrix[chosen].toarray()
        sizes = abs(weights)
        weights[0] = -np.bincount(rows.column, entries, len(lower))
        # A product that underflows may still weigh a huge column, or an unbounded one.
        lost = UNDERFLOW * ((rows.value != 0) & (duals[rows.row] != 0))
        sizes[0] = np.bincount(rows.column, abs(entries) + lost, len(lower))
        weights[0, self._problem.objective] += 1.0
        sizes[0, self._problem.objective] += 1.0
        constants = np.concatenate([[duals @ limits], -self._limits[chosen]])
        constant_sizes = np.concatenate([[abs(duals) @ abs(limits)], abs(constants[1:])])
        # A row may be off by a rounding for each of its terms, and a sum here has one for each row.
        rounding = gamma(len(duals) + 2 * len(lower))
        return _Inequalities(weights, constants, sizes, constant_sizes, rounding)
