"""Each form of ``TransformerUnit`` under the checks that IDAES has for its own unit models."""

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.initialization import BlockTriangularizationInitializer, InitializationStatus
from idaes.core.scaling import get_scaling_factor
from idaes.core.scaling.util import jacobian_cond
from idaes.core.util import DiagnosticsToolbox, scaling
from idaes.core.util.model_statistics import degrees_of_freedom
from idaes.models.properties.modular_properties import GenericParameterBlock
from idaes.models.properties.modular_properties.state_definitions import FcPh, FcTP
from idaes.models.unit_models import Heater
from models import needs_pynumero, surrogate_of
from pyomo.environ import units as u
from pyomo.util.check_units import assert_units_consistent
from streams import FLOW, feed, flowsheet, initialize, package

from idaes_tnn import TransformerUnit, use_in_idaes
from idaes_tnn.flowsheets import hydrogen_recovery, power_cycle
from idaes_tnn.flowsheets.network_properties import NetworkParameterBlock
from idaes_tnn.physics import ammonia, membrane
from idaes_tnn.physics.methanol_properties import vapour, vapour_liquid

WET = {"CO": 50.0, "H2": 400.0, "CH3OH": 60.0}
LOCAL = pyo.SolverFactory("tnn_local")


def linear(weights, bounds, outputs, offsets=None):
    return surrogate_of(lambda b, x: b.affine(x, np.array(weights), offsets), bounds, outputs)


def one_port(properties=None, temperature=500, **options):
    """A fifth of the CO becomes methanol, in 100 tubes."""
    m = flowsheet(properties, **options)
    bounds = {"CO[0]": (0.1, 1), "H2[0]": (1, 8), "CH3OH[0]": (0, 1), "T[0]": (300, 600)}
    weights = [[0.8, 0, 0, 0], [-0.4, 1, 0, 0], [0.2, 0, 1, 0], [10, 0, 0, 1]]
    m.fs.unit = TransformerUnit(
        surrogate=linear(weights, bounds, [label.replace("[0]", "[1]") for label in bounds]),
        channels={gas: ("flow_mol_comp", gas, FLOW) for gas in WET} | {"T": ("temperature", u.K)},
        pass_through=["pressure"],
        tubes=100,
        dynamic=False,
    )
    if m.fs.config.dynamic:
        pyo.TransformationFactory("dae.finite_difference").apply_to(m, nfe=2)
    feed(m.fs.unit.inlet, WET, temperature)
    return m


def two_phases():
    return one_port(package(phases=vapour_liquid), temperature=380)


def in_time():
    return one_port(dynamic=True, time_set=[0, 1], time_units=u.s)


def several_ports(**options):
    """The membrane, with its area as a design variable and a permeate in kmol."""
    m, other = flowsheet(GenericParameterBlock(**membrane.properties())), membrane.properties()
    other["base_units"] |= {"amount": u.kmol}
    m.fs.other = GenericParameterBlock(**other)
    m.fs.unit = TransformerUnit(
        inlets=["feed"],
        outlets={"permeate": m.fs.other, "retentate": None},
        surrogate=hydrogen_recovery.load(),
        channels=hydrogen_recovery.CHANNELS,
        design_variables={"size": ("area", 1e4 * u.cm**2)},
        pass_through={"retentate": ["pressure"]},
        block_options=options,
    )
    feed(m.fs.unit.feed, membrane.PURGE, 330, 60e5)
    m.fs.unit.permeate.pressure.fix(6e5)
    m.fs.unit.size.fix(6e6)
    m.fs.unit.heat_duty.fix(1e4)
    return m


