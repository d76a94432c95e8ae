"""Completes guesses into points of a problem, and measures how far from feasible they are."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from idaes_tnn.graph import Array, Graph, evaluate
from idaes_tnn.maths.rounding import EPS
from idaes_tnn.search.problem import Problem

# The columns that a step gives, and their values from a batch of points.
_Step = tuple[Array, Callable[[Array], Array]]


class Completer:
    """Computes what follows from a few free columns: terms, outputs and, if asked, equalities."""

    def __init__(self, problem: Problem, deadline: float = math.inf) -> None:
        """Planning takes a pass for each level of nesting, and raises ``TimeoutError`` if late."""
        self._problem = problem
        self._sizes = abs(problem.matrix)
        self._plans = {solve: _plan(problem, solve, deadline) for solve in (False, True)}

    def complete(self, guesses: Array, solve: bool = True) -> tuple[Array, Array]:
        """Points, shaped (batch, columns), and the largest violation of each.

        With ``solve``, a variable that an equality defines is computed and not guessed. Every term
        and output is either computed from the point's final values or compared with that result.
        """
        problem = self._problem
        x = np.clip(guesses, problem.lower, problem.upper)
        x[:, problem.integer] = np.round(x[:, problem.integer])
        steps, checks = self._plans[solve]
        with np.errstate(all="ignore"):
            for columns, rule in steps:
                x[:, columns] = rule(x)
            activity, rounding = (problem.matrix @ x.T).T, 8 * EPS * (self._sizes @ abs(x).T).T
            violations = [
                np.maximum(problem.row_lower - activity, activity - problem.row_upper) - rounding,
                np.maximum(problem.lower - x, x - problem.upper),
                abs(x - np.round(x))[:, problem.integer],
                *(abs(x[:, columns] - rule(x)) for columns, rule in checks),
            ]
            worst = np.hstack(violations).max(axis=1, initial=0.0)
        return x, np.where(np.isfinite(x).all(axis=1) & ~np.isnan(worst), worst, np.inf)


def _plan(problem: Problem, solve: bool, deadline: float) -> tuple[list[_Step], list[_Step]]:
    """Steps in an order that works, and checks of the outputs that had to be guessed (recycles)."""
    z, x, y = problem.products
    defined = np.zeros(len(problem.lower), dtype=bool)
    for columns in (z, *(t.results for t in problem.terms), *(n.outputs for n in problem.networks)):
        defined[columns] = True
    solvable = ~defined & ~problem.integer & (solve | problem.auxiliary)
    known = ~defined & ~problem.auxiliary & (~solvable | (problem.lower == problem.upper))
    equal = np.flatnonzero(problem.row_lower == problem.row_upper)
    rows, limits = problem.matrix[equal], problem.row_lower[equal]
    pattern = csr_array((np.ones(rows.nnz), rows.indices, rows.indptr), shape=rows.shape)
    known |= ~defined & (pattern.sum(axis=0) == 0)
    networks = dict(enumerate(problem.networks))
    steps: list[_Step] = []
    checks: list[_Step] = []

    def add(columns: Array, rule: Callable[..., Array], *settings: object) -> None:
        if len(columns):
            steps.append((columns, partial(rule, *settings)))
            known[columns] = True

    while networks or not known.all():
        if time.perf_counter() > deadline:
            raise TimeoutError
        before = len(steps), len(networks)
        for k in [k for k, n in networks.items() if known[n.inputs].all()]:
            network = networks.pop(k)
            guessed = known[network.outputs]
            if guessed.any():
                rule = partial(_outputs, network.graph, network.inputs, guessed)
                checks.append((network.outputs[guessed], rule))
            add(network.outputs[~guessed], _outputs, network.graph, network.inputs, ~guessed)
        for terms in problem.terms:
            ready = known[terms.arguments] & ~known[terms.results]
            add(terms.results[ready], _values, terms.function.value, terms.arguments[ready])
        ready = known[x] & known[y] & ~known[z]
        add(z[ready], _values, np.multiply, x[ready], y[ready])
        single = np.flatnonzero(pattern @ (1.0 * ~known) == 1)
        unknown = (pattern[single] @ (np.arange(len(known)) * ~known)).astype(int)
        unknown, first = np.unique(unknown, return_index=True)
        single, unknown = single[first][solvable[unknown]], unknown[solvable[unknown]]
        if len(single):
            others = csr_array(rows[single].multiply(known))
            others.eliminate_zeros()
            add(unknown, _solved, others, limits[single], rows[single] @ (1.0 * ~known))
        if before != (len(steps), len(networks)):
            continue
        if networks:
            # Guess the inputs of the network that waits least on others.
            left = list(networks)
            first = left[problem.feeds[np.ix_(left, left)].sum(axis=0).argmin()]
            known[networks[first].inputs] = True
        else:
            # Leave one unknown for each equality to give, and guess the others.
            last = pattern.multiply(np.arange(1, len(known) + 1) * (solvable & ~known)).max(axis=1)
            free = np.flatnonzero(~problem.auxiliary & ~known)
            spare = np.setdiff1d(free, last.toarray() - 1)
            known[spare if len(spare) else free[:1]] = True
    return steps, checks


def _outputs(graph: Graph, inputs: Array, wanted: Array, x: Array) -> Array:
    return evaluate(graph, x[:, inputs])[:, wanted]


def _values(function: Callable[..., Array], *columns_then_points: Array) -> Array:
    *columns, x = columns_then_points
    return function(*(x[:, column] for column in columns))


def _solved(others: csr_array, limits: Array, pivots: Array, x: Array) -> Array:
    return (limits - (others @ x.T).T) / pivots
