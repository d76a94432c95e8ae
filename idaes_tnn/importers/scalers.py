"""The scalers by which HuggingFace's forecasting models standardise each history they read."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from idaes_tnn.graph import GraphBuilder, Operand
from idaes_tnn.graph.discontinuities import Discontinuity
from idaes_tnn.importers.forecast import Forecast

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


class _Scaler(Protocol):
    minimum_scale: float


class Scaled(NamedTuple):
    """``values = (history - loc) / scale``. ``loc`` and ``scale`` are ``(1, channels)``."""

    values: Operand
    loc: Operand
    scale: Operand


def by_config(
    builder: GraphBuilder, forecast: Forecast, config: PreTrainedConfig, scaler: _Scaler
) -> tuple[Scaled, list[Discontinuity]]:
    """The history as the model's ``scaler`` module leaves it, and where that jumps."""
    with builder.scope("scaler"):
        history, context = forecast.history(builder), config.context_length
        if config.scaling == "std":
            return _std_scaler(builder, history, context, scaler.minimum_scale), []
        if config.scaling == "mean" or config.scaling is True:
            jumps = _mean_scaler_jumps(forecast, context, scaler.minimum_scale)
            return _mean_scaler(builder, history, context, scaler.minimum_scale), jumps
    channels = (1, history.shape[1])
    return Scaled(history, np.zeros(channels), np.ones(channels)), []


def unscaled(builder: GraphBuilder, x: Operand, scaled: Scaled, shifted: bool) -> Operand:
    """A head's mean with the scaler undone. The negative binomial's is not ``shifted`` by loc."""
    x = builder.multiply(x, scaled.scale)
    return builder.add(x, scaled.loc) if shifted else x


def _mean_scaler(builder: GraphBuilder, history: Operand, context: int, least: float) -> Scaled:
    """Divide by the mean magnitude of the last ``context`` rows. One row stands for all."""
    magnitude = builder.mean(absolute(builder, _last(builder, history, context)), 0)
    scale = builder.maximum(magnitude, np.asarray(least))
    if history.shape[0] == 1:
        # x / max(|x|, least) is x / least clipped to [-1, 1]: a constant, away from zero.
        floor = np.asarray(-1.0)
        above = builder.maximum(builder.scale(history, 1 / least), floor)
        values = builder.scale(builder.maximum(builder.scale(above, -1.0), floor), -1.0)
    else:
        values = builder.divide(history, scale)
    return Scaled(values, np.zeros(scale.shape), scale)


def _mean_scaler_jumps(forecast: Forecast, context: int, least: float) -> list[Discontinuity]:
    """For each channel, a box that holds every context whose mean magnitude is below ``least``."""
    positions = forecast.history_positions[-context:]
    reason = (
        "the model has scaling='mean', so it divides each channel by its mean magnitude, "
        "which vanishes there"
    )
    return [
        Discontinuity(
            tuple(column.tolist()), float(centre), float(len(column) * least * abs(size)), reason
        )
        for column, centre, size in zip(positions.T, forecast.offset, forecast.factor)
    ]


def _std_scaler(builder: GraphBuilder, history: Operand, context: int, eps: float) -> Scaled:
    """Standardise by the last ``context`` rows. ``eps`` keeps this continuous: it has no jump."""
    recent = _last(builder, history, context)
    loc = builder.mean(recent, 0)
    centred = np.zeros(history.shape) if history.shape[0] == 1 else builder.subtract(history, loc)
    variance: Operand = np.zeros(loc.shape)
    if recent.shape[0] > 1:
        variance = builder.mean(builder.elementwise("square", _last(builder, centred, context)), 0)
    scale = builder.elementwise("sqrt", builder.add(variance, eps))
    return Scaled(builder.divide(centred, scale), loc, scale)


def absolute(builder: GraphBuilder, x: Operand) -> Operand:
    return builder.maximum(x, builder.scale(x, -1.0))


def _last(builder: GraphBuilder, x: Operand, rows: int) -> Operand:
    return builder.rearrange(x, lambda entries: entries[-rows:])
