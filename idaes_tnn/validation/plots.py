"""The report's plots, each a figure of its own so that a narrow page can stack them.

No label is drawn. The page has the names, where ``$`` is not maths and every script has a font.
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
from idaes_tnn.validation.residuals import bins

MAX_POINTS, MAX_SAMPLES = 2000, 1200
_LARGEST = 1e100  # An axis cannot span much more.
_GUIDE: dict[str, Any] = {"color": "0.4", "linewidth": 0.8}
_DOTS: dict[str, Any] = {"s": 10, "linewidths": 0, "alpha": 0.7}


def _axes(x: str, y: str, wide: bool = False, whole: bool = False) -> tuple[Figure, Axes]:
    """Fixed margins: a layout engine would draw each figure twice more."""
    width = 11.0 if wide else 3.6
    figure = Figure(figsize=(width, 2.9))
    axes = figure.add_axes((0.78 / width, 0.16, 1 - 0.95 / width, 0.7))
    axes.set(xlabel=x, ylabel=y)
    axes.tick_params(labelsize=9)
    axes.ticklabel_format(scilimits=(-3, 5))
    axes.xaxis.set_major_locator(MaxNLocator(10 if wide else 4, integer=whole, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _legend(axes: Axes) -> None:
    """Above the axes and their exponent, where it hides nothing."""
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1.07),
        ncols=5,
        fontsize=8.5,
        frameon=False,
        borderpad=0,
        borderaxespad=0.4,
        columnspacing=0.8,
        handlelength=1.3,
        handletextpad=0.4,
    )


def _drawn(values: Any) -> Array:
    return np.where(np.abs(values) < _LARGEST, values, np.nan)


def thinned(errors: Array, each: int = 1) -> Array:
    """Rows, evenly spaced by rank from the worst, so thinning never hides the largest error."""
    count = min(len(errors), max(1, MAX_POINTS // each))
    return np.argsort(errors)[np.linspace(len(errors) - 1, 0, count).round().astype(int)]


def scatter(true: pd.DataFrame, found: pd.DataFrame, errors: Array, residual: bool) -> Figure:
    """A channel's outputs, or their residuals, against the data. The colour is the step."""
    figure, axes = _axes("Data", "Surrogate - data" if residual else "Surrogate")
    rows, steps = thinned(errors, found.shape[1]), [split_label(label)[1] for label in found]
    x, y = (_drawn(frame.to_numpy()[rows].ravel()) for frame in (true, found))
    axes.plot([x.min(), x.max()], [0, 0] if residual else [x.min(), x.max()], **_GUIDE)
    stepped = len(steps) > 1 and None not in steps
    colours = np.tile(np.array(steps), len(rows)) if stepped else None
    dots = axes.scatter(x, y - x if residual else y, c=colours, **_DOTS)
    if stepped:
        ends = [min(np.array(steps)), max(np.array(steps))]
        for step, colour in zip(ends, dots.to_rgba(np.array(ends))):
            axes.plot([], [], "o", color=colour, markersize=4, label=f"Step {step}")
        _legend(axes)
    return figure


