"""Fill a knapsack when copies of an item are penalised by a network that stands for their square.

This is the example of G.-de-Alba, Tellez, Santos and Gómez's report on ReLU+: its equations
14 to 19, its random instances, and the network printed in its annexes 3 and 4.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.graph import GraphBuilder, Operand

MOST_COPIES = 10

# A row for each unit: its weights, then its bias.
_HIDDEN = (
    [(0.760635, -1.45461), (0.604756, -0.39243), (0.256068, -2.28163)],
    [
        (1.089702, 0.621808, 0.396743, -2.86355),
        (0.986268, 0.838339, 0.370025, 0.000483),
        (0.576888, 0.909979, 0.141922, 0.000182),
        (0.60086, 1.023544, 0.189096, 0.00036),
        (0.564758, 0.283128, 0.73266, -3.78215),
        (0.639747, 0.373626, 0.584843, -3.75593),
        (1.079264, 0.403313, 0.349937, -3.42007),
        (0.56959, 0.856601, 0.245703, 0.000169),
        (0.753178, 0.427386, 0.585346, -3.54801),
        (0.971441, 1.1901, 0.399438, -2.45544),
    ],
)
_OUTPUT_WEIGHTS = (
    *(1.525779, 0.962419, 1.312662, 1.053186, 3.609872),
    *(2.894976, 1.789157, 1.39552, 2.289972, 1.297947),
)
_OUTPUT_BIAS = 0.141981


def square_network() -> TransformerSurrogate:
    """The report's network, which is close to ``count**2`` on 0, 1, ... 10."""
    builder = GraphBuilder(1)
    x: Operand = builder.input
    for number, units in enumerate(map(np.array, _HIDDEN), 1):
        with builder.scope(f"hidden_{number}"):
            x = builder.elementwise("relu", builder.affine(x, units[:, :-1], units[:, -1]))
    with builder.scope("output"):
        graph = builder.build(builder.affine(x, [_OUTPUT_WEIGHTS], _OUTPUT_BIAS))
    return TransformerSurrogate(graph, ["count"], ["square"], {"count": (0, MOST_COPIES)})


def random_items(n: int, seed: int = 0) -> pd.DataFrame:
    """``n`` classes of items, drawn as in the report."""
    rng = np.random.default_rng(seed)
    ranges = {"value": (50, 150), "size": (10, 20), "penalty": (5, 15), "copies": (2, MOST_COPIES)}
    return pd.DataFrame({k: rng.integers(*ends, n, endpoint=True) for k, ends in ranges.items()})


def build(
    square: TransformerSurrogate, items: pd.DataFrame, relu: str = "relu_plus", **options: object
) -> pyo.ConcreteModel:
    """The problem, with room for half the total size of all copies of all items.

    ``relu`` and ``options`` go to ``build_model``.
    """
    value, size, penalty, copies = (
        items[column].tolist() for column in ("value", "size", "penalty", "copies")
    )
    m = pyo.ConcreteModel()
    m.classes = pyo.RangeSet(0, len(items) - 1)
    m.count = pyo.Var(m.classes, within=pyo.Integers, bounds=lambda _, c: (0, copies[c]))
    m.count.set_values(dict.fromkeys(m.classes, 0))
    m.square = pyo.Var(m.classes, initialize=0)
    m.network = SurrogateBlock(m.classes)
    for c in m.classes:
        ends = {"input_vars": [m.count[c]], "output_vars": [m.square[c]]}
        m.network[c].build_model(square, formulation="minlp", relu=relu, **ends, **options)
    m.capacity = pyo.Constraint(
        expr=sum(size[c] * m.count[c] for c in m.classes) <= float(np.dot(size, copies)) / 2
    )
    m.profit = pyo.Objective(
        expr=sum(
            (value[c] + penalty[c]) * m.count[c] - penalty[c] * m.square[c] for c in m.classes
        ),
        sense=pyo.maximize,
    )
    return m


def remove_slack(m: pyo.ConcreteModel) -> None:
    """Set each square to the network's at the current counts, which cannot lower the profit.

    A solver that stops within a gap may return a point with a little slack in ReLU+ units.
    """
    for block in m.network.values():
        block.equations.initialize()


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve with HiGHS and report. Returns 0 for an optimum whose outputs are the network's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=100, help="how many classes of items")
    parser.add_argument("--seed", type=int, default=0, help="of the random items")
    parser.add_argument("--relu", choices=["relu_plus", "big_m", "partition"], default="relu_plus")
    options = parser.parse_args(arguments)
    if options.classes < 1 or options.seed < 0:
        parser.error("--classes must be at least 1, and --seed at least 0.")

    m = build(square_network(), random_items(options.classes, options.seed), options.relu)
    results = pyo.SolverFactory("highs").solve(m)
    if not pyo.check_optimal_termination(results):
        return 1
    if options.relu == "relu_plus":
        remove_slack(m)
    report = check_solution(m)
    print(
        f"Profit: {pyo.value(m.profit):.4f}, from {sum(round(x.value) for x in m.count.values())} "
        f"items that fill {pyo.value(m.capacity.body):.0f} of {m.capacity.ub:.1f}.\n"
        f"HiGHS's bound: {results.problem.upper_bound:.4f}.",
        f"All {options.classes} squares are the network's own." if report.ok else report,
        sep="\n",
    )
    return 0 if report.ok else 1


if __name__ == "__main__":
    raise SystemExit(main())
