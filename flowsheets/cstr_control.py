"""Steer an exothermic stirred tank through set-point changes and an upset, by predictive control.

A transformer makes the predictions. Beside it runs the same controller on the true equations.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from idaes_tnn import TransformerSurrogate
from idaes_tnn.control import Controller
from idaes_tnn.flowsheets.cstr_problem import BACK_OFF, LIMITS, MOVE_LIMIT, SCALE, START
from idaes_tnn.flowsheets.cstr_problem import build as build
from idaes_tnn.flowsheets.cstr_problem import record as record
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.graph import GraphBuilder, Operand
from idaes_tnn.physics import cstr
from idaes_tnn.physics.cstr import FUTURE, SAMPLE, STATES, advance, steady_state
from idaes_tnn.surrogates import FOLDER

SET_POINTS = tuple(np.repeat([START, 0.62, 0.84, 0.7], [3, 27, 27, 43]))  # one for each sample
UPSET_AT, UPSET = 70, -4.0  # From this sample on, the feed is this much warmer, in K, unmeasured.


def load() -> TransformerSurrogate:
    """The network that ``surrogates/train_cstr.py`` fits."""
    return TransformerSurrogate.load_from_file(FOLDER / "cstr.json")


def make_controller(tank: TransformerSurrogate, margin: float = 1.0, **options: Any) -> Controller:
    """The limits on states are drawn in by ``margin`` times ``BACK_OFF``."""
    room = {s: margin * BACK_OFF[s] for s in STATES}
    return Controller(
        tank,
        limits=LIMITS | {s: (LIMITS[s][0] + room[s], LIMITS[s][1] - room[s]) for s in STATES},
        move_limits={"Tc": MOVE_LIMIT},
        weights={"C": SCALE["C"] ** -2},
        move_weights={"Tc": SCALE["Tc"] ** -2},
        **{"horizon": len(FUTURE), **options},
    )


def simulate(
    controller: Controller,
    set_points: Sequence[float] = SET_POINTS,
    upset: float = UPSET,
    noise: dict[str, float] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Close the loop on the simulator. A row is a sample, with the true states at its end.

    The ``lowest`` and ``highest`` columns are the states' extremes within it. The controller does
    not see a set-point coming. ``noise`` is the standard deviation of each state's readings.
    """
    controller.reset()
    *state, coolant = steady_state(START)
    rng, rows = np.random.default_rng(seed), []
    for sample, set_point in enumerate(set_points):
        readings = {s: rng.normal(x, noise[s] if noise else 0) for s, x in zip(STATES, state)}
        result = controller.step(readings, set_points={"C": set_point}, applied={"Tc": coolant})
        last, coolant = coolant, result.move["Tc"]
        # A warmer feed acts on the tank as a warmer coolant does.
        warming = upset * cstr.DILUTION / cstr.COOLING * (sample >= UPSET_AT)
        path = advance(state, coolant + warming, points=10)
        state = list(path[-1])
        row = {"set-point": set_point, "Tc": coolant, "move": coolant - last}
        for s, values in zip(STATES, path.T):
            row |= {s: values[-1], f"predicted {s}": result.plan[s][1]}
            row |= {f"lowest {s}": values.min(), f"highest {s}": values.max()}
        rows.append(row | {"seconds": result.seconds, "solved": result.ok})
    return pd.DataFrame(rows, index=SAMPLE * np.arange(1, len(rows) + 1))


def true_model(parts: int = 4) -> TransformerSurrogate:
    """The simulator's equations over one sample, by the Runge-Kutta method, as a surrogate."""
    b, h = GraphBuilder(3), SAMPLE / parts
    # The rates are linear in C, T, Tc and the reaction. Tc is held.
    flow, cooling = cstr.DILUTION, cstr.COOLING
    slopes = np.array([[-flow, 0, 0, -1], [0, -flow - cooling, cooling, cstr.HEATING], [0] * 4])

    def rates(x: Operand) -> Operand:
        power = b.scale(b.elementwise("reciprocal", b.gather(x, [1])), -cstr.ACTIVATION)
        reaction = b.multiply(
            b.scale(b.gather(x, [0]), cstr.FREQUENCY), b.elementwise("exp", power)
        )
        feed = [flow * cstr.FEED_C, flow * cstr.FEED_T, 0]
        return b.affine(b.concatenate([x, reaction], 0), slopes, feed)

    x: Operand = b.input
    for _ in range(parts):
        stage = start = x
        for ahead, share in ((h / 2, h / 6), (h / 2, h / 3), (h, h / 3), (h, h / 6)):
            rate = rates(stage)
            stage, x = b.add(start, b.scale(rate, ahead)), b.add(x, b.scale(rate, share))
    bounds = {"C[0]": (0.5, 0.95), "T[0]": (316.0, 352.0), "Tc[1]": (280.0, 315.0)}  # the network's
    return TransformerSurrogate(b.build(b.gather(x, [0, 1])), [*bounds], ["C[1]", "T[1]"], bounds)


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
    figures["failed solves"] = len(log) - log["solved"].sum()
    figures["mean seconds a step"] = log["seconds"].mean()
    figures["median seconds a step"] = log["seconds"].median()
    figures["most seconds a step"] = log["seconds"].max()
    return {name: float(value) for name, value in figures.items()}


def limits_held(log: pd.DataFrame) -> bool:
    """Whether the states kept within their limits, between samples too."""
    return all(room >= 0 for name, room in summary(log).items() if name.startswith("room"))


def plot(network: pd.DataFrame, truth: pd.DataFrame, path: Path) -> None:
    """Save both closed loops, with the limits."""
    figure = new_figure(figsize=(9, 9))
    panels = figure.subplots(4, sharex=True)
    names = {"C": "C (mol/L)", "T": "T (K)", "Tc": "Coolant (K)", "move": "Move (K)"}
    limits = LIMITS | {"move": (-MOVE_LIMIT, MOVE_LIMIT)}
    panels[0].plot(network["set-point"], "k:", drawstyle="steps-pre", label="Set-point")
    for axes, (signal, name) in zip(panels, names.items()):
        style = "default" if signal in STATES else "steps-pre"
        axes.plot(network[signal], drawstyle=style, label="Transformer")
        axes.plot(truth[signal], "--", drawstyle=style, label="True model")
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

    network, truth = (simulate(make_controller(tank)) for tank in (load(), true_model()))
    table = pd.DataFrame({"transformer": summary(network), "true model": summary(truth)})
    held = limits_held(network)
    print(table.to_string(float_format="{:.4g}".format))
    print(f"\nThe transformer {'held' if held else 'BROKE'} the limits on the simulated tank.")
    plot(network, truth, options.plot)
    return 0 if held else 1


if __name__ == "__main__":
    raise SystemExit(main())