def profile(data: pd.DataFrame, found: pd.DataFrame, errors: Array, channel: str) -> Figure:
    """The median row and the worst, by step."""
    figure, axes = _axes("Step", "Data (dots), surrogate (lines)", whole=True)
    order = np.argsort(errors)
    chosen = {order[len(order) // 2]: ("Median", "C0"), order[-1]: ("Worst", "C3")}
    for row, (name, colour) in chosen.items():
        true, ours = (_by_step(frame.iloc[row], channel) for frame in (data, found))
        axes.plot(true.index, true, "o", color=colour, markersize=4, fillstyle="none")
        axes.plot(ours.index, _drawn(ours), color=colour, label=f"{name} row")
    _legend(axes)
    return figure


def _by_step(row: pd.Series, channel: str) -> pd.Series:
    parts = {label: split_label(label) for label in row.index}
    steps = {k: step for k, (name, step) in parts.items() if name == channel and step is not None}
    return row[list(steps)].rename(steps).sort_index()


def by_step(errors: pd.DataFrame) -> Figure:
    """The RMS errors of a channel's outputs, beside those of the simple models."""
    figure, axes = _axes("Step", "RMS error", whole=True)
    errors = errors.sort_values("step")
    lines = {
        "rmse": ("Surrogate", "C0", "-"),
        "linear_rmse": ("Linear", "C1", "--"),
        "persistence_rmse": ("Last value", "0.4", ":"),
    }
    for column, (name, colour, style) in lines.items():
        if errors[column].notna().any():
            steps = errors.step.to_numpy(int)
            axes.plot(steps, _drawn(errors[column]), style, color=colour, label=name)
    axes.set_ylim(bottom=0)
    _legend(axes)
    return figure


def hot_spot(values: Array, errors: Array, spot: pd.Series) -> Figure:
    """Each row's error against an input, and the RMS error in each part of the input's range."""
    figure, axes = _axes("Input", "Size of the error")
    rows, part = thinned(errors), bins(values)
    if spot.clear:
        axes.axvspan(spot.low, spot.high, color="C3", alpha=0.12, linewidth=0)
    axes.scatter(values[rows], _drawn(errors[rows]), **_DOTS)
    x, y = [], []
    for inside in part == np.arange(part.max() + 1)[:, None]:
        x += [values[inside].min(), values[inside].max()]
        y += [np.sqrt(np.mean(errors[inside] ** 2))] * 2
    axes.plot(x, _drawn(np.array(y)), color="C3", label="RMS error")
    axes.set_ylim(bottom=0)
    _legend(axes)
    return figure


def trace(samples: pd.DataFrame, lines: dict[str, str], wide: bool = True) -> Figure:
    """The data and these forecasts of it. Of a long log, the part about the last one's worst error.

    Runs are drawn end to end, and no line crosses a gap.
    """
    runs, x = (samples.index.get_level_values(k).to_numpy() for k in (0, 1))
    moves = np.diff(x)
    joined = (runs[1:] == runs[:-1]) & (moves > 0)
    label = "Step of the log" if joined.all() else "Step, with the runs end to end"
    x = x[0] + np.append(0, np.cumsum(np.where(joined, moves, 1)))
    run = np.append(0, np.cumsum(~joined))
    worst = np.nan_to_num(np.abs(samples[list(lines)[-1]] - samples.data)).argmax()
    start = max(min(worst - MAX_SAMPLES // 2, len(x) - MAX_SAMPLES), 0)
    shown = slice(start, start + MAX_SAMPLES)
    figure, axes = _axes(label, "Value", wide, whole=True)
    colours = {"data": "0.1", "nearest": "C0", "farthest": "C1", "free_run": "C3"}
    for column, name in ({"data": "Data"} | lines).items():
        y = samples[column].to_numpy()[shown]
        t, own, y = (part[~np.isnan(y)] for part in (x[shown], run[shown], y))
        usual = np.quantile(np.diff(t), 0.9) if len(t) > 1 else 1
        breaks = 1 + np.flatnonzero((np.diff(t) > usual) | (np.diff(own) > 0))
        t, y = (np.insert(part.astype(float), breaks, np.nan) for part in (t, _drawn(y)))
        width = 1.6 if column == "data" else 1.0
        axes.plot(t, y, color=colours[column], linewidth=width, label=name)
    axes.margins(x=0.01)
    _legend(axes)
    return figure


def response(table: pd.DataFrame, horizon: int) -> Figure:
    """The median step response, within the range of the windows."""
    figure, axes = _axes("Step", "Change for a unit step", whole=True)
    steps = [0, *table.index]
    low, median, high = (np.append(0, _drawn(table[k])) for k in ("low", "median", "high"))
    axes.axhline(0, **_GUIDE)
    axes.plot(steps, median, label="Median")
    axes.fill_between(steps, low, high, alpha=0.25, linewidth=0, label="Range")
    if steps[-1] > horizon:
        axes.axvline(horizon, linestyle=":", label="Horizon", **_GUIDE)
    _legend(axes)
    return figure


def autocorrelation(values: pd.Series, band: float) -> Figure:
    figure, axes = _axes("Lag, in steps", "Autocorrelation", whole=True)
    axes.axhspan(-band, band, color="0.88", label="Independent errors")
    axes.axhline(0, **_GUIDE)
    axes.vlines(values.index, 0, values.fillna(0), linewidth=2)
    axes.set_ylim(-1, 1)
    _legend(axes)
    return figure
