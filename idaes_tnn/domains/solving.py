"""What a solve does about domains: it leaves them out, or charges for leaving them."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pyomo.core import Block, Objective, maximize
from pyomo.core.base.block import BlockData
from pyomo.core.expr import identify_variables

from idaes_tnn.domains.block import DomainBlockData
from idaes_tnn.domains.shapes import TOLERANCE

_log = logging.getLogger(__name__)


def find_domains(model: Any) -> list[Any]:
    """The active domains under a block that have rows."""
    parts = model.block_data_objects(active=True, descend_into=Block)
    return list({id(part): part for part in parts if isinstance(part, DomainBlockData)}.values())


def add_penalties(model: Any) -> None:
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
    _charge(objectives[0], find_domains(model))


def _charge(objective: Any, domains: list[Any]) -> None:
    soft = [domain for domain in domains if domain.kind.penalty is not None]
    charged = set(map(id, identify_variables(objective.expr))) if soft else set()
    for domain in soft:
        if id(domain.excess) not in charged:
            sign = -1 if objective.sense == maximize else 1
            objective.expr = objective.expr + sign * domain.penalty
        domain.excess.setub(domain.reach())


@contextmanager
def domains_for_solve(model: Any, feasibility: bool = False) -> Iterator[list[Any]]:
    """Yield the domains that a solve enforces, with the others deactivated and penalties added.

    With no objective all are left out, except that a solver which decides ``feasibility`` keeps
    the hard ones of a model that is not square. A hard domain whose inputs are all fixed is left
    out too. Afterwards the model's rows, bounds and objective are as they were.
    """
    usable = isinstance(model, BlockData) and model.parent_component().is_constructed()
    domains = find_domains(model) if usable else []
    objectives = list(model.component_data_objects(Objective, active=True)) if domains else []
    feasibility = feasibility and bool(domains) and not objectives and _has_freedom(model)
    enforced = []
    with ExitStack() as undo:
        for domain in domains:
            undo.callback(domain.excess.setub, domain.excess.upper)
            domain.initialize()
            hard = domain.kind.penalty is None
            if (objectives or feasibility) and domain.constrains if hard else objectives:
                enforced.append(domain)
                continue
            if objectives and domain.excess.value > TOLERANCE:
                _log.warning("The inputs of %s are fixed outside it.", domain.name)
            domain.deactivate()
            undo.callback(domain.activate)
        for objective in objectives:
            undo.callback(objective.set_value, objective.expr)
            _charge(objective, enforced)
        yield enforced


def _has_freedom(model: Any) -> bool:
    from idaes.core.util.model_statistics import degrees_of_freedom

    return degrees_of_freedom(model) > 0
