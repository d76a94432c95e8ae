"""Run a flexible load as hard as a pretrained forecaster's 90% quantile allows.

A site's power supplier forecasts the evening's demand from the site's meter, with Chronos-Bolt. It
charges a penalty if the 90% quantile of any hour passes the contracted capacity. The site has an
electrolyser, which earns most in the afternoon's cheap hours, but whatever it draws then raises
the forecast. The forecaster stands for no physics here: it is itself what the decision acts on.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.graph import Array

MODEL = "amazon/chronos-bolt-tiny"
CONTEXT, HORIZON, LEVEL = 48, 4, 0.9  # hours that the supplier reads and forecasts; its quantile
RATING, CAPACITY = 1.0, 12.8  # MW, of the electrolyser and of the contract
MARGINS = (20.0, 25.0, 35.0, 50.0, 60.0, 55.0, 45.0, 40.0)  # $/MWh, in the hours up to 16:00
DIRECT = 2  # So many free hours are certified on the forecaster itself.
# The default barrier would pull a start off its bounds, and out of the basin that a twin chose.
_NEAR = {"mu_init": 1e-8, "bound_push": 1e-8, "bound_frac": 1e-8}


def base_load(hours: int = CONTEXT, seed: int = 0) -> Array:
    """The meter without the electrolyser, in MW, up to 16:00. It peaks at 19:00."""
    clock = 16 + np.arange(1 - hours, 1)
    noise = np.random.default_rng(seed).normal(0.0, 0.15, hours)
    return 10 + 2 * np.cos(2 * np.pi * (clock - 19) / 24) + noise


def load(context: int = CONTEXT) -> TransformerSurrogate:
    """The forecaster, from each past hour's demand to each coming hour's median and quantile."""
    return TransformerSurrogate.from_huggingface(
        MODEL,
        ["demand"],
        history="free",
        context_length=context,
        horizon=HORIZON,
        quantiles=[LEVEL],
        input_bounds={f"demand[{k}]": (0.0, 20.0) for k in range(1 - context, 1)},
    )


def build(
    forecaster: TransformerSurrogate,
    base: Array,
    hours: int = DIRECT,
    rating: float = RATING,
    capacity: float = CAPACITY,
) -> pyo.ConcreteModel:
    """The electrolyser runs in the last ``hours`` of the history ``base``. Hour 0 is the latest."""
    m = pyo.ConcreteModel()
    m.past, m.free = pyo.RangeSet(1 - len(base), 0), pyo.RangeSet(1 - hours, 0)
    m.base = pyo.Param(m.past, initialize=dict(zip(m.past, base.tolist())))
    m.meter = pyo.Var(m.past, initialize=lambda m, k: m.base[k])
    m.meter.fix()
    for k in m.free:
        m.meter[k].unfix()
        m.meter[k].bounds = m.base[k], m.base[k] + rating
    m.forecast = pyo.Var(pyo.RangeSet(HORIZON), initialize=capacity, bounds=(None, capacity))
    m.median = pyo.Var(pyo.RangeSet(HORIZON), initialize=capacity)
    outputs = {f"demand[{k}]": var for k, var in m.median.items()}
    outputs |= {f"demand[{k}].q{LEVEL}": var for k, var in m.forecast.items()}
    m.supplier = SurrogateBlock()
    m.supplier.build_model(
        forecaster,
        input_vars=list(m.meter.values()),
        output_vars=[outputs[label] for label in forecaster.output_labels()],
    )
    earned = sum(MARGINS[k - 1] * (m.meter[k] - m.base[k]) for k in m.free)
    m.earnings = pyo.Objective(expr=earned, sense=pyo.maximize)
    return m


def twin_of(forecaster: TransformerSurrogate, base: Array, hours: int) -> TransformerSurrogate:
    """A small network that is fitted to the forecaster where only the last ``hours`` vary."""
    upper = base + RATING * (np.arange(len(base)) >= len(base) - hours)
    box = dict(zip(forecaster.input_labels(), zip(base, upper)))
    return forecaster.distil(box, runs=2048, architecture="mlp")


def polish(m: pyo.ConcreteModel, start: pyo.ConcreteModel) -> Any:
    """Solve ``m`` locally, from the optimum of a twin."""
    m.meter.set_values(start.meter.extract_values())
    return pyo.SolverFactory("tnn_local").solve(m, options=_NEAR)


def makers_forecast(histories: Array) -> Array:
    """The quantile of each hour for each row, by Chronos's own pipeline."""
    import torch
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(MODEL, device_map="cpu")
    found, _ = pipeline.predict_quantiles(torch.tensor(histories), HORIZON, [LEVEL])
    return np.asarray(found[..., 0], dtype=float)


