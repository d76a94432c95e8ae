import logging

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from scipy.spatial.distance import cdist, pdist

from idaes_tnn import TransformerSurrogate, TransformerTrainer, suggest_samples
from idaes_tnn.graph import GraphBuilder

BOX = {"a": (0.0, 1.0), "b": (100.0, 300.0)}
LOWER, UPPER = np.array([*BOX.values()]).T


def plane(box=BOX):
    """``a + b / 100``, with no evidence."""
    builder = GraphBuilder(2)
    graph = builder.build(builder.affine(builder.input, np.array([[1.0, 0.01]])))
    return TransformerSurrogate(graph, ["a", "b"], ["y"], box)


@pytest.fixture(scope="module")
def grid():
    a, b = np.meshgrid(np.linspace(0, 1, 5), np.linspace(100, 300, 5))
    return pd.DataFrame({"a": a.ravel(), "b": b.ravel(), "y": (a * a + b / 100).ravel()})


@pytest.fixture(scope="module")
def trained(grid):
    trainer = TransformerTrainer(["a", "b"], ["y"], grid, architecture="mlp", epochs=2)
    return trainer.train_surrogate()


def solved(surrogates, points, prices=None):
    """Each block is drawn to its point."""
    m = pyo.ConcreteModel()
    m.b = SurrogateBlock(range(len(points)))
    cost = 0
    for block, surrogate, (a, b), price in zip(
        m.b.values(), surrogates, points, prices or [0] * len(points)
    ):
        block.build_model(surrogate)
        cost += 1e4 * ((block.inputs["a"] - a) ** 2 + ((block.inputs["b"] - b) / 200) ** 2)
        cost += price * block.outputs["y"]
    m.cost = pyo.Objective(expr=cost)
    pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))
    return m


def at(block):
    return [var.value for var in block.inputs.values()]


@pytest.mark.parametrize("point", [(0.4, 170), (2, 500), (0.5, 200)])
def test_runs_are_distinct_new_and_inside_the_bounds(trained, grid, point):
    m = solved([trained], [point])
    before = at(m.b[0])
    for count in (1, 2, 7, 300):
        runs = suggest_samples(m, count)
        assert list(runs) == ["a", "b"] and list(runs.index) == list(range(count))
        assert ((runs >= LOWER) & (runs <= UPPER)).all(axis=None)
        shares = runs / (UPPER - LOWER)
        assert pdist(shares).min(initial=1) > 1e-6
        assert cdist(shares, grid[["a", "b"]] / (UPPER - LOWER)).min() > 1e-6
        assert (abs(runs - before) <= 0.151 * (UPPER - LOWER)).all(axis=None)
    assert (runs.iloc[0].tolist() == before) == (point == (0.4, 170))  # The others were run.
    assert at(m.b[0]) == before
    assert runs.equals(suggest_samples(m, 300)) and not runs.equals(suggest_samples(m, 300, seed=1))


def test_the_first_runs_measure_every_slope():
    runs = suggest_samples(solved([plane()], [(0.4, 170)]), 3, radius=0.1)
    steps = abs(runs[1:] - runs.iloc[0]) / (UPPER - LOWER)
    assert steps.to_numpy() == pytest.approx(0.1 * np.eye(2))


@pytest.mark.parametrize("evidence", [True, False])
def test_blocks_come_by_their_effect_on_the_objective(trained, evidence):
    points = [(0.1, 120), (0.4, 170), (0.9, 280), (0.4, 170)]
    m = solved([trained if evidence else plane()] * 4, points, [1e-2, 0, 10, 0])
    runs = suggest_samples(m, 4).to_numpy()
    assert runs[:3] == pytest.approx(np.array([at(m.b[k]) for k in (2, 0, 1)]))
    assert runs[3] != pytest.approx(at(m.b[3]))
    assert suggest_samples(m, 1).iloc[0].tolist() == at(m.b[2])


def test_a_block_that_holds_an_active_limit_is_not_last():
    m = solved([plane()] * 3, [(0.1, 120), (0.4, 170), (0.9, 280)], [1, 0.5, 0])
    m.limit = pyo.Constraint(expr=m.b[2].outputs["y"] <= 3.5)
    pyo.SolverFactory("tnn_local").solve(m)
    assert suggest_samples(m, 1).iloc[0].tolist() == at(m.b[2])


def test_several_surrogates_need_a_choice(trained):
    m = solved([trained, other := plane()], [(0.1, 120), (0.4, 170)])
    with pytest.raises(ValueError, match=r"2 surrogates.*b\[0\].*b\[1\]"):
        suggest_samples(m, 2)
    assert suggest_samples(m, 2, surrogate=other).iloc[0].tolist() == at(m.b[1])
    with pytest.raises(ValueError, match="No block has that"):
        suggest_samples(m, 2, surrogate=plane())


def test_fixed_inputs_move_only_if_nothing_else_can():
    m = solved([plane()], [(0.4, 170)])
    m.b[0].inputs["b"].fix(170)
    assert set(suggest_samples(m, 9)["b"]) == {170}
    m.b[0].inputs["a"].fix()
    assert len(suggest_samples(m, 9).drop_duplicates()) == 9
    with pytest.raises(ValueError, match="room for only 1"):
        suggest_samples(solved([plane({"a": (1, 1), "b": (2, 2)})], [(1, 2)]), 2)


def test_inputs_with_no_bounds():
    runs = suggest_samples(solved([plane(dict.fromkeys("ab", (None, None)))], [(4, 170)]), 9)
    assert len(runs.drop_duplicates()) == 9 and (abs(runs / [4, 170] - 1) < 0.2).all(axis=None)


def test_failed_runs_are_avoided():
    m = solved([plane()], [(0.4, 170)])
    failed = suggest_samples(m, 5)
    runs = suggest_samples(m, 5, avoid=failed)
    assert cdist(runs / (UPPER - LOWER), failed / (UPPER - LOWER)).min() > 0.01


def test_an_unsolved_model_is_named(caplog):
    m = solved([plane()], [(0.4, 170)])
    m.b[0].inputs["b"].fix(17000, skip_validation=True)
    with caplog.at_level(logging.WARNING):
        assert set(suggest_samples(m, 3)["b"]) == {300}
    assert "not solved" in caplog.text and "outside the surrogate's bounds" in caplog.text
    m.b[0].inputs["a"].value = None
    with pytest.raises(ValueError, match="Solve the model first"):
        suggest_samples(m, 3)


def test_mistakes_are_refused():
    with pytest.raises(ValueError, match="no active block"):
        suggest_samples(pyo.ConcreteModel(), 3)
    for count in (0, -1, 2.5, True, 10**9):
        with pytest.raises(ValueError, match="count must"):
            suggest_samples(pyo.ConcreteModel(), count)
    with pytest.raises(TypeError, match="Pyomo model"):
        suggest_samples(plane(), 3)
