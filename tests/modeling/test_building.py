import pickle
import subprocess
import sys

import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from models import OUTPUTS, algebra, design, small, solve, square, with_block
from pyomo.util.check_units import assert_units_consistent
from pyomo.util.subsystems import create_subsystem_block

from idaes_tnn import check_solution
from idaes_tnn.modeling.embedding import origin, split_model


def test_import_registers_the_solvers_and_loads_nothing_heavy():
    code = (
        "import sys, idaes_tnn; from pyomo.opt import SolverFactory as S;"
        "assert {'tnn_local', 'tnn_global'} <= set(S);"
        "assert not {'idaes', 'pandas', 'torch', 'numba', 'pyomo.environ'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_new_block_starts_inside_its_box_and_on_its_network():
    surrogate = small()
    m = with_block(surrogate)
    assert m.s.surrogate is surrogate and m.s.domain.ctype is pyo.Block
    assert [v.value for v in m.s.inputs.values()] == [0.5, 1.75]
    assert [v.value for v in m.s.outputs.values()] == pytest.approx(algebra(0.5, 1.75))


@pytest.mark.parametrize("options", [{"domain": None}, {"use_surrogate_bounds": False}])
def test_the_box_can_be_turned_off(options):
    assert with_block(**options).s.inputs["b"].bounds == (None, None)


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"formulaton": "reduced_space"}, "mean 'formulation'"),
        ({"formulation": "reduced"}, "mean 'reduced_space'"),
        ({"domain": "Box"}, "mean 'box'"),
    ],
)
def test_a_failed_build_leaves_nothing(options, hint, caplog):
    m = pyo.ConcreteModel()
    m.s = SurrogateBlock()
    with pytest.raises(ValueError, match=hint):
        m.s.build_model(small(), **options)
    assert not list(m.s.component_objects())
    m.s.build_model(small())
    assert check_solution(m).ok and not caplog.records


def test_a_second_build_is_refused_and_keeps_the_first():
    m = with_block()
    m.goal = pyo.Objective(expr=m.s.outputs["x"])
    first = m.s.outputs
    with pytest.raises(ValueError, match="already holds"):
        m.s.build_model(small())
    assert m.s.outputs is first
    solve(m)
    assert check_solution(m).ok


def test_bounds_that_miss_the_box_are_a_units_error_and_are_restored():
    m = pyo.ConcreteModel()
    m.a, m.pressure = pyo.Var(), pyo.Var(bounds=(1e5, None))
    m.s = SurrogateBlock()
    with pytest.raises(ValueError, match="pressure.*'b'.*units error"):
        m.s.build_model(small(), input_vars=[m.a, m.pressure])
    assert m.pressure.bounds == (1e5, None) and m.a.value is None
    assert not list(m.s.component_objects())


def test_a_start_far_from_the_box_suggests_units(caplog):
    m = pyo.ConcreteModel()
    m.a, m.pressure = pyo.Var(), pyo.Var(initialize=101325)
    m.s = SurrogateBlock()
    m.s.build_model(small(), input_vars=[m.a, m.pressure])
    assert "pressure starts at 101325" in caplog.text and "units error" in caplog.text


def test_rows_take_the_units_of_their_variables():
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var([0, 1], units=pyo.units.K), pyo.Var(OUTPUTS, units=pyo.units.Pa)
    m.s = SurrogateBlock()
    m.s.build_model(small(), input_vars=[m.x], output_vars=[m.y])
    assert_units_consistent(m)
    for model in (m, m.clone()):
        (use,), others = split_model(model)
        assert not others and use.outputs[0] is model.y["x"]


def test_a_clone_has_its_own_variables_and_shares_the_graph():
    m = design()
    twin = m.clone()
    (use,), (limit,) = split_model(twin)
    assert use.block is twin.s and use.inputs[0] is twin.a and limit is twin.limit
    assert use.surrogate is twin.s.surrogate and use.surrogate.graph is m.s.surrogate.graph


def test_a_model_can_be_sent_to_another_process():
    m = pickle.loads(pickle.dumps(with_block()))
    m.s.inputs.fix(1.0)
    solve(m)
    assert m.s.outputs["x"].value == pytest.approx(algebra(1, 1)[0])


def test_only_active_rows_count():
    m = design()
    m.s.network_rows["y"].deactivate()
    (use,), _ = split_model(m)
    assert use.positions == [0, 2] and use.outputs[1] is m.out["z"]
    m.s.deactivate()
    assert split_model(m)[0] == []


def test_a_subsystem_holds_only_its_rows(caplog):
    m = square()
    (use,), (row,) = split_model(create_subsystem_block([m.s.network_rows["y"], m.recycle]))
    assert use.block is m.s and use.positions == [1] and row is m.recycle
    assert not caplog.records


def test_a_shared_output_gets_a_stand_in():
    m = design()
    m.t = SurrogateBlock()
    m.t.build_model(small(), output_vars=[m.out])
    (_, second), others = split_model(m)
    assert all(origin(var) is None for var in second.outputs)
    assert origin(others[-1]) is m.t.network_rows["z"]


def test_a_call_in_the_objective_is_refused():
    m = with_block()
    m.goal = pyo.Objective(expr=m.s.network(*m.s.inputs.values(), 0))
    with pytest.raises(ValueError, match="output variables"):
        split_model(m)
