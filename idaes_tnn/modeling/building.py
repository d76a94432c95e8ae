"""How a surrogate becomes the variables and rows of a ``SurrogateBlock``."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
from pyomo.core import Block
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from idaes_tnn.common.choices import check_choice
from idaes_tnn.domains.base import Domain
from idaes_tnn.domains.block import DomainBlock
from idaes_tnn.domains.kinds import as_domain
from idaes_tnn.domains.kinds.box import Box
from idaes_tnn.domains.regions import Region
from idaes_tnn.graph import evaluate
from idaes_tnn.modeling import reduced_space, writers  # noqa: F401 - installs its refusals
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.modeling.disjuncts import enclosing_disjunct
from idaes_tnn.modeling.equations.settings import Settings, choose
from idaes_tnn.modeling.inputs import check_inputs, start_value, surrogate_bounds
from idaes_tnn.modeling.rollback import refuse_second_build, undone_on_failure

FORMULATIONS = ("reduced_space", "full_space", "minlp")

_EQUATION_OPTIONS = ("enhancements", "relu", "gelu")
_log = logging.getLogger(__name__)


def populate(block: BlockData, surrogate: GraphSurrogate, options: dict[str, Any] | None) -> None:
    """Build ``surrogate`` on ``block``, popping the options used. A failure leaves no part."""
    options = {} if options is None else options
    refuse_second_build(block)
    inputs = list(block.input_vars_as_dict().values())
    outputs = list(block.output_vars_as_dict().values())
    with undone_on_failure(block, [*inputs, *outputs]):
        for key in options:
            check_choice("build_model option", key, ("formulation", "domain", *_EQUATION_OPTIONS))
        domain = options.pop("domain", "box")
        settings = _settings(options)
        kind, region = _domain(surrogate, domain)
        check_inputs(block.name, surrogate, inputs)
        if kind is None or (region is not None and kind.name == "box"):
            _lift_box(block, surrogate, kind)
        _start(block, surrogate)
        if settings is None:
            reduced_space.build(block, surrogate)
        else:
            from idaes_tnn.modeling.equations.block import Equations

            block.equations = Equations(surrogate, inputs, outputs)
            block.equations.build(settings)
        _add_domain(block, kind, region, inputs)
    block.surrogate = surrogate


def _settings(options: dict[str, Any]) -> Settings | None:
    """Pop the formulation and its options. Reduced space has none, and gives ``None``."""
    formulation = options.pop("formulation", None)
    given = {key: options.pop(key) for key in _EQUATION_OPTIONS if key in options}
    if formulation is not None:
        check_choice("formulation", formulation, FORMULATIONS)
    settings = choose(formulation, **given)
    if formulation in ("full_space", "minlp"):
        return settings
    if settings.auto and given.get("relu") is None and settings.gelu is None:
        return None
    if formulation is not None:
        raise ValueError(
            f"{' and '.join(given)} shape a network's equations, and formulation='reduced_space' "
            "writes none. Use formulation='minlp' or 'full_space', or leave them out."
        )
    return settings


def _domain(
    surrogate: GraphSurrogate, given: str | Domain | None
) -> tuple[Domain | None, Region | None]:
    """The kind of domain, and its region if it needs rows. A plain box is bounds alone."""
    kind = None if given is None else as_domain(given)
    return kind, None if kind is None or kind in (Box(), Box(0)) else kind.region(surrogate)


def _add_domain(
    block: BlockData, kind: Domain | None, region: Region | None, inputs: list[VarData]
) -> None:
    if kind is None or region is None:
        block.domain = Block(concrete=True)
        return
    block.domain = DomainBlock(concrete=True)
    block.domain.build(kind, region, inputs)
    block.domain.initialize()
    if kind.penalty is not None and enclosing_disjunct(block) is not None:
        _log.warning(
            "%s is soft, and in a disjunct. For every solver it stays hard unless you call "
            "idaes_tnn.domains.add_penalties(model) before the GDP transformation.",
            block.domain.name,
        )
    elif kind.penalty is not None and block.component("equations") is not None:
        _log.warning(
            "%s is soft. For a solver other than tnn_local, tnn_global or tnn_scip it stays hard "
            "until idaes_tnn.domains.add_penalties(model) puts its penalty in the objective.",
            block.domain.name,
        )


def _is_own(block: BlockData, var: VarData) -> bool:
    """Whether IDAES made ``var`` for this block, as opposed to the user."""
    made = (block.component("inputs"), block.component("outputs"))
    return any(var.parent_component() is component for component in made)


def _start(block: BlockData, surrogate: GraphSurrogate) -> None:
    """Start new or empty variables in the middle of the box, and at the network's outputs there."""
    inputs = block.input_vars_as_dict()
    for var, bounds in zip(inputs.values(), surrogate_bounds(surrogate)):
        if _is_own(block, var) or (var.value is None and not var.fixed):
            var.set_value(start_value(*(bounds if _is_own(block, var) else var.bounds)), True)
    point = np.array([[var.value for var in inputs.values()]], dtype=float)
    with np.errstate(all="ignore"):
        values = evaluate(surrogate.graph, point)[0]
    for var, value in zip(block.output_vars_as_dict().values(), values):
        if np.isfinite(value) and (_is_own(block, var) or (var.value is None and not var.fixed)):
            var.set_value(float(value), skip_validation=True)


def _lift_box(block: BlockData, surrogate: GraphSurrogate, box: Domain | None) -> None:
    """Drop the bounds of the block's own inputs, or widen them for a box with a margin or penalty.

    A soft box can be left by its own width, because ``tnn_global`` needs finite bounds.
    """
    kept = []
    for var, (lower, upper) in zip(
        block.input_vars_as_dict().values(), surrogate_bounds(surrogate)
    ):
        if _is_own(block, var) and box is None:
            var.bounds = (None, None)
        elif _is_own(block, var) and box is not None:
            width = upper - lower if 0 < upper - lower < np.inf else 1.0
            room = width * ((box.margin or 0) + (box.penalty is not None))
            var.bounds = (lower - room, upper + room)
        elif var.lb == lower or var.ub == upper:
            kept.append(var.name)
    if kept:
        _log.warning(
            "domain=%s leaves the surrogate's bounds on %s, because IDAES has already "
            "overwritten their own. Pass use_surrogate_bounds=False to keep those.",
            box,
            ", ".join(kept),
        )
