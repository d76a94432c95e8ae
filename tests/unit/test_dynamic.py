"""A forecasting surrogate as a dynamic unit, against recurrences and the tank's own equations."""

import io
import shutil

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.scaling import get_scaling_factor
from idaes.core.util import DiagnosticsToolbox
from idaes.core.util.exceptions import ConfigurationError, InitializationError
from idaes.core.util.model_statistics import degrees_of_freedom
from idaes.models.unit_models import Heater
from pyomo.core.expr import identify_variables
from pyomo.environ import units as u
from pyomo.network import Arc
from pyomo.util.check_units import assert_units_consistent
from streams import FLOW, feed, flowsheet, initialize, linear, package

from idaes_tnn import TransformerSurrogate, TransformerUnit, check_solution
from idaes_tnn.physics import cstr
from idaes_tnn.surrogates import FOLDER

LOCAL = pyo.SolverFactory("tnn_local")
SOLVERS = ["tnn_local", *["ipopt"] * bool(shutil.which("ipopt"))]
HISTORY = {("T", -1): 390.0, ("T", 0): 395.0, ("Tin", -1): 380.0}


def lag(horizon=3, bounds=None):
    """Windows of T[k] = 0.5 T[k-1] + 0.1 T[k-2] + 0.3 Tin[k] + 0.1 Tin[k-2]."""
    rows = {f"T[{k}]": pd.Series({f"T[{k}]": 1.0}) for k in (-1, 0)}
    for k in range(1, horizon + 1):
        own = pd.Series({f"Tin[{k}]": 0.3, f"Tin[{k - 2}]": 0.1})
        past = (0.5 * rows[f"T[{k - 1}]"]).add(0.1 * rows[f"T[{k - 2}]"], fill_value=0)
        rows[f"T[{k}]"] = past.add(own, fill_value=0)
    found = linear({label: row.to_dict() for label, row in list(rows.items())[2:]})
    box = {k: (bounds or {}).get(k.split("[")[0], (0, 1000)) for k in found.input_labels()}
    return TransformerSurrogate(found.graph, found.input_labels(), found.output_labels(), box)


def recurrence(inlet, history=HISTORY):
    x, v = [history["T", -1], history["T", 0]], [history["Tin", -1], *inlet]
    for k in range(2, len(v)):
        x.append(0.5 * x[-1] + 0.1 * x[-2] + 0.3 * v[k] + 0.1 * v[k - 2])
    return x[1:]


LAG = lag()


def dynamic(times=(0, 14), time_units=u.s):
    return flowsheet(package(["N2"]), dynamic=True, time_set=list(times), time_units=time_units)


def add_pipe(m, **options):
    channels = dict.fromkeys(["T", "Tin"], ("temperature", u.K))
    defaults = {"surrogate": LAG, "sample_time": 2 * u.s, "pass_through": ["N2", "pressure"]}
    m.fs.pipe = TransformerUnit(**defaults | {"channels": channels} | options)
    return m.fs.pipe


def discretise(m, nfe=7, scheme="dae.finite_difference", **options):
    pyo.TransformationFactory(scheme).apply_to(m, nfe=nfe, **options)
    return m


def specify(unit, history=HISTORY):
    feed(unit.inlet, {"N2": 5.0})
    inlet = [400.0 + 10 * (k % 4) for k in range(len(unit.inlet.temperature))]
    for var, x in zip(unit.inlet.temperature.values(), inlet):
        var.fix(x)
    for key, x in history.items():
        unit.history[key].fix(x)
    return inlet


def outlet(unit):
    return [unit.outlet.temperature[t].value for t in unit.flowsheet().time]


