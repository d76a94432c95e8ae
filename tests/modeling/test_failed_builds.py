"""A ``build_model`` that fails leaves the block and the user's variables as they were."""

import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.base.surrogate_base import SurrogateBase
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from models import OUTPUTS, small, surrogate_of

from idaes_tnn import check_solution


def users_model():
    m = pyo.ConcreteModel()
    m.most = pyo.Param(initialize=9000, mutable=True, units=pyo.units.mm)
    m.a = pyo.Var(bounds=(-500 * pyo.units.cm, m.most), units=pyo.units.m)
    m.b = pyo.Var(domain=pyo.NonNegativeReals, initialize=7.0)
    m.out = pyo.Var(OUTPUTS)
    m.s = SurrogateBlock()
    return m


def state(m):
    variables = [
        (var.name, str(var.lower), str(var.upper), var.value, var.stale, var.domain)
        for var in m.component_data_objects(pyo.Var)
    ]
    return variables, list(map(id, m.s.component_objects())), sorted(vars(m.s))


def gelu():
    return surrogate_of(lambda b, x: b.elementwise("gelu", x), {"a": (0, 1), "b": (0, 1)}, "xy")


def half_open():
    return surrogate_of(lambda b, x: x, {"a": (0, 1), "b": (1, None)}, "xy")


def far():
    return surrogate_of(lambda b, x: x, {"a": (20, 30), "b": (1, 2)}, "xy")


FAILURES = {
    "option": (small, lambda m: {"formulaton": "minlp"}, "formulaton"),
    "domain": (small, lambda m: {"domain": "convex_hull"}, "fit_domains"),
    "enhancements": (small, lambda m: {"enhancements": 3}, "enhancements"),
    "crossed": (far, lambda m: {}, "units error"),
    "unbounded": (half_open, lambda m: {"formulation": "minlp"}, "unbounded"),
    "after the start": (
        gelu,
        lambda m: {"formulation": "minlp", "output_vars": [m.out["x"], m.out["y"]]},
        "GELU",
    ),
    "too few inputs": (small, lambda m: {"input_vars": [m.a]}, "n_inputs"),
    "too few outputs": (small, lambda m: {"input_vars": None, "output_vars": [m.a]}, "n_outputs"),
    "no variable": (small, lambda m: {"input_vars": [m.a, 3.0]}, "variable type"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_build_changes_nothing(name):
    surrogate, options, reason = FAILURES[name]
    m = users_model()
    before = state(m)
    with pytest.raises((ValueError, TypeError), match=reason):
        m.s.build_model(surrogate(), **{"input_vars": [m.a, m.b]} | options(m))
    assert state(m) == before
    m.most, m.b.domain = 4000, pyo.Reals
    assert m.a.bounds == (-5, 4) and m.b.bounds == (None, None)
    m.b.value = None
    m.s.build_model(small(), [m.a, m.b], [m.out])
    assert check_solution(m).ok


def test_a_second_build_leaves_its_variables_alone():
    m = users_model()
    m.s.build_model(small())
    before = state(m)
    with pytest.raises(ValueError, match="already holds"):
        m.s.build_model(small(), input_vars=[m.a, m.b])
    assert state(m) == before and m.s.input_vars_as_dict()["a"] is m.s.inputs["a"]


def test_a_component_that_the_build_replaced_comes_back():
    m = users_model()
    m.s.inputs = mine = pyo.Var()
    with pytest.raises(ValueError, match="formulation"):
        m.s.build_model(small(), formulation="none")
    assert list(m.s.component_objects()) == [mine] and mine.parent_block() is m.s


def test_another_kind_of_surrogate_is_left_to_idaes():
    class Line(SurrogateBase):
        def populate_block(self, block, additional_options):
            block.line = pyo.Constraint(expr=block.outputs["y"] == 2 * block.inputs["x"])

    m = users_model()
    with pytest.raises(ValueError, match="not used"):
        m.s.build_model(Line(["x"], ["y"], {"x": (0, 1)}), colour="red")
    assert m.s.inputs["x"].bounds == (0, 1)
    report = check_solution(m)
    assert report.ok and report.to_frame().empty
