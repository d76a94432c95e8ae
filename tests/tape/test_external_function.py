"""tnn_network, through a plain ExternalFunction, in Pyomo and in each solver that loads it."""

import io
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import pounce
import pyomo.environ as pyo
import pytest
from numpy.testing import assert_allclose
from pyomo.common.env import CtypesEnviron
from pyomo.contrib.pynumero.asl import AmplInterface
from pyomo.repn.plugins.nl_writer import NLWriter
from tapes import elementwise, partly_singular, transformer

from idaes_tnn.graph import GraphBuilder, Linearisation
from idaes_tnn.tape import encode_path, library_path, lower


def external():
    """Each is a new load of the library."""
    return pyo.ExternalFunction(library=str(library_path()), function="tnn_network")


@pytest.fixture
def save(tmp_path):
    def save(graph, name="réseau = 100% 网络.tape"):
        (tmp_path / name).write_bytes(lower(graph))
        return encode_path(tmp_path / name)

    return save


def call(function, file, point, position, fixed=()):
    """The value, the gradient and the Hessian by the inputs, which position adds nothing to."""
    marks = [k - 1 in fixed for k in range(len(point) + 2)] if fixed else None
    value, gradient, triangle = function.evaluate_fgh([file, *map(float, point), position], marks)
    hessian = np.zeros((len(point) + 2,) * 2)
    hessian[np.tril_indices(len(hessian))] = triangle
    assert np.isnan(value) or (gradient[-1] == 0 and not hessian[-1, 1:].any())
    lower_half = hessian[1:-1, 1:-1]
    return value, np.array(gradient[1:-1]), lower_half + np.tril(lower_half, -1).T


def assert_call_agrees(function, file, graph, point, position, fixed=()):
    at, free = Linearisation(graph, point), ~np.isin(np.arange(len(point)), fixed)
    value, gradient, hessian = call(function, file, point, position, fixed)
    assert value == pytest.approx(at.value[position], abs=1e-11)
    assert_allclose(gradient, at.jacobian[position] * free, atol=1e-10)
    expected = at.hessian(np.arange(graph.n_outputs) == position) * np.outer(free, free)
    assert_allclose(hessian, expected, atol=1e-9)


@pytest.mark.parametrize(("tokens", "outputs"), [(1, 20), (6, 20), (9, 11), (6, 1)])
def test_interleaved_blocks_in_both_modes(save, tokens, outputs):
    graph, function = transformer(tokens, outputs), external()
    file, points = save(graph), np.random.default_rng(0).normal(size=(3, graph.n_inputs))
    for position in range(outputs):
        for point, fixed in [(points[0], ()), (points[1], ()), (points[1], (0, 2))]:
            assert_call_agrees(function, file, graph, point, position, fixed)
    for position in reversed(range(outputs)):  # These come in one batch.
        assert_call_agrees(function, file, graph, points[2], position)
    assert_call_agrees(function, file, graph, points[2], 0, tuple(range(graph.n_inputs)))


def test_threads_with_loads_and_networks_of_their_own(save):
    networks = [(save(g := transformer(2, 3 + k), str(k)), g) for k in range(3)]

    def work(seed):
        function, rng = external(), np.random.default_rng(seed % 3)
        for file, graph in networks * 5:
            assert_call_agrees(function, file, graph, rng.normal(size=6), seed % 3)

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(8)))) == 8


def test_a_tape_is_read_once_unless_a_new_load_finds_another(tmp_path):
    path, function = tmp_path / "é 1.tape", external()
    file = quote(os.fsencode(path))
    path.write_bytes(lower(elementwise("sin")))
    assert function.evaluate([file, 0.0, 0]) == 0
    path.write_bytes(lower(elementwise("cos")))
    assert function.evaluate([file, 1.0, 0]) == pytest.approx(np.sin(1))
    assert external().evaluate([file, 0.0, 0]) == 1
    path.unlink()
    assert external().evaluate([file, 1.0, 0]) == pytest.approx(np.cos(1))


@pytest.mark.parametrize("n_inputs", [2, 20])
def test_only_the_output_that_is_not_finite_fails(save, capfd, n_inputs):
    function, file = external(), save(partly_singular(n_inputs))
    for first in (-1.0, 0.0, 1e-300):  # The value, the slope and the curvature in turn.
        point = [first] + [1.0] * (n_inputs - 1)
        assert all(np.isnan(result).all() for result in call(function, file, point, 0))
        value, gradient, hessian = call(function, file, point, 1)
        assert value == sum(point) ** 2 and (gradient == 2 * sum(point)).all()
        assert (hessian == 2).all()
    assert function.evaluate([file, 0.0, *point[1:], 0]) == 0
    assert call(function, file, [0.0, *point[1:]], 0, fixed=(0,))[0] == 0
    assert not capfd.readouterr().err


