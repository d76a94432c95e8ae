import subprocess
import sys

import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from models import design, small, solve, with_block
from pyomo.dae import ContinuousSet

from idaes_tnn import check_solution


def test_a_wrong_output_is_named_even_if_its_row_is_off():
    m = with_block()
    assert check_solution(m).ok
    m.s.outputs["y"].value += 1e-3
    m.s.network_rows["y"].deactivate()
    report = check_solution(m)
    assert not report.ok and "output y" in str(report)
    assert report.to_frame().set_index("label").error["y"] == pytest.approx(1e-3)


def test_extrapolation_is_measured_in_widths_of_the_box():
    m = with_block(domain=None)
    m.s.inputs["a"].fix(3.5)
    solve(m)
    frame = check_solution(m).to_frame().set_index("label")
    assert frame.distance["a"] == 0.5 and list(frame.index[~frame.ok]) == ["a"]


def test_a_missing_value_fails():
    m = with_block()
    m.s.inputs["a"].value = None
    report = check_solution(m)
    assert not report.ok and "input a has no value" in str(report)


def test_a_scaled_model_is_checked_in_the_networks_units():
    m = design()
    solve(m)
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.scaling_factor.update([(m.a, 10), (m.out["y"], 100), (m.s.network_rows["y"], 7)])
    scaled = pyo.TransformationFactory("core.scale_model").create_using(m)
    assert check_solution(scaled).ok
    scaled.scaled_out["y"].value += 1
    assert check_solution(scaled).to_frame().error.max() == pytest.approx(0.01, rel=1e-4)


def test_a_model_without_surrogates_says_so():
    assert "no active" in str(check_solution(design(network=False)))


def test_the_users_violated_rows_and_bounds_are_listed_and_leave_ok_alone():
    m = with_block(formulation="full_space")
    shape = check_solution(m).to_frame().shape
    m.feed = pyo.Constraint(expr=m.s.inputs["a"] >= 1.5)
    m.s.purity = pyo.Constraint(expr=m.s.outputs["x"] >= m.s.outputs["x"].value + 3)
    m.s.outputs["y"].setub(m.s.outputs["y"].value - 2)
    m.unused = pyo.Constraint(expr=m.s.inputs["a"] >= 9)
    m.unused.deactivate()
    report = check_solution(m)
    assert [v.component.name for v in report.violations] == ["s.purity", "s.outputs[y]", "feed"]
    assert [v.amount for v in report.violations] == pytest.approx([3, 2, 1])
    assert report.ok and "feed" in str(report) and report.to_frame().shape == shape


@pytest.mark.parametrize("formulation", ["reduced_space", "minlp"])
@pytest.mark.parametrize("fixed", [False, True])
def test_a_blocks_own_faults_are_named_once(formulation, fixed):
    m = with_block(formulation=formulation)
    m.s.inputs["a"].set_value(5.0, skip_validation=True)
    m.s.inputs["a"].fixed = fixed
    report = check_solution(m)
    assert not report.ok and not report.violations


def test_blocks_that_a_discretisation_left_unbuilt_fail_until_built_or_deactivated():
    m = pyo.ConcreteModel()
    m.t = ContinuousSet(bounds=(0, 1))
    m.s = SurrogateBlock(m.t)
    for block in m.s.values():
        block.build_model(small())
    pyo.TransformationFactory("dae.finite_difference").apply_to(m, nfe=4)
    report = check_solution(m)
    frame = report.to_frame()
    assert list(frame.block[~frame.ok]) == ["s[0.25]", "s[0.5]", "s[0.75]"]
    assert not report.ok and "s[0.5]" in str(report) and "build_model" in str(report)
    m.s[0.25].build_model(small())
    m.s[0.5].deactivate()
    assert not check_solution(m.s).ok
    m.s[0.75].deactivate()
    assert check_solution(m).ok


def test_checking_a_solution_loads_neither_plots_nor_torch():
    script = (
        "import sys; from idaes_tnn import check_solution, compare_formulations; "
        "print(*{'matplotlib', 'torch'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()
