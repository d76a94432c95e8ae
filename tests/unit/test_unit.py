"""``TransformerUnit`` among IDAES's own units and tools."""

import io

import idaes.logger as idaeslog
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core import FlowsheetBlock
from idaes.core.initialization import InitializationStatus
from idaes.core.scaling import get_scaling_factor
from idaes.core.util import DiagnosticsToolbox, from_json, scaling, to_json
from idaes.core.util.exceptions import ConfigurationError, InitializationError
from idaes.core.util.model_statistics import degrees_of_freedom
from idaes.models.properties.activity_coeff_models.BTX_activity_coeff_VLE import BTXParameterBlock
from idaes.models.properties.modular_properties import GenericParameterBlock
from idaes.models.properties.modular_properties.state_definitions import FcTP, FpcTP, FTPx
from idaes.models.unit_models import Heater, Mixer, MomentumMixingType, Separator
from pyomo.environ import units as u
from pyomo.network import Arc, SequentialDecomposition
from pyomo.util.check_units import assert_units_consistent

from idaes_tnn import TransformerSurrogate, TransformerUnit, check_solution, use_in_idaes
from idaes_tnn.graph import GraphBuilder
from idaes_tnn.physics.methanol_properties import ELEMENTS, vapour, vapour_liquid
from idaes_tnn.physics.reactor import COMPONENTS, NOMINAL
from idaes_tnn.surrogates import trained_reactor

TUBES = 1000
REACTOR = trained_reactor().conserve(ELEMENTS | {"CH4": {"CH4": 1}})
CHANNELS = {"T": ("temperature", u.K), "P": ("pressure", u.bar)}
CHANNELS |= {j: ("flow_mol_comp", j, u.mol / u.s) for j in COMPONENTS}
FLOWS = {j: TUBES * NOMINAL[j] for j in COMPONENTS}
OTHERS = ["CO2", "H2", "CH4", "CH3OH", "H2O", "N2", "pressure"]
LOCAL = pyo.SolverFactory("tnn_local")


def flowsheet(state=FcTP, phases=vapour, **options):
    config = phases() | {"state_definition": state}
    flow = config["state_bounds"].pop("flow_mol_comp")
    name = {FcTP: "flow_mol_comp", FTPx: "flow_mol", FpcTP: "flow_mol_phase_comp"}[state]
    config["state_bounds"][name] = flow
    m = pyo.ConcreteModel()
    m.fs = FlowsheetBlock(**{"dynamic": False} | options)
    m.fs.props = GenericParameterBlock(**config)
    return m


def feed(port, flows=FLOWS, temperature=510):
    port.temperature.fix(temperature)
    port.pressure.fix(65e5)
    if "flow_mol" in port.vars:
        port.flow_mol.fix(sum(flows.values()))
        for (_, j), var in port.mole_frac_comp.items():
            var.fix(flows[j] / sum(flows.values()))
    for (*_, j), var in port.vars.get("flow_mol_comp", {}).items():
        var.fix(flows[j])
    for (_, phase, j), var in port.vars.get("flow_mol_phase_comp", {}).items():
        var.fix(flows[j] if phase == "Vap" else 1e-10)


def add_unit(m, **config):
    defaults = {"surrogate": REACTOR, "channels": CHANNELS, "tubes": TUBES}
    m.fs.reactor = TransformerUnit(property_package=m.fs.props, **defaults | config)
    return m.fs.reactor


def fed(m=None, **config):
    m = flowsheet() if m is None else m
    feed(add_unit(m, **config).inlet)
    return m, m.fs.reactor


def initialize(unit):
    return unit.default_initializer(output_level=idaeslog.WARNING).initialize(unit)


def toy(**changes):
    """CO in kmol/h falls by a share, and T in Celsius rises with it and with a control."""
    builder = GraphBuilder(3)
    weights = [[1, 0.5, 2], [0, 0.9, 0], [1, 1, 4], [0, 0.8, 0], [0, 0, 7]]
    graph = builder.build(builder.affine(builder.input, weights))
    bounds = {"T[0]": (200, 300), "CO[0]": (1, 30), "duty": (0, 5)}
    outputs = ["T[1]", "CO[1]", "T[2]", "CO[2]", "wear"]
    channels = {"T": ("temperature", "degC"), "CO": ("flow_mol_comp", "CO", u.kmol / u.hour)}
    surrogate = TransformerSurrogate(graph, list(bounds), outputs, bounds)
    return {
        "surrogate": surrogate,
        "channels": channels,
        "tubes": 10,
        "pass_through": OTHERS,
    } | changes


