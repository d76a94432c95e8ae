"""Imports a HuggingFace model by its type, and checks the result against the original."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from idaes_tnn.common.labels import Bounds, GivenBounds, checked_bounds, data_bounds
from idaes_tnn.graph import Array, Graph, evaluate
from idaes_tnn.importers import families
from idaes_tnn.importers.agreement import Trials, across_bounds, disagreement, trials
from idaes_tnn.importers.base import Imported
from idaes_tnn.importers.checkpoint import ModelSource
from idaes_tnn.importers.forecast import Forecast
from idaes_tnn.importers.patchtst import PatchTST
from idaes_tnn.importers.time_series_transformer import TimeSeriesTransformer
from idaes_tnn.importers.traced import TracedForecaster

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    from transformers import PreTrainedModel

# By config.model_type. A new architecture is a subclass of TracedForecaster.
IMPORTERS: dict[str, type[TimeSeriesTransformer | PatchTST | TracedForecaster]] = {
    "time_series_transformer": TimeSeriesTransformer,
    "patchtst": PatchTST,
    "patchtsmixer": families.PatchTSMixer,
    "timesfm": families.TimesFm,
    "t5": families.ChronosBolt,
    "tinytimemixer": families.TinyTimeMixer,
}
_REFUSED = {
    "informer": "Informer's ProbSparse attention samples keys at random and keeps the queries that "
    "score highest, so its forecast is neither repeatable nor continuous.",
    "autoformer": "Autoformer's autocorrelation picks the delays that score highest for the data "
    "in hand, so its forecast jumps wherever two delays change places.",
}
_TRIALS = 4


def prepared(
    source: PreTrainedModel | str | PathLike[str],
    revision: str | None,
    forecast: dict[str, Any],
    features: dict[str, Any],
) -> tuple[ModelSource, TimeSeriesTransformer | PatchTST | TracedForecaster]:
    """The checkpoint and its importer, which knows the labels. No weight is read."""
    checkpoint = ModelSource(source, revision)
    if checkpoint.model_type not in IMPORTERS:
        reason = _REFUSED.get(checkpoint.model_type, "from_torch may be able to trace it.")
        raise ValueError(
            f"The model type {checkpoint.model_type!r} is not supported. {reason} from_huggingface "
            f"takes: {', '.join(kind.architecture.name for kind in IMPORTERS.values())}."
        )
    kind = IMPORTERS[checkpoint.model_type]
    return checkpoint, kind(checkpoint.config(kind.architecture), forecast, features)


def import_model(
    source: PreTrainedModel | str | PathLike[str],
    revision: str | None,
    forecast: dict[str, Any],
    features: dict[str, Any],
    input_bounds: GivenBounds | None,
    training_data: pd.DataFrame | None,
) -> Imported:
    """The parts of a surrogate. Every argument is checked before the weights are read."""
    checkpoint, importer = prepared(source, revision, forecast, features)
    kind, labels = type(importer), importer.input_labels
    bounds = None if training_data is None else data_bounds(training_data, labels)
    if input_bounds is not None:
        bounds = checked_bounds(input_bounds, labels, bounds)

    model = checkpoint.private_model(kind.architecture)
    at = _trial_points(importer.forecast, len(labels), bounds)
    graph, jumps = importer.translate(model, at)
    typical = at.points[: at.typical]
    with np.errstate(all="ignore"):
        finite = np.isfinite(evaluate(graph, typical)).all()
    if not (finite and np.isfinite(importer.predict(model, typical)).all()):
        raise ValueError(
            "The model's forecast is NaN or overflows at trial inputs. Check offset, factor and "
            "input_bounds: the network sees (value - offset) / factor."
        )
    finest = torch.float32 if kind.float32 else torch.float64
    for dtype in dict.fromkeys([finest, min(finest, checkpoint.dtype, key=lambda t: t.itemsize)]):
        run = partial(importer.predict, model.to(dtype))
        _check_agreement(graph, importer.forecast, run, dtype, at)
    return Imported(graph, labels, importer.forecast.output_labels, bounds, jumps)


def _trial_points(forecast: Forecast, n_inputs: int, bounds: Bounds | None) -> Trials:
    """Seeded points: across the bounds where those are finite, else of the network's scale."""
    shares = np.random.default_rng(0).random((_TRIALS, n_inputs))
    points, origin = 3 * shares - 1, np.zeros(n_inputs)
    history = forecast.history_positions
    points[:, history] = points[:, history] * forecast.factor + forecast.offset
    origin[history] = forecast.offset
    return trials(across_bounds(points, shares, bounds), bounds, origin)


def _check_agreement(
    graph: Graph, forecast: Forecast, run: Callable[[Array], Array], dtype: torch.dtype, at: Trials
) -> None:
    """Errors count in the network's units, relative to a channel's magnitude if above 1."""
    precision, rows = torch.finfo(dtype).eps, forecast.horizon * (1 + len(forecast.quantiles))

    def predict(points: Array) -> Array:
        """NaN where the model's distribution refuses its own parameters, as after an overflow."""
        try:
            return run(points)
        except ValueError:
            if len(points) == 1:
                return np.full((1, rows, len(forecast.channels)), np.nan)
        return np.concatenate([predict(point[None]) for point in points])

    theirs, chosen = predict(at.points), forecast.output_positions
    typical = theirs[: at.typical]
    expected = (theirs * forecast.factor + forecast.offset).reshape(len(theirs), -1)[:, chosen]
    unit = np.abs(typical).max(axis=(0, 1), initial=1, where=np.isfinite(typical))
    size = np.tile(unit * np.abs(forecast.factor), rows)[chosen]
    if found := disagreement(graph, at, expected, size, precision, forecast.output_labels):
        raise ValueError(
            f"The imported network differs from the model's own forecast, in {dtype}, "
            f"{found}. Either the model is not stock (a subclass, a hook, a patched or unknown "
            "release of transformers), or it magnifies rounding: then check offset, factor and "
            "input_bounds."
        )
