"""Units of several ports, against balances done by hand."""

import io

import pyomo.environ as pyo
import pytest
from idaes.core.util.exceptions import ConfigurationError, InitializationError
from idaes.core.util.model_statistics import degrees_of_freedom
from idaes.models.properties.modular_properties.state_definitions import FcPh, FpcTP, FTPx
from idaes.models.unit_models import Feed
from pyomo.environ import units as u
from pyomo.network import Arc, SequentialDecomposition
from pyomo.util.check_units import assert_units_consistent

from idaes_tnn import TransformerUnit
from idaes_tnn.physics.methanol_properties import vapour_liquid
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

LOCAL = pyo.SolverFactory("tnn_local")
SPLITS = {j: ("permeate", "flow_mol_comp", j, ("flow_mol_comp", j)) for j in ("H2", "CO")}
MEMBRANE = {
    "inlets": ["feed"],
    "outlets": ["retentate", "permeate"],
    "surrogate": linear({"H2": {"P": -0.02, 1: 0.9}, "CO": {1: 0.1}}),
    "channels": SPLITS | {"P": ("permeate", "pressure", u.bar)},
    "pass_through": {"retentate": [*FEED, "pressure"]},
}
PERMEATE, RETENTATE = {"CO": 1, "H2": 24}, {"CO": 9, "H2": 6, "CH3OH": 2}


def add_membrane(m, **changes):
    m.fs.membrane = TransformerUnit(**MEMBRANE | changes)
    m.fs.membrane.heat_duty.fix(0)
    return m.fs.membrane


def test_a_membrane_whose_permeate_has_other_components_states_and_units():
    m = flowsheet()
    m.fs.light = package(PERMEATE, FTPx, amount=u.kmol, time=u.minute)
    unit = add_membrane(m, outlets={"retentate": None, "permeate": m.fs.light})
    feed(unit.feed)
    with pytest.raises(InitializationError, match="Fix 'permeate.pressure'"):
        initialize(unit)
    unit.permeate.pressure.fix(5 * u.bar)
    unit.heat_duty.fix(2e4)
    initialize(unit)
    assert flows(unit, "permeate") == pytest.approx(PERMEATE)
    assert flows(unit, "retentate") == pytest.approx(RETENTATE)
    warmer = temperature_at(enthalpy(FEED, 400) + 2e4, FEED)
    for port in (unit.permeate, unit.retentate):
        assert port.temperature[0].value == pytest.approx(warmer)
    assert_units_consistent(unit)
    unit.report(ostream=(text := io.StringIO()))
    assert "feed" in text.getvalue() and "retentate" in text.getvalue()


def test_a_component_that_one_outlet_takes_is_absent_from_the_other():
    unit = add_membrane(m := flowsheet(), specified={"permeate": "temperature"})
    feed(unit.feed)
    unit.inputs[0, "P"].fix(5)
    unit.permeate.temperature.fix(390)
    initialize(unit)
    assert degrees_of_freedom(m) == 0
    assert flows(unit, "permeate") == pytest.approx(PERMEATE | {"CH3OH": 0}, abs=1e-7)
    assert unit.permeate.pressure[0].value == pytest.approx(5e5)
    left = enthalpy(FEED, 400) - enthalpy(PERMEATE, 390)
    assert unit.retentate.temperature[0].value == pytest.approx(temperature_at(left, RETENTATE))


