import pyomo.environ as pyo
import pytest
from idaes.core import FlowsheetBlock
from idaes.core.solvers import get_solver, ipopt_has_linear_solver
from idaes.core.solvers.homotopy import homotopy
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from idaes.core.util.model_diagnostics import ipopt_solve_halt_on_error
from idaes.models.properties.activity_coeff_models.BTX_activity_coeff_VLE import BTXParameterBlock
from idaes.models.unit_models import Flash
from models import algebra, design, needs_ipopt, small, solve
from pyomo.contrib.parmest.utils.ipopt_solver_wrapper import ipopt_solve_with_stats

from idaes_tnn import use_in_idaes


def test_idaes_gets_tnn_local_only_when_asked():
    stock = type(get_solver())
    with use_in_idaes():
        assert get_solver().name == "tnn_local" and get_solver().options["max_iter"] == 200
        solver = get_solver("ipopt_v2", {"tol": 1e-9}, {"linear_presolve": False})
        assert solver.name == "tnn_local" and solver.options["tol"] == 1e-9
    assert type(get_solver()) is stock and get_solver().name != "tnn_local"


def flash(style="initializer"):
    m = pyo.ConcreteModel()
    m.fs = FlowsheetBlock(dynamic=False)
    m.fs.btx = BTXParameterBlock(valid_phase=("Liq", "Vap"), activity_coeff_model="Ideal")
    unit = m.fs.flash = Flash(property_package=m.fs.btx)
    unit.inlet.flow_mol.fix(1)
    unit.inlet.temperature.fix(368)
    unit.inlet.pressure.fix(101325)
    unit.inlet.mole_frac_comp.fix(0.5)
    unit.heat_duty.fix(0)
    unit.deltaP.fix(0)
    with use_in_idaes():
        unit.initialize() if style == "method" else unit.default_initializer().initialize(unit)
    return m, unit


@pytest.mark.parametrize("style", ["method", "initializer"])
def test_a_unit_initialises_to_the_figure_in_idaess_own_tests(style):
    _, unit = flash(style)
    assert pyo.value(unit.vap_outlet.flow_mol[0]) == pytest.approx(0.396, abs=1e-3)


@needs_ipopt
def test_a_flowsheet_with_a_surrogate_has_ipopts_optimum():
    optima = []
    for network in (True, False):
        m, unit = flash()
        unit.heat_duty.unfix()
        vapour = unit.control_volume.properties_out[0].flow_mol_phase["Vap"]
        m.b, m.y = pyo.Var(bounds=(0.5, 3), initialize=1), pyo.Var(range(3))
        m.goal = pyo.Objective(expr=(m.y[1] - 1.2) ** 2 + (vapour - 0.6) ** 2 + 0.1 * m.b)
        if network:
            m.s = SurrogateBlock()
            m.s.build_model(small(), input_vars=[vapour, m.b], output_vars=[m.y])
            solve(m)
        else:
            m.rows = pyo.ConstraintList()
            for y, exact in zip(m.y.values(), algebra(vapour, m.b)):
                m.rows.add(y == exact)
            pyo.assert_optimal_termination(pyo.SolverFactory("ipopt").solve(m))
        optima.append([m.goal(), unit.heat_duty[0].value])
    assert optima[0] == pytest.approx(optima[1], rel=1e-4)


def test_homotopy_reads_the_log():
    m, unit = flash()
    with use_in_idaes():
        ended, progress, _ = homotopy(m, [unit.inlet.temperature[0]], [369.0])
    assert (ended, progress) == (pyo.TerminationCondition.optimal, 1)
    assert unit.vap_outlet.temperature[0].value == pytest.approx(369)


@pytest.mark.parametrize("build", [design, pyo.ConcreteModel])
def test_pyomo_parses_the_log_as_ipopts(build):
    with use_in_idaes():
        results, solved, steps, _, shift = ipopt_solve_with_stats(build(), get_solver())
    assert (solved, steps, shift) == (True, results.solver.iterations, "-")


def test_idaess_own_calls_of_ipopt_work(capsys):
    with use_in_idaes():
        pyo.assert_optimal_termination(ipopt_solve_halt_on_error(design()))
        assert ipopt_has_linear_solver("ma57")
    assert "EXIT: Solve succeeded" in capsys.readouterr().out
    assert ipopt_has_linear_solver.cache_info().currsize == 0


@pytest.mark.parametrize("name", ["ipopt", "ipopt_v2"])
def test_what_pyomo_passes_to_ipopt_is_taken(name):
    with use_in_idaes():
        solver = pyo.SolverFactory(name, solver_io="nl", executable="/opt/ipopt", validate=False)
    unused = {"keepfiles": False, "suffixes": ["dual"], "export_nonlinear_variables": []}
    ended = solver.solve(design(), options_string="max_iter=1 mu_strategy='adaptive'", **unused)
    assert ended.solver.termination_condition == pyo.TerminationCondition.maxIterations


def test_what_programs_ask_of_ipopts_interface_is_answered(tmp_path):
    with use_in_idaes():
        solver = pyo.SolverFactory("ipopt_v2")
    solver.set_executable("/opt/ipopt", validate=False)
    solver.config.executable = "/opt/ipopt"
    assert solver.executable() is None and solver.has_linear_solver("ma27")
    assert solver.config.writer_config.scale_model
    (path := tmp_path / "my.opt").write_text("# a trial\nmax_iter 1  # short\n\ntol 1e-7\n")
    for options in ("max_iter=1", {"option_file_name": path}):
        ended = solver.solve(design(), options=options, io_options={}).solver
        assert ended.termination_condition == pyo.TerminationCondition.maxIterations
    solver.set_options({"option_file_name": path, "max_iter": 50})
    pyo.assert_optimal_termination(solver.solve(design()))


def test_a_setting_of_ipopts_that_pounce_lacks_stops_nothing(capfd):
    solve(design(), options={"dependency_detector": "mumps", "bound_mult_init_method": "mu-based"})
    assert "pounce" not in capfd.readouterr().err
