"""Imports a HuggingFace model by its type, and checks the result against the original."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from idaes_tnn.graph import Array, Graph, evaluate
from idaes_tnn.importers.base import TOLERANCE, Imported, across_bounds
from idaes_tnn.importers.checkpoint import Checkpoint
from idaes_tnn.importers.forecast import Forecast
from idaes_tnn.importers.patchtst import PatchTST
from idaes_tnn.importers.time_series_transformer import TimeSeriesTransformer
from idaes_tnn.labels import Bounds, checked_bounds, data_bounds

# By config.model_type. A new architecture is one class with the same members as this one.
IMPORTERS: dict[str, type[TimeSeriesTransformer] | type[PatchTST]] = {
    "time_series_transformer": TimeSeriesTransformer,
    "patchtst": PatchTST,
}
_REFUSED = {
    "informer": "Informer's ProbSparse attention samples keys at random and keeps the queries that "
    "score highest, so its forecast is neither repeatable nor continuous.",
    "autoformer": "Autoformer's autocorrelation picks the delays that score highest for the data "
    "in hand, so its forecast jumps wherever two delays change places.",
}
_TRIALS = 4


def import_model(
    source: Any,
    forecast: dict[str, Any],
    features: dict[str, Any],
    input_bounds: Any,
    training_data: Any,
) -> Imported:
    """The parts of a surrogate. Every argument is checked before the weights are read."""
    checkpoint = Checkpoint(source)
    if checkpoint.model_type not in IMPORTERS:
        reason = _REFUSED.get(checkpoint.model_type, "from_torch may be able to trace it.")
        raise ValueError(
            f"The model type {checkpoint.model_type!r} is not supported. {reason} from_huggingface "
            f"takes: {', '.join(kind.architecture for kind in IMPORTERS.values())}."
        )
    kind = IMPORTERS[checkpoint.model_type]
    importer = kind(checkpoint.config(kind.architecture), forecast, features)
    labels = importer.input_labels
    bounds = None if training_data is None else data_bounds(training_data, labels)
    if input_bounds is not None:
        bounds = checked_bounds(input_bounds, labels, bounds)

    model = checkpoint.private_model(kind.architecture)
    graph, jumps = importer.translate(model)
    points = _trial_points(importer.forecast, len(labels), bounds)
    _check_agreement(graph, importer.forecast, points, lambda x: importer.predict(model, x))
    return Imported(graph, labels, importer.forecast.output_labels, bounds, jumps)


def _trial_points(forecast: Forecast, n_inputs: int, bounds: Bounds | None) -> Array:
    """Seeded points: across the bounds where those are finite, else of the network's scale."""
    shares = np.random.default_rng(0).random((_TRIALS, n_inputs))
    points = 3 * shares - 1
    history = forecast.history_positions
    points[:, history] = points[:, history] * forecast.factor + forecast.offset
    return across_bounds(points, shares, bounds)


def _check_agreement(
    graph: Graph, forecast: Forecast, points: Array, original: Callable[[Array], Array]
) -> None:
    """Errors count in the network's units, relative to a channel's magnitude if above 1."""
    with np.errstate(all="ignore"):
        ours = evaluate(graph, points)
    if not np.isfinite(ours).all():
        raise ValueError(
            "The model's forecast overflows at trial inputs. Check offset, factor and "
            "input_bounds: the network sees (value - offset) / factor."
        )
    theirs = original(points)
    chosen = forecast.output_positions
    expected = (theirs * forecast.factor + forecast.offset).reshape(len(points), -1)[:, chosen]
    unit = np.maximum(np.abs(theirs).max(axis=(0, 1)), 1) * np.abs(forecast.factor)
    # Adding the offset rounds both sides, however small the factor is.
    slack = np.abs(ours - expected) - 2 * np.spacing(np.abs(expected))
    errors = (slack / np.tile(unit, forecast.horizon)[chosen]).max(axis=0)
    if not errors.max() <= TOLERANCE:
        raise ValueError(
            f"The imported network differs from the model's own generate() by {errors.max():.1e} "
            f"at {forecast.output_labels[errors.argmax()]!r}, and the tolerance is {TOLERANCE:g}. "
            "Either the model is not stock (a subclass, a hook, a patched or unknown release of "
            "transformers), or it magnifies rounding: then check offset, factor and input_bounds."
        )
