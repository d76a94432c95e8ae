"""Problems by parts, against the plain search and against enumeration."""

import itertools
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from searches import ending, solve

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.graph import GraphBuilder, evaluate
from idaes_tnn.search.decomposition import coordinator
from idaes_tnn.search.decomposition.parts import MASTER, coupling_rows, find_owners
from idaes_tnn.search.sharing import Shelves
from idaes_tnn.search.tree import Search
from idaes_tnn.solvers.problem import read_model
from idaes_tnn.solvers.reader import read

SAMPLE = Path(__file__).parents[1] / "samples" / "checkpoint_2.npz"
LINE = np.linspace(-1, 1, 2001)
COUPLINGS = ["none", "budget", "demand", "storage", "ramp", "choice", "worst"]


@pytest.fixture(autouse=True)
def no_head_start(monkeypatch):
    monkeypatch.setattr(coordinator, "HEAD_START", 0)


def wave(pitch=3.0, phase=0.0):
    """``sin(pitch * x + phase) + x / 2``, which is neither convex nor concave."""
    b = GraphBuilder(1)
    sine = b.elementwise("sin", b.affine(b.input, np.array([[pitch]]), phase))
    return b.build(b.add(sine, b.affine(b.input, np.array([[0.5]]))))


def blocks(graphs):
    m = pyo.ConcreteModel()
    m.b = SurrogateBlock(range(len(graphs)))
    for block, graph in zip(m.b.values(), graphs):
        block.build_model(TransformerSurrogate(graph, ["x"], ["y"], {"x": (-1, 1)}))
    return m, [b.inputs["x"] for b in m.b.values()], [b.outputs["y"] for b in m.b.values()]


def random_model(seed, coupling, count=3):
    rng = np.random.default_rng(seed)
    kinds = [wave(*rng.uniform(1, 4, 2)) for _ in range(2)]
    m, x, y = blocks([kinds[k] for k in rng.integers(2, size=count)])
    m.rows, m.on = pyo.ConstraintList(), pyo.Var(range(count), domain=pyo.Binary)
    m.w = pyo.Var(range(count), bounds=(0.1, 3))
    cost = rng.normal()
    for k in range(count):
        cost += rng.normal() * y[k] + rng.normal() * x[k]
        match rng.integers(5):
            case 0:
                cost += rng.normal() * (x[k] - 0.3) ** 2 + rng.normal() * x[k] * y[k]
            case 1:
                m.rows.add(m.w[k] * pyo.exp(m.w[k]) == 2.5 + y[k])
                cost += rng.normal() * m.w[k]
            case 2:
                m.rows.add(x[k] <= 2 * m.on[k] - 0.8)
                cost += rng.random() * m.on[k]
            case 3:
                m.rows.add(y[k] >= rng.normal(0, 0.7))
    if coupling == "budget":
        m.rows.add(sum(rng.uniform(0.5, 2) * v for v in x) <= rng.normal(-1, 1.5))
    elif coupling == "demand":
        m.rows.add(sum(y) == rng.normal(0, 2))
    elif coupling == "storage":
        m.level = pyo.Var(range(count + 1), bounds=(0, 0.5))
        for k in range(count):
            m.rows.add(m.level[k + 1] == 0.9 * m.level[k] + y[k] - rng.normal(0, 0.5))
    elif coupling == "ramp":
        for a, b in itertools.pairwise(x):
            m.rows.add((-0.3, a - b, 0.3))
    elif coupling == "choice":
        m.lots = pyo.Var(domain=pyo.NonNegativeIntegers)
        m.rows.add(sum(x) + count <= 1.7 * m.lots)
        cost += 0.8 * m.lots
    elif coupling == "worst":
        m.peak = pyo.Var()
        for v in y:
            m.rows.add(m.peak >= v)
        cost += 3 * m.peak
    m.goal = pyo.Objective(expr=cost) if seed % 2 else pyo.Objective(expr=-cost, sense=pyo.maximize)
    return m


def ends(results):
    return results.problem.lower_bound, results.problem.upper_bound


