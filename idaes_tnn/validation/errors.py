"""Errors against data, for each output and pooled by channel and by step."""

from __future__ import annotations

import numpy as np
import pandas as pd

from idaes_tnn.common.labels import columns, point_labels, split_label
from idaes_tnn.graph import Array
from idaes_tnn.surrogate import TransformerSurrogate


def compared(
    surrogate: TransformerSurrogate, dataframe: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The checked inputs and outputs of the data, and the surrogate's outputs for them.

    The ends of intervals are among the latter alone.
    """
    labels = surrogate.input_labels() + point_labels(surrogate.output_labels())
    values = columns(dataframe, labels, "The validation data")
    if not len(values):
        raise ValueError("The validation data has no rows.")
    data = pd.DataFrame(values, index=dataframe.index, columns=labels)
    with np.errstate(all="ignore"):
        return data, surrogate.evaluate_surrogate(data)


def by_output(data: pd.DataFrame, predicted: pd.DataFrame) -> pd.DataFrame:
    """One row for each output that has data, with its channel and step."""
    predicted = predicted[[label for label in predicted if label in data]]
    table = _table(data, predicted, {label: [label] for label in predicted}, "output")
    channels, steps = zip(*map(split_label, predicted))
    table.insert(0, "channel", channels)
    table.insert(1, "step", pd.array(steps, dtype="Int64"))
    return table


def by_channel(data: pd.DataFrame, predicted: pd.DataFrame) -> pd.DataFrame:
    """One row for each channel, over all its steps. A label with no step is its own channel."""
    return _table(data, predicted, channel_labels(predicted), "channel")


def by_step(outputs: pd.DataFrame) -> pd.DataFrame:
    """The RMS error of each channel (columns) at each step. Labels with no step are left out."""
    stepped = outputs[outputs.step.notna()]
    table = stepped.groupby(["step", "channel"]).rmse.max().unstack()
    return table.reindex(columns=stepped.channel.unique())


def channel_labels(predicted: pd.DataFrame) -> dict[str, list[str]]:
    """The output labels of each channel."""
    groups: dict[str, list[str]] = {}
    for label in predicted:
        groups.setdefault(split_label(label)[0], []).append(label)
    return groups


def _table(
    data: pd.DataFrame, predicted: pd.DataFrame, groups: dict[str, list[str]], name: str
) -> pd.DataFrame:
    with np.errstate(all="ignore"):
        rows = [_metrics(data[k].to_numpy(), predicted[k].to_numpy()) for k in groups.values()]
    return pd.DataFrame(rows, index=pd.Index(list(groups), name=name))


def _metrics(true: Array, predicted: Array) -> dict[str, float]:
    error = np.where(np.isfinite(predicted), predicted - true, np.inf)
    square, size = np.mean(error**2), np.mean(true**2)
    # About each step's own mean, so that the average profile alone earns no credit. Taking off a
    # row first gives a constant column a variance of exactly 0.
    variance = np.var(true - true[0], axis=0).mean()
    return {
        "rmse": np.sqrt(square),
        "relative_rmse": np.sqrt(square / size) if square else 0.0,
        "mae": np.abs(error).mean(),
        "max_error": np.abs(error).max(),
        "bias": error.mean(),
        "r2": 1 - square / variance if variance else np.nan,
    }
