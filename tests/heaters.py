"""A train of heaters on a property package whose enthalpy is a network in each state."""

import numpy as np
import pyomo.environ as pyo
from idaes.core import (
    Component,
    EnergyBalanceType,
    FlowsheetBlock,
    MaterialBalanceType,
    MaterialFlowBasis,
    PhysicalParameterBlock,
    StateBlock,
    StateBlockData,
    VaporPhase,
    declare_process_block_class,
)
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from idaes.core.util.initialization import fix_state_vars
from idaes.models.unit_models import Heater
from models import surrogate_of
from pyomo.environ import units as u
from pyomo.network import Arc


def _enthalpy(b, x):
    """Rises with temperature, at a rate that varies with it and with pressure."""
    z = b.scale(x, np.array([1 / 150, 1 / 4e5]), np.array([-3.0, -1.5]))
    hidden = b.elementwise("tanh", b.affine(z, np.array([[0.6, 0.2], [0.3, -0.4], [0.9, 0.1]])))
    return b.affine(hidden, np.array([[4e3, 5e3, 2e3]]), np.array([9e3]))


ENTHALPY = surrogate_of(_enthalpy, {"T": (290.0, 650.0), "P": (1e5, 1e6)}, ["h"])


class _GasState(StateBlock):
    def fix_initialization_states(self):
        fix_state_vars(self)


@declare_process_block_class("GasState", block_class=_GasState)
class GasStateData(StateBlockData):
    def build(self):
        super().build()
        self.flow_mol = pyo.Var(initialize=1, units=u.mol / u.s)
        self.temperature = pyo.Var(initialize=400, units=u.K)
        self.pressure = pyo.Var(initialize=8e5, units=u.Pa)
        self.enth_mol = pyo.Var(units=u.J / u.mol)
        self.enthalpy = SurrogateBlock(concrete=True)
        self.enthalpy.build_model(ENTHALPY, [self.temperature, self.pressure], [self.enth_mol])

    def define_state_vars(self):
        return {name: getattr(self, name) for name in ("flow_mol", "temperature", "pressure")}

    def get_material_flow_terms(self, phase, component):
        return self.flow_mol

    def get_enthalpy_flow_terms(self, phase):
        return self.flow_mol * self.enth_mol

    def default_material_balance_type(self):
        return MaterialBalanceType.componentTotal

    def default_energy_balance_type(self):
        return EnergyBalanceType.enthalpyTotal

    def get_material_flow_basis(self):
        return MaterialFlowBasis.molar


@declare_process_block_class("Gas")
class GasData(PhysicalParameterBlock):
    def build(self):
        super().build()
        self._state_block_class = GasState  # noqa: F821
        self.Vap, self.gas = VaporPhase(), Component()

    @classmethod
    def define_metadata(cls, metadata):
        names = ("flow_mol", "temperature", "pressure", "enth_mol")
        metadata.add_properties({name: {"method": None} for name in names})
        metadata.add_default_units(
            {"time": u.s, "length": u.m, "mass": u.kg, "amount": u.mol, "temperature": u.K}
        )


def heater_train(stages=16):
    """Reach 600 K at the least cost, where each heater's duty has a price of its own."""
    m = pyo.ConcreteModel()
    m.fs = fs = FlowsheetBlock(dynamic=False)
    fs.gas = Gas()  # noqa: F821
    fs.heater = Heater(range(stages), property_package=fs.gas, has_pressure_change=True)
    fs.pipe = Arc(range(1, stages), rule=lambda _, k: (fs.heater[k - 1].outlet, fs.heater[k].inlet))
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)
    feed = fs.heater[0].inlet
    feed.flow_mol.fix(2)
    feed.temperature.fix(300)
    feed.pressure.fix(9e5)
    for heater in fs.heater.values():
        heater.deltaP.fix(-2e4)
    fs.hot = pyo.Constraint(expr=fs.heater[stages - 1].outlet.temperature[0] >= 600 * u.K)
    fs.warm = pyo.Constraint(expr=fs.heater[stages // 2].outlet.temperature[0] <= 450 * u.K)
    duties = (unit.heat_duty[0] / (1e3 * u.W) for unit in fs.heater.values())
    m.cost = pyo.Objective(expr=sum((1 + k / stages) * q**2 for k, q in enumerate(duties)))
    return m
