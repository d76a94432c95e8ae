"""Scaling factors for a ``TransformerUnit``, from the sizes that its surrogate was made for."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from idaes.core.scaling import CustomScalerBase
from pyomo.core import Constraint, value

from idaes_tnn.formulations.inputs import start_value, surrogate_bounds
from idaes_tnn.graph import evaluate
from idaes_tnn.labels import split_label

_MOLAR_HEAT = 1e4  # J/mol: the order of a heat of reaction


def scaling_factors(unit: Any) -> Iterator[tuple[Any, float]]:
    """A factor for each of the unit's own variables and rows. It needs no initialisation."""
    surrogate, tubes = unit.config.surrogate, value(unit.tubes)
    middle = [start_value(*bounds) for bounds in surrogate_bounds(surrogate)]
    labels = surrogate.input_labels() + surrogate.output_labels()
    largest: dict[str, float] = {}
    for label, x in zip(labels, [*middle, *evaluate(surrogate.graph, [middle])[0]]):
        name = split_label(label)[0]
        largest[name] = max(largest.get(name, 0.0), abs(x) if math.isfinite(x) else 0.0)

    def inverse(size: float) -> float:
        return 1 / float(size) if size else 1.0

    def link(name: str) -> float:
        return inverse(largest[name] * (tubes if unit._channels[name].property.extensive else 1))

    yield unit.tubes, inverse(tubes)
    for block in unit.network.values():
        rows = block.component("network_rows") or {}
        for label, part in (*block.inputs.items(), *block.outputs.items(), *rows.items()):
            yield part, inverse(largest[split_label(label)[0]])
    for (_, label), row in unit.inlet_link.items():
        yield row, link(split_label(label)[0])
    for (_, name), row in unit.outlet_link.items():
        yield row, link(name)
    for t, state in unit.properties_in.items():
        for target in unit._passed:
            size = value(target.of(state), exception=False) or 0.0
            yield unit.passed_through[t, str(target)], inverse(max(abs(size), 1.0))
        if unit.config.has_heat_duty:
            flows = [(k, c) for k, c in unit._channels.items() if c.property.extensive]
            flow = sum(tubes * largest[name] * channel.factor for name, channel in flows)
            factor = inverse(abs(unit.heat_duty[t].value or 0.0) or _MOLAR_HEAT * flow)
            factor = min(factor, inverse(_MOLAR_HEAT * flow / 100))
            yield unit.heat_duty[t], factor
            yield unit.energy_balance[t], factor


class TransformerUnitScaler(CustomScalerBase):
    """Scales each channel by its size, and the state blocks by their own scalers."""

    def variable_scaling_routine(
        self, model: Any, overwrite: bool = False, submodel_scalers: Any = None
    ) -> None:
        self._scale_states(model, "variable_scaling_routine", overwrite, submodel_scalers)
        for part, factor in scaling_factors(model):
            if part.ctype is not Constraint:
                self.set_variable_scaling_factor(part, factor, overwrite=overwrite)

    def constraint_scaling_routine(
        self, model: Any, overwrite: bool = False, submodel_scalers: Any = None
    ) -> None:
        self._scale_states(model, "constraint_scaling_routine", overwrite, submodel_scalers)
        for part, factor in scaling_factors(model):
            if part.ctype is Constraint:
                self.set_constraint_scaling_factor(part, factor, overwrite=overwrite)

    def _scale_states(self, model: Any, method: str, overwrite: bool, scalers: Any) -> None:
        for states in (model.properties_in, model.properties_out):
            self.call_submodel_scaler_method(
                states, method=method, submodel_scalers=scalers, overwrite=overwrite
            )
