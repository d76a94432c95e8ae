"""A plot of each solver's gap against time, with a panel for each case."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from idaes_tnn.flowsheets.plotting import new_figure, save

Trace = list[tuple[float, float]]  # seconds and relative gaps; the last is the result


def plot_gaps(cases: Mapping[str, Mapping[str, Trace]], path: Path) -> None:
    rows, columns = math.ceil(len(cases) / 3), min(3, len(cases))
    figure = new_figure(figsize=(max(6, 3.2 * columns), 0.8 + 1.8 * rows))
    for place, (case, traces) in enumerate(cases.items(), 1):
        axes = figure.add_subplot(rows, columns, place, sharex=next(iter(figure.axes), None))
        for name, trace in traces.items():
            times, gaps = np.array(trace).T
            gaps = np.nan_to_num(gaps, nan=np.inf).clip(1e-5, 100)
            # Logs round their times.
            axes.step(
                times.clip(0.02, times[-1]), gaps, "o-", where="post", markevery=[-1], label=name
            )
        axes.axhline(1e-4, color="black", linestyle=":")
        axes.set(title=case, xscale="log", yscale="log", ylim=(4e-6, 300))
    figure.supxlabel("Seconds")
    figure.supylabel("Relative gap (100: that or more, or none)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    save(figure, path)