def assert_is_the_network(unit):
    inlet = {f"{name}[0]": x for name, x in (NOMINAL | {"T": 510}).items()}
    expected = REACTOR.evaluate_surrogate(pd.DataFrame([inlet])).iloc[0]
    state = unit.properties_out[0]
    assert state.temperature.value == pytest.approx(expected["T[8]"], rel=1e-7)
    assert state.pressure.value == pytest.approx(1e5 * expected["P[8]"], rel=1e-7)
    for j in COMPONENTS:
        assert pyo.value(state.flow_mol_comp[j]) == pytest.approx(TUBES * expected[f"{j}[8]"], 1e-6)
    assert unit.profile[0, "T", 3].value == pytest.approx(expected["T[3]"], rel=1e-7)
    assert unit.profile[0, "P", 0].value == pytest.approx(65)


@pytest.mark.parametrize(
    ("state", "phases"),
    [(state, phases) for phases in (vapour, vapour_liquid) for state in (FcTP, FTPx, FpcTP)],
)
def test_the_outlet_is_the_networks_in_any_state_definition(state, phases):
    m, unit = fed(flowsheet(state, phases))
    assert degrees_of_freedom(m) == 0
    assert initialize(unit) == InitializationStatus.Ok
    assert degrees_of_freedom(m) == 0
    assert_is_the_network(unit)


def test_a_package_that_is_not_modular_with_both_phases_at_the_outlet():
    m = pyo.ConcreteModel()
    m.fs = FlowsheetBlock(dynamic=False)
    m.fs.props = BTXParameterBlock(valid_phase=("Liq", "Vap"), activity_coeff_model="Ideal")
    builder = GraphBuilder(1)
    warmer = TransformerSurrogate(
        builder.build(builder.scale(builder.input, 1, 8)), ["in"], ["out"]
    )
    channels = dict.fromkeys(["in", "out"], ("temperature", u.K))
    passed = ["benzene", "toluene", "pressure"]
    unit = add_unit(m, surrogate=warmer, channels=channels, pass_through=passed)
    m.fs.heater = Heater(property_package=m.fs.props, has_phase_equilibrium=True)
    for port in (unit.inlet, m.fs.heater.inlet):
        feed(port, {"benzene": 0.5, "toluene": 0.5}, 360)
        port.pressure.fix(101325)
    initialize(unit)
    m.fs.heater.heat_duty.fix(unit.heat_duty[0].value)
    with use_in_idaes():
        m.fs.heater.initialize()
    assert 0.1 < unit.properties_out[0].flow_mol_phase["Vap"].value < 0.9
    assert m.fs.heater.outlet.temperature[0].value == pytest.approx(368, abs=1e-4)


def test_flows_by_phase_with_a_phase_passed_through():
    gas = {j: ("flow_mol_phase_comp", "Vap", j, u.mol / u.s) for j in COMPONENTS}
    m, unit = fed(flowsheet(FpcTP, vapour_liquid), channels=CHANNELS | gas, pass_through=["Liq"])
    initialize(unit)
    assert_is_the_network(unit)


def test_a_full_set_of_mole_fractions_is_normalised():
    builder, names = GraphBuilder(8), ["F", *COMPONENTS]
    graph = builder.build(builder.scale(builder.input, [0.9, 2, 1, 1, 1, 1, 1, 1]))
    surrogate = TransformerSurrogate(graph, *([f"{k}[{i}]" for k in names] for i in (0, 1)))
    channels = {j: ("mole_frac_comp", j, u.dimensionless) for j in COMPONENTS}
    channels["F"] = ("flow_mol", u.mol / u.s)
    passed = ["temperature", "pressure"]
    m, unit = fed(flowsheet(FTPx), surrogate=surrogate, channels=channels, pass_through=passed)
    initialize(unit)
    share = FLOWS["CO"] / sum(FLOWS.values())
    assert unit.outlet.mole_frac_comp[0, "CO"].value == pytest.approx(2 * share / (1 + share))


