"""The loop with the transformer reactor, against the same loop from first principles."""

import re

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.util.model_statistics import degrees_of_freedom
from pyomo.util.check_units import assert_units_consistent

from idaes_tnn import check_solution
from idaes_tnn.flowsheets import methanol_loop as loop
from idaes_tnn.physics.reactor import COMPONENTS, Tube


@pytest.fixture(scope="module")
def twin():
    m = loop.build(None)
    loop.optimise(m)
    return m


def test_collocation_agrees_with_integration(twin):
    inlet, outlet = loop.streams(twin)[["heated", "reacted"]].to_numpy().T
    per_tube = np.array([1, 1, *[1 / loop.TUBES] * len(COMPONENTS)])
    assert outlet * per_tube == pytest.approx(Tube().profile(inlet * per_tube)[-1], rel=1e-5)


def test_the_properties_give_published_heats_and_boiling_points(twin):
    hot = twin.fs.reactor.properties_in[0]
    heats = {name: pyo.value(hot.enth_mol_phase_comp["Vap", name]) for name in COMPONENTS}
    # CO + 2 H2 = CH3OH gives 90.5 kJ/mol at 298 K, and about 98 at the reactor's 500 K.
    assert heats["CO"] + 2 * heats["H2"] - heats["CH3OH"] == pytest.approx(98e3, rel=0.01)
    drum = twin.fs.flash.control_volume.properties_out[0]
    for name, boiling, latent in (("CH3OH", 337.7, 36.8e3), ("H2O", 373.15, 43.35e3)):
        component = twin.fs.wet.get_component(name)
        antoine = component.config.pressure_sat_comp.pressure_sat_comp.return_expression
        pressure = pyo.value(antoine(drum, component, boiling * pyo.units.K))
        assert pressure == pytest.approx(101325, rel=0.01)
        gas, liquid = (pyo.value(drum.enth_mol_phase_comp[p, name]) for p in ("Vap", "Liq"))
        assert gas - liquid == pytest.approx(latent, rel=0.01)  # at 40 °C


def test_the_case_study_agrees_with_first_principles(twin, tmp_path, capsys):
    assert loop.main(["--plot", str(tmp_path / "plot.png")]) == 0
    text = capsys.readouterr().out
    square, optimum = map(float, re.findall(r"([\d.]+) \$/h", text))
    assert square < optimum == pytest.approx(pyo.value(twin.fs.profit), rel=0.01)
    assert float(re.search(r"balance to (\S+)", text)[1]) < 1e-8
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("seed", range(2))
def test_a_random_start_finds_the_optimum(twin, seed):
    m = loop.build(loop.loop_reactor())
    assert degrees_of_freedom(m) == 0
    loop.optimise(m, *loop.random_start(seed))
    assert loop.imbalance(m) < 1e-8
    found, best = loop.get_decisions(m), pyo.value(twin.fs.profit)
    assert all(1.01 * low < found[k] < 0.99 * high for k, (low, high) in loop.RANGES.items())
    report = check_solution(m)
    given = check_solution(m, decisions=[var for var, _ in loop.decisions(m).values()])
    assert report.trusted and report.objective_error == pytest.approx(given.objective_error)

    # The decisions must be good in the plant, and not only by the network's account.
    plant = twin.clone()
    loop.set_decisions(plant, found)
    loop.solve(plant)
    assert 0.999 * best < pyo.value(plant.fs.profit) <= best + 1e-6
    assert abs(plant.fs.profit() - m.fs.profit()) < 3 * report.objective_error


def test_the_optimisation_has_consistent_units():
    m = loop.build(loop.loop_reactor())
    loop.free_decisions(m)
    assert degrees_of_freedom(m) == len(loop.RANGES)
    assert_units_consistent(m)


def test_tnn_global_keeps_the_best_point_and_gives_a_valid_bound():
    m = loop.build(loop.loop_reactor())
    _, profit = loop.optimise(m)
    # As the units write them, the balances leak so much that no search gets below 7,000.
    found = pyo.SolverFactory("tnn_global").solve(m, options={"threshold": 1500, "time_limit": 120})
    assert profit - 1e-3 <= found.problem.lower_bound <= found.problem.upper_bound < 1500
    assert loop.imbalance(m) < 1e-8