def test_a_two_feed_reactor_and_a_membrane_in_a_recycle():
    fs = (m := flowsheet()).fs
    fs.light = package(PERMEATE)
    mixed = {j: ("fresh", "recycle", "flow_mol_comp", j, FLOW) for j in PERMEATE}
    fs.reactor = TransformerUnit(
        inlets={"fresh": fs.gas, "recycle": fs.light},
        surrogate=linear(
            {"CO[1]": {"CO[0]": 0.8}, "H2[1]": {"H2[0]": 1, "CO[0]": -0.4}, "made": {1: 20}}
        ),
        channels=mixed
        | {
            "made": (
                *("flow_mol_comp", "CH3OH", 0.01 * u.dimensionless),
                ("fresh", "recycle", "flow_mol_comp", "CO"),
            )
        },
        pass_through={("fresh", "outlet"): ["pressure"]},
        tubes=4,
    )
    add_membrane(m, outlets={"retentate": fs.gas, "permeate": fs.light}).permeate.pressure.fix(30e5)
    fs.source = Feed()
    fs.fed = Arc(source=fs.source.outlet, destination=fs.reactor.fresh)
    fs.reacted = Arc(source=fs.reactor.outlet, destination=fs.membrane.feed)
    fs.back = Arc(source=fs.membrane.permeate, destination=fs.reactor.recycle)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)
    feed(fs.source.outlet, fresh := FEED | {"CH3OH": 1e-9})
    fs.reactor.heat_duty.fix(-1e5)
    order = SequentialDecomposition(tear_set=[fs.back], iterLim=1)
    guess = {"flow_mol_comp": {(0, j): 1 for j in PERMEATE}}
    order.set_guesses_for(
        fs.reactor.recycle, guess | {"temperature": {0: 400}, "pressure": {0: 3e6}}
    )
    order.run(m, lambda unit: unit is fs.source or initialize(unit))
    pyo.assert_optimal_termination(LOCAL.solve(m))
    made = 0.2 * 10 / (1 - 0.8 * 0.1)
    product = {"CO": 10 - made, "H2": 30 - 2 * made, "CH3OH": made}
    assert flows(fs.membrane, "retentate") == pytest.approx(product)
    hot = temperature_at(enthalpy(fresh, 400) - 1e5, product)
    assert fs.membrane.retentate.temperature[0].value == pytest.approx(hot)
    assert fs.stream_table().loc["Temperature", "back"] == pytest.approx(hot, abs=0.01)


def test_two_sides_that_exchange_only_heat():
    m = flowsheet(package(state=FcPh))
    sides = [("hot_in", "hot_out"), ("cold_in", "cold_out")]
    m.fs.unit = unit = TransformerUnit(
        inlets=["hot_in", "cold_in"],
        outlets=["hot_out", "cold_out"],
        surrogate=linear({"hot[1]": {"hot[0]": 0.25, "cold": 0.75}}),
        channels={"hot": (*sides[0], "temperature", u.K), "cold": ("cold_in", "temperature", u.K)},
        pass_through=dict.fromkeys(sides, (*FEED, "pressure")),
    )
    feed(unit.hot_in, temperature=500)
    cold = {j: 2 * flow for j, flow in FEED.items()}
    guess = {"flow_mol_comp": cold, "pressure": 2e5, "enth_mol": enthalpy(FEED, 300) / 42}
    unit.heat_duty.fix(0)
    unit.initialize(state_args={"cold_in": guess})
    assert degrees_of_freedom(m) == 5
    gained = enthalpy(cold, 300) + enthalpy(FEED, 500) - enthalpy(FEED, 350)
    assert unit.cold_out_state[0].temperature.value == pytest.approx(temperature_at(gained, cold))
    assert unit.cold_out.pressure[0].value == pytest.approx(2e5)


def test_a_column_given_by_a_total_and_fractions_with_one_outlet_flashed():
    m = flowsheet(package(state=FTPx))
    m.fs.wet = package(state=FpcTP, phases=vapour_liquid)
    tops = {"CO": 0.25, "H2": 0.74}
    m.fs.unit = unit = TransformerUnit(
        outlets={"top": None, "bottom": m.fs.wet},
        surrogate=linear({"D": {"F": 6 / 7}, "T": {1: 320}} | {j: {1: x} for j, x in tops.items()}),
        channels={j: ("top", "mole_frac_comp", j, u.dimensionless) for j in tops}
        | {"F": ("flow_mol", FLOW), "D": ("top", "flow_mol", FLOW)}
        | {"T": ("top", "bottom", "temperature", u.K)},
        pass_through=[*FEED, "pressure"],
        has_phase_equilibrium={"bottom": True},
    )
    feed(unit.inlet)
    initialize(unit)
    top, bottom = {"CO": 9, "H2": 26.64, "CH3OH": 0.36}, {"CO": 1, "H2": 3.36, "CH3OH": 1.64}
    assert flows(unit, "bottom") == pytest.approx(bottom)
    duty = enthalpy(top, 320) + enthalpy(bottom, 320, 50e5) - enthalpy(FEED, 400)
    assert unit.heat_duty[0].value == pytest.approx(duty, rel=1e-5)