@pytest.mark.parametrize(("samples", "before"), [(1, True), (6, False), (7, True)])
def test_it_marches_as_the_recurrence_does(samples, before):
    m = dynamic((10, 10 + 2 * samples))
    add_pipe(m if before else discretise(m, samples), dynamic=True)
    if before:
        m = discretise(m.clone(), samples)
    inlet = specify(m.fs.pipe)
    assert degrees_of_freedom(m) == 0 and not hasattr(m.fs.pipe, "heat_duty")
    initialize(m.fs.pipe)
    assert outlet(m.fs.pipe) == pytest.approx(recurrence(inlet), abs=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_simulation_leaves_the_states_bounds_and_says_so(solver):
    m = dynamic((0, 14 / 60), u.min)  # whose points Pyomo rounds
    pipe = add_pipe(m, surrogate=lag(bounds={"T": (392, 396)}))
    inlet = specify(discretise(m).fs.pipe)
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
    assert outlet(pipe) == pytest.approx(recurrence(inlet), abs=1e-6)
    pipe.report(m.fs.time.last(), ostream=(text := io.StringIO()))
    assert "extrapolates" in text.getvalue() and not check_solution(m).ok


@pytest.mark.parametrize(("options", "feasible"), [({}, True), ({"domain": "box"}, False)])
def test_an_optimisation_keeps_to_the_controls_bounds_from_any_history(options, feasible):
    m = dynamic()
    surrogate = lag(bounds={"T": (392, 396), "Tin": (385, 420)})
    pipe = add_pipe(discretise(m), surrogate=surrogate, block_options=options)
    specify(pipe)
    pipe.inlet.temperature.unfix()
    pipe.history["T", 0].fix(399)
    m.hot = pyo.Objective(expr=sum(pipe.outlet.temperature.values()), sense=pyo.maximize)
    assert pyo.check_optimal_termination(LOCAL.solve(m)) == feasible
    if feasible:
        best = recurrence([420] * 8, HISTORY | {("T", 0): 399})
        assert outlet(pipe) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"formulation": "full_space"}])
def test_a_steady_start_is_at_the_first_inlet(options):
    m = dynamic((0, 8))
    pipe = add_pipe(m, block_options=options)
    inlet = specify(discretise(m, 4).fs.pipe, {})
    with pytest.raises(InitializationError, match=r"pipe\.history, or call fix_initial_cond"):
        initialize(pipe)
    pipe.fix_initial_conditions()
    initialize(pipe)
    assert outlet(pipe) == pytest.approx(recurrence(inlet, dict.fromkeys(HISTORY, 400)), abs=1e-6)
    pipe.unfix_initial_conditions()
    assert degrees_of_freedom(m) == len(HISTORY)


def test_an_integrator_has_no_steady_start():
    rows = {"T[1]": {"T[0]": 1, "Tin[1]": 0.01}}
    m = discretise(dynamic((0, 2)), 1)
    pipe = add_pipe(m, surrogate=linear(rows))
    specify(pipe, {})
    pipe.fix_initial_conditions()
    with pytest.raises(InitializationError, match="No steady state"):
        initialize(pipe)
    assert pipe.history["T", 0].value == 500 and not pipe.inputs[0, "Tin"].fixed


def test_the_first_outlet_may_stand_for_step_0():
    m = discretise(dynamic())
    pipe = add_pipe(m)
    inlet = specify(pipe, {key: x for key, x in HISTORY.items() if key != ("T", 0)})
    pipe.outlet.temperature[0].fix(HISTORY["T", 0])
    initialize(pipe)
    assert outlet(pipe) == pytest.approx(recurrence(inlet))


