import pyomo.environ as pyo
import pytest
from models import design, solve, with_block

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