def never_whole(decomposition, *turn):
    decomposition._plain_stalled = True


def assert_agrees_with_the_plain_search(monkeypatch, build):
    options = {"rel_gap": 1e-3, "abs_gap": 1e-3, "threads": 1}
    with monkeypatch.context() as patch:
        patch.setattr("idaes_tnn.solvers.global_solver.find_owners", lambda problem: None)
        plain = solve(build(), **options)
    with monkeypatch.context() as patch:
        patch.setattr(coordinator.Decomposition, "_search_whole", never_whole)
        patch.setattr("idaes_tnn.solvers.global_solver.Search", None)
        parts = solve(m := build(), **options | {"time_limit": 60})
    assert ending(parts) == ending(plain) and ending(plain) in ("optimal", "infeasible")
    if ending(plain) == "optimal":
        lower, upper = zip(ends(parts), ends(plain))
        assert max(lower) <= min(upper) + 1e-7
        assert check_solution(m).ok and parts.solver.rigorous >= plain.solver.rigorous


@pytest.mark.parametrize("seed, coupling", [*enumerate(COUPLINGS)])
def test_random_models_agree_with_the_plain_search(monkeypatch, seed, coupling):
    assert_agrees_with_the_plain_search(monkeypatch, lambda: random_model(seed, coupling))


def structure(m):
    split = read_model(m)
    problem = read(split.networks, split.constraints, split.objective, 1e-8).problem
    if (owners := find_owners(problem)) is None:
        return None
    return owners.max() + 1, len(coupling_rows(problem, owners)), (owners == MASTER).sum()


def test_a_tank_is_the_masters_and_a_stream_joins_two_units():
    m, x, y = blocks([wave()] * 8)
    m.goal = pyo.Objective(expr=sum((v - 0.1) ** 2 for v in x))
    m.level = pyo.Var(range(4), bounds=(0, 1))
    m.tank = pyo.Constraint(range(4), rule=lambda m, t: m.level[t] == m.level[(t - 1) % 4] + y[t])
    m.stream = pyo.Constraint(range(4), rule=lambda m, t: x[t] == 0.5 * y[t + 4])
    assert structure(m) == (4, 5, 5)
    m.chain = pyo.Constraint(range(3), rule=lambda m, t: x[t + 4] == 0.3 * y[t + 1])
    assert structure(m) is None


def periods(count=12, budget=None):
    """The model, and its optimum on a grid if it has no budget."""
    graph, prices = wave(), np.linspace(-1, 1, count)
    m, x, y = blocks([graph] * count)
    m.goal = pyo.Objective(expr=sum(y) + prices @ x)
    if budget is not None:
        m.budget = pyo.Constraint(expr=sum(x) >= budget)
    return m, (evaluate(graph, LINE[:, None]) + LINE[:, None] * prices).min(axis=0).sum()


def test_the_gap_is_on_the_sum_when_parts_cancel():
    m, least = periods(6)
    m.goal.expr += 0.01 - least
    results = solve(m)
    lower, upper = ends(results)
    assert ending(results) == "optimal" and lower <= 0.01 and upper - lower <= 1e-4 * upper


def test_like_parts_share_their_cuts_and_enclosures():
    m, least = periods(60)
    results = solve(m, rel_gap=1e-3)
    assert ending(results) == "optimal" and results.problem.lower_bound <= least
    assert results.solver.boxes < 60


def test_two_networks_under_a_budget_take_turns_with_the_plain_search(monkeypatch):
    monkeypatch.setattr(coordinator, "HEAD_START", 2)
    monkeypatch.setattr(coordinator, "_FIRST_TURN", 0.01)
    graphs = [wave(3.0), wave(4.0, 1.0)]
    m, x, y = blocks(graphs)
    m.goal, m.budget = pyo.Objective(expr=sum(y)), pyo.Constraint(expr=sum(x) == 0.3)
    first = LINE[LINE >= -0.7, None]
    least = (evaluate(graphs[0], first) + evaluate(graphs[1], 0.3 - first)).min()
    lower, upper = ends(results := solve(m))
    assert ending(results) == "optimal" and lower <= least == pytest.approx(upper, rel=1e-4)


