"""Predictive control of the stirred tank: a transformer, the true equations and a linear model.

All three drive the same ``Controller`` through set-point changes and an unmeasured upset of the
feed. The twenty-move transformer is trained first, at default settings, which takes about a minute.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pandas as pd

from benchmarks.harness import Row, Settings
from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.common.labels import data_bounds
from idaes_tnn.flowsheets import cstr_control as tank
from idaes_tnn.flowsheets.cstr_problem import LIMITS
from idaes_tnn.graph import GraphBuilder
from idaes_tnn.surrogates.train_cstr import windows
from idaes_tnn.tables import labels_of

MOVES = 20
NOISE = {"C": 0.002, "T": 0.1}  # mol/L and K
NOISY_MARGIN = 3.0  # times the example's back-off
# The last set point is held until any offset shows.
SET_POINTS = (*tank.SET_POINTS, *[tank.SET_POINTS[-1]] * 50)


@cache
def _runs() -> pd.DataFrame:
    return windows(3000, seed=0, horizon=MOVES)


@cache
def _trained() -> TransformerSurrogate:
    return TransformerTrainer(*labels_of(_runs()), _runs()).train_surrogate()


def _linear() -> TransformerSurrogate:
    """One step, fitted to the same runs by least squares."""
    inputs, outputs = ["C[0]", "T[0]", "Tc[1]"], ["C[1]", "T[1]"]
    given = np.c_[_runs()[inputs], np.ones(len(_runs()))]
    fitted = np.linalg.lstsq(given, _runs()[outputs], rcond=None)[0]
    b = GraphBuilder(len(inputs))
    graph = b.build(b.affine(b.input, fitted[:-1].T, fitted[-1]))
    return TransformerSurrogate(graph, inputs, outputs, data_bounds(_runs(), inputs))


MODELS: dict[str, tuple[Callable[[], TransformerSurrogate], int]] = {
    "transformer, 20 moves": (_trained, MOVES),
    "true equations, 20 moves": (tank.true_model, MOVES),
    "linear model, 20 moves": (_linear, MOVES),
    "shipped transformer, 6 moves": (tank.load, 6),
}


def _figures(log: pd.DataFrame) -> Row:
    miss, summary = log["C"] - log["set-point"], tank.summary(log)
    past = {
        s: np.maximum(LIMITS[s][0] - log[f"lowest {s}"], log[f"highest {s}"] - LIMITS[s][1])
        for s in NOISE
    }
    return {
        "RMS tracking error (mol/L)": summary["RMS tracking error (mol/L)"],
        "offset (mol/L)": miss.iloc[-20:].mean(),
        "samples past a limit": int(((past["C"] > 0) | (past["T"] > 0)).sum()),
        "most past T's limits (K)": max(0.0, past["T"].max()),
        "failed solves": int(summary["failed solves"]),
        **{name: figure for name, figure in summary.items() if "seconds" in name},
    }


def run(settings: Settings) -> Iterator[Row]:
    for readings, noise, margin in (("exact", None, 1.0), ("noisy", NOISE, NOISY_MARGIN)):
        for model, (make, horizon) in MODELS.items():
            if settings.wants(case := f"{readings}, {model}"):
                controller = tank.make_controller(make(), margin, horizon=horizon, noise=noise)
                yield {"case": case, **_figures(tank.simulate(controller, SET_POINTS, noise=noise))}
