"""Parity, residual and profile plots of one channel.

No label is drawn. The page names the channel, where ``$`` is not maths and every script has a font.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from idaes_tnn.common.labels import split_label
from idaes_tnn.graph import Array

MAX_POINTS = 4000


def channel_figure(data: pd.DataFrame, predicted: pd.DataFrame, channel: str) -> Figure:
    """``predicted`` holds the channel's outputs alone. A profile is drawn if it has two steps."""
    true, found = data[predicted.columns].to_numpy(), predicted.to_numpy()
    steps = [split_label(label)[1] for label in predicted]
    has_profile = len(steps) > 1 and None not in steps
    figure = Figure(figsize=(11.4 if has_profile else 7.2, 3.1), layout="constrained")
    parity, residual, *profile = figure.subplots(1, 2 + has_profile)
    misses = np.nan_to_num(np.abs(found - true), nan=np.inf).max(axis=1)
    order = np.argsort(misses)
    # Evenly spaced by rank from the worst, so thinning never hides the largest error.
    count = min(len(order), max(1, MAX_POINTS // len(steps)))
    rows = order[np.linspace(len(order) - 1, 0, count).round().astype(int)]
    x, y = true[rows].ravel(), found[rows].ravel()
    dots: dict[str, Any] = {"s": 10, "linewidths": 0, "alpha": 0.7}
    if has_profile:
        dots["c"] = np.tile(np.array(steps), count)
    parity.plot(*[[x.min(), x.max()]] * 2, color="0.4", linewidth=0.8)
    parity.scatter(x, y, **dots)
    parity.set(title="Parity", xlabel="Data", ylabel="Surrogate")
    residual.axhline(0, color="0.4", linewidth=0.8)
    drawn = residual.scatter(x, y - x, **dots)
    residual.set(title="Residual", xlabel="Data", ylabel="Surrogate - data")
    for axes in (parity, residual):
        axes.locator_params(nbins=4)
    if has_profile:
        figure.colorbar(drawn, ax=residual, label="Step", ticks=MaxNLocator(integer=True))
        _profiles(profile[0], _by_step(data, channel), _by_step(predicted, channel), order)
    return figure


def _by_step(frame: pd.DataFrame, channel: str) -> pd.DataFrame:
    parts = {label: split_label(label) for label in frame}
    steps = {k: step for k, (name, step) in parts.items() if name == channel and step is not None}
    return frame[list(steps)].rename(columns=steps).sort_index(axis=1)


def _profiles(axes: Axes, data: pd.DataFrame, predicted: pd.DataFrame, order: Array) -> None:
    chosen = {order[len(order) // 2]: ("Median", "C0"), order[-1]: ("Worst", "C3")}
    for row, (name, colour) in chosen.items():
        axes.plot(data.columns, data.iloc[row], "o", color=colour, markersize=4, fillstyle="none")
        axes.plot(predicted.columns, predicted.iloc[row], color=colour, label=f"{name} row")
    axes.set(title="Profile", xlabel="Step", ylabel="Data (dots), surrogate (lines)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize="small")