def test_a_design_and_a_control_at_step_0_follow_their_labels():
    m = dynamic((0, 6))
    rows = {"T[1]": {"T[0]": 1, "Q[0]": 1, "L": 2}, "N2[1]": {"F[1]": 0.5}}
    channels = {"T": ("temperature", u.K)} | dict.fromkeys(
        ["F", "N2"], ("flow_mol_comp", "N2", FLOW)
    )
    options = {"design_variables": {"length": ("L", u.m)}, "pass_through": ["pressure"]}
    pipe = add_pipe(m, surrogate=linear(rows), channels=channels, tubes=2, **options)
    specify(discretise(m, 3).fs.pipe, {("T", 0): 400, ("N2", 0): 1})
    pipe.length.fix(0.5)
    for t in m.fs.time:
        pipe.inputs[t, "Q"].fix(10 * t)
    initialize(pipe)
    assert outlet(pipe) == pytest.approx([400, 401, 422, 463])
    assert [pipe.outlet.flow_mol_comp[t, "N2"].value for t in (0, 2)] == pytest.approx([2, 2.5])


def test_the_model_grows_in_proportion_to_the_time():
    nonzeros = []
    for samples in (6, 12, 24):
        m = dynamic((0, 2 * samples))
        pipe = add_pipe(m)
        rows = discretise(m, samples).component_data_objects(pyo.Constraint, active=True)
        nonzeros.append(sum(len(list(identify_variables(row.expr))) for row in rows))
        assert len(pipe.network) == samples / 3
    assert nonzeros[2] - nonzeros[1] == 2 * (nonzeros[1] - nonzeros[0])
    assert all(block.surrogate.graph is LAG.graph for block in m.clone().fs.pipe.network.values())


@pytest.mark.parametrize(
    ("times", "how"),
    [
        ((0, 14), {"nfe": 14}),
        ((0, 12), {"nfe": 3}),
        ((0, 4, 14), {"nfe": 7}),
        ((0, 14), {"scheme": "dae.collocation", "ncp": 2}),
        (range(0, 15, 2), {"scheme": "dae.collocation", "ncp": 2}),
    ],
)
def test_another_grid_is_refused_by_the_discretisation_and_stays_so(times, how):
    m = dynamic(times)
    add_pipe(m)
    with pytest.raises(ConfigurationError, match=r"sample time of fs\.pipe, 2 s.* nfe=[67]"):
        discretise(m, **how)
    with pytest.raises(ConfigurationError, match="does not match"):
        LOCAL.solve(m)


@pytest.mark.parametrize(
    "solver", [*SOLVERS, *[f"{k}_v2" for k in SOLVERS[1:]], "tnn_global", None]
)
def test_a_grid_that_gained_no_point_is_refused_by_every_solver(solver):
    m = dynamic()
    specify(add_pipe(m))
    discretise(m, 1).goal = pyo.Objective(expr=m.fs.pipe.outlet.temperature[14])
    message = "must_match_sample_time" if solver == "tnn_global" else "has steps of 14 s.* nfe=7"
    with pytest.raises(ValueError, match=message):
        pyo.SolverFactory(solver).solve(m) if solver else initialize(m.fs.pipe)


STATIC = linear({"T[1]": {"T[0]": 1, "Tin": 1}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_time": None, "dynamic": True}, "needs sample_time="),
        ({"dynamic": False}, "Drop one"),
        *(({"sample_time": x}, "with Pyomo units") for x in (2, "2 s", 2 * u.m, -2 * u.s)),
        ({"sample_time": 3 * u.s}, "no whole number.* End it at 15"),
        ({"sample_time": 1 * u.min}, "no whole number"),
        ({"sample_time": 1e-6 * u.s}, "limit is 100,000"),
        ({"sample_time": 7 * u.s}, "steps of 4 to 10 s"),
        ({"has_heat_duty": True}, "make the duty a control"),
        ({"surrogate": linear({"T": {"Tin": 1}})}, "surrogate that forecasts"),
        ({"surrogate": linear({"T[2]": {"Tin[1]": 1}})}, r"no output 'T\[1\]'"),
        ({"surrogate": linear({"T[1]": {"T[2]": 1}})}, "reads it after step 0"),
        ({"surrogate": STATIC}, "Label it by step"),
        ({"surrogate": STATIC, "channels": {"T": ("temperature", u.K)}}, "in design_variables"),
        ({"pass_through": ["N2"]}, "Nothing sets 'pressure'"),
    ],
)
def test_a_fault_is_named_and_leaves_no_unit(options, message):
    m = dynamic((0, 4, 14))
    with pytest.raises(ConfigurationError, match=message):
        add_pipe(m, **options)
    assert m.fs.component("pipe") is None


