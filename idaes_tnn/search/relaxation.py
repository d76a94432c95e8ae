"""The linear relaxation of a problem over one box."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import poly2cheb
from scipy.sparse import csr_array

from idaes_tnn.bounds import Enclosure
from idaes_tnn.graph import Array
from idaes_tnn.maths.powers import SQUARE
from idaes_tnn.maths.rounding import FORMULA_ERROR, LIBRARY, UNDERFLOW, gamma
from idaes_tnn.search.lp import LinearRows, LinearSolver, SimplexBasis, Solution
from idaes_tnn.search.problem import NetworkConstraint, Problem, Terms

_TANGENTS = np.linspace(0, 1, 5)[:, None]
_MOST_QUADRATICS, _MOST_HIGHER = 48, 32
ITERATES = 3  # recent solutions at which tangents are taken


def product_rows(products: Array, lower: Array, upper: Array) -> LinearRows:
    """McCormick: ``(x - a) * (y - b)`` has a known sign for each corner (a, b) of the box."""
    _, x, y = products
    a = np.concatenate([lower[x], upper[x], lower[x], upper[x]])
    b = np.concatenate([lower[y], upper[y], upper[y], lower[y]])
    under = np.arange(len(a)) < 2 * len(x)
    return LinearRows.dense(
        np.tile(products.T, (4, 1)),
        np.array([np.ones(len(a)), -b, -a]).T,
        np.where(under, -a * b, -np.inf),
        np.where(under, np.inf, -a * b),
    )


def function_rows(terms: Terms, lower: Array, upper: Array, iterates: Array) -> LinearRows:
    """The secant, and tangents on a grid and at ``iterates``, shaped (points, terms).

    With m <= f'' <= M, f less a tangent at distance d lies in [m, M] * d**2 / 2, and f less the
    secant over a width w lies in [-M, -m] * w**2 / 8, both intervals extended to hold 0.
    """
    function, low, high = terms.function, lower[terms.arguments], upper[terms.arguments]
    least, most = function.curvature(low, high)
    width = high - low
    grid = np.where(np.isfinite(width), low + _TANGENTS * width, 4 * _TANGENTS - 2)
    points = np.clip(np.concatenate([grid, iterates, [low]]), low, high)
    values, slopes = function.value(points), function.derivative(points)
    last = function.value(high)
    slopes[-1] = np.where(width > 0, (last - values[-1]) / width, 0.0)
    distance = np.maximum(points - low, high - points)
    spread = distance**2 / 2
    spread[-1] /= 4
    sag, rise = np.where(least >= 0, 0.0, least * spread), np.where(most <= 0, 0.0, most * spread)
    sag[-1], rise[-1] = -rise[-1], -sag[-1]
    # Half of LIBRARY covers the function's values, and half the offset's own roundings. An error in
    # a slope grows with the distance from its point. The secant rests on both ends' values.
    rounding = LIBRARY * (abs(values) + abs(slopes * points)) + UNDERFLOW
    rounding += FORMULA_ERROR * abs(slopes) * np.where(np.isfinite(distance), distance, 0.0)
    rounding[-1] += np.where(np.isfinite(width), LIBRARY * abs(last), np.inf)
    offset = values - slopes * points
    return LinearRows.dense(
        np.tile(np.array([terms.results, terms.arguments]).T, (len(points), 1)),
        np.array([np.ones(slopes.size), -slopes.ravel()]).T,
        (offset + sag * (1 + FORMULA_ERROR) - rounding).ravel(),
        (offset + rise * (1 + FORMULA_ERROR) + rounding).ravel(),
    )


class Relaxation(NamedTuple):
    """An LP over a problem's columns and some more. Its rows end with the model's own."""

    rows: LinearRows
    lower: Array
    upper: Array
    owners: Array  # for each row, a result of the term or network that it relaxes, or -1


class Relaxer:
    """Builds and solves a problem's relaxations."""

    def __init__(self, problem: Problem, deadline: float = -math.inf) -> None:
        self._problem = problem
        entries = problem.matrix.tocoo()
        self._rows = LinearRows(
            entries.row, entries.col, entries.data, problem.row_lower, problem.row_upper
        )
        self.solver = LinearSolver(deadline=deadline)
        functions = sum(len(terms.results) for terms in problem.terms)
        self._envelopes = (len(_TANGENTS) + ITERATES + 1) * functions + 4 * len(problem.products.T)
        # A bound that was inferred from the rows would take the duals that belong to those rows,
        # and hide the cause of a gap from the branching. So such bounds are widened.
        self._widening = np.where(problem.integer, 0.0, 1e-7)
        results = [problem.products[0], *(terms.results for terms in problem.terms)]
        self._widening[np.concatenate(results + [n.outputs for n in problem.networks])] = 0.0

    def build(
        self, lower: Array, upper: Array, enclosures: Sequence[Enclosure | None], iterates: Array
    ) -> Relaxation:
        """Each enclosure must cover the box. Tangents are taken at the ``iterates``."""
        problem, iterates = self._problem, iterates[:ITERATES]
        if missing := ITERATES - len(iterates):  # Their rows say nothing, and keep a basis in step.
            iterates = np.vstack([iterates, np.full((missing, len(lower)), np.nan)])
        with np.errstate(all="ignore"):
            parts = [
                function_rows(terms, lower, upper, iterates[:, terms.arguments])
                for terms in problem.terms
            ]
            if problem.products.size:
                parts.append(product_rows(problem.products, lower, upper))
            owners = [part.column[np.diff(part.row, prepend=-1) > 0] for part in parts]
            for network, enclosure in zip(problem.networks, enclosures):
                if enclosure is not None:
                    more, lower, upper = _network_rows(network, enclosure, lower, upper, iterates)
                    parts += more
                    owners += [np.full(len(part.lower), network.outputs[0]) for part in more]
        rows = LinearRows.stack([*parts, self._rows])
        owners.append(np.full(len(self._rows.lower), -1))
        return Relaxation(rows, lower.copy(), upper.copy(), np.concatenate(owners))

    def solve(self, relaxation: Relaxation, basis: SimplexBasis | None = None) -> Solution:
        """Minimise the objective, starting from another relaxation's ``basis``.

        The column prices say what an error in each nonlinear term or output costs the bound.
        """
        problem, rows, count = self._problem, relaxation.rows, len(self._widening)
        lower, upper = relaxation.lower.copy(), relaxation.upper.copy()
        box = relaxation.lower[:count], relaxation.upper[:count]
        with np.errstate(all="ignore"):
            widening = self._widening * np.nan_to_num(box[1] - box[0], posinf=0.0)
        upper[:count] = np.minimum(box[1] + widening, np.maximum(problem.upper, box[1]))
        widening[problem.objective] *= 1e7
        lower[:count] = np.maximum(box[0] - widening, np.minimum(problem.lower, box[0]))
        sides = None if basis is None else self._carry(basis, len(lower), len(rows.lower))
        found = self.solver.minimise(problem.objective, rows, lower, upper, basis=sides)
        low, high = np.maximum(found.lower[:count], box[0]), np.minimum(found.upper[:count], box[1])
        found = replace(found, lower=low, upper=high)
        if found.point is None or found.duals is None or found.column_prices is None:
            return found
        # The first entry of each row that is not the model's own is the column that it encloses.
        own = len(rows.lower) - len(self._rows.lower)
        owners = rows.column[np.searchsorted(rows.row, np.arange(own))]
        prices = found.column_prices + np.bincount(owners, abs(found.duals[:own]), len(lower))
        return replace(
            found, point=np.clip(found.point[:count], *box), column_prices=prices[:count]
        )

    def _carry(self, basis: SimplexBasis, columns: int, rows: int) -> Array:
        """The same sides, less those of the networks' rows and columns if their number differs."""
        if len(basis.columns) == columns and len(basis.rows) == rows:
            return np.concatenate(basis)
        sides, count = np.zeros(columns + rows, np.int8), len(self._widening)
        sides[:count] = basis.columns[:count]
        sides[columns : columns + self._envelopes] = basis.rows[: self._envelopes]
        if own := len(self._rows.lower):
            sides[-own:] = basis.rows[-own:]
        return sides


