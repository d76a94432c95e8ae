"""Scaling factors for a ``TransformerUnit``, from the sizes that its surrogate was made for."""

from __future__ import annotations

import math
from collections.abc import Iterator

from idaes.core import UnitModelBlockData
from idaes.core.scaling import CustomScalerBase
from idaes.core.scaling.custom_scaler_base import DefaultScalingRecommendation
from pyomo.common.collections import ComponentMap
from pyomo.core import Constraint, value

from idaes_tnn.common.labels import interval_ends, split_label
from idaes_tnn.graph import evaluate
from idaes_tnn.modeling.feasibility import Condition
from idaes_tnn.modeling.inputs import start_value, surrogate_bounds
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.unit.channels import Link

_MOLAR_HEAT = 1e4  # J/mol: the order of a duty for each mole fed


def scaling_factors(unit: UnitModelBlockData) -> Iterator[tuple[Condition, float]]:
    """A factor for each of the unit's own variables and rows. It needs no initialisation."""
    sizes, tubes = _sizes(unit.config.surrogate), value(unit.tubes)

    def factor_of(link: Link, t: float) -> float:
        return _inverse(sizes[link.channel] * value(link.multiplier(unit, t)))

    yield unit.tubes, _inverse(tubes)
    for block in unit.network.values():
        rows = block.component("network_rows") or {}
        for label, part in (*block.inputs.items(), *block.outputs.items(), *rows.items()):
            yield part, _inverse(sizes[split_label(label)[0]])
    for (t, label), row in unit.inlet_link.items():
        yield row, factor_of(unit._feeds[label], t)
    for (t, key), row in unit.outlet_link.items():
        yield row, factor_of(unit._products[key], t)
    for t in unit.flowsheet().time:
        for key, balance in unit._passed.items():
            size = sum(value(k.at(unit, t), exception=False) or 0.0 for k in balance.sources)
            yield unit.passed_through[t, key], _inverse(max(abs(size), 1.0))
        if unit.config.has_heat_duty:
            factor = _inverse(_MOLAR_HEAT * _total_flow(unit))
            yield unit.heat_duty[t], factor
            yield unit.energy_balance[t], factor


def _sizes(surrogate: TransformerSurrogate) -> dict[str, float]:
    """Each channel's largest magnitude, with the inputs in the middle of their bounds."""
    middle = [start_value(*bounds) for bounds in surrogate_bounds(surrogate)]
    labels = surrogate.input_labels() + surrogate.output_labels()
    sizes: dict[str, float] = {}
    for label, x in zip(labels, [*middle, *evaluate(surrogate.graph, [middle])[0]]):
        name = split_label(label)[0]
        sizes[name] = max(sizes.get(name, 0.0), abs(x) if math.isfinite(x) else 0.0)
    for label, ends in interval_ends(labels).items():
        sizes |= dict.fromkeys(ends, sizes[split_label(label)[0]])
    return sizes


def _total_flow(unit: UnitModelBlockData) -> float:
    """The size of the flow that the network models, in the package's units."""
    sizes = _sizes(unit.config.surrogate)
    links = {link.channel: link for link in (*unit._feeds.values(), *unit._products.values())}
    flows = (sizes[name] * k.factor for name, k in links.items() if k.target.extensive)
    return value(unit.tubes) * sum(flows)


def _inverse(size: float) -> float:
    return 1 / float(size) if size else 1.0


class TransformerUnitScaler(CustomScalerBase):
    """Scales each channel by its size, and the state blocks by their own scalers."""

    def variable_scaling_routine(
        self,
        model: UnitModelBlockData,
        overwrite: bool = False,
        submodel_scalers: ComponentMap | None = None,
    ) -> None:
        self._scale_states(model, "variable_scaling_routine", overwrite, submodel_scalers)
        for part, factor in scaling_factors(model):
            if part.ctype is not Constraint:
                self.set_variable_scaling_factor(part, factor, overwrite=overwrite)

    def constraint_scaling_routine(
        self,
        model: UnitModelBlockData,
        overwrite: bool = False,
        submodel_scalers: ComponentMap | None = None,
    ) -> None:
        self._scale_states(model, "constraint_scaling_routine", overwrite, submodel_scalers)
        for part, factor in scaling_factors(model):
            if part.ctype is Constraint:
                self.set_constraint_scaling_factor(part, factor, overwrite=overwrite)

    def _scale_states(
        self, model: UnitModelBlockData, method: str, overwrite: bool, scalers: ComponentMap | None
    ) -> None:
        scalers = ComponentMap(scalers or {})
        for states in model.states.values():
            chosen = hasattr(states.params, "default_state_scaler_object")
            default = getattr(next(iter(states.values())), "default_scaler", None)
            if not chosen and states not in scalers and default is not None:
                # A modular package's scaler refuses to guess the flow, which the surrogate knows.
                scalers[states] = default(**self.config)
                factors = scalers[states].default_scaling_factors
                if factors.get("flow_mol_phase") is DefaultScalingRecommendation.userInputRequired:
                    factors["flow_mol_phase"] = _inverse(_total_flow(model))
            self.call_submodel_scaler_method(
                states, method=method, submodel_scalers=scalers, overwrite=overwrite
            )
