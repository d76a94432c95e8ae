import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

from idaes_tnn import check_solution
from idaes_tnn.flowsheets import knapsack

NETWORK = knapsack.square_network()
SQUARES = NETWORK.evaluate_surrogate(pd.DataFrame({"count": range(11)})).square.to_numpy()


def best_profit(items):
    """By dynamic programming over the room that is left."""
    best = np.zeros((items["size"] * items.copies).sum() // 2 + 1)
    for item in items.itertuples():
        choices = np.full((item.copies + 1, len(best)), -np.inf)
        for k, choice in enumerate(choices):
            gain = item.value * k - item.penalty * (SQUARES[k] - k)
            choice[k * item.size :] = best[: max(0, len(best) - k * item.size)] + gain
        best = choices.max(axis=0)
    return best[-1]


def test_the_network_is_the_reports():
    assert SQUARES[[0, 1, 2, 3, 10]] == pytest.approx(
        [0.143, 1.051, 3.845, 8.867, 99.668], abs=5e-4
    )


@pytest.mark.parametrize(
    ("relu", "n", "seed"),
    [("relu_plus", 1, 0), ("relu_plus", 30, 1), ("big_m", 10, 2), ("partition", 5, 3)],
)
def test_highs_finds_the_optimum_of_dynamic_programming(relu, n, seed):
    items = knapsack.random_items(n, seed)
    m = knapsack.build(NETWORK, items, relu)
    integers = sum(var.is_integer() for var in m.component_data_objects(pyo.Var))
    assert (integers == n) == (relu == "relu_plus")
    pyo.assert_optimal_termination(pyo.SolverFactory("highs").solve(m, options={"mip_rel_gap": 0}))
    assert pyo.value(m.profit) == pytest.approx(best_profit(items), rel=1e-7)
    assert check_solution(m).ok


def test_slack_in_a_solution_is_reported_and_can_be_removed():
    m = knapsack.build(NETWORK, knapsack.random_items(3))
    m.push = pyo.Constraint(expr=m.square[0] >= 2)
    m.count[0].setub(1)
    pyo.SolverFactory("highs").solve(m)
    profit = pyo.value(m.profit)
    assert check_solution(m).to_frame().query("slack").block.tolist() == ["network[0]"]
    knapsack.remove_slack(m)
    assert check_solution(m).ok and pyo.value(m.profit) > profit


def test_the_script_reports_the_optimum(capsys):
    assert knapsack.main(["--classes", "4"]) == 0
    assert f"Profit: {best_profit(knapsack.random_items(4)):.4f}" in capsys.readouterr().out