def _network_rows(
    network: NetworkConstraint,
    enclosure: Enclosure,
    lower: Array,
    upper: Array,
    iterates: Array,
) -> tuple[list[LinearRows], Array, Array]:
    """``output = polynomial ± remainder``, and the box with columns for the main curved terms.

    Quadratics get envelopes. A higher term only lies in [-1, 1], but the outputs share it.
    """
    useful = np.isfinite(enclosure.remainder)
    if not useful.any():
        return [], lower, upper
    exponents, coefficients = enclosure.exponents, enclosure.coefficients[:, useful]
    centre, radius, remainder = enclosure.centre, enclosure.radius, enclosure.remainder[useful]
    # Each old coefficient's shares sum to at most 3 in magnitude.
    remainder = remainder + 3 * gamma(len(exponents)) * abs(coefficients).sum(axis=0)
    coefficients = _economiser(exponents.tobytes(), len(exponents)) @ coefficients
    degree, size = exponents.sum(axis=1), abs(coefficients)
    curved = np.flatnonzero(degree > 1)
    linear = np.flatnonzero(degree == 1)
    read = exponents[linear].argmax(axis=1)
    linear, read = linear[radius[read] > 0], read[radius[read] > 0]

    share = (size / (size[curved].sum(axis=0) + remainder + 1e-300)).max(axis=1)
    main = np.argsort(-share)[: (share > 3e-3).sum()]
    quadratic = np.sort(main[degree[main] == 2][:_MOST_QUADRATICS])
    higher = np.sort(main[degree[main] > 2][: _MOST_HIGHER * (len(remainder) > 1)])
    kept = np.concatenate([quadratic, higher])
    pairs = np.array(
        [
            exponents[quadratic].argmax(axis=1),
            len(radius) - 1 - (exponents[quadratic, ::-1] > 0).argmax(axis=1),
        ]
    )
    involved, pairs = np.unique(pairs, return_inverse=True)
    t = len(lower) + np.arange(len(involved))
    monomials = len(lower) + len(t) + np.arange(len(quadratic))
    square = pairs[0] == pairs[1]
    lower = np.concatenate([lower, -np.ones(len(t)), square - 1.0, -np.ones(len(higher))])
    added = np.arange(len(upper) + len(t), len(lower))
    upper = np.concatenate([upper, np.ones(len(t) + len(added))])

    # Every other term lies in [-1, 1], or in [0, 1] if it is a square.
    rest = np.ones(len(degree), dtype=bool)
    rest[0] = rest[linear] = rest[kept] = False
    half = 0.5 * ((degree[rest] == 2) & (exponents[rest] == 2).any(axis=1))
    remainder = remainder + (1 - half) @ size[rest]
    # Rounding: the row's limits sum at most one term for each monomial, and one for each slope.
    remainder += gamma(len(degree)) * (remainder + size.sum(axis=0))
    slopes = coefficients[linear].T / radius[read]
    middle = coefficients[0] + half @ coefficients[rest] - slopes @ centre[read]
    remainder += gamma(len(read)) * (abs(slopes) @ abs(centre[read]))

    # One variable may feed several inputs.
    variables, slot = np.unique(network.inputs[read], return_inverse=True)
    merged = np.zeros((len(variables), len(remainder)))
    np.add.at(merged, slot, slopes.T)
    outputs = network.outputs[useful]
    shared = np.tile(np.concatenate([variables, added]), (len(outputs), 1))
    parts = [
        LinearRows.dense(
            np.column_stack([outputs, shared]),
            np.column_stack([np.ones(len(outputs)), -merged.T, -coefficients[kept].T]),
            middle - remainder,
            middle + remainder,
        )
    ]
    if len(t):
        x, centre, radius = network.inputs[involved], centre[involved], radius[involved]
        links = np.array([radius, -np.ones(len(t))]).T
        parts.append(LinearRows.dense(np.array([t, x]).T, links, -centre, -centre))
        if square.any():
            which = pairs[0, square]
            near = ((iterates[:, x] - centre) / radius)[:, which]
            squares = Terms(SQUARE, monomials[square], t[which])
            parts.append(function_rows(squares, lower, upper, near))
        if not square.all():
            parts.append(product_rows(np.vstack([monomials, t[pairs]])[:, ~square], lower, upper))
    return parts, lower, upper


@lru_cache(maxsize=64)
def _economiser(table: bytes, count: int) -> csr_array:
    """Takes coefficients to a basis whose terms above the quadratics are Chebyshev polynomials.

    Those are smaller than the monomials by up to half for each degree. The matrix is exact, as its
    entries are short sums of powers of two.
    """
    exponents = np.frombuffer(table, dtype=np.int64).reshape(count, -1)
    shares = [poly2cheb([0] * k + [1]) for k in range(exponents.max(initial=0) + 1)]
    keys = [tuple((i, int(row[i])) for i in np.flatnonzero(row)) for row in exponents]
    place, entries = {key: m for m, key in enumerate(keys)}, []
    for m, key in enumerate(keys):
        for parts in itertools.product(*(range(k, -1, -2) for _, k in key)):
            share = math.prod(shares[k][j] for (_, k), j in zip(key, parts))
            term = tuple((i, j) for (i, _), j in zip(key, parts) if j)
            if len(term) == 1 and term[0][1] == 2:  # T2 = 2 t**2 - 1
                entries.append((-share, 0, m))
                share *= 2
            entries.append((share, place[term], m))
    values, rows, columns = zip(*entries)
    return csr_array((np.array(values, dtype=float), (rows, columns)), (count, count))