def test_one_infeasible_part_is_enough():
    m, _ = periods(5)
    m.low = pyo.Constraint(expr=m.b[2].outputs["y"] <= evaluate(wave(), LINE[:, None]).min() - 1e-3)
    assert ending(solve(m)) == "infeasible"


def test_a_separable_model_with_no_network():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(10), bounds=(-5, 5))
    m.goal = pyo.Objective(expr=sum(x**4 - 16 * x**2 + 5 * x for x in m.x.values()) / 2)
    lower, upper = ends(results := solve(m))
    # Styblinski and Tang's function.
    assert ending(results) == "optimal" and lower <= -391.6616570 <= upper + 1e-6


def test_an_unbounded_input_is_named():
    m, _ = periods(5)
    m.b[3].inputs["x"].setub(None)
    with pytest.raises(ValueError, match=r"inputs of b\[3\] are unbounded"):
        solve(m)


def test_threshold_executor_multipliers_and_log(capsys):
    m, least = periods(5)
    assert ending(solve(m, rel_gap=0, abs_gap=0, threshold=least - 0.1)) == "minFunctionValue"
    m, _ = periods(5, budget=2)
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    with ThreadPoolExecutor(2) as pool:
        results = pyo.SolverFactory("tnn_global").solve(m, tee=True, options={"executor": pool})
    assert ending(results) == "optimal" and "incumbent" in capsys.readouterr().out
    nearby = ends(solve(periods(5, budget=2.01)[0], rel_gap=1e-6))[1]
    assert 0.1 < m.dual[m.budget] == pytest.approx((nearby - ends(results)[1]) / 0.01, rel=0.05)


def test_a_solve_by_parts_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    process, count, path, stages = Search._process, itertools.count(1), tmp_path / "parts.npz", []

    def pressing(search, node):
        if next(count) % 4 == 0:
            signal.raise_signal(signal.SIGINT)
        process(search, node)

    fresh = solve(periods(4, budget=0.5)[0])
    monkeypatch.setattr(Search, "_process", pressing)
    while not stages or ending(stages[-1]) == "userInterrupt":
        stages.append(solve(periods(4, budget=0.5)[0], checkpoint=path))
        assert len(stages) < 100
    bounds = [stage.problem.lower_bound for stage in stages]
    assert len(stages) > 1 and ending(stages[-1]) == "optimal"
    assert bounds == sorted(bounds) and bounds[-1] <= fresh.problem.upper_bound


def test_version_2_resumes(tmp_path):
    path, m = shutil.copy(SAMPLE, tmp_path), periods(3, budget=0.5)[0]
    assert np.load(path)["about"][0] == "idaes_tnn.checkpoint 2"
    opened, resumed = solve(m, checkpoint=path, time_limit=0), solve(m, checkpoint=path)
    fresh = solve(periods(3, budget=0.5)[0])
    assert opened.solver.nodes > 0 and ending(resumed) == "optimal"
    assert ends(opened)[0] < ends(resumed)[0] <= ends(fresh)[1]
    assert ends(resumed)[1] == pytest.approx(ends(fresh)[1], rel=1e-4)


def test_a_shared_enclosure_covers_the_box_and_is_of_the_same_function():
    rng, shelves = np.random.default_rng(0), Shelves()
    shelf = shelves[wave()]
    assert shelf is shelves[wave()] and shelf is not shelves[wave(phase=1e-15)]
    shelf.users, boxes, found = 2, np.sort(rng.uniform(-1, 1, (640, 2, 1)), axis=1), 0
    for box, enclosure in zip(boxes, shelf.bounder.enclose(boxes[:600, 0], boxes[:600, 1])):
        shelf.keep(box, enclosure)
    (root,) = shelf.bounder.enclose([-1], [1])
    for box in boxes[600:]:
        if (enclosure := shelf.find(box, root)) is not None:
            found += 1
            assert abs(box - enclosure.centre).max() <= enclosure.radius < root.radius
            assert shelf.find(box, enclosure) is not enclosure
    assert found > 10
