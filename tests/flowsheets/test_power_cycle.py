"""The CO2 cycle, against the same balances solved one state at a time."""

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.util.model_statistics import degrees_of_freedom
from scipy.optimize import brentq

from idaes_tnn import check_solution
from idaes_tnn.flowsheets import power_cycle as cycle
from idaes_tnn.graph import evaluate
from idaes_tnn.physics.carbon_dioxide import enthalpy_and_entropy


def efficiency(properties, top, share):
    low, cold, hot, approach = cycle.LOW_PRESSURE, cycle.COLD, cycle.HOT, cycle.APPROACH

    def h(t, p):
        return properties(t, p)[0]

    def at(p, which, value):
        return brentq(lambda t: properties(t, p)[which] - value, 310, 900)

    def isentropic(t, p, outlet):
        return h(at(outlet, 1, properties(t, p)[1]), outlet) - h(t, p)

    main = isentropic(cold, low, top) / cycle.COMPRESSOR
    split = at(top, 0, h(cold, low) + main) + approach
    work = -(1 - share) * main - share * isentropic(split, low, top) / cycle.COMPRESSOR
    middle = (top + low) / 2
    work -= cycle.TURBINE * (isentropic(hot, top, middle) + isentropic(hot, middle, low))
    return work / (work + (1 - share) * (h(split, low) - h(cold, low)))


def test_the_equation_of_state_obeys_the_gibbs_relation():
    t, p = np.meshgrid([330.0, 400, 800], [8e6, 15e6, 30e6])
    dh, ds = np.subtract(enthalpy_and_entropy(t + 1e-3, p), enthalpy_and_entropy(t - 1e-3, p))
    assert dh == pytest.approx(t * ds, rel=1e-6)
    assert enthalpy_and_entropy(500, 1.0)[1] - enthalpy_and_entropy(500, np.e)[1] == pytest.approx(
        8.31446, rel=1e-5
    )


def test_the_cycle_is_simulated_and_certified():
    m = cycle.build(fluid := cycle.carbon_dioxide())
    assert degrees_of_freedom(m) == 2

    def network(t, p):
        return evaluate(fluid.graph, [[t, p]])[0]

    simulated = cycle.simulate(m, 25e6, 0.2)
    assert simulated == pytest.approx(efficiency(network, 25e6, 0.2), rel=1e-6)
    for point in (18e6, 0.15), (25e6, 0.2), (29e6, 0.24):
        exact = efficiency(enthalpy_and_entropy, *point)
        assert efficiency(network, *point) == pytest.approx(exact, abs=0.01)
    results = pyo.SolverFactory("tnn_global").solve(m, options={"rel_gap": 0.01, "time_limit": 120})
    pyo.assert_optimal_termination(results)
    assert simulated < results.problem.lower_bound <= results.problem.upper_bound
    optimum = efficiency(network, *(var.value for var in cycle.decisions(m)))
    assert results.problem.lower_bound == pytest.approx(optimum, rel=1e-6) and check_solution(m).ok