def test_a_remainder_closes_where_the_network_gives_mass_flows():
    by_mass = {j: ("permeate", "flow_mass_comp", j, u.g / u.s) for j in SPLITS}
    grams = linear({"H2": {1: 24 * 2.016, "P": 0}, "CO": {1: 28.010}})
    m = flowsheet()
    unit = add_membrane(m, surrogate=grams, **mapped(**by_mass))
    feed(unit.feed)
    unit.permeate.pressure.fix(5e5)
    initialize(unit)
    assert flows(unit, "retentate") == pytest.approx(RETENTATE)


def test_a_split_that_leaves_a_negative_remainder_is_named():
    m = flowsheet()
    unit = add_membrane(m, surrogate=linear({"H2": {"P": 0.3}, "CO": {1: 0.1}}))
    feed(unit.feed)
    unit.permeate.pressure.fix(5e5)
    with pytest.raises(InitializationError, match=r"retentate.flow_mol_comp\[H2\] = -15"):
        initialize(unit)


def mapped(**channels):
    return {"channels": MEMBRANE["channels"] | channels}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inlets": ["feed", "feed"]}, "distinct names"),
        ({"inlets": {"feed": "gas"}}, "Give a property package"),
        ({"inlets": 2}, "list of names"),
        ({"inlets": ["permeate"]}, "both have 'permeate'"),
        ({"inlets": ["tubes"]}, "'tubes'.*another name"),
        ({"inlets": ["feed", "sweep"]}, "'H2' does not say which inlet.*'feed', 'sweep'"),
        (mapped(H2=("flow_mol_comp", "H2", FLOW)), "'H2' does not say which outlet"),
        (mapped(H2=("permaete", "flow_mol_comp", "H2", FLOW)), "Did you mean 'permeate'"),
        (mapped(P=("fed", "pressure", u.bar)), "Did you mean 'feed'"),
        (mapped(H2=("feed", "flow_mol_comp", "H2", FLOW)), "only an output"),
        (mapped(H2=("permeate", "flow_mol_comp", "H2", ("pressure",))), "per a property"),
        (mapped(H2=("permeate", "flow_mol_comp", "H2", u.K, ("flow_mol",))), "cannot be converted"),
        (mapped(P=("permeate", "retentate", "pressure", u.bar)), "only flows add up"),
        (mapped(P=("feed", "permeate", "pressure", u.bar)), "only an input"),
        ({"pass_through": None, "design_variables": None}, "Nothing sets 'CO'.*'retentate'"),
        (mapped(P=None), "Nothing sets 'pressure' at the outlet 'permeate'.*specified"),
        ({"pass_through": [*FEED, "pressure"]}, "'CH3OH', which may leave by"),
        ({"pass_through": {"retentat": ["CO"]}}, "Did you mean 'retentate'"),
        ({"pass_through": {"permeate": ["H2"]}}, "a channel already sets"),
        ({"pass_through": 3}, "list of names"),
        ({"specified": {"permeate": ["pressure"]}}, "a channel already sets"),
        ({"has_heat_duty": False}, "Nothing sets 'temperature'"),
        ({"has_phase_equilibrium": {"feed": True}}, "'feed'"),
        ({"design_variables": {"area": "m2"}}, "Pyomo units"),
        ({"design_variables": {"area": ("A", u.m**2)}}, "Unknown in design_variables.*'A'"),
        ({"design_variables": {"P": u.bar}}, "mapped already"),
        ({"design_variables": {"network": u.m}}, "another name"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_unit(shared, changes, message):
    with pytest.raises(ConfigurationError, match=message):
        add_membrane(shared, **changes)
    assert shared.fs.component("membrane") is None


@pytest.fixture(scope="module")
def shared():
    return flowsheet()