def yields():
    """Two feeds, and a network that knows no flow: the energy balance sets the temperature."""
    m = flowsheet()
    outputs = {"CO": "CO", "H2": "H2", "CH3OH": "CO"}
    m.fs.unit = TransformerUnit(
        inlets=["fresh", "recycle"],
        surrogate=linear([[-0.02], [-0.005], [0.02]], {"length": (1, 9)}, outputs, [1, 1, 1.2]),
        channels={
            gas: ("flow_mol_comp", gas, ("fresh", "recycle", "flow_mol_comp", basis))
            for gas, basis in outputs.items()
        },
        design_variables={"length": u.m},
        pass_through={("fresh", "outlet"): ["pressure"]},
    )
    feed(m.fs.unit.fresh, WET, 500)
    feed(m.fs.unit.recycle, {gas: 3 * flow for gas, flow in WET.items()}, 450)
    m.fs.unit.length.fix(4)
    m.fs.unit.heat_duty.fix(0)
    return m


def forecasting():
    """A lag of the temperature in two windows, from a steady start."""
    m = flowsheet(package(["N2"]), dynamic=True, time_set=[0, 4], time_units=u.s)
    bounds = dict.fromkeys(["T[0]", "Tin[1]", "Tin[2]"], (300, 600))
    m.fs.unit = TransformerUnit(
        surrogate=linear([[0.6, 0.4, 0], [0.36, 0.24, 0.4]], bounds, ["T[1]", "T[2]"]),
        channels=dict.fromkeys(["T", "Tin"], ("temperature", u.K)),
        pass_through=["N2", "pressure"],
        sample_time=1 * u.s,
    )
    pyo.TransformationFactory("dae.finite_difference").apply_to(m, nfe=4)
    feed(m.fs.unit.inlet, {"N2": 50.0})
    m.fs.unit.inlet.temperature[2].fix(450)
    m.fs.fix_initial_conditions()
    return m


FORMS = [one_port, two_phases, in_time, several_ports, yields, forecasting]


def own_parts(unit):
    """The variables and rows of the unit and its networks."""
    for block in (unit, *unit.network.values()):
        parts = block.component_data_objects((pyo.Var, pyo.Constraint), descend_into=False)
        yield from (part for part in parts if part.parent_block() is block)  # not the ports'


def values(unit):
    return {var.name: var.value for var in own_parts(unit) if var.ctype is pyo.Var}


@needs_pynumero
@pytest.mark.parametrize("form", FORMS)
def test_idaes_finds_no_fault_once_it_is_scaled_and_solved(form):
    unit = (m := form()).fs.unit
    assert_units_consistent(unit)
    assert degrees_of_freedom(m) == 0
    (toolbox := DiagnosticsToolbox(m)).assert_no_structural_warnings(ignore_unit_consistency=True)

    unit.default_scaler().scale_model(unit)
    assert unit.default_initializer().initialize(unit) == InitializationStatus.Ok
    pyo.assert_optimal_termination(LOCAL.solve(m))
    toolbox.assert_no_numerical_warnings()
    assert jacobian_cond(m) < 1e5
    if unit.config.has_heat_duty:  # Watts beside mole fractions are what needs scaling.
        assert jacobian_cond(m, scaled=False) > 1e7
    for part in own_parts(unit):
        factor = get_scaling_factor(part)
        assert factor > 0, part.name
        if part.ctype is pyo.Var and "heat_duty" not in part.name:
            assert 0.1 < factor * abs(part.value) < 10, part.name


@needs_pynumero
def test_a_domain_needs_only_room_at_its_bounds():
    unit = (m := several_ports(domain="ellipsoid")).fs.unit
    unit.default_scaler().scale_model(unit)
    initialize(unit)
    DiagnosticsToolbox(m, variable_bounds_violation_tolerance=1e-8).assert_no_numerical_warnings()


@pytest.mark.parametrize("form", FORMS[2:])
def test_the_older_scaling_and_idaes_s_general_initializer_give_the_same_point(form):
    ours, theirs = (m := form()).fs.unit, (other := m.clone()).fs.unit
    initialize(ours)
    scaling.calculate_scaling_factors(theirs)
    for part in own_parts(theirs):
        is_row = part.ctype is pyo.Constraint
        read = scaling.get_constraint_transform_applied_scaling_factor
        assert (read if is_row else scaling.get_scaling_factor)(part) > 0, part.name
    with use_in_idaes():
        assert BlockTriangularizationInitializer().initialize(theirs) == InitializationStatus.Ok
    assert values(theirs) == pytest.approx(values(ours), rel=1e-6)
    assert degrees_of_freedom(other) == 0


