"""What a solve does about domains: it leaves them out, or charges for leaving them."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pyomo.core import Block, Objective, maximize
from pyomo.core.base.block import BlockData
from pyomo.core.base.objective import ObjectiveData
from pyomo.core.base.var import VarData
from pyomo.core.expr import identify_variables
from pyomo.gdp import Disjunct
from pyomo.repn import generate_standard_repn

from idaes_tnn.domains.block import DomainBlockData
from idaes_tnn.domains.regions import TOLERANCE

_log = logging.getLogger(__name__)


def find_domains(model: BlockData, within: tuple[type, ...] = (Block,)) -> list[DomainBlockData]:
    """The active domains under a block that have rows."""
    parts = model.block_data_objects(active=True, descend_into=within)
    return list({id(part): part for part in parts if isinstance(part, DomainBlockData)}.values())


def add_penalties(model: BlockData) -> None:
    """Charge the model's objective for each soft domain, and let the inputs leave those domains.

    A penalty is added to an objective that is minimised and taken from one that is maximised, and
    never twice. This project's solvers do that by themselves. For any other solver a soft domain
    is hard until this is called; call it again after changing the objective or the inputs' bounds.
    """
    objectives = list(model.component_data_objects(Objective, active=True))
    if len(objectives) != 1:
        raise ValueError(
            f"add_penalties needs one active objective, and {model.name} has {len(objectives)}."
        )
    _charge(objectives[0], find_domains(model, (Block, Disjunct)))


def _charge(objective: ObjectiveData, domains: list[DomainBlockData]) -> None:
    soft = [domain for domain in domains if domain.kind.penalty is not None]
    charged = set(map(id, identify_variables(objective.expr))) if soft else set()
    sign = -1 if objective.sense == maximize else 1
    for domain in soft:
        if id(domain.excess) not in charged:
            objective.expr = objective.expr + sign * domain.penalty
        elif sign * _slope(objective, domain.excess) < 0:
            raise ValueError(
                f"{objective.name} gains from leaving {domain.name}. Add its penalty to an "
                "objective that is minimised, and take it from one that is maximised."
            )
        domain.excess.setub(domain.reach())


def _slope(objective: ObjectiveData, var: VarData) -> float:
    """The coefficient of ``var``, or 0 if the objective is not linear in it."""
    form = generate_standard_repn(objective.expr, quadratic=False)
    return sum(c for c, other in zip(form.linear_coefs, form.linear_vars) if other is var)


@contextmanager
def domains_for_solve(model: BlockData, local: bool = False) -> Iterator[None]:
    """Within this, soft domains are charged for, and those that the solve leaves out are inactive.

    Afterwards the model's rows, bounds and objective are as they were.
    """
    usable = isinstance(model, BlockData) and model.parent_component().is_constructed()
    domains = find_domains(model) if usable else []
    objectives = list(model.component_data_objects(Objective, active=True)) if domains else []
    if not domains or (local and not objectives):
        binding = False
    elif objectives and not local:
        binding = True  # even a square model may have several solutions to choose from
    else:
        binding = not _is_square(model, domains)
    enforced: list[DomainBlockData] = []
    left_out: list[DomainBlockData] = []
    for domain in domains:
        soft = domain.kind.penalty is not None
        kept = bool(objectives) if soft else binding and bool(domain.free_inputs())
        (enforced if kept else left_out).append(domain)
    with ExitStack() as undo:
        for domain in left_out:
            domain.deactivate()
            undo.callback(domain.activate)
        for domain in enforced:
            undo.callback(domain.excess.setub, domain.excess.upper)
            domain.initialize()
        for objective in objectives:
            undo.callback(objective.set_value, objective.expr)
            _charge(objective, enforced)
        yield
    for domain in left_out:
        if objectives and (domain.excess.value or 0) > TOLERANCE:
            _log.warning(
                "The inputs are fixed outside %s, or the equations put them there.", domain
            )


def _is_square(model: BlockData, domains: list[DomainBlockData]) -> bool:
    """Whether there are as many equations as variables in them, the domains' inputs included."""
    from idaes.core.util import model_statistics as count

    unknowns = count.unfixed_variables_in_activated_equalities_set(model)
    inputs = (var for domain in domains for var in domain.free_inputs())
    square = len(unknowns) == count.number_activated_equalities(model)
    return square and all(var in unknowns for var in inputs)
