"""Runs the steps until none applies, and maps points between the two problems."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property, partial

import numpy as np

from idaes_tnn.bounds import Bounder
from idaes_tnn.graph import Array
from idaes_tnn.search.factoring import Factoring
from idaes_tnn.search.points import Completer
from idaes_tnn.search.presolve import bilinear, functions, linear
from idaes_tnn.search.presolve.expanding import expand
from idaes_tnn.search.presolve.invariants import invariants
from idaes_tnn.search.presolve.refactoring import Refactoring
from idaes_tnn.search.presolve.system import (
    Contradiction,
    Definition,
    End,
    Exhausted,
    System,
    exact,
    rounded,
)
from idaes_tnn.search.problem import NetworkConstraint
from idaes_tnn.search.propagation import Propagator

_ROUNDS, _PASSES = 6, 100
_WORK, _LEAST_WORK = 150, 100_000  # terms that may be handled for each of the model's, and besides
_GRACE = 0.5  # seconds, for the step in hand at the deadline


class Reduction:
    """A smaller ``problem`` that holds every feasible point of a model, with the same objective.

    Its own points need not be feasible in the model, so ``restore`` gives only guesses.
    """

    def __init__(self, system: System, width: int) -> None:
        """``width`` is the number of columns in the model's own problem."""
        self._system, self._width = system, width
        # Only where there is no bound: a bound that rows imply would take their duals.
        ranges = {
            v: (
                _coarse(system.proved[v][0], math.floor) if low == -math.inf else low,
                _coarse(system.proved[v][1], math.ceil) if high == math.inf else high,
            )
            for v, (low, high) in system.stated.items()
        }
        written = Refactoring(system, ranges | {v: system.stated[v] for v in system.results})
        sums = [invariants(n.graph, *_box(system, n)) for n in system.networks.values()]
        self.problem = written.model.build(written.objective, written.networks, sums)
        self._columns = written.columns
        self.networks = list(system.networks)  # the positions of those that are left
        # For each column, the model's own that it equals, or -1.
        self.sources = np.full(len(self.problem.lower), -1)
        for variable, column in written.columns.items():
            self.sources[column] = variable if variable < width else -1

    @cached_property
    def completer(self) -> Completer:
        return Completer(self.problem)

    def restore(self, point: Array) -> Array:
        """The model's variables. Its auxiliary columns are left at 0."""
        system = self._system
        values = {v: np.clip(0.0, *rounded(ends)) for v, ends in system.proved.items()}
        values |= {variable: point[column] for variable, column in self._columns.items()}
        _define(values, reversed(system.went))
        found = np.array([values.get(variable, 0.0) for variable in range(self._width)])
        return np.nan_to_num(found, posinf=0.0, neginf=0.0)

    def image(self, point: Array) -> Array:
        """The reduced problem's point for one of the model's."""
        values, found = dict(enumerate(point)), np.zeros(len(self.problem.lower))
        _define(values, self._system.came)
        for variable, column in self._columns.items():
            found[column] = values[variable]
        found = np.nan_to_num(found, posinf=0.0, neginf=0.0)
        found = self.completer.complete(found[None], solve=False)[0][0]
        return np.nan_to_num(found, posinf=0.0, neginf=0.0)  # A start may be at a pole.


def _coarse(end: End, outward: Callable[[Fraction], int]) -> End:
    """To a few digits, which are the same on any machine. A checkpoint needs that."""
    if not isinstance(end, Fraction):
        return end
    unit = Fraction(2) ** (math.frexp(end)[1] - 12)
    return outward(end / unit) * unit


def _define(values: dict[int, np.float64], definitions: Iterable[Definition]) -> None:
    with np.errstate(all="ignore"):
        for variable, polynomial, function in definitions:
            terms = (
                float(c) * math.prod(values[v] ** k for v, k in m) for m, c in polynomial.items()
            )
            value = np.array([sum(terms)], dtype=float)
            values[variable] = (value if function is None else function.value(value))[0]


def reduce(
    model: Factoring,
    objective: int,
    networks: Sequence[NetworkConstraint],
    width: int,
    deadline: float = math.inf,
) -> Reduction | None:
    """As far as it has got by the ``deadline``.

    ``None`` if it seems infeasible, or overflows, or its work grows out of proportion.
    """
    try:
        system = expand(model, objective, networks, width)
        system.most_work, system.deadline = _LEAST_WORK + _WORK * system.work, deadline + _GRACE
        cheap = [linear.merge_aliases, functions.merge_functions, linear.shorten_rows]
        cheap += [functions.merge_networks, partial(bilinear.multiply_equations, done=set())]
        cheap += [bilinear.name_products]
        proved = [bilinear.close_fractions, functions.simplify_functions, bilinear.lift_fractions]
        proved += [linear.drop_definitions, linear.drop_implied]
        enclosed: dict[bytes, tuple[Array, Array]] = {}
        for turn in range(_ROUNDS):
            steps, passes = cheap + proved * (turn > 0), 0
            # After any step, the simpler ones before it go again.
            while (
                passes < _PASSES
                and time.perf_counter() < deadline
                and any(step(system) for step in steps)
            ):
                passes += 1
            if time.perf_counter() >= deadline or (turn and not passes):
                break
            _propagate(system, enclosed)
        return Reduction(system, width)
    except (Contradiction, Exhausted, OverflowError):
        return None


def _box(system: System, network: NetworkConstraint) -> Array:
    return np.array([rounded(system.proved[v]) for v in network.inputs.tolist()]).T


def _propagate(system: System, enclosed: dict[bytes, tuple[Array, Array]]) -> None:
    """Tighten what is proved, by the search's own interval propagation and the networks' ranges."""
    written = Refactoring(system, system.proved)
    problem = written.model.build(written.objective, ())
    propagator, lower, upper = Propagator(problem), problem.lower.copy(), problem.upper.copy()
    waiting = written.networks
    while propagator.tighten(lower, upper, 100):
        ready = [np.isfinite(upper - lower)[n.inputs].all() for n in waiting]
        if not any(ready):
            for variable, column in written.columns.items():
                system.prove(variable, exact(lower[column], upper[column]))
            return
        for network in (n for n, go in zip(waiting, ready) if go):
            box = lower[network.inputs], upper[network.inputs]
            if (key := f"{id(network.graph)}".encode() + np.array(box).tobytes()) not in enclosed:
                (found,) = Bounder(network.graph).enclose(*box)
                enclosed[key] = found.lower, found.upper
            np.fmax.at(lower, network.outputs, enclosed[key][0])
            np.fmin.at(upper, network.outputs, enclosed[key][1])
        waiting = [n for n, go in zip(waiting, ready) if not go]
    raise Contradiction