def test_units_tubes_controls_and_passed_components():
    m, unit = fed(flowsheet(time_set=[0, 1]), **toy())
    with pytest.raises(InitializationError, match="Fix .*'duty'"):
        initialize(unit)
    unit.inputs[0, "duty"].fix(1)
    unit.inputs[1, "duty"].fix(2)
    unit.initialize(outlvl=idaeslog.WARNING)
    per_tube = FLOWS["CO"] * 3.6 / 10
    assert unit.profile[0, "T", 0].value == pytest.approx(510 - 273.15)
    assert unit.outlet.temperature[1].value == pytest.approx(510 + per_tube + 8)
    assert unit.outlet.flow_mol_comp[0, "CO"].value == pytest.approx(0.8 * FLOWS["CO"])
    assert unit.outlet.flow_mol_comp[0, "H2"].value == pytest.approx(FLOWS["H2"])
    assert unit.outputs[1, "wear"].value == pytest.approx(14)
    assert_units_consistent(m)


def test_a_specified_outlet_finds_the_control():
    m, unit = fed(**toy())
    unit.outlet.temperature.fix(540)
    initialize(unit)
    assert unit.inputs[0, "duty"].value == pytest.approx((30 - FLOWS["CO"] * 0.36) / 4)


def test_the_heat_duty_is_a_stock_heaters_for_the_same_change():
    m, unit = fed(
        **toy(
            channels={"T": ("temperature", "degC"), "CO": None},
            pass_through=["CO", *OTHERS],
        )
    )
    unit.inputs[0, "duty"].fix(5)
    unit.inputs[0, "CO[0]"].fix(10)
    m.fs.heater = Heater(property_package=m.fs.props)
    feed(m.fs.heater.inlet)
    m.fs.heater.outlet.temperature.fix(540)
    pyo.assert_optimal_termination(LOCAL.solve(m))
    assert unit.heat_duty[0].value == pytest.approx(m.fs.heater.heat_duty[0].value, rel=1e-6)


@pytest.mark.parametrize("formulation", ["reduced_space", "full_space"])
def test_the_bounds_limit_an_optimum_that_is_certified(formulation):
    m, unit = fed(**toy(block_options={"formulation": formulation}))
    unit.inputs[0, "duty"].fix(1)
    for temperature in (400, 510):  # a guess outside the bounds is no error in any formulation
        feed(unit.inlet, temperature=temperature)
        assert initialize(unit) == InitializationStatus.Ok
    pyo.assert_optimal_termination(LOCAL.solve(m))
    unit.inlet.temperature.unfix()
    m.hot = pyo.Objective(expr=unit.outlet.temperature[0], sense=pyo.maximize)
    for solver in ("tnn_local", "tnn_global"):
        pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
        assert unit.inlet.temperature[0].value == pytest.approx(573.15, abs=0.1)


def test_idaes_tools():
    m, unit = fed(block_options={"domain": "convex_hull"})
    blank = m.clone()
    unit.initialize(outlvl=idaeslog.WARNING)
    assert_units_consistent(m)
    DiagnosticsToolbox(m).assert_no_structural_warnings()
    from_json(blank, sd=to_json(m, return_dict=True))
    assert_is_the_network(blank.fs.reactor)
    feed(blank.fs.reactor.inlet, temperature=400)
    pyo.assert_optimal_termination(LOCAL.solve(blank))
    assert blank.fs.reactor.profile[0, "T", 0].value == pytest.approx(400)
    assert_is_the_network(unit)
    unit.report(ostream=(text := io.StringIO()))
    assert "Heat Duty" in text.getvalue()
    assert "outside" not in text.getvalue()
    assert list(m.fs.reactor._get_stream_table_contents().columns) == ["Units", "Inlet", "Outlet"]


@pytest.mark.parametrize("legacy", [False, True])
def test_scaling(legacy):
    m, unit = fed()
    if legacy:
        scaling.calculate_scaling_factors(m)
    else:
        unit.default_scaler().scale_model(unit)
    pyo.assert_optimal_termination(LOCAL.solve(m))
    assert_is_the_network(unit)
    for var in (unit.heat_duty[0], *unit.profile.values()):
        assert 0.01 < abs(var.value) * get_scaling_factor(var) < 10


