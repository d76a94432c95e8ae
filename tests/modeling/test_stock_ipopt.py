"""A default block under the user's own Ipopt, with no call to ``use_in_idaes``."""

import gc
import os
import pickle
import shutil
import stat
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyomo.environ as pyo
import pytest
from heaters import heater_train
from idaes.core.solvers import get_solver
from idaes.core.util import DiagnosticsToolbox
from models import (
    algebra,
    assert_on_network,
    design,
    needs_ipopt,
    small,
    solve,
    square,
    surrogate_of,
    with_block,
)

from idaes_tnn import check_solution, tape
from idaes_tnn.flowsheets import methanol_loop as loop
from idaes_tnn.modeling import reduced_space, writers
from idaes_tnn.modeling.tape_files import tape_argument

pytestmark = needs_ipopt


def stock(m, name="ipopt", **options):
    solver = get_solver() if name == "get_solver" else pyo.SolverFactory(name)
    pyo.assert_optimal_termination(solver.solve(m, options=options))
    return m


def with_duals(m):
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    return m


def figures(m):
    """Every variable's value, and every active row's multiplier."""
    rows = m.component_data_objects(pyo.Constraint, active=True)
    values = [var.value or 0 for var in m.component_data_objects(pyo.Var)]
    return np.array(values), np.array([m.dual.get(row, 0) for row in rows])


@pytest.mark.parametrize("name", ["ipopt", "ipopt_v2", "get_solver", "pounce"])
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_the_optimum_and_its_duals_are_the_algebras(name, sense):
    ours, theirs = (stock(with_duals(design(x, sense)), name) for x in (True, False))
    for mine, expected in zip(figures(ours), figures(theirs)):
        assert mine == pytest.approx(expected, abs=1e-6)


def test_ipopts_own_checker_passes_both_derivatives(tmp_path):
    stock(design(), derivative_test="second-order", output_file=str(tmp_path / "log"))
    assert "No errors detected by derivative checker" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("name", ["ipopt", "ipopt_v2"])
def test_thirty_two_blocks_in_a_property_package(name):
    ours, theirs = with_duals(heater_train()), stock(with_duals(heater_train()), name)
    solve(ours)
    assert len(check_solution(theirs).to_frame().block.unique()) == 32 and check_solution(theirs).ok
    assert theirs.cost() == pytest.approx(ours.cost(), rel=1e-6)
    duals = [[m.dual[m.fs.hot], m.dual[m.fs.warm]] for m in (ours, theirs)]
    assert duals[1] == pytest.approx(duals[0], rel=1e-4) and min(map(abs, duals[0])) > 1e-3


def test_the_methanol_loop_has_tnn_locals_optimum_and_duals():
    m = with_duals(loop.build(loop.loop_reactor()))
    loop.initialise(m)
    loop.solve(m)
    loop.free_decisions(m)
    twin = stock(m.clone(), nlp_scaling_method="user-scaling")
    loop.solve(m)
    assert twin.fs.profit() == pytest.approx(m.fs.profit(), rel=1e-6) and check_solution(twin).ok
    ours, theirs = (
        [x.dual[r] for r in x.fs.reactor.network[0].network_rows.values()] for x in (m, twin)
    )
    assert theirs == pytest.approx(ours, rel=1e-3, abs=1e-6 * max(map(abs, ours)))


def test_fixed_inputs_expressions_and_a_second_network():
    m = design()
    m.b.fix(1.2)
    m.t = type(m.s)()
    m.t.build_model(surrogate_of(lambda b, x: b.elementwise("square", x), {"u": (-9, 9)}))
    m.link = pyo.Constraint(expr=m.t.inputs["u"] == m.out["z"])
    m.cost.expr += m.t.outputs["y"]
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.scaling_factor.update([(m.a, 10), (m.out["y"], 100)])
    scaled = pyo.TransformationFactory("core.scale_model").create_using(m)
    expected = solve(m.clone()).problem.upper_bound
    assert stock(m, "ipopt_v2").cost() == pytest.approx(expected, rel=1e-6)
    assert stock(scaled).scaled_cost() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["ipopt", "ipopt_v2"])
def test_ipopt_steps_back_from_an_output_that_is_not_finite(name, capfd):
    m = with_block(surrogate_of(lambda b, x: b.elementwise("log", x), {"a": (-50, 90)}))
    m.s.outputs["y"].fix(-2)
    pyo.assert_optimal_termination(pyo.SolverFactory(name).solve(m, tee=True))
    assert m.s.inputs["a"].value == pytest.approx(np.exp(-2))
    assert "Cutting back alpha due to evaluation error" in capfd.readouterr().out


SWEEP = """
import multiprocessing, pickle, sys
import pyomo.environ as pyo
import idaes_tnn.tape

def optimum(case):
    m = pickle.loads(case[0])
    m.b.fix(case[1])
    pyo.assert_optimal_termination(pyo.SolverFactory(case[2]).solve(m))
    return m.cost()

if __name__ == "__main__":
    assert "ü" in str(idaes_tnn.tape.library_path())
    saved = sys.stdin.buffer.read()
    found = [optimum((saved, 1.0, "ipopt"))]
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1 + (method == "fork")) as pool:
            found += pool.map(optimum, [(saved, 1.0, "ipopt_v2"), (saved, 0.8, "ipopt")], 1)
    print(*found)
"""


def test_a_pickle_is_swept_in_parallel_in_an_odd_folder_that_is_left_clean(tmp_path):
    folder, package = tmp_path / "Jürgen's models", Path(tape.__file__).parents[1]
    shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("*.nb?"))
    (scratch := folder / "té mp").mkdir()
    (folder / "sweep.py").write_text(SWEEP, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, folder / "sweep.py"],
        input=pickle.dumps(stock(design())),
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr.decode()
    expected = {}
    for b in (1.0, 0.8):
        (m := design(network=False)).b.fix(b)
        expected[b] = stock(m).cost()
    found = [float(word) for word in done.stdout.split()]
    assert found == pytest.approx([expected[b] for b in (1, 1, 0.8, 1, 0.8)], rel=1e-6)
    assert not list(scratch.iterdir())


def test_a_tape_is_private_is_written_again_if_lost_and_goes_with_its_network():
    graph = small().graph
    path = Path(unquote(tape_argument(graph).replace("=", "%")))
    assert [stat.S_IMODE(x.stat().st_mode) for x in (path, path.parent)] == [0o600, 0o700]
    path.unlink()
    path = Path(unquote(tape_argument(graph).replace("=", "%")))
    assert path.read_bytes() == tape.lower(graph)
    del graph
    gc.collect()
    assert not path.exists()


@pytest.mark.parametrize("name", ["ipopt", "ipopt_v2"])
def test_without_the_library_the_refusal_says_what_is_missing(name, monkeypatch):
    for module in (reduced_space, writers):
        monkeypatch.setattr(module, "library_path", lambda: None)
    with pytest.raises(ValueError, match="no working C compiler.*tnn_local"):
        stock(design(), name)
    DiagnosticsToolbox(m := square()).assert_no_structural_warnings()
    solve(m)
    assert_on_network(m)
    assert m.out["x"].value == pytest.approx(algebra(m.a.value, 1.0)[0])
