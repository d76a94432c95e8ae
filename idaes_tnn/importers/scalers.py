"""The scalers by which HuggingFace's forecasting models standardise each history they read."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from idaes_tnn.graph import Array, GraphBuilder, Operand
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
        observed = np.ones(history.shape, dtype=bool)[-context:]
        if forecast.observed is not None and not forecast.constant:
            observed = forecast.observed[-context:]
        if config.scaling == "std":
            return _std_scaler(builder, history, observed, scaler.minimum_scale), []
        if config.scaling == "mean" or config.scaling is True:
            jumps = mean_scaler_jumps(forecast, context, scaler.minimum_scale)
            return _mean_scaler(builder, history, observed, scaler.minimum_scale), jumps
    channels = (1, history.shape[1])
    return Scaled(history, np.zeros(channels), np.ones(channels)), []


def unscaled(builder: GraphBuilder, x: Operand, scaled: Scaled, shifted: bool) -> Operand:
    """A head's mean with the scaler undone. The negative binomial's is not ``shifted`` by loc."""
    x = builder.multiply(x, scaled.scale)
    return builder.add(x, scaled.loc) if shifted else x


def _mean_scaler(builder: GraphBuilder, history: Operand, observed: Array, least: float) -> Scaled:
    """Divide by the mean magnitude of the last rows, where ``observed``. One row stands for all."""
    magnitude = _mean(builder, absolute(builder, _last(builder, history, observed)), observed)
    scale = builder.maximum(magnitude, np.asarray(least))
    if history.shape[0] == 1:
        # x / max(|x|, least) is x / least clipped to [-1, 1]: a constant, away from zero.
        floor = np.asarray(-1.0)
        above = builder.maximum(builder.scale(history, 1 / least), floor)
        values = builder.scale(builder.maximum(builder.scale(above, -1.0), floor), -1.0)
    else:
        values = builder.divide(history, scale)
    return Scaled(values, np.zeros(scale.shape), scale)


def mean_scaler_jumps(forecast: Forecast, context: int, least: float) -> list[Discontinuity]:
    """For each channel, a box that holds every context whose mean magnitude is below ``least``."""
    columns = list(forecast.history_positions[-context:].T)
    if forecast.observed is not None and not forecast.constant:
        columns = [column[seen] for column, seen in zip(columns, forecast.observed[-context:].T)]
    reason = (
        "the model has scaling='mean', so it divides each channel by its mean magnitude, "
        "which vanishes there"
    )
    return [
        Discontinuity(
            tuple(column.tolist()), float(centre), float(len(column) * least * abs(size)), reason
        )
        for column, centre, size in zip(columns, forecast.offset, forecast.factor)
    ]


def _std_scaler(builder: GraphBuilder, history: Operand, observed: Array, eps: float) -> Scaled:
    """Standardise by the last rows, where ``observed``. With ``eps``, this has no jump."""
    recent = _last(builder, history, observed)
    loc = _mean(builder, recent, observed)
    centred = np.zeros(history.shape) if history.shape[0] == 1 else builder.subtract(history, loc)
    variance: Operand = np.zeros(loc.shape)
    if recent.shape[0] > 1:
        squares = builder.elementwise("square", _last(builder, centred, observed))
        variance = _mean(builder, squares, observed)
    scale = builder.elementwise("sqrt", builder.add(variance, eps))
    return Scaled(builder.divide(centred, scale), loc, scale)


def absolute(builder: GraphBuilder, x: Operand) -> Operand:
    return builder.maximum(x, builder.scale(x, -1.0))


def _last(builder: GraphBuilder, x: Operand, observed: Array) -> Operand:
    return builder.rearrange(x, lambda entries: entries[-len(observed) :])


def _mean(builder: GraphBuilder, x: Operand, observed: Array) -> Operand:
    return builder.mean(builder.scale(x, observed / observed.mean(axis=0)), 0)