def test_it_follows_a_dynamic_heater_and_passes_the_checks_of_idaes():
    m = dynamic()
    m.fs.heater = heater = Heater()
    pipe = add_pipe(m)
    m.fs.arc = Arc(source=heater.outlet, destination=pipe.inlet)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)
    discretise(m)
    feed(heater.inlet, {"N2": 5.0}, pressure=2e5)
    heater.control_volume.volume.fix(0.2)
    for t in m.fs.time:
        heater.heat_duty[t].fix(3000 * (t > 4))
    m.fs.fix_initial_conditions()
    assert degrees_of_freedom(m) == 0
    pipe.default_scaler().scale_model(pipe)
    own = [pipe.history, pipe.outputs, pipe.window_link, pipe.sample_link, pipe.start.change]
    assert all(0 < get_scaling_factor(x) < 0.01 for part in own for x in part.values())
    pyo.assert_optimal_termination(pyo.SolverFactory(SOLVERS[-1]).solve(m))
    between = outlet(heater)
    assert outlet(pipe) == pytest.approx(recurrence(between, dict.fromkeys(HISTORY, 400)))
    assert outlet(pipe)[2] == pytest.approx(400) and outlet(pipe)[3] > 401  # as the duty, at 6 s
    pipe.inlet.fix()
    assert_units_consistent(pipe)
    DiagnosticsToolbox(pipe).assert_no_structural_warnings(ignore_evaluation_errors=True)


def test_the_shipped_tank_agrees_with_a_free_run_and_with_its_equations():
    tank, m = TransformerSurrogate.load_from_file(FOLDER / "cstr.json"), dynamic((0, 2), u.min)
    channels = {"Tc": ("temperature", u.K), "T": ("temperature", u.K), "C": None}
    unit = add_pipe(m, surrogate=tank, channels=channels, sample_time=6 * u.s)
    *state, coolant = cstr.steady_state(0.8)
    moves = [coolant] * 3 + [coolant - 3] * 9 + [coolant - 1] * 9
    feed(discretise(m, 20).fs.pipe.inlet, {"N2": 5.0})
    for t, x in zip(m.fs.time, moves):
        unit.inlet.temperature[t].fix(x)
    log = {(name, k): x for name, x in zip(("C", "T", "Tc"), (*state, coolant)) for k in (-1, 0)}
    for key, var in unit.history.items():
        var.fix(log[key])
    log |= {("Tc", k): moves[min(k, 20)] for k in range(25)}
    for start in range(0, 20, 6):
        row = {f"{name}[{k - start}]": x for (name, k), x in log.items()}
        forecast = tank.evaluate_surrogate(pd.DataFrame([row])).iloc[0]
        log |= {(n, start + k): forecast[f"{n}[{k}]"] for n in cstr.STATES for k in cstr.FUTURE}
    true = [np.array(state)]
    for x in moves[1:7]:
        true.append(cstr.advance(true[-1], x)[-1])
    for solver in SOLVERS:
        unit = (cold := m.clone()).fs.pipe
        # The chain magnifies the first window's residuals.
        results = pyo.SolverFactory(solver).solve(cold, options={"tol": 1e-11})
        pyo.assert_optimal_termination(results)
        assert outlet(unit) == pytest.approx([log["T", k] for k in range(21)], abs=1e-6)
    # This network was trained for one window, and drifts over several.
    ours, exact = np.array(outlet(unit))[:7], np.array(true)[:7, 1]
    assert abs(ours - exact).max() < 0.3 < abs(ours[1:] - exact[:-1]).max()  # a shift would show
