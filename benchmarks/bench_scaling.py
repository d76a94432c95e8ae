"""How a certified solve grows with width, depth, horizon and free inputs.

Each network is trained on the first-principles reactor, because random weights give a
surface that is either flat or unlike any plant's. The horizon is the steps along the tube.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from benchmarks.harness import Row, Settings, timed_solve
from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.bounds import compile_rules
from idaes_tnn.common.labels import step_labels
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.physics.reactor import CHANNELS, NOMINAL, Tube

BASE = {"width": 24, "layers": 1, "horizon": 8, "free inputs": 2}
AXES = {"width": (12, 24, 48, 96), "layers": (1, 2, 4), "horizon": (8, 20, 40, 80)}
AXES["free inputs"] = (1, 2, 3, 4, 5, 6)
ORDER = ("T", "P", "H2", "CO", "CO2", "CH4")
ROWS, EPOCHS = 512, 80


def _trained(width: int, layers: int, horizon: int) -> tuple[TransformerSurrogate, float]:
    """A network, and its RMS error on outlet methanol over the held-out rows, in percent."""
    spread = np.array([0.1, 0.08, *[0.1] * 7]) * np.random.default_rng(0).uniform(-1, 1, (ROWS, 9))
    inlets = np.array(list((NOMINAL | {"T": 500.0}).values())) * (1 + spread)
    profiles = np.array([Tube().profile(inlet, horizon).ravel() for inlet in inlets])
    inputs, outputs = step_labels(CHANNELS, [0]), step_labels(CHANNELS, range(1, horizon + 1))
    table = pd.DataFrame(np.hstack([inlets, profiles]), columns=inputs + outputs)
    trainer = TransformerTrainer(
        inputs, outputs, table, width=width, layers=layers, epochs=EPOCHS, progress=False
    )
    network, unseen, label = trainer.train_surrogate(), trainer.validation_rows, f"CH3OH[{horizon}]"
    assert unseen is not None
    misses = network.evaluate_surrogate(unseen)[label] / unseen[label] - 1
    return network, 100 * float(np.sqrt(np.mean(misses**2)))


def _problem(network: TransformerSurrogate, horizon: int, free: int) -> pyo.ConcreteModel:
    m = pyo.ConcreteModel()
    m.reactor = SurrogateBlock()
    m.reactor.build_model(network)
    for channel in set(CHANNELS) - set(ORDER[:free]):
        m.reactor.inputs[f"{channel}[0]"].fix(NOMINAL[channel])
    m.methanol = pyo.Objective(expr=m.reactor.outputs[f"CH3OH[{horizon}]"], sense=pyo.maximize)
    return m


def run(settings: Settings) -> Iterator[Row]:
    compile_rules()
    figure, networks = new_figure(figsize=(14, 3.4)), {}
    for axes, (name, values) in zip(figure.subplots(1, len(AXES), sharey=True), AXES.items()):
        rows = []
        for value in values if settings.wants(name) else ():
            width, layers, horizon, free = (BASE | {name: value}).values()
            if (size := (width, layers, horizon)) not in networks:
                networks[size] = _trained(*size)
            network, error = networks[size]
            model = _problem(network, horizon, free)
            rows.append(timed_solve(model, "tnn_global", time_limit=settings.limit))
            yield {"case": f"{name} {value}", "network's error, %": error, **rows[-1]}
            axes.plot(
                value, rows[-1]["seconds"], "C0o" if rows[-1]["status"] == "optimal" else "C3^"
            )
        axes.plot(values[: len(rows)], [row["seconds"] for row in rows], "C0-")
        axes.set(xlabel=name, xticks=values, yscale="log")
    figure.axes[0].set_ylabel("Seconds (triangle: not closed)")
    save(figure, settings.out / "scaling.png")
