"""The user's model around one surrogate: solves it under restraints that leave no trace."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from io import StringIO
from typing import Any, NamedTuple

import numpy as np
from pyomo.common.collections import ComponentMap
from pyomo.common.log import LoggingIntercept
from pyomo.core import Constraint, Var, value
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import identify_variables
from pyomo.opt import SolverStatus, TerminationCondition, check_optimal_termination

from idaes_tnn.common.labels import interval, point_labels
from idaes_tnn.domains.regions import TOLERANCE
from idaes_tnn.domains.solving import find_domains
from idaes_tnn.graph import Array
from idaes_tnn.modeling.blocks import surrogate_blocks
from idaes_tnn.modeling.disjuncts import is_under
from idaes_tnn.modeling.feasibility import Condition
from idaes_tnn.refinement.design import Site
from idaes_tnn.refinement.truth import Truth, with_true_outputs
from idaes_tnn.solvers.problem import active_objective
from idaes_tnn.surrogate import TransformerSurrogate

Build = Callable[[TransformerSurrogate], BlockData]
Margins = Mapping[tuple[str, bool], float]  # How far a limit is moved in, by its name and side.


class TrustRegion(NamedTuple):
    """A box around a point for each block."""

    centres: Array
    reach: Array


class Optimum(NamedTuple):
    """``cost`` is the objective, negated if it is maximised. It is infinite with a ``fault``."""

    sites: list[Site]
    cost: float
    fault: str
    values: list[float | None]

    @property
    def points(self) -> Array:
        return np.array([site.point for site in self.sites])


class Flowsheet:
    """What ``build`` makes of a surrogate. ``blocks`` use it, or one that was derived from it."""

    def __init__(self, build: Build, surrogate: TransformerSurrogate) -> None:
        self.surrogate, self.model = surrogate, build(surrogate)
        if not isinstance(self.model, BlockData):
            raise TypeError(f"build must return a Pyomo model, not {type(self.model).__name__}.")
        self.objective = active_objective(self.model)
        self.sense = 1 if self.objective is None else int(self.objective.sense)
        self.blocks = _blocks_of(self.model, surrogate)
        self._inputs = [list(block.input_vars_as_dict().values()) for block in self.blocks]
        self._variables = list(self.model.component_data_objects(Var))

    @property
    def has_domain(self) -> bool:
        return bool(self._domains())

    @property
    def is_in_domain(self) -> bool:
        return all(domain.excess.value <= TOLERANCE for domain in self._domains())

    @property
    def sites(self) -> list[Site]:
        return [Site.of(block) for block in self.blocks]

    def start_from(self, other: Flowsheet) -> None:
        values = {var.name: var.value for var in other._variables}
        self.load([values.get(var.name, var.value) for var in self._variables])

    def load(self, values: list[float | None]) -> None:
        for var, number in zip(self._variables, values):
            if not var.fixed:
                var.set_value(number, skip_validation=True)

    def move_to(self, point: Array) -> bool:
        """Start every block there, unless equations tie the blocks' inputs to other variables."""
        own = {id(var): (var, x) for row in self._inputs for var, x in zip(row, point)}
        for row in self.model.component_data_objects(Constraint, active=True):
            ties = row.equality and not any(is_under(row, block) for block in self.blocks)
            if ties and any(id(var) in own for var in identify_variables(row.body, False)):
                return False
        for var, x in own.values():
            if not var.fixed:
                var.set_value(float(np.clip(x, *interval(*var.bounds))), skip_validation=True)
        return True

    def solve(
        self, solver: Any, region: TrustRegion | None, margins: Margins, domains: bool = False
    ) -> Optimum:
        with ExitStack() as stack:
            stack.enter_context(self._domains_if(domains))
            for (name, upper), margin in margins.items():
                if (limit := self.model.find_component(name)) is not None:
                    _tighten(stack, limit, margin * (not upper), margin * upper)
            for inputs, centre in zip(self._inputs, region.centres) if region else ():
                assert region is not None
                for var, x, reach in zip(inputs, centre, region.reach):
                    _confine(stack, var, x, reach)
            results = solver.solve(self.model, load_solutions=False)
            ending, solved = (
                results.solver.termination_condition,
                check_optimal_termination(results),
            )
            if ending == TerminationCondition.userInterrupt:
                raise KeyboardInterrupt
            if len(results.solution):  # Even a point that is not feasible says where to look.
                results.solver.status = SolverStatus.ok
                self.model.solutions.load_from(results)
        cost = 0.0 if self.objective is None or not solved else self.sense * value(self.objective)
        values = [var.value for var in self._variables]
        fault = "" if solved else f"the solver ended with {ending}"
        return Optimum(self.sites, cost if solved else math.inf, fault, values)

    def truth(self, outputs: Array, spread: Array) -> tuple[Truth, float]:
        """For each block's true outputs. The number is the largest relative error of one in use."""
        errors, spreads, shares = ComponentMap(), ComponentMap(), ComponentMap()
        for block, row in zip(self.blocks, outputs):
            variables = block.output_vars_as_dict()
            for label, y, size in zip(self.surrogate.output_labels(), row, spread):
                var = variables[label]
                errors[var], spreads[var] = y - var.value, size
                shares[var] = abs(errors[var]) / (max(abs(y), size) or 1.0)
        with self._domains_if(False):
            truth = with_true_outputs(self.model, errors, spreads)
        used = (share for var, share in shares.items() if var.fixed or var in truth.read)
        return truth, max(used, default=0.0)

    def drift(self, truth: Truth) -> Array:
        """The most that the errors move each input of a block, as they do in a recycle."""
        return np.max([[truth.drift.get(var, 0.0) for var in row] for row in self._inputs], axis=0)

    def _domains(self) -> list[BlockData]:
        return [domain for block in self.blocks for domain in find_domains(block)]

    @contextmanager
    def _domains_if(self, wanted: bool) -> Iterator[None]:
        with ExitStack() as stack:
            # A unit warns when its box comes back, but a trial may be outside that on purpose.
            stack.enter_context(LoggingIntercept(StringIO(), "idaes_tnn.unit.box"))
            for domain in [] if wanted else self._domains():
                domain.deactivate()
                stack.callback(domain.activate)
            yield


