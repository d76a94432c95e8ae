"""Limits on expressions and time, and what a solve leaves behind in its process."""

import functools
import itertools
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pyomo.environ as pyo
import pytest

from idaes_tnn.solvers.algebra import compile_algebra
from idaes_tnn.solvers.iteration_log import IterationLog
from idaes_tnn.solvers.nesting import MAX_DEPTH
from idaes_tnn.solvers.problem import Unsupported, read_model

SOLVERS = ["tnn_local", "tnn_global", "tnn_scip"]
START = """
import os, signal, sys
import pyomo.environ as pyo
import idaes_tnn

m = pyo.ConcreteModel()
m.x = pyo.Var(range(12), bounds=(-2, 2), initialize=1)
m.goal = pyo.Objective(expr=sum(m.x[k] * m.x[k + 1] + pyo.sin(5 * m.x[k]) for k in range(11)))
"""


def run(script, *arguments):
    command = [sys.executable, "-c", START + script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def nested(turn, turns, named=False):
    m = pyo.ConcreteModel()
    m.x, m.step = pyo.Var(bounds=(0.1, 0.9), initialize=0.5), pyo.Expression(pyo.Any)
    state = m.x
    for k in range(turns):
        state = turn(state)
        if named:
            m.step[k] = state
            state = m.step[k]
    m.goal = pyo.Objective(expr=state)
    return m


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("turn", "turns", "named", "reason"),
    [
        (pyo.sin, MAX_DEPTH + 1, False, "levels deep"),
        (pyo.sin, MAX_DEPTH // 2 + 1, True, "levels deep"),
        (lambda x: x * (1 - x), 60, False, "written out"),
    ],
)
def test_an_expression_past_the_limits_is_refused(solver, turn, turns, named, reason):
    with pytest.raises(ValueError, match=f"goal .*{reason}"):
        pyo.SolverFactory(solver).solve(nested(turn, turns, named))


@pytest.mark.parametrize("solver", ["tnn_local", "tnn_global"])
def test_named_steps_may_be_reused(solver):
    m = nested(lambda x: x + 0.01 * x * (1 - x), 60, named=True)
    m.limit = pyo.Constraint(expr=m.step[59] <= 2)
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
    assert m.x.value == pytest.approx(0.1, abs=1e-4)


def test_an_expression_at_the_limit_is_solved():
    m = nested(pyo.sin, MAX_DEPTH - 1)
    pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))
    assert m.x.value == pytest.approx(0.1, abs=1e-4)


@pytest.mark.parametrize("stage", ["solvers.reader", "search.points"])
def test_the_time_limit_holds_while_an_expression_is_read(stage, monkeypatch):
    """On a clock that jumps far ahead at its hundredth reading."""
    readings = itertools.count()
    clock = SimpleNamespace(perf_counter=lambda: 1e18 * (next(readings) >= 100))
    monkeypatch.setattr(f"idaes_tnn.{stage}.time", clock)
    m = nested(pyo.sin, 500)
    results = pyo.SolverFactory("tnn_global").solve(m, timelimit=600)
    assert results.solver.termination_condition == pyo.TerminationCondition.maxTimeLimit
    assert next(readings) == 101 and m.x.value == 0.5


def test_sigterm_saves_the_search_and_still_ends_the_process(tmp_path):
    script = """
from idaes_tnn.search.tree import Search

process = Search._process

def terminating(search, node):
    if search.nodes == 5:
        os.kill(os.getpid(), signal.SIGTERM)
    process(search, node)

Search._process = terminating
options = {"checkpoint": sys.argv[1], "time_limit": float(sys.argv[2])}
results = pyo.SolverFactory("tnn_global").solve(m, options=options)
print(results.solver.nodes)
"""
    stopped = run(script, tmp_path / "search.npz", "200")
    assert (stopped.returncode, stopped.stdout) == (-signal.SIGTERM, "")
    assert run(script, tmp_path / "search.npz", "0").stdout.split()[-1] == "6"


def test_highs_takes_any_number_of_threads_before_and_after_our_solves():
    done = run("""
import numpy as np
from idaes_tnn.domains.kinds.convex_hull import Projector
from idaes_tnn.search.simplex import COMPILER

COMPILER.is_ready = lambda deadline: False  # so that the search uses HiGHS
lp = pyo.ConcreteModel()
lp.x = pyo.Var(bounds=(0, 1))
lp.goal = pyo.Objective(expr=lp.x)
for threads, ours in enumerate([
    lambda: pyo.SolverFactory("tnn_global").solve(m, options={"abs_gap": 4}),
    lambda: Projector(np.eye(2)).exact(np.ones(2)),
    lambda: pyo.SolverFactory("tnn_global").solve(m, options={"abs_gap": 4}),
], 2):
    ours()
    results = pyo.SolverFactory("highs").solve(lp, options={"threads": threads})
    pyo.assert_optimal_termination(results)
""")
    assert done.returncode == 0, done.stderr


def test_pounces_log_goes_to_logging_and_other_output_goes_on(capfd, caplog, monkeypatch):
    monkeypatch.setattr(IterationLog, "iteration", lambda *_: os.write(2, b"mine\n"))
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(initialize=1), pyo.Var(initialize=1)
    m.row = pyo.Constraint(expr=1e20 * m.x == m.y**3)
    m.steep = pyo.Objective(expr=m.y - m.x**2)
    with caplog.at_level("DEBUG", "idaes_tnn"):
        pyo.SolverFactory("tnn_local").solve(m, load_solutions=False)
    assert set(capfd.readouterr().err.split()) == {"mine"} and "pounce::" in caplog.text


def test_what_only_an_nl_file_nests_too_deeply_is_refused_as_unsupported():
    m = nested(lambda x: x + 0.01 * x * (1 - x), 1700, named=True)
    with pytest.raises(Unsupported, match="levels deep"):
        compile_algebra(read_model(m))


@pytest.mark.parametrize("shape", ["product", "power", "reused", "nested"])
def test_scip_is_not_given_an_expression_multiplied_out(shape):
    m = nested(lambda x: x + 0.01 * x * (1 - x), 30, named=True)
    m.y = pyo.Var(range(40), bounds=(1, 1.1), initialize=1)
    m.x.value = 0.1
    if shape == "product":
        m.goal.expr = pyo.prod(y + 0.01 for y in m.y.values())
    elif shape == "power":
        m.goal.expr = (sum(m.y.values()) / 40) ** 8
    elif shape == "nested":
        m.goal.expr = functools.reduce(lambda x, _: pyo.sqrt(x + 1e-3) - 0.2, range(60), m.x)
    grown = functools.reduce(lambda x, _: x + 0.01 * x * (1 - x), range(30), 0.1)
    least = grown if shape == "reused" else m.goal()
    results = pyo.SolverFactory("tnn_scip").solve(m, options={"limits/nodes": 1})
    assert results.problem.upper_bound == pytest.approx(least, abs=1e-4)


def test_the_time_limit_holds_while_scips_model_is_made(monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: 1e18)
    monkeypatch.setattr("idaes_tnn.solvers.scip_model.time", clock)
    solver = pyo.SolverFactory("tnn_scip")
    results = solver.solve(nested(pyo.sin, 5), timelimit=600, load_solutions=False)
    assert results.solver.termination_condition == pyo.TerminationCondition.maxTimeLimit
