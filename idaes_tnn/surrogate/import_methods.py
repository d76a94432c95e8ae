"""The constructors of a surrogate that import a trained model. Each loads its framework late."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from idaes_tnn._compat.idaes import set_input_bounds
from idaes_tnn.common.labels import (
    GivenBounds,
    checked_bounds,
    checked_labels,
    column_names,
    data_bounds,
    point_labels,
)
from idaes_tnn.surrogate.domain_methods import SurrogateWithDomains
from idaes_tnn.surrogate.evidence import Evidence
from idaes_tnn.surrogate.provenance import Provenance

if TYPE_CHECKING:
    import keras
    import torch
    from sklearn.base import BaseEstimator
    from transformers import PreTrainedModel


class ImportableSurrogate(SurrogateWithDomains):
    """A surrogate whose constructor takes the fields of what an importer returns."""

    _provenance: Provenance

    @classmethod
    def from_huggingface(
        cls,
        model: PreTrainedModel | str | os.PathLike[str],
        channels: Sequence[str],
        *,
        history: str = "constant",
        context_length: int | None = None,
        observed_mask: ArrayLike | None = None,
        past_time_features: ArrayLike | None = None,
        future_time_features: ArrayLike | None = None,
        controls: Mapping[str, int] | None = None,
        static_real: Mapping[str, float | None] | None = None,
        static_categorical: Sequence[int] | Mapping[str, int] | None = None,
        horizon: int | None = None,
        outputs: Sequence[str] | None = None,
        quantiles: Sequence[float] | None = None,
        revision: str | None = None,
        offset: ArrayLike | Mapping[str, float] | None = None,
        factor: ArrayLike | Mapping[str, float] | None = None,
        input_bounds: GivenBounds | None = None,
        training_data: pd.DataFrame | None = None,
    ) -> Self:
        """Import a forecaster, such as Chronos-Bolt, TTM or PatchTST: object, folder or hub id.

        The surrogate agrees with the model's own forecast, or the import fails. ``model`` is left
        as it was. Labels are ``channel[step]``: step 0 is the latest known state, and step 1 the
        first forecast.

        Args:
            channels: A name for each of the model's channels, in its order.
            history: ``"constant"``: one state fills the history. ``"free"``: each step is an input.
            context_length: The past steps to read, where the model allows fewer than its own.
            observed_mask: ``(past steps, channels)``, or one for all: 0 where a value is missing.
            past_time_features: ``(context_length + longest lag, features)``.
            future_time_features: ``(horizon, features)``.
            controls: ``{name: column}``, the time features that become inputs.
            static_real: ``{name: value}`` in the model's order. ``None`` makes one an input.
            static_categorical: The category of each feature, in the model's order.
            horizon: The steps to forecast. The default, and the most, is the model's.
            outputs: The labels, or whole channels, to keep. The default is all.
            quantiles: Levels of the model's own quantiles, as further outputs ``label.q0.9``.
            revision: The branch, tag or commit of a hub id.
            offset: For each channel. The network sees ``(value - offset) / factor``.
            factor: Likewise.
            input_bounds: ``{label: (lower, upper)}`` for every input.
            training_data: Fits the domains, and bounds the inputs that ``input_bounds`` leaves out.
        """
        from idaes_tnn.importers.huggingface import import_model

        forecast = {
            "channels": channels,
            "history": history,
            "horizon": horizon,
            "outputs": outputs,
            "offset": offset,
            "factor": factor,
            "context_length": context_length,
            "quantiles": quantiles,
            "observed_mask": observed_mask,
        }
        features = {
            "past_time_features": past_time_features,
            "future_time_features": future_time_features,
            "controls": controls,
            "static_real": static_real,
            "static_categorical": static_categorical,
        }
        imported = import_model(model, revision, forecast, features, input_bounds, training_data)
        return cls(**imported._asdict())._with_data(training_data)

    @classmethod
    def from_torch(
        cls,
        module: torch.nn.Module,
        example_input: torch.Tensor | ArrayLike,
        input_labels: Sequence[str] | None = None,
        output_labels: Sequence[str] | None = None,
        input_bounds: GivenBounds | None = None,
        *,
        training_data: pd.DataFrame | None = None,
    ) -> Self:
        """Import a ``torch.nn.Module`` as in eval mode, by tracing it. It is left as it was.

        ``example_input`` has a batch axis of 1. Labels follow the flattened row-major order, and
        default to ``x[i]`` and ``y[i]``. The surrogate agrees with the module, or the import fails.
        ``training_data`` fits the domains, and bounds the inputs that ``input_bounds`` leaves out.
        """
        from idaes_tnn.importers.pytorch import import_module

        bounds = _bounds(input_bounds, training_data, input_labels)
        imported = import_module(module, example_input, input_labels, output_labels, bounds)
        return cls(**imported._asdict())._with_data(training_data, input_bounds)

    @classmethod
    def from_keras(
        cls,
        model_or_path: keras.Model | str | os.PathLike[str],
        input_labels: Sequence[str] | None = None,
        output_labels: Sequence[str] | None = None,
        input_bounds: GivenBounds | None = None,
        *,
        training_data: pd.DataFrame | None = None,
    ) -> Self:
        """Import a Keras 3 model or a ``.keras`` file, otherwise as ``from_torch`` does."""
        from idaes_tnn.importers.keras_models import import_keras

        bounds = _bounds(input_bounds, training_data, input_labels)
        imported = import_keras(model_or_path, input_labels, output_labels, bounds)
        return cls(**imported._asdict())._with_data(training_data, input_bounds)

    @classmethod
    def from_onnx(
        cls,
        path: str | os.PathLike[str],
        input_labels: Sequence[str] | None = None,
        output_labels: Sequence[str] | None = None,
        input_bounds: GivenBounds | None = None,
        *,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        constants: Mapping[str, ArrayLike] | None = None,
        outputs: Sequence[str] | None = None,
        training_data: pd.DataFrame | None = None,
    ) -> Self:
        """Import an ONNX file, otherwise as ``from_torch`` does. It agrees with ONNX Runtime.

        Several inputs or outputs are flattened and joined in order. These arguments take the
        file's own names for its tensors, not labels.

        Args:
            input_shapes: ``{name: shape}``, where an axis other than the batch is dynamic.
            constants: ``{name: value}`` for the inputs to hold fixed, such as a mask.
            outputs: The outputs to keep, in order. The default is all.
        """
        from idaes_tnn.importers.onnx_models import import_onnx

        bounds = _bounds(input_bounds, training_data, input_labels)
        imported = import_onnx(
            path, input_labels, output_labels, bounds, input_shapes or {}, constants or {}, outputs
        )
        return cls(**imported._asdict())._with_data(training_data, input_bounds)

    @classmethod
    def from_sklearn(
        cls,
        estimator: BaseEstimator,
        input_labels: Sequence[str] | None = None,
        output_labels: Sequence[str] | None = None,
        input_bounds: GivenBounds | None = None,
        *,
        training_data: pd.DataFrame | None = None,
    ) -> Self:
        """Import a fitted scikit-learn perceptron or linear model, alone or in a pipeline.

        The surrogate agrees with ``predict``, or the import fails. ``input_labels`` default to
        ``feature_names_in_``. Those names are matched in any order, and new names by position.
        The rest is as for ``from_torch``.
        """
        from idaes_tnn.importers.sklearn_models import import_sklearn

        parts = import_sklearn(estimator, input_labels, output_labels, input_bounds, training_data)
        return cls(**parts._asdict())._with_data(training_data, input_bounds)

    def _with_data(self, data: pd.DataFrame | None, bounds: GivenBounds | None = None) -> Self:
        """A column that several inputs share says how far they range, but not how they relate."""
        if data is not None:
            labels = self.input_labels()
            if self.input_bounds() is None:
                set_input_bounds(self, checked_bounds(bounds, labels, data_bounds(data, labels)))
            if len(set(column_names(data, labels))) == len(labels):
                self.fit_domains(data)
            if set(labels + (outputs := point_labels(self.output_labels()))) <= set(data.columns):
                self._remember(data[labels + outputs])
        return self

    def _remember(self, data: pd.DataFrame) -> None:
        """Keep evidence of the whole rows, so that intervals are never calibrated on them."""
        numbers = data.apply(pd.to_numeric, errors="coerce").astype(float)
        if len(whole := numbers[np.isfinite(numbers).all(axis=1)]) and data.columns.is_unique:
            labels = self.input_labels(), point_labels(self.output_labels())
            evidence = Evidence.of(whole, None, *labels, "given as training_data")
            self._provenance = self._provenance._replace(evidence=evidence)


def _bounds(
    given: GivenBounds | None, data: pd.DataFrame | None, labels: Sequence[str] | None
) -> GivenBounds | None:
    """The bounds for a tracer to check the import in. Default labels are known only after it."""
    if data is None:
        return given
    if labels is None:
        return None
    labels = checked_labels(labels, "input_labels")
    return checked_bounds(given, labels, data_bounds(data, labels))