def _blocks_of(model: BlockData, surrogate: TransformerSurrogate) -> list[BlockData]:
    """Those with its labels. Where that is not enough to tell, those with its weights too."""
    labels = surrogate.input_labels(), surrogate.output_labels()
    alike = [
        block
        for block in surrogate_blocks(model)
        if (block.surrogate.input_labels(), point_labels(block.surrogate.output_labels())) == labels
    ]
    if not alike:
        raise ValueError(
            "The model that build returned has no active block of the surrogate that it was "
            "given. Pass that surrogate to build_model or to a TransformerUnit."
        )
    weights = surrogate._provenance.snapshot
    return [block for block in alike if block.surrogate._provenance.snapshot is weights] or alike


def _tighten(undo: ExitStack, limit: Condition, from_below: float, from_above: float) -> None:
    lower, upper = limit.lb, limit.ub
    lower = None if lower is None else lower + from_below
    upper = None if upper is None else upper - from_above
    if isinstance(limit, VarData):
        _bound(undo, limit, lower, upper)
    else:
        undo.callback(limit.set_value, limit.expr)
        limit.set_value((lower, limit.body, upper))


def _confine(undo: ExitStack, var: VarData, centre: float, reach: float) -> None:
    if not var.fixed and var.is_continuous():
        _bound(
            undo, var, *np.clip([centre - reach, centre + reach], *interval(*var.bounds)).tolist()
        )


def _bound(undo: ExitStack, var: VarData, lower: float | None, upper: float | None) -> None:
    undo.callback(setattr, var, "bounds", (var.lower, var.upper))
    var.bounds = lower, upper
