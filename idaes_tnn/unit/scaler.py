"""Scaling factors for a ``TransformerUnit``, from the sizes that its surrogate was made for."""

from __future__ import annotations

from collections.abc import Iterator

from idaes.core import UnitModelBlockData
from idaes.core.scaling import CustomScalerBase
from idaes.core.scaling.custom_scaler_base import DefaultScalingRecommendation
from pyomo.common.collections import ComponentMap
from pyomo.core import Constraint, value
from pyomo.core.base.units_container import units as pyunits

from idaes_tnn._compat.idaes import mended_modular_scaler
from idaes_tnn.common.labels import split_label
from idaes_tnn.modeling.feasibility import Condition
from idaes_tnn.unit.properties import Property, first_state
from idaes_tnn.unit.sizes import Sizes

_MOLAR_HEAT = 1e4  # J/mol: the order of a duty for each mole fed


def scaling_factors(unit: UnitModelBlockData) -> Iterator[tuple[Condition, float]]:
    """A factor for each of the unit's own variables and rows. It needs no initialisation."""
    for part, size in _sized_parts(unit, Sizes(unit)):
        yield part, _inverse(size)


def _sized_parts(unit: UnitModelBlockData, sizes: Sizes) -> Iterator[tuple[Condition, float]]:
    yield unit.tubes, value(unit.tubes)
    for block in unit.network.values():
        rows = block.component("network_rows") or {}
        for label, part in (*block.inputs.items(), *block.outputs.items(), *rows.items()):
            yield part, sizes.channels[split_label(label)[0]]
    if unit._forecast is not None:
        yield from ((part, sizes.channels[name]) for part, name in unit._forecast.parts())

    design = {name: abs(unit.component(name).value or 0.0) for name in unit.design_names}
    for label, (name, factor) in unit._designed.items():
        design[name] = factor * sizes.channels[split_label(label)[0]]
    for name, size in design.items():
        yield unit.component(name), size

    links = {  # the size of each row, by the key that follows its time
        "inlet_link": {label: sizes.row(link) for label, link in unit._feeds.items()},
        "outlet_link": {
            key: sizes.row(link) * (link.factor if key in unit._shares else 1)
            for key, link in unit._products.items()
        },
        "passed_through": {key: sizes.balance(k) for key, k in unit._passed.items()},
        "design_link": {label: design[name] for label, (name, _) in unit._designed.items()},
        "equal_temperature": {k: sizes.of(Property(k, "temperature")) for k in unit._balanced[1:]},
    }
    for name, by_key in links.items():
        for (_, key), row in (unit.component(name) or {}).items():
            yield row, by_key[key]

    if unit.config.has_heat_duty:
        watts = _MOLAR_HEAT * sizes.throughput
        duty = pyunits.convert_value(watts, pyunits.W, unit.heat_duty.get_units())
        for part in (*unit.heat_duty.values(), *unit.energy_balance.values()):
            yield part, duty


def _inverse(size: float) -> float:
    return 1 / abs(float(size)) if size else 1.0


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
        scalers, sizes = ComponentMap(scalers or {}), Sizes(model)
        for port, states in model.states.items():
            state = first_state(model, port)
            default = getattr(state, "default_scaler", None)
            chosen = states in scalers or hasattr(state.params, "default_state_scaler_object")
            if not chosen and default is not None:
                # A modular package's scaler refuses to guess the flow, which the surrogate knows.
                scalers[states] = default(**self.config)
                factors = scalers[states].default_scaling_factors
                if factors.get("flow_mol_phase") is DefaultScalingRecommendation.userInputRequired:
                    units = state.params.get_metadata().get_derived_units("flow_mole")
                    flow = pyunits.convert_value(sizes.flow(port), pyunits.mol / pyunits.s, units)
                    factors["flow_mol_phase"] = _inverse(flow)
            with mended_modular_scaler(state):
                self.call_submodel_scaler_method(
                    states, method=method, submodel_scalers=scalers, overwrite=overwrite
                )
