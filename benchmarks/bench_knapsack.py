"""The knapsack on HiGHS: ReLU+ beside big-M, with the same bounds, on the same instances."""

from __future__ import annotations

import gc
import time
from collections.abc import Iterator

import pandas as pd
from pyomo.contrib.solver.common.results import TerminationCondition
from pyomo.contrib.solver.solvers.highs import Highs

from benchmarks.harness import Row, Settings
from idaes_tnn import check_solution
from idaes_tnn.flowsheets.knapsack import build, random_items, remove_slack, square_network

GAP = 1e-4
# Classes: (instances, the ratio of the mean times in Table 1 of the ReLU+ report, with Gurobi).
SIZES = {10: (10, 1.8), 100: (10, 2.4), 1000: (3, 3.2), 10000: (1, 2.4)}


def solve(items: pd.DataFrame, relu: str, limit: float) -> Row:
    """``solve s`` is the whole call, the hand-over to HiGHS included. ``HiGHS s`` is its part."""
    gc.collect()
    started = time.perf_counter()
    m = build(square_network(), items, relu)
    built = time.perf_counter()
    results = Highs().solve(
        m,
        time_limit=limit,
        rel_gap=GAP,
        load_solutions=False,
        raise_exception_on_nonoptimal_result=False,
    )
    seconds = time.perf_counter() - built
    done = results.termination_condition == TerminationCondition.convergenceCriteriaSatisfied
    if done:
        results.solution_loader.load_vars()
    exact = done and check_solution(m).ok
    remove_slack(m)
    return {
        "finished": done,
        "exact": exact,
        "profit": m.profit(),
        "build s": built - started,
        "solve s": seconds,
        "HiGHS s": results.timing_info.highs_time,
    }


def run(settings: Settings) -> Iterator[Row]:
    solve(random_items(2), "big_m", settings.limit)  # Imports and compiles.
    for n, (instances, published) in SIZES.items():
        if not settings.wants(case := f"n = {n:,}."):
            continue
        drawn = [random_items(n, seed) for seed in range(instances)]
        peer, ours = (
            pd.DataFrame([solve(items, relu, settings.limit) for items in drawn])
            for relu in ("big_m", "relu_plus")
        )
        both = peer.finished & ours.finished
        agree = (peer.profit[both] - ours.profit[both]).abs() <= GAP * ours.profit[both].abs()
        at_least = "" if peer.finished.all() else "over "
        ratios = {
            f"{part} ratio": f"{at_least}{peer[f'{part} s'].sum() / ours[f'{part} s'].sum():.1f}"
            for part in ("solve", "HiGHS")
            if ours.finished.all()
        }
        comparison = {"agree": f"{agree.sum()} of {both.sum()}", **ratios, "report's": published}
        for relu, runs, more in (("big_m", peer, {}), ("relu_plus", ours, comparison)):
            yield {
                "case": case.rstrip("."),
                "relu": relu,
                "finished": f"{runs.finished.sum()} of {instances}",
                "without slack": int(runs.exact.sum()),
                **runs[["build s", "solve s", "HiGHS s"]].mean().to_dict(),
                **more,
            }
