"""Steer an exothermic stirred tank through set-point changes, by predictive control.

A transformer makes the predictions. Beside it runs the same controller on the true equations.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from pyomo.dae import ContinuousSet, DerivativeVar

from idaes_tnn import TransformerSurrogate
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.physics.cstr import FUTURE, PAST, SAMPLE, STATES, advance, rates, steady_state
from idaes_tnn.surrogates import FOLDER

SIGNALS = (*STATES, "Tc")
LIMITS = {"C": (0.58, 0.88), "T": (325.0, 345.0), "Tc": (288.0, 310.0)}
MOVE_LIMIT = 4.0  # K in one sample
BACK_OFF = {"C": 0.002, "T": 0.25}  # Covers the first step's error, and peaks between samples.
SCALE = {"C": 0.01, "T": 1.0, "Tc": 2.0}  # The units of misses, excesses and moves in the cost.
EXCESS_PRICE = 1000.0  # Above the limits' multipliers, so no excess is bought for better tracking.
START = 0.8  # mol/L, at steady state
SET_POINTS = tuple(np.repeat([START, 0.62, 0.84, 0.7], [3, 27, 27, 23]))  # one for each sample
OPTIONS = {"tol": 1e-6, "mu_init": 1e-2}


def load() -> TransformerSurrogate:
    """The network that ``surrogates/train_cstr.py`` fits."""
    return TransformerSurrogate.load_from_file(FOLDER / "cstr.json")


def build(
    tank: TransformerSurrogate | None, back_off: float = 1.0, **options: object
) -> pyo.ConcreteModel:
    """The controller's problem, on a network or, for ``None``, on the true equations.

    ``m.x[signal, step]`` is the history up to step 0, and then the plan. The limits on states are
    drawn in by ``back_off`` times ``BACK_OFF``, and are soft so that there is always a plan. It is
    as long as the network's forecast. ``options`` go to ``build_model``.
    """
    m = pyo.ConcreteModel()
    future = FUTURE if tank is None else range(1, len(tank.output_labels()) // len(STATES) + 1)
    m.steps = pyo.Set(initialize=[*PAST, *future])
    m.x = pyo.Var(SIGNALS, m.steps)
    m.set_point = pyo.Param(initialize=START, mutable=True)
    m.excess = pyo.Var(STATES, future, bounds=(0, None), initialize=0)
    m.limits = pyo.ConstraintList()
    reset(m)
    cost = 0
    for k in future:
        m.x["Tc", k].bounds = LIMITS["Tc"]
        move = m.x["Tc", k] - m.x["Tc", k - 1]
        m.limits.add((-MOVE_LIMIT, move, MOVE_LIMIT))
        cost += ((m.x["C", k] - m.set_point) / SCALE["C"]) ** 2 + (move / SCALE["Tc"]) ** 2
        for s in STATES:
            (lower, upper), margin = LIMITS[s], back_off * BACK_OFF[s] - SCALE[s] * m.excess[s, k]
            m.limits.add(m.x[s, k] >= lower + margin)
            m.limits.add(m.x[s, k] <= upper - margin)
            cost += EXCESS_PRICE * m.excess[s, k]
    m.cost = pyo.Objective(expr=cost)

    if tank is None:
        _add_true_model(m)
    else:
        named = {f"{s}[{k}]": variable for (s, k), variable in m.x.items()}
        inputs = {label: named[label] for label in tank.input_labels()}
        outputs = {label: named[label] for label in tank.output_labels()}
        m.tank = SurrogateBlock()
        m.tank.build_model(tank, **tank.bind(inputs=inputs, outputs=outputs), **options)
    return m


def _add_true_model(m: pyo.ConcreteModel) -> None:
    """The simulator's equations, by Radau collocation. Time is in samples."""
    m.time = ContinuousSet(initialize=[0, *FUTURE])
    m.path = pyo.Var(STATES, m.time, initialize=lambda _, s, __: m.x[s, 0].value)
    m.slope = DerivativeVar(m.path, wrt=m.time, initialize=0)
    pyo.TransformationFactory("dae.collocation").apply_to(m, nfe=len(FUTURE), ncp=5)
    m.tank = pyo.ConstraintList()
    for at in list(m.time)[1:]:
        coolant = m.x["Tc", np.ceil(at)]
        for s, rate in zip(STATES, rates(m.path["C", at], m.path["T", at], coolant, pyo.exp)):
            m.tank.add(m.slope[s, at] == SAMPLE * rate)
    for s in STATES:
        for k in (0, *FUTURE):
            m.tank.add(m.path[s, k] == m.x[s, k])


def reset(m: pyo.ConcreteModel) -> None:
    """Fix the history at the starting steady state, and plan to stay there."""
    steady = dict(zip(SIGNALS, steady_state(START)))
    for (signal, k), variable in m.x.items():
        variable.value, variable.fixed = steady[signal], k in PAST