def confirm(m: pyo.ConcreteModel, points: int = 1000) -> tuple[Array, float]:
    """By the makers' pipeline: the forecast at the solution, and a grid's best earnings."""
    base, hours = np.array(list(m.base.values())), len(m.free)
    levels = np.linspace(0, m.meter[0].ub - base[-1], max(2, int(points ** (1 / hours))))
    extra = np.array(list(itertools.product(levels, repeat=hours)))
    grid = base + np.pad(extra, ((0, 0), (len(base) - hours, 0)))
    found = makers_forecast(np.vstack([[x.value for x in m.meter.values()], grid]))
    allowed = found[1:].max(axis=1) <= m.forecast[1].ub
    return found[0], float((extra[allowed] @ MARGINS[-hours:]).max(initial=-np.inf))


def plot(m: pyo.ConcreteModel, path: Path) -> None:
    """Save the meter and the supplier's forecast, with and without the electrolyser."""
    base, meter = np.array(list(m.base.values())), np.array([x.value for x in m.meter.values()])
    figure = new_figure(figsize=(9, 4.5))
    axes = figure.subplots()
    series = {"With the electrolyser": meter, "Without": base}
    for (name, past), future in zip(series.items(), makers_forecast(np.array([meter, base]))):
        (line,) = axes.plot(list(m.past), past, label=name)
        axes.plot(list(m.forecast), future, "o--", color=line.get_color())
    axes.axhline(m.forecast[1].ub, color="black", linestyle=":", label="Contracted capacity")
    title = "The meter, and the 90% quantile of its forecast"
    axes.set(xlabel="Hours from 16:00", ylabel="Demand (MW)", title=title)
    axes.legend()
    save(figure, path)


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve, confirm and plot. Returns 0 for an optimum."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--hours",
        type=int,
        choices=range(1, len(MARGINS) + 1),
        default=DIRECT,
        help=f"in which the electrolyser may run; more than {DIRECT} are solved through a twin",
    )
    parser.add_argument("--plot", type=Path, default=Path("flexible_load.png"))
    options = parser.parse_args(arguments)
    try:
        forecaster, base = load(), base_load()
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))

    m = certified = build(forecaster, base, options.hours)
    if options.hours > DIRECT:
        certified = build(twin_of(forecaster, base, options.hours), base, options.hours)
    results = pyo.SolverFactory("tnn_global").solve(certified, tee=True)
    if not pyo.check_optimal_termination(results):
        return 1
    if certified is not m and not pyo.check_optimal_termination(polish(m, certified)):
        return 1
    forecast, best = confirm(m)
    plan = ", ".join(f"{m.meter[k].value - m.base[k]:.3f}" for k in m.free)
    print(
        f"\nElectrolyser in the last {options.hours} hours: {plan} MW.\n"
        f"It earns ${pyo.value(m.earnings):.3f}.\n"
        f"Certificate: no plan earns more than ${results.problem.upper_bound:.3f} under the "
        f"{'forecaster' if certified is m else 'twin, which is not the forecaster'}.\n"
        f"Chronos's own pipeline forecasts at most {forecast.max():.4f} MW, against a capacity of "
        f"{CAPACITY:g} MW. The best plan on a grid of its forecasts earns ${best:.3f}."
    )
    plot(m, options.plot)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
