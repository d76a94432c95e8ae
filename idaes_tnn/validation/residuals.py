"""How the errors are spread: their quantiles, against the intervals, and over the inputs."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from idaes_tnn.common.labels import interval_ends
from idaes_tnn.graph import Array
from idaes_tnn.validation.errors import channel_labels

QUANTILES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99}
_BINS, _LEAST_ROWS, _MOST_ROWS = 5, 20, 20_000
_CHANCE = 0.01  # That evenly spread errors give a channel a clear hot spot.
_LEAST_RATIO = 1.5


def misses(data: pd.DataFrame, predicted: pd.DataFrame) -> pd.DataFrame:
    """The size of each error. An overflow is an infinite one."""
    sizes = np.abs(predicted.to_numpy() - data[predicted.columns].to_numpy())
    return pd.DataFrame(np.where(np.isnan(sizes), np.inf, sizes), columns=predicted.columns)


def quantiles(sizes: pd.DataFrame) -> pd.DataFrame:
    """For each channel, the least size that a share of its errors do not exceed."""
    groups, shares = channel_labels(sizes), [*QUANTILES.values(), 1]
    rows = [np.quantile(sizes[own], shares, method="inverted_cdf") for own in groups.values()]
    return pd.DataFrame(rows, pd.Index(list(groups), name="channel"), [*QUANTILES, "max"])


def intervals(data: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """For each output with an interval, the shares of rows in, below and above it; its width."""
    rows, ends = [], interval_ends(list(predictions.columns))
    for label, pair in ends.items():
        true, (lower, upper) = data[label].to_numpy(), predictions[list(pair)].to_numpy().T
        slack = 1e-12 * np.abs(true)  # An exact output's interval has no width.
        inside = (lower - slack <= true) & (true <= upper + slack)
        parts = inside, ~inside & (true < lower), ~inside & (true > upper), upper - lower
        rows.append([part.mean() for part in parts])
    index = pd.Index(list(ends), name="output")
    return pd.DataFrame(rows, index, ["coverage", "below", "above", "width"], dtype=float)


def row_errors(sizes: pd.DataFrame) -> Array:
    """Each row's RMS error over a channel's outputs."""
    return np.sqrt(np.square(sizes.to_numpy()).mean(axis=1))


def bins(values: Array) -> Array:
    """Each value's part, of up to five in ascending order. Equal values stay together."""
    edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
    if edges[-1] == values.max() > values.min():  # Else a common top value would take in others.
        edges = np.union1d(edges, values[values < edges[-1]].max())
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def hot_spots(inputs: pd.DataFrame, sizes: pd.DataFrame) -> pd.DataFrame:
    """For each channel, the part of one input's range that most gathers the worst tenth of rows.

    It is ``clear`` if chance would seldom gather so many in any part that was tried, and its RMS
    error is half as large again as elsewhere.
    """
    if len(inputs) > _MOST_ROWS:
        sample = np.random.default_rng(0).choice(len(inputs), _MOST_ROWS, replace=False)
        inputs, sizes = inputs.iloc[sample], sizes.iloc[sample]
    count, groups = len(inputs), channel_labels(sizes)
    errors = np.column_stack([row_errors(sizes[own]) for own in groups.values()])
    worst = (errors > np.quantile(errors, 0.9, axis=0, method="lower")).astype(np.float32)
    parts, gathered, rows = [], [], {}
    for label in inputs if count >= _LEAST_ROWS else ():
        if (part := bins(inputs[label].to_numpy())).max():
            members = part == np.arange(part.max() + 1)[:, None]
            parts += [(label, inside) for inside in members]
            gathered.append(members.astype(np.float32) @ worst)
    if parts:
        held = np.array([inside.sum() for _, inside in parts])
        found, expected = np.vstack(gathered), np.outer(held / count, worst.sum(axis=0))
        scores = (found - expected) / np.sqrt(held * (1 - held / count))[:, None]
    for place, name in enumerate(groups if parts else ()):
        if not (total := worst[:, place].sum()):
            continue
        label, inside = parts[best := scores[:, place].argmax()]
        values = inputs[label].to_numpy()[inside]
        here, rest = (np.sqrt(np.mean(errors[own, place] ** 2)) for own in (inside, ~inside))
        chance = hypergeom.sf(found[best, place] - 1, count, total, held[best]) * len(parts)
        clear = bool(chance < _CHANCE and here >= _LEAST_RATIO * rest)
        shares = inside.mean(), float(found[best, place] / total)
        rows[name] = label, values.min(), values.max(), *shares, here, rest, clear
    names = ["input", "low", "high", "of_rows", "of_worst", "rmse", "elsewhere", "clear"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="channel"), names)
