"""What a solver is given, and what it hands back."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyomo.contrib.solver.common.results import TerminationCondition
from pyomo.core import Block, Constraint, Objective, Suffix, maximize
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent, Component, ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.objective import ObjectiveData
from pyomo.core.base.var import VarData

from idaes_tnn.modeling.blocks import Embedded
from idaes_tnn.modeling.embedding import split_model
from idaes_tnn.modeling.equation_blocks import EquationBlock, alterations, find_blocks
from idaes_tnn.modeling.inputs import check_inputs

_log = logging.getLogger(__name__)
Options = dict[str, Any]  # each checked by the solver that takes it
Point = Sequence[tuple[VarData, float]]
Suffixes = dict[str, Sequence[tuple[ComponentData, float]]]


class Unsupported(ValueError):
    """The model holds something that this solver cannot take, although another may."""


@dataclass
class SplitModel:
    """A model that has passed the checks. ``objective`` is ``None`` if it has none.

    The blocks ``aside`` count as networks, and the rows of those ``kept`` as constraints.
    """

    model: BlockData
    networks: list[Embedded]
    constraints: list[ConstraintData]
    objective: ObjectiveData | None
    warnings: list[str] = field(default_factory=list)
    aside: list[EquationBlock] = field(default_factory=list)
    kept: list[EquationBlock] = field(default_factory=list)

    @property
    def sense(self) -> float:
        """-1 if the objective is maximised, and otherwise 1."""
        return -1.0 if self.objective is not None and self.objective.sense == maximize else 1.0

    def check_guards(self) -> None:
        """Raise ``ValueError`` unless the equations that are ``kept`` are their models'."""
        for kept in self.kept:
            if doubt := kept.block.surrogate._guard_in_doubt(*kept.equations.box):
                raise ValueError(
                    f"{doubt} Then call {kept.equations.name}.rebuild(use_fixed=True)."
                )


@dataclass
class Outcome:
    """What a solve found. ``objective`` and the proven ``bound`` are in the model's own sense.

    ``point`` is ``None`` if there is none to return. ``suffixes`` holds its multipliers, by the
    names of import suffixes.
    """

    termination: TerminationCondition
    message: str = ""
    point: Point | None = None
    objective: float | None = None
    bound: float | None = None
    suffixes: Suffixes = field(default_factory=dict)
    statistics: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def optimal(self) -> bool:
        return self.termination == TerminationCondition.convergenceCriteriaSatisfied


def active_objective(model: BlockData) -> ObjectiveData | None:
    """The objective of a model that can be solved. Raises an error for any other."""
    if not isinstance(model, BlockData | Block):
        raise TypeError(f"Expected a Pyomo model or block, not {type(model).__name__}.")
    if not model.parent_component().is_constructed():
        raise ValueError("The model is abstract. Solve the result of its create_instance().")
    if model.is_indexed():
        raise ValueError(f"{model.name} is indexed. Solve one of its members, or its parent.")
    if not model.active:
        raise ValueError(f"{model.name} is deactivated, so it has no rows to solve. Activate it.")
    objectives = list(model.component_data_objects(Objective, active=True))
    if len(objectives) > 1:
        names = ", ".join(objective.name for objective in objectives)
        raise ValueError(f"The model has several active objectives ({names}). Keep one active.")
    return objectives[0] if objectives else None


def read_model(
    model: BlockData,
    keeps: Callable[[EquationBlock], bool] = lambda block: False,
    altered: Mapping[BlockData, str] | None = None,
    also: Collection[type] = (),
) -> SplitModel:
    """Split a model, refusing unknown kinds of component. Warns of inputs fixed out of range.

    A block's network stands in for its equations, unless the solver ``keeps`` them or they are
    altered. ``altered`` gives reasons already known, by surrogate block. ``also`` lists further
    kinds of component that the solver takes.
    """
    objective = active_objective(model)
    for kind in model.collect_ctypes(active=True) - {Block, Constraint, Objective, Suffix, *also}:
        for component in model.component_objects(kind, active=True):
            refuse_unknown(component)
    blocks = find_blocks(model)
    reasons = {b: altered[b.block] for b in blocks if altered and b.block in altered}
    reasons |= alterations(model, [b for b in blocks if b not in reasons and not keeps(b)])
    kept = [block for block in blocks if block in reasons or keeps(block)]
    aside = [block for block in blocks if block not in kept]
    networks, constraints = split_model(model, [block.block for block in aside])
    split = SplitModel(model, networks, constraints, objective, aside=aside, kept=kept)
    for block, reason in reasons.items():
        split.warnings.append(
            f"The equations of {block.block.name} are solved as they stand, which is far slower "
            f"than its network, because {reason}."
        )
        _log.warning(split.warnings[-1])
    for network in networks:
        for var in (*network.inputs, *network.outputs):
            if var.fixed and (var.value is None or not math.isfinite(var.value)):
                raise ValueError(f"{var.name} is fixed at {var.value}. Fix it at a number.")
        split.warnings += check_inputs(network.name, network.surrogate, network.inputs)
    return split


def refuse_unknown(component: Component) -> None:
    """Refuse what would constrain the model unseen: disjunctions, SOS, grey boxes, arcs."""
    kind = component.ctype.__name__
    if kind in ("DerivativeVar", "Integral"):
        raise Unsupported(f"{component.name} is not discretised. Apply a dae transformation first.")
    if isinstance(component, ActiveComponent) and any(part.active for part in component.values()):
        fix = "Transform it into ordinary constraints, or deactivate it."
        if kind == "Arc":
            fix = "Apply TransformationFactory('network.expand_arcs') first."
        raise Unsupported(f"This solver cannot take the active {kind} {component.name}. {fix}")
