"""Each state definition, with the outlet's temperature from the network or the energy balance."""

import pyomo.environ as pyo
import pytest
from idaes.core.util.exceptions import InitializationError
from idaes.core.util.model_statistics import degrees_of_freedom
from idaes.models.properties.examples.saponification_thermo import SaponificationParameterBlock
from idaes.models.properties.modular_properties.state_definitions import (
    FcPh,
    FcTP,
    FpcTP,
    FPhx,
    FTPx,
)
from pyomo.environ import units as u

from idaes_tnn import TransformerUnit
from idaes_tnn.physics.methanol_properties import vapour, vapour_liquid
from tests.streams import (
    FEED,
    FLOW,
    enthalpy,
    feed,
    flows,
    flowsheet,
    initialize,
    linear,
    package,
    temperature_at,
)

MADE = {"CO": 8.0, "H2": 26.0, "CH3OH": 4.0}
REACTION = {
    "CO[1]": {"CO[0]": 0.8},
    "H2[1]": {"H2[0]": 1, "CO[0]": -0.4},
    "CH3OH[1]": {"CH3OH[0]": 1, "CO[0]": 0.2},
}
CHANNELS = {j: ("flow_mol_comp", j, FLOW) for j in FEED}


def reactor(gas=None, cooled=False):
    """A fifth of the CO becomes methanol. If ``cooled``, the network sets the outlet 80 K lower."""
    m = flowsheet(gas)
    m.fs.unit = TransformerUnit(
        surrogate=linear(REACTION | ({"T[1]": {"T[0]": 1, 1: -80}} if cooled else {})),
        channels=CHANNELS | ({"T": ("temperature", u.K)} if cooled else {}),
        pass_through=["pressure"],
    )
    feed(m.fs.unit.inlet, temperature=420)
    return m, m.fs.unit


@pytest.mark.parametrize("cooled", [True, False], ids=["network", "balance"])
@pytest.mark.parametrize("phases", [vapour, vapour_liquid])
@pytest.mark.parametrize("state", [FTPx, FcTP, FpcTP, FPhx, FcPh])
def test_it_initialises_with_each_state_definition(state, phases, cooled):
    m, unit = reactor(package(state=state, phases=phases), cooled)
    duty = enthalpy(MADE, 340, 50e5 if phases is vapour_liquid else None) - enthalpy(FEED, 420)
    if not cooled:
        unit.heat_duty.fix(duty)
    assert degrees_of_freedom(m) == 0
    initialize(unit)
    assert degrees_of_freedom(m) == 0
    assert flows(unit) == pytest.approx(MADE)
    assert unit.properties_out[0].temperature.value == pytest.approx(340, abs=1e-3)
    assert unit.heat_duty[0].value == pytest.approx(duty, rel=1e-5)
    if phases is vapour_liquid:
        assert pyo.value(unit.properties_out[0].flow_mol_phase["Liq"]) > 3


@pytest.mark.parametrize("state", [FcTP, FPhx])
def test_the_duty_may_be_fixed_or_free(state):
    m, unit = reactor(package(state=state))
    outlet, fed = unit.properties_out[0], enthalpy(FEED, 420)
    unit.properties_in[0].component("enth_mol" if state is FPhx else "temperature").unfix()
    unit.properties_in[0].temperature.fix(420)
    initialize(unit)
    assert degrees_of_freedom(m) == 1
    assert unit.heat_duty[0].value == pytest.approx(enthalpy(MADE, 420) - fed)
    outlet.temperature.fix(500)
    initialize(unit)
    assert unit.heat_duty[0].value == pytest.approx(enthalpy(MADE, 500) - fed)
    outlet.temperature.unfix()
    unit.heat_duty.fix(0)
    initialize(unit)
    assert outlet.temperature.value == pytest.approx(temperature_at(fed, MADE))


def test_the_users_own_law_of_heat_transfer_decides_the_duty():
    _, unit = reactor()
    temperature = unit.outlet.temperature[0]
    unit.wall = pyo.Constraint(expr=unit.heat_duty[0] == 2000 * (400 - temperature))
    initialize(unit)
    gain = enthalpy(MADE, temperature.value) - enthalpy(FEED, 420)
    assert gain == pytest.approx(2000 * (400 - temperature.value))


def test_a_volume_flow_stands_in_for_the_temperature():
    m = flowsheet()
    m.fs.unit = unit = TransformerUnit(
        surrogate=linear({"volume[1]": {"volume[0]": 1.25}}),
        channels={"volume": ("flow_vol", u.L / u.s)},
        pass_through=[*FEED, "pressure"],
    )
    feed(unit.inlet)
    initialize(unit)
    assert unit.outlet.temperature[0].value == pytest.approx(1.25 * 400)


def test_a_package_of_concentrations_passes_components_through():
    m = flowsheet(SaponificationParameterBlock())
    m.fs.unit = unit = TransformerUnit(
        surrogate=linear({"ester[1]": {"ester[0]": 0.5}, "volume[1]": {"volume[0]": 2}}),
        channels={
            "ester": ("conc_mol_comp", "EthylAcetate", u.mol / u.L),
            "volume": ("flow_vol", u.m**3 / u.s),
        },
        pass_through=["NaOH", "SodiumAcetate", "Ethanol", "pressure"],
    )
    unit.inlet.fix()
    unit.inlet.conc_mol_comp[0, "NaOH"].fix(80)
    unit.heat_duty.fix(8e6)
    initialize(unit)
    assert unit.outlet.conc_mol_comp[0, "NaOH"].value == pytest.approx(40)
    heat_capacity = 2 * pyo.value(unit.inlet.flow_vol[0] * m.fs.gas.dens_mol * m.fs.gas.cp_mol)
    assert unit.outlet.temperature[0].value == pytest.approx(298.15 + 8e6 / heat_capacity)


def test_a_duty_that_no_outlet_can_take_is_named():
    _, unit = reactor()
    unit.heat_duty.fix(5e6)
    with pytest.raises(InitializationError, match=r"heat duty of 5e\+06"):
        initialize(unit)
