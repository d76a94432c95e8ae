"""An IDAES property package for one fluid, whose enthalpy and entropy come from a network."""

from __future__ import annotations

from typing import Any

import pyomo.environ as pyo
from idaes.core import (
    Component,
    EnergyBalanceType,
    MaterialBalanceType,
    MaterialFlowBasis,
    PhysicalParameterBlock,
    StateBlock,
    StateBlockData,
    VaporPhase,
    declare_process_block_class,
)
from idaes.core.scaling import CustomScalerBase
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from idaes.core.util.initialization import fix_state_vars
from pyomo.common.config import ConfigValue
from pyomo.environ import units

NetworkParameterBlock: Any  # IDAES's decorator declares both
NetworkStateBlock: Any


@declare_process_block_class("NetworkParameterBlock")
class NetworkParameterData(PhysicalParameterBlock):
    """The ``surrogate`` takes K and Pa, and gives J/mol and J/(mol K)."""

    CONFIG = PhysicalParameterBlock.CONFIG()
    CONFIG.declare("surrogate", ConfigValue(description="From T and P to enthalpy and entropy"))
    CONFIG.declare("build_options", ConfigValue({}, dict, "For each block's build_model"))
    CONFIG.declare("max_flow", ConfigValue(10.0, float, "The most flow in any stream, in mol/s"))

    def build(self) -> None:
        super().build()
        self._state_block_class = NetworkStateBlock  # noqa: F821
        self.Vap, self.fluid = VaporPhase(), Component()

    @classmethod
    def define_metadata(cls, obj: Any) -> None:
        names = "flow_mol", "temperature", "pressure", "enth_mol", "entr_mol"
        obj.add_properties({name: {"method": None} for name in names})
        base = {"time": units.s, "length": units.m, "mass": units.kg, "amount": units.mol}
        obj.add_default_units(base | {"temperature": units.K})


class NetworkStateScaler(CustomScalerBase):
    """Scales the state by its upper bounds, and the network's outputs by a gas's usual sizes."""

    DEFAULT_SCALING_FACTORS = {"enth_mol": 1e-4, "entr_mol": 0.1}

    def variable_scaling_routine(self, model: Any, overwrite: bool = False, **_: Any) -> None:
        for var in model.define_state_vars().values():
            self.set_variable_scaling_factor(var, 1 / var.ub, overwrite=overwrite)
        for var in model.enth_mol, model.entr_mol:
            self.scale_variable_by_default(var, overwrite=overwrite)

    def constraint_scaling_routine(self, model: Any, overwrite: bool = False, **_: Any) -> None:
        outputs = model.network.output_vars_as_dict()
        for label, row in (model.network.component("network_rows") or {}).items():
            factor = self.get_scaling_factor(outputs[label])
            self.set_constraint_scaling_factor(row, factor, overwrite=overwrite)


class _NetworkStates(StateBlock):
    def fix_initialization_states(self) -> None:
        fix_state_vars(self)


@declare_process_block_class("NetworkStateBlock", block_class=_NetworkStates)
class NetworkStateData(StateBlockData):
    """One stream's state, with a block of the network."""

    default_scaler = NetworkStateScaler

    def build(self) -> None:
        super().build()
        config = self.params.config
        (cold, hot), (low, high) = config.surrogate.input_bounds().values()
        self.flow_mol = pyo.Var(
            initialize=1.0, bounds=(0, config.max_flow), units=units.mol / units.s
        )
        self.temperature = pyo.Var(initialize=hot, bounds=(cold, hot), units=units.K)
        self.pressure = pyo.Var(initialize=low, bounds=(low, high), units=units.Pa)
        self.enth_mol = pyo.Var(initialize=0.0, units=units.J / units.mol)
        self.entr_mol = pyo.Var(initialize=0.0, units=units.J / units.mol / units.K)
        self.network = SurrogateBlock()
        inputs, outputs = [self.temperature, self.pressure], [self.enth_mol, self.entr_mol]
        self.network.build_model(config.surrogate, inputs, outputs, **config.build_options)

    def define_state_vars(self) -> dict[str, pyo.Var]:
        return {name: self.component(name) for name in ("flow_mol", "temperature", "pressure")}

    def get_material_flow_terms(self, phase: str, component: str) -> pyo.Var:
        return self.flow_mol

    def get_enthalpy_flow_terms(self, phase: str) -> Any:
        return self.flow_mol * self.enth_mol

    def get_material_flow_basis(self) -> MaterialFlowBasis:
        return MaterialFlowBasis.molar

    def default_material_balance_type(self) -> MaterialBalanceType:
        return MaterialBalanceType.componentTotal

    def default_energy_balance_type(self) -> EnergyBalanceType:
        return EnergyBalanceType.enthalpyTotal