def test_a_converged_feed_outside_is_reported_by_name(caplog):
    m, unit = fed(block_options={"domain": "convex_hull"})
    m.most = pyo.Param(initialize=69, mutable=True)
    unit.inputs[0, "P[0]"].bounds = (None, m.most)
    before = [var.bounds for var in unit.inputs.values()]
    feed(unit.inlet, FLOWS | {"H2": 300})
    initialize(unit)
    caplog.clear()
    pyo.assert_optimal_termination(LOCAL.solve(m))
    unit.report(ostream=(text := io.StringIO()))
    for said in (caplog.text, text.getvalue(), str(check_solution(m))):
        assert all(name in said for name in ("fs.reactor", "H2[0]", "convex_hull"))
    assert [var.bounds for var in unit.inputs.values()] == before
    assert unit.inputs[0, "P[0]"].upper is m.most


@pytest.mark.parametrize("state", [FcTP, FTPx])
def test_a_guess_with_an_impossible_outlet_is_no_error(state):
    m, unit = fed(flowsheet(state))
    feed(unit.inlet, dict.fromkeys(COMPONENTS, 1e-3) | {"N2": 5}, 300)
    assert initialize(unit) == InitializationStatus.Ok
    assert min(unit.outputs[0, f"{j}[8]"].value for j in COMPONENTS) < 0
    assert min(pyo.value(unit.properties_out[0].flow_mol_comp[j]) for j in COMPONENTS) >= 0


def test_an_impossible_outlet_from_inside_the_domain_is_an_error():
    m, unit = fed()
    unit.outlet.temperature[0].setub(400)
    with pytest.raises(InitializationError, match="temperature = 5"):
        initialize(unit)


