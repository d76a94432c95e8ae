"""A flowsheet with IDAES's own property equations is certified, and no square solve beats it."""

import itertools

import pyomo.environ as pyo
import pytest

from idaes_tnn import check_solution
from idaes_tnn.flowsheets import heated_reactor
from idaes_tnn.surrogates import trained_reactor


def test_the_certificate_covers_every_simulation():
    m = heated_reactor.build(trained_reactor())
    results = pyo.SolverFactory("tnn_global").solve(m)
    lower, upper = results.problem.lower_bound, results.problem.upper_bound
    assert pyo.check_optimal_termination(results) and results.solver.rigorous
    assert check_solution(m).ok and lower == pytest.approx(pyo.value(m.fs.profit), rel=1e-9)
    profits = []
    for temperature, pressure in itertools.product((455, 490, 511, 545), (61e5, 69.999e5)):
        m.fs.heater.outlet.temperature.fix(temperature)
        m.fs.heater.inlet.pressure.fix(pressure)
        pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))
        profits.append(pyo.value(m.fs.profit))
    assert 0.99 * lower < max(profits) <= upper