def record(m: pyo.ConcreteModel, measured: Sequence[float]) -> None:
    """Move on by a sample: the first move and its outcome join the history.

    The rest of the plan moves up, and is the start of the next solve.
    """
    for s, value in zip(STATES, measured):
        m.x[s, 1].value = float(value)
    for signal in SIGNALS:
        for k in list(m.steps)[:-1]:
            m.x[signal, k].set_value(m.x[signal, k + 1].value, skip_validation=True)


def simulate(m: pyo.ConcreteModel, set_points: Sequence[float] = SET_POINTS) -> pd.DataFrame:
    """Close the loop on the simulator. A row is a sample, with the states at its end.

    The ``lowest`` and ``highest`` columns are the states' extremes within it. The controller does
    not see a set-point coming. A solve that fails raises ``RuntimeError``.
    """
    reset(m)
    solver, rows = pyo.SolverFactory("tnn_local"), []
    for set_point in set_points:
        m.set_point = set_point
        started = time.perf_counter()
        results = solver.solve(m, options=OPTIONS)
        seconds = time.perf_counter() - started
        pyo.assert_optimal_termination(results)
        last = m.x["Tc", 0].value
        # The solver meets limits to its tolerance, and the actuator meets them exactly.
        move = np.clip(m.x["Tc", 1].value - last, -MOVE_LIMIT, MOVE_LIMIT)
        coolant = m.x["Tc", 1].value = float(np.clip(last + move, *LIMITS["Tc"]))
        path = advance([m.x[s, 0].value for s in STATES], coolant, points=10)
        row = {"set-point": set_point, "Tc": coolant, "move": coolant - last}
        for s, values in zip(STATES, path.T):
            row |= {s: values[-1], f"predicted {s}": m.x[s, 1].value}
            row |= {f"lowest {s}": values.min(), f"highest {s}": values.max()}
        rows.append(row | {"seconds": seconds, "iterations": results.solver.iterations})
        record(m, path[-1])
    return pd.DataFrame(rows, index=SAMPLE * np.arange(1, len(rows) + 1))


def summary(log: pd.DataFrame) -> dict[str, float]:
    """A closed loop's figures. A room is the nearest approach to a limit, negative if broken."""
    miss = log["C"] - log["set-point"]
    ends = log["set-point"] != log["set-point"].shift(-1)
    figures = {
        "RMS tracking error (mol/L)": np.sqrt((miss**2).mean()),
        "worst error at a set-point's end (mol/L)": miss[ends].abs().max(),
        "cost": ((miss / SCALE["C"]) ** 2 + (log["move"] / SCALE["Tc"]) ** 2).sum(),
    }
    for s, unit in zip(STATES, ("mol/L", "K")):
        lower, upper = LIMITS[s]
        room = min(log[f"lowest {s}"].min() - lower, upper - log[f"highest {s}"].max())
        figures[f"room in {s} ({unit})"] = room
        figures[f"worst prediction of {s} ({unit})"] = (log[f"predicted {s}"] - log[s]).abs().max()
    figures["largest move (K)"] = log["move"].abs().max()
    figures["median seconds a step"] = log["seconds"].median()
    figures["most seconds a step"] = log["seconds"].max()
    return {name: float(value) for name, value in figures.items()}


def limits_held(log: pd.DataFrame) -> bool:
    """Whether the states kept within their limits, between samples too."""
    return all(room >= 0 for name, room in summary(log).items() if name.startswith("room"))


def plot(network: pd.DataFrame, true_model: pd.DataFrame, path: Path) -> None:
    """Save both closed loops, with the limits."""
    figure = new_figure(figsize=(9, 9))
    panels = figure.subplots(4, sharex=True)
    names = {"C": "C (mol/L)", "T": "T (K)", "Tc": "Coolant (K)", "move": "Move (K)"}
    limits = LIMITS | {"move": (-MOVE_LIMIT, MOVE_LIMIT)}
    panels[0].plot(network["set-point"], "k:", drawstyle="steps-pre", label="Set-point")
    for axes, (signal, name) in zip(panels, names.items()):
        style = "default" if signal in STATES else "steps-pre"
        axes.plot(network[signal], drawstyle=style, label="Transformer")
        axes.plot(true_model[signal], "--", drawstyle=style, label="True model")
        axes.hlines(limits[signal], 0, network.index[-1], "tab:red", linewidth=0.8, label="Limits")
        axes.set(ylabel=name)
    panels[-1].set(xlabel="Time (min)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    save(figure, path)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run both controllers, report and plot. Returns 0 if the transformer held the limits."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("cstr_control.png"))
    options = parser.parse_args(arguments)

    network, true_model = simulate(build(load())), simulate(build(None))
    table = pd.DataFrame({"transformer": summary(network), "true model": summary(true_model)})
    held = limits_held(network)
    print(table.to_string(float_format="{:.4g}".format))
    print(f"\nThe transformer {'held' if held else 'BROKE'} the limits on the simulated tank.")
    plot(network, true_model, options.plot)
    return 0 if held else 1


if __name__ == "__main__":
    raise SystemExit(main())
