"""Design variables, costing, and one design at every point of a dynamic flowsheet."""

import io
import math

import pyomo.environ as pyo
import pytest
from idaes.core import UnitModelCostingBlock
from idaes.core.util.exceptions import InitializationError
from idaes.core.util.model_statistics import degrees_of_freedom
from idaes.models.costing.SSLW import SSLWCosting, SSLWCostingData
from idaes.models.unit_models import Heater
from pyomo.dae.flatten import flatten_dae_components
from pyomo.environ import units as u
from pyomo.network import Arc
from pyomo.util.check_units import assert_units_consistent

from idaes_tnn import TransformerUnit
from tests.streams import FEED, feed, flowsheet, initialize, linear

LOCAL = pyo.SolverFactory("tnn_local")


def add_tube(m, **options):
    """It warms the gas by 0.1 K for each centimetre, and by the control."""
    m.fs.tube = TransformerUnit(
        surrogate=linear({"T[1]": {"T[0]": 1, "L": 0.1, "fire": 1}}),
        channels={"T": ("temperature", u.K)},
        pass_through=[*FEED, "pressure"],
        design_variables={"length": ("L", u.cm), "diameter": u.m},
        **options,
    )
    return m.fs.tube


def add_costing(m, unit):
    unit.costing = UnitModelCostingBlock(
        flowsheet_costing_block=m.fs.costing, costing_method=SSLWCostingData.cost_vessel
    )
    return unit.costing.capital_cost


def test_costing_and_the_report_use_the_design_variables():
    tube = add_tube(m := flowsheet())
    m.fs.costing = SSLWCosting()
    cost = add_costing(m, tube)
    feed(tube.inlet)
    tube.inputs[0, "fire"].fix(0)
    tube.length.fix(6 * u.m)
    with pytest.raises(InitializationError, match="Fix 'diameter'"):
        initialize(tube)
    tube.diameter.fix(1.5)
    initialize(tube)
    assert tube.outlet.temperature[0].value == pytest.approx(460)
    assert_units_consistent(tube.design_link)
    tube.report(ostream=(text := io.StringIO()))
    assert "length : 6.0000" in " ".join(text.getvalue().split())

    m.fs.stock = stock = Heater()
    stock.length, stock.diameter = pyo.Var(units=u.m), pyo.Var(units=u.m)
    stock.length.fix(6), stock.diameter.fix(1.5)
    expected = add_costing(m, stock)
    pyo.assert_optimal_termination(LOCAL.solve(stock.costing))
    assert cost.value == pytest.approx(expected.value)

    tube.length.unfix()
    tube.outlet.temperature.setlb(440)
    tube.cheapest = pyo.Objective(expr=cost)
    pyo.assert_optimal_termination(LOCAL.solve(tube))
    assert tube.length.value == pytest.approx(400, rel=1e-5)


@pytest.mark.parametrize(
    ("scheme", "settings", "options"),
    [
        ("finite_difference", {"nfe": 3}, {"dynamic": False}),
        ("collocation", {"nfe": 2, "ncp": 2}, {}),
        ("finite_difference", {"nfe": 2}, {"block_options": {"formulation": "full_space"}}),
    ],
)
def test_a_steady_unit_follows_a_later_discretisation(scheme, settings, options):
    original = flowsheet(dynamic=True, time_set=[0, 6], time_units=u.s)
    add_tube(original, **options)
    m = original.clone()
    tube, time = m.fs.tube, m.fs.time
    m.fs.heater = Heater(dynamic=False)
    m.fs.arc = Arc(source=tube.outlet, destination=m.fs.heater.inlet)
    pyo.TransformationFactory(f"dae.{scheme}").apply_to(m, wrt=time, **settings)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)
    assert len(tube.network) == len(time) == math.prod(settings.values()) + 1
    assert len(original.fs.tube.network) == 2
    constant, _ = flatten_dae_components(tube, time, pyo.Var)
    assert {var.local_name for var in constant} == {"tubes", "length", "diameter"}
    feed(tube.inlet)
    tube.length.fix(100)
    m.fs.heater.heat_duty.fix(0)
    for t in time:
        tube.inputs[t, "fire"].fix(t)
    assert degrees_of_freedom(m) == 0
    initialize(tube)
    expected = pytest.approx([410 + t for t in time])
    assert [var.value for var in tube.profile[:, "T", 1]] == expected
    pyo.assert_optimal_termination(LOCAL.solve(m))
    assert [m.fs.heater.outlet.temperature[t].value for t in time] == expected
