"""Imports a fitted scikit-learn regressor, and checks the result against its ``predict``."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import (
    Bounds,
    GivenBounds,
    checked_bounds,
    checked_labels,
    data_bounds,
    split_label,
)
from idaes_tnn.graph import Array, Graph, GraphBuilder
from idaes_tnn.importers.agreement import DOUBLE, disagreement, output_sizes
from idaes_tnn.importers.base import Imported
from idaes_tnn.importers.pytorch import Labels, flat_labels, trial_points

try:
    from sklearn.base import BaseEstimator
    from sklearn.pipeline import FeatureUnion, Pipeline
except ImportError as error:
    raise ImportError(
        "from_sklearn needs scikit-learn: pip install 'idaes-tnn[sklearn]'"
    ) from error

from idaes_tnn.importers.sklearn_steps import Estimator, apply, as_fitted, is_skipped

# Anything above DOUBLE lets the tolerance follow the measured rounding at typical points too.
# A polynomial in unscaled inputs needs that, because its terms cancel.
_PRECISION = 2 * DOUBLE
_LEFT_OUT = -1


def import_sklearn(
    estimator: Estimator,
    input_labels: Labels,
    output_labels: Labels,
    input_bounds: GivenBounds | None,
    training_data: pd.DataFrame | None,
) -> Imported:
    """The parts of a surrogate. ``estimator`` is left as it was."""
    if not isinstance(estimator, BaseEstimator):
        raise TypeError(
            f"from_sklearn takes a fitted scikit-learn regressor, not a {type(estimator).__name__}."
            " It opens no file, because a pickle can run code: if you trust one, pass "
            "joblib.load(path)."
        )
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        first = _first_step(estimator)
        inputs, sources = _inputs(first, input_labels)
        ranges = None if training_data is None else data_bounds(training_data, inputs)
        given = input_bounds is not None or ranges is not None
        bounds = checked_bounds(input_bounds, inputs, ranges) if given else None
        graph = _graph(estimator, first, sources)
        outputs = flat_labels(output_labels, "output_labels", "y", graph.n_outputs)
        _check(graph, estimator, first, sources, bounds, outputs)
    return Imported(graph, inputs, outputs, bounds, [])


def _steps(step: Estimator) -> Iterator[Estimator]:
    """In order, within pipelines and wrappers: these know no columns after a "passthrough"."""
    parts: list[Estimator] = []
    if isinstance(step, Pipeline):
        parts = [part for _, part in step.steps]
    elif isinstance(step, FeatureUnion):
        parts = [part for _, part in step.transformer_list]
    elif known := {"best_estimator_", "regressor_"} & set(getattr(step, "__dict__", ())):
        parts = [getattr(step, known.pop())]
    elif not is_skipped(step):
        yield step
        if not hasattr(step, "n_features_in_"):
            parts = list(getattr(step, "estimators_", ()))[:1]
    for part in parts:
        yield from _steps(part)


def _first_step(estimator: Estimator) -> Estimator:
    """The first step that knows its columns."""
    steps = list(_steps(estimator))
    fitted = [step for step in steps if hasattr(step, "n_features_in_")]
    if not fitted or fitted[0] is not steps[0]:
        # A step that is unfitted or has no rule is named here, before the labels get the blame.
        builder = GraphBuilder(fitted[0].n_features_in_ if fitted else 1)
        apply(builder, "predict", estimator, builder.input)
    if not fitted:
        raise ValueError(f"This {type(estimator).__name__} has no n_features_in_. Call fit first.")
    return fitted[0]


def _inputs(first: Estimator, given: Labels) -> tuple[list[str], Array]:
    """The labels, and the position among them of each of the estimator's columns."""
    count, names = first.n_features_in_, list(getattr(first, "feature_names_in_", ()))
    if not names:
        return flat_labels(given, "input_labels", "x", count), np.arange(count)
    what = "The estimator's feature_names_in_" if given is None else "input_labels"
    labels = checked_labels(names if given is None else given, what)
    if labels and set(labels) <= set(names):
        places = {label: place for place, label in enumerate(labels)}
        return labels, np.array([places.get(name, _LEFT_OUT) for name in names])
    checked_labels(labels, what, count)
    # New names go by position, unless one resembles the name of another column.
    for spelling in (str, lambda label: split_label(label)[0].strip().casefold()):
        columns = {spelling(name): name for name in names}
        for label, own in zip(labels, names):
            if spelling(label) != spelling(own) and spelling(label) in columns:
                raise ValueError(
                    f"input_labels puts {label!r} in the place of the column {own!r}, and the "
                    f"estimator has {columns[spelling(label)]!r} in another. Give its own names "
                    f"in any order, or new names in its order: {listing(names)}."
                )
    return labels, np.arange(count)


def _graph(estimator: Estimator, first: Estimator, sources: Array) -> Graph:
    builder = GraphBuilder(int(sources.max()) + 1)
    # A column that is left out is NaN, which no graph may hold, so a model that reads it fails.
    columns = builder.concatenate([np.full(1, np.nan), builder.input], -1)
    output = apply(builder, "predict", estimator, builder.gather(columns, sources + 1))
    try:
        return builder.build(output)
    except ValueError:
        if _LEFT_OUT not in sources:
            raise
        raise ValueError(
            f"input_labels lacks {listing(first.feature_names_in_[sources == _LEFT_OUT])}. Leave "
            "out only columns that the estimator drops."
        ) from None


def _check(
    graph: Graph,
    estimator: Estimator,
    first: Estimator,
    sources: Array,
    bounds: Bounds | None,
    outputs: list[str],
) -> None:
    """Raise ``ValueError`` unless ``graph`` agrees with ``predict``."""
    # Without bounds, only a scaler knows where the data were.
    known = (getattr(first, name, None) for name in ("mean_", "center_", "data_max_", "max_abs_"))
    middle = next((values for values in known if values is not None), np.full(len(sources), 0.5))
    centre, used = np.empty(graph.n_inputs), sources != _LEFT_OUT
    centre[sources[used]] = np.nan_to_num(middle)[used]
    at = trial_points(torch.tensor(centre), bounds)
    rows = np.where(used, at.points[:, sources], 0.5)
    theirs = np.full((len(rows), len(outputs)), np.nan)
    pending, cause = [np.arange(len(rows))], None
    while pending:
        batch = pending.pop()
        try:
            found = estimator.predict(as_fitted(first, rows[batch]))
            theirs[batch] = np.reshape(found, (len(batch), len(outputs)))
        except ValueError as error:  # A step refuses a whole batch for one NaN.
            cause = error
            pending += list(batch[:, None]) if len(batch) > 1 else []
    typical = theirs[: at.typical]
    if np.isfinite(typical).all(axis=1).sum() < (2 if bounds is None else at.typical):
        raise ValueError(
            "The estimator's predict fails, or gives NaN or infinity, at trial inputs. Give "
            "input_bounds within which it is defined."
        ) from cause
    if differs := disagreement(graph, at, theirs, output_sizes(typical), _PRECISION, outputs):
        raise ValueError(
            f"The imported network differs from the estimator's predict {differs}. Either a step "
            "was changed after the fit, or computes more than its stock class, or the result "
            "rests on rounding: then scale the inputs, and fit again."
        )
