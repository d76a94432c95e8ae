"""Each ReLU formulation admits the network's point and no other, under the bounds given."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.factory import SolverFactory

from idaes_tnn.modeling.equations import relu, settings

WEIGHT = np.array([[1.0, -2.0, 0.5], [0.0, 1.5, 0.0], [-1.0, -1.0, 3.0]])
BIAS = np.array([0.3, -0.2, 0.0])
BOX = (np.full(3, -1.0), np.full(3, 1.0))
BOUNDS = (BIAS - abs(WEIGHT).sum(1), BIAS + abs(WEIGHT).sum(1))
UNBOUNDED = (np.full(3, -np.inf), np.full(3, np.inf))


def layer(method, box=BOX, bounds=BOUNDS):
    """The inputs are fixed while the rows are written, which must leave no trace in them."""
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3), initialize=0.1)
    m.x.fix()
    m.relus = pyo.Block()
    m.z = relu.add_relus(m.relus, method, WEIGHT, BIAS, list(m.x.values()), box, bounds)
    return m


def move(m, point):
    m.x.set_values(dict(enumerate(map(float, point))))
    return np.maximum(WEIGHT @ point + BIAS, 0)


def violation(m):
    rows = m.component_data_objects(pyo.Constraint, active=True)
    ranges = [(pyo.value(row.body), row.lb, row.ub) for row in rows]
    ranges += [(var.value, *var.bounds) for var in m.component_data_objects(pyo.Var)]
    return max(
        max(0 if low is None else low - x, 0 if high is None else x - high)
        for x, low, high in ranges
    )


@pytest.mark.parametrize("method", settings.RELUS)
def test_the_start_is_complete_and_feasible_on_a_clone(method):
    original = layer(method)
    m, rng = original.clone(), np.random.default_rng(0)
    for point in [*rng.uniform(-1, 1, (20, 3)), *rng.choice([-1.0, 0.0, 1.0], (20, 3))]:
        expected = move(m, point)
        relu.initialize(m.relus)
        assert [z.value for z in m.z] == pytest.approx(expected, abs=1e-14)
        assert violation(m) < 1e-12
    assert all(z.value is None for z in original.z)


@pytest.mark.parametrize("method", settings.RELUS)
def test_fixed_inputs_leave_only_the_networks_outputs(method):
    m = layer(method)
    m.total = pyo.Objective(expr=sum(m.z))
    for point in np.random.default_rng(1).uniform(-1, 1, (3, 3)):
        expected = move(m, point)
        for sense in [pyo.minimize] + [pyo.maximize] * (method != "relu_plus"):
            m.total.sense = sense
            SolverFactory("scip_direct").solve(m)
            assert [z.value for z in m.z] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("method", ["complementarity", "relu_plus"])
def test_methods_without_binaries_need_no_bounds_and_write_as_nl(method, tmp_path):
    m = layer(method, UNBOUNDED, UNBOUNDED)
    expected = move(m, np.array([50.0, -20.0, 3.0]))
    relu.initialize(m.relus)
    assert [z.value for z in m.z] == pytest.approx(expected) and violation(m) < 1e-12
    m.x.unfix()
    m.total = pyo.Objective(expr=sum(m.z))
    m.write(str(tmp_path / "m.nl"))
    header = (tmp_path / "m.nl").read_text().splitlines()
    assert header[2].split()[2] == "0", "complementarity conditions"
    assert header[6].split()[:5] == ["0"] * 5, "discrete variables"


@pytest.mark.parametrize("method", ["big_m", "partition", "sos1"])
def test_a_refusal_leaves_the_block_empty(method):
    m = pyo.ConcreteModel()
    m.x, m.relus = pyo.Var(range(3)), pyo.Block()
    with pytest.raises(
        ValueError, match="The choices are" if method == "sos1" else "finite bounds"
    ):
        relu.add_relus(m.relus, method, WEIGHT, BIAS, list(m.x.values()), UNBOUNDED, UNBOUNDED)
    assert not list(m.relus.component_objects())
