"""IDAES's and Pyomo's numerical tools say of a default block what they say of its algebra."""

import io

import idaes
import numpy as np
import pyomo.environ as pyo
import pytest
from heaters import heater_train
from idaes.core.initialization import (
    BlockTriangularizationInitializer,
    InitializationStatus,
    SingleControlVolumeUnitInitializer,
)
from idaes.core.scaling import AutoScaler, get_scaling_factor
from idaes.core.surrogate.pysmo.sampling import UniformSampling
from idaes.core.util import DiagnosticsToolbox
from idaes.core.util.model_diagnostics import IpoptConvergenceAnalysis
from idaes.core.util.parameter_sweep import ParameterSweepSpecification
from models import algebra, assert_on_network, design, needs_ipopt, needs_pynumero, solve, square
from pyomo.contrib.parmest.experiment import Experiment
from pyomo.contrib.parmest.parmest import Estimator
from pyomo.contrib.sensitivity_toolbox.sens import sensitivity_calculation

from idaes_tnn import check_solution

pytestmark = [needs_ipopt, needs_pynumero]


@pytest.fixture(autouse=True)
def mumps():
    """IDAES asks for MA57, which only its own build of Ipopt has."""
    with idaes.temporary_config_ctx():
        idaes.cfg.ipopt_v2.options.linear_solver = "mumps"
        yield


def solved_pair():
    models = square(), square(network=False)
    for m in models:
        solve(m)
    return models


def test_the_block_triangular_initializer_closes_a_recycle():
    m = square()
    assert BlockTriangularizationInitializer().initialize(m) == InitializationStatus.Ok
    assert_on_network(m)


def test_a_units_initializer_runs_on_a_package_with_networks():
    m = heater_train(2)
    (heater := m.fs.heater[0]).heat_duty.fix(9e3)
    assert SingleControlVolumeUnitInitializer().initialize(heater) == InitializationStatus.Ok
    assert check_solution(heater).ok and heater.outlet.temperature[0].value > 350


def test_numerical_issues_are_reported_alike():
    reports = []
    for m in solved_pair():
        m.tiny = pyo.Var(initialize=1.0)
        m.steep = pyo.Constraint(expr=1e10 * m.tiny == 1e10 * m.out["x"] / m.out["x"].value)
        DiagnosticsToolbox(m).report_numerical_issues(text := io.StringIO())
        reports.append([x for x in text.getvalue().splitlines() if "WARN" in x or "Cond" in x])
    assert reports[0] == reports[1] and len(reports[0]) > 2


def test_the_singular_values_are_the_algebras():
    values = []
    for m in solved_pair():
        (toolbox := DiagnosticsToolbox(m).prepare_svd_toolbox()).run_svd_analysis()
        values.append(toolbox.s)
    assert values[0] == pytest.approx(values[1], rel=1e-6)


def test_the_auto_scaler_gives_the_algebras_factors():
    factors = []
    for m in solved_pair():
        AutoScaler().scale_model(m)
        factors.append([get_scaling_factor(row) for row in m.s.network_rows.values()])
    assert factors[0] == pytest.approx(factors[1], rel=1e-6)


def test_a_convergence_analysis_takes_the_algebras_steps():
    steps = []
    for m in solved_pair():
        sweep = ParameterSweepSpecification()
        sweep.set_sampling_method(UniformSampling)
        sweep.add_sampled_input("b", lower=0.8, upper=2.5)
        sweep.set_sample_size([2])
        sweep.generate_samples()
        results = IpoptConvergenceAnalysis(m, input_specification=sweep).run_convergence_analysis()
        assert all(case["success"] for case in results.values())
        steps.append([case["results"]["iters"] for case in results.values()])
    assert steps[0] == steps[1]


def test_sipopt_gives_the_algebras_sensitivities():
    moved = []
    for m in (design(), design(network=False)):
        m.target, m.new = (pyo.Param(initialize=x, mutable=True) for x in (1.0, 1.05))
        m.cost.expr += (m.out["z"] - m.target) ** 2
        found = sensitivity_calculation("sipopt", m, [m.target], [m.new])
        moved.append([found.sens_sol_state_1[var] - var.value for var in (found.a, found.b)])
    assert moved[0] == pytest.approx(moved[1], rel=1e-4) and min(map(abs, moved[1])) > 1e-3


class Measurement(Experiment):
    def __init__(self, network, b, y):
        self.network, self.b, self.y = network, b, y

    def get_labeled_model(self):
        m = square(self.network)
        for part in (m.cost, m.limit, m.recycle):
            m.del_component(part)
        m.a.fix(0.5)
        m.b.fix(self.b)
        labels = {
            "experiment_outputs": (m.out["y"], self.y),
            "measurement_error": (m.out["y"], 0.01),
            "unknown_parameters": (m.a, pyo.ComponentUID(m.a)),
        }
        for name, (var, value) in labels.items():
            m.add_component(name, pyo.Suffix())
            m.component(name)[var] = value
        return m


@pytest.mark.parametrize("method", ["reduced_hessian", "finite_difference"])
def test_parmest_gives_the_algebras_estimate_and_covariance(method):
    noise, found = np.random.default_rng(0).normal(0, 0.01, 4), []
    data = [(b, algebra(0.8, b)[1] + e) for b, e in zip((0.6, 1.0, 1.5, 2.0), noise)]
    for network in (True, False):
        estimator = Estimator([Measurement(network, *row) for row in data], obj_function="SSE")
        found.append([estimator.theta_est()[1]["a"], estimator.cov_est(method).iloc[0, 0]])
    assert found[0] == pytest.approx(found[1], rel=1e-4) and found[0][0] == pytest.approx(0.8, 0.2)