def test_a_recycle_converges_from_cold_by_sequential_decomposition():
    m = flowsheet()
    fs, unit = m.fs, add_unit(m, block_options={"domain": "convex_hull"})
    fs.mixer = Mixer(property_package=fs.props, momentum_mixing_type=MomentumMixingType.none)
    fs.split = Separator(property_package=fs.props)
    fs.mixed = Arc(source=fs.mixer.outlet, destination=unit.inlet)
    fs.reacted = Arc(source=unit.outlet, destination=fs.split.inlet)
    fs.recycle = Arc(source=fs.split.outlet_1, destination=fs.mixer.inlet_2)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)
    feed(fs.mixer.inlet_1, {j: 0.8 * flow for j, flow in FLOWS.items()})
    fs.mixer.outlet.pressure.fix(65e5)
    fs.split.split_fraction[0, "outlet_1"].fix(0.2)
    order = SequentialDecomposition(tear_set=[fs.recycle], iterLim=1)
    cold = {"flow_mol_comp": {(0, j): 1e-3 for j in COMPONENTS}}
    order.set_guesses_for(fs.mixer.inlet_2, cold | {"temperature": {0: 500}, "pressure": {0: 6e6}})
    with use_in_idaes():
        order.run(m, lambda block: block.initialize() if block is unit else LOCAL.solve(block))
    pyo.assert_optimal_termination(LOCAL.solve(m))
    for atoms in ELEMENTS.values():
        entering, leaving = (
            np.dot(list(atoms.values()), [port.flow_mol_comp[0, j].value for j in atoms])
            for port in (fs.mixer.inlet_1, fs.split.outlet_2)
        )
        assert leaving == pytest.approx(entering, rel=1e-8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"channels": {k: v for k, v in CHANNELS.items() if k != "N2"}}, "forecasts 'N2'"),
        ({"channels": CHANNELS | {"N2": None}}, "Nothing sets 'N2'.*pass_through"),
        ({"channels": CHANNELS | {"N2": ("flow_mol_comp", "Ar", u.mol / u.s)}}, r"'N2'.*\[Ar\]"),
        ({"channels": CHANNELS | {"P": ("pressure", u.K)}}, "'P' is in K.*pressure"),
        ({"channels": CHANNELS | {"P": ("presure", u.bar)}}, "'P'.*presure"),
        ({"channels": CHANNELS | {"P": ("pressure", "bar")}}, "'P'.*Pyomo units"),
        ({"channels": CHANNELS | {"P": "pressure"}}, "'P'.*Pyomo units"),
        ({"channels": CHANNELS | {"P": CHANNELS["T"]}}, "'T', 'P' all set"),
        ({"channels": CHANNELS | {"CH30H": None}}, "Did you mean 'CH3OH'"),
        ({"pass_through": ["N2"]}, "'N2', which a channel already sets"),
        ({"pass_through": ["Ar"]}, "'Ar'"),
        ({"pass_through": ["flow_mol"]}, "too many"),
        ({"tubes": 0}, "tubes"),
        ({"surrogate": None}, "surrogate="),
        ({"block_options": {"domain": "hull"}}, "hull"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_unit(changes, message):
    m = flowsheet()
    with pytest.raises((ConfigurationError, ValueError), match=message):
        add_unit(m, **changes)
    assert m.fs.component("reactor") is None


def test_the_users_variables_are_refused_in_block_options_and_left_alone():
    m = flowsheet()
    m.x = pyo.Var(range(3))
    with pytest.raises(ConfigurationError, match="input_vars"):
        add_unit(m, **toy(block_options={"input_vars": [m.x]}))
    assert m.fs.component("reactor") is None and m.x[0].bounds == (None, None)


def exhausting():
    """Nearly all the CO becomes methanol, and each flow is a few thousandths off."""
    b, rng = GraphBuilder(7), np.random.default_rng(0)
    reaction = {"CO": -1, "H2": -2, "CH3OH": 1}
    change = [[reaction.get(j, 0) * (k == "CO") for k in COMPONENTS] for j in COMPONENTS]
    errors = b.elementwise("sin", b.affine(b.input, 9 * rng.normal(size=(7, 7))))
    flows = b.add(b.affine(b.input, np.eye(7) + 0.9999 * np.array(change)), b.scale(errors, 0.004))
    bounds = {f"{j}[0]": (2, 3) if j == "H2" else (0, 1) for j in COMPONENTS}
    outputs = [f"{j}[1]" for j in COMPONENTS]
    return TransformerSurrogate(b.build(flows), list(bounds), outputs, bounds)


@pytest.mark.parametrize("state", [FcTP, FTPx, FpcTP])
@pytest.mark.parametrize("absent", [[], ["CH3OH", "H2O", "CO2", "N2"]])
def test_it_initialises_and_solves_at_full_conversion(state, absent):
    kept = exhausting().conserve(ELEMENTS | {"CH4": {"CH4": 1}}, nonnegative=True)
    rows = np.random.default_rng(0).uniform(*np.transpose([*kept.input_bounds().values()]), (20, 7))
    rows = pd.DataFrame(rows * ~np.isin(COMPONENTS, absent), columns=kept.input_labels())
    worst = exhausting().conserve(ELEMENTS).evaluate_surrogate(rows)["CO[1]"].sort_values()
    assert worst.iloc[0] < -1e-3
    row, m = rows.loc[worst.index[:1]], flowsheet(state)
    channels = {j: CHANNELS[j] for j in COMPONENTS}
    passed = ["temperature", "pressure"]
    unit = add_unit(m, surrogate=kept, channels=channels, pass_through=passed, tubes=100)
    feed(unit.inlet, dict(zip(COMPONENTS, 100 * row.iloc[0])))
    assert initialize(unit) == InitializationStatus.Ok
    pyo.assert_optimal_termination(LOCAL.solve(m))
    flows = [pyo.value(unit.properties_out[0].flow_mol_comp[j]) / 100 for j in COMPONENTS]
    assert flows == pytest.approx(kept.evaluate_surrogate(row).iloc[0].tolist(), abs=1e-7)


def test_the_ends_of_intervals_are_outputs_and_no_channels():
    rows = REACTOR.evaluate_surrogate(inputs := pd.DataFrame([NOMINAL] * 20).add_suffix("[0]"))
    rows = inputs.join(rows.mul(np.linspace(0.99, 1.01, 20), axis=0))
    _, unit = fed(surrogate=REACTOR.with_intervals(rows))
    initialize(unit)
    assert unit.outputs[0, "CO[8].upper"].value == pytest.approx(
        unit.outputs[0, "CO[8]"].value + 0.01 / 1.01 * rows["CO[8]"].max()
    )
    assert len(unit.profile) == len(fed()[1].profile)
    unit.report(ostream=(text := io.StringIO()))
    assert "CO[8].upper" in text.getvalue() and "CO[7].upper" not in text.getvalue()