def test_misuse_is_explained_once(save, tmp_path, capfd):
    function, file = external(), save(elementwise("sin"))
    (tmp_path / "bad").write_bytes(lower(elementwise("sin"))[:-1])
    for arguments, message in [
        ([encode_path(tmp_path / "missing"), 1.0, 0], "missing: No such file"),
        ([encode_path(tmp_path / "bad"), 1.0, 0], "cut short"),
        ([encode_path(tmp_path), 1.0, 0], "cannot read the tape"),
        ([file + "=00", 1.0, 0], "cannot read the tape"),
        (["%s%n%", 1.0, 0], "cannot read the tape %s%n%"),
        (["x" * 5000, 1.0, 0], "Build the block again"),
        ([], "one string"),
        ([file, 1.0, 2.0, 0], "given 2 inputs"),
        ([1.0, file, 0], "one string"),
        *(([file, 1.0, bad], f"from 0 to 0, not {bad:g}") for bad in (1, -1, 0.5, 1e300, np.nan)),
        ([file, file, 0], "one string"),
    ]:
        assert np.isnan([function.evaluate(arguments) for _ in range(2)]).all()
        assert capfd.readouterr().err.count(message) == 1, message


def model(file, start):
    m = pyo.ConcreteModel()
    m.f, m.x = external(), pyo.Var(range(len(start)), initialize=dict(enumerate(start)))
    m.output = lambda position: m.f(file, *m.x.values(), position)
    return m


def solve(m, solver, folder):
    if not shutil.which(program := solver.removesuffix("_v2")):
        pytest.skip(f"needs {program}")
    if solver == "pounce":
        m.write(str(folder / "m.nl"))
        environment = os.environ | {"AMPLFUNC": str(library_path())}
        subprocess.run([program, folder / "m.nl", "-AMPL"], env=environment, check=True)
        x = (folder / "m.sol").read_text().partition("objno")[0].split()[-1]
        m.x[0].value = float(x)
    else:
        pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))


@pytest.mark.parametrize("solver", ["ipopt", "ipopt_v2", "pounce"])
def test_a_solver_steps_back(save, tmp_path, solver):
    """Newton's step for x - log(x) goes from 10 to -80."""
    b = GraphBuilder(1)
    m = model(save(b.build(b.subtract(b.input, b.elementwise("log", b.input)))), [10.0])
    m.cost = pyo.Objective(expr=m.output(0))
    solve(m, solver, tmp_path)
    assert m.x[0].value == pytest.approx(1, abs=1e-6)


def in_pounce(m, multipliers):
    NLWriter().write(m, text := io.StringIO(), linear_presolve=False)
    with CtypesEnviron(AMPLFUNC=str(library_path())):
        problem = pounce.parse_nl_text(text.getvalue())
    x = np.array([v.value for v in m.x.values() if not v.fixed])
    return problem.constraints(x), problem.jacobian(x), problem.hessian(x, multipliers, 1.0)


def in_pynumero(m, multipliers):
    if not AmplInterface.available():
        pytest.skip("needs a compiled PyNumero")
    from pyomo.contrib.pynumero.interfaces.pyomo_nlp import PyomoNLP

    problem = PyomoNLP(m)
    problem.set_duals(multipliers)
    rows, jacobian = problem.evaluate_constraints(), problem.evaluate_jacobian().toarray()
    return rows, jacobian.ravel(), problem.evaluate_hessian_lag().toarray()[np.tril_indices(5)]


def test_pounce_in_this_process_survives_an_evaluation_error(save):
    m = model(save(partly_singular(2)), [-1.0, 3.0])
    m.rows = pyo.Constraint(range(2), rule=lambda m, k: m.output(k) <= 0)
    assert_allclose(in_pounce(m, np.ones(2))[0], [np.nan, 4])


@pytest.mark.parametrize("evaluate", [in_pounce, in_pynumero])
def test_libraries_that_load_it_in_this_process(save, evaluate):
    for outputs in (3, 7, 2):
        graph, rng = transformer(2, outputs), np.random.default_rng(outputs)
        point, multipliers = rng.normal(size=6), rng.normal(size=outputs)
        m = model(save(graph), point)
        m.x[0].fix()
        m.rows = pyo.Constraint(range(outputs), rule=lambda m, k: m.output(k) <= 0)
        m.cost = pyo.Objective(expr=0)
        at = Linearisation(graph, point, range(1, 6))
        rows, jacobian, hessian = evaluate(m, multipliers)
        assert_allclose(rows, at.value)
        assert_allclose(jacobian, at.jacobian.ravel())
        assert_allclose(np.sort(hessian), np.sort(at.hessian(multipliers)[np.tril_indices(5)]))