@pytest.mark.parametrize("config", [vapour, vapour_liquid, ammonia.properties, membrane.properties])
def test_idaes_s_heater_is_scaled_with_each_bundled_package(config):
    m = flowsheet(GenericParameterBlock(**config()))
    scaler = m.fs.gas.default_state_scaler_class()
    scaler.default_scaling_factors["flow_mol_phase"] = 1e-2  # IDAES asks this of any such package
    m.fs.gas.default_state_scaler_object = scaler
    m.fs.heater = Heater(property_package=m.fs.gas)
    m.fs.heater.default_scaler().scale_model(m.fs.heater)
    rows = list(m.fs.heater.component_data_objects(pyo.Constraint))
    assert rows and all(get_scaling_factor(row) > 0 for row in rows)


def formless_gas():
    config = vapour_liquid()
    del config["components"]["H2"]["phase_equilibrium_form"]
    return config


@pytest.mark.parametrize(("state", "phases"), [(FcTP, formless_gas), (FcPh, vapour)])
def test_a_package_that_idaes_s_own_scaler_stumbles_on_is_scaled(state, phases):
    unit = (m := one_port(package(WET, state, phases))).fs.unit
    unit.default_scaler().scale_model(unit)
    assert all(get_scaling_factor(row) > 0 for row in unit.component_data_objects(pyo.Constraint))
    assert m.fs.gas.config.state_definition is state
    # Once IDAES gets through by itself, mended_modular_scaler is needed for older releases alone.
    with pytest.raises(TypeError):
        unit.properties_out[0].default_scaler().scale_model(unit.properties_out[0])


def test_the_package_of_networks_serves_a_unit_and_a_heater():
    m = flowsheet(NetworkParameterBlock(surrogate=power_cycle.carbon_dioxide()))
    m.fs.heater = Heater(property_package=m.fs.gas)
    m.fs.unit = TransformerUnit(
        surrogate=linear([[1.0]], {"T[0]": (330, 500)}, ["T[1]"], [8.0]),
        channels={"T": ("temperature", u.K)},
        pass_through=["flow_mol", "pressure"],
    )
    m.fs.heater.outlet.temperature.fix(368)
    for unit in (m.fs.heater, m.fs.unit):
        for name, x in {"flow_mol": 2, "temperature": 360, "pressure": 1.5e7}.items():
            unit.inlet.vars[name].fix(x)
        unit.default_scaler().scale_model(unit)
        with use_in_idaes():
            unit.default_initializer().initialize(unit)
    assert m.fs.unit.heat_duty[0].value == pytest.approx(m.fs.heater.heat_duty[0].value)


def test_each_port_has_the_size_of_its_own_flow_in_its_own_units():
    for form in (several_ports, yields):
        unit = (m := form()).fs.unit
        unit.default_scaler().scale_model(unit)
        initialize(unit)
        for port, states in m.fs.unit.states.items():
            flow = states[0].flow_mol_phase["Vap"]
            assert 0.5 < get_scaling_factor(flow) * flow.value < 2, port


def test_a_channel_that_is_zero_in_the_middle_is_sized_by_its_spread():
    m = flowsheet()
    m.fs.unit = unit = TransformerUnit(
        surrogate=linear([[1.0]], {"shift": (-1e4, 1e4)}, ["drift"], [1e-15]),
        channels={},
        pass_through=[*WET, "temperature", "pressure"],
    )
    unit.default_scaler().scale_model(unit)
    for var in (unit.inputs[0, "shift"], unit.outputs[0, "drift"]):
        assert 1e-4 <= get_scaling_factor(var) < 1e-3
