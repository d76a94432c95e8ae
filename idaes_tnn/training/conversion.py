"""A trained network as a graph over the user's labels, and as a HuggingFace checkpoint."""

from __future__ import annotations

import copy
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import torch

from idaes_tnn.common.labels import Bounds
from idaes_tnn.graph import Array, Graph, GraphBuilder, inline
from idaes_tnn.importers.agreement import TOLERANCE, disagreement, trials
from idaes_tnn.importers.time_series_transformer import TimeSeriesTransformer
from idaes_tnn.training.layout import ABSENT
from idaes_tnn.training.network import ForecastNetwork
from idaes_tnn.training.scaling import Examples, Scaling

_TRIALS = 16


def to_graph(network: ForecastNetwork, table: Array) -> Graph:
    """The network's graph. It agrees with the torch model in the box of ``table``, or raises."""
    scaling = network.scaling
    layout, model = scaling.layout, network.stock_model()
    importer = TimeSeriesTransformer(model.config, *_arguments(scaling))
    inner, _ = importer.translate(model, network.ot_steps)
    n_inputs = len(layout.labels) - inner.n_outputs
    builder = GraphBuilder(n_inputs)
    absent = layout.sources == ABSENT
    sources = np.where(absent, n_inputs + np.cumsum(absent) - 1, layout.sources)
    x = builder.gather(builder.concatenate([builder.input, _means(scaling)[absent]], 0), sources)
    graph = builder.build(inline(builder, inner, x))

    for dtype in (torch.float64, torch.float32):  # As it is exported, and as it was trained.
        _check_agreement(graph, copy.deepcopy(network).to(dtype), table[:, :n_inputs], dtype)
    return graph


def _check_agreement(
    graph: Graph, network: ForecastNetwork, inputs: Array, dtype: torch.dtype
) -> None:
    """Errors count in standard deviations."""
    scaling, layout = network.scaling, network.scaling.layout
    box = dict(zip(layout.labels, zip(inputs.min(axis=0), inputs.max(axis=0))))
    at = trials(inputs[:: max(1, len(inputs) // _TRIALS)], box, scaling.mean[: graph.n_inputs])
    table = np.hstack([at.points, np.tile(scaling.mean[graph.n_inputs :], (len(at.points), 1))])
    with torch.no_grad():
        examples = Examples(*(torch.tensor(x, dtype=dtype) for x in scaling.examples(table)))
        forecast = network(examples)[0].double().numpy()
    order = np.argsort(layout.targets.ravel())[-graph.n_outputs :]
    expected = scaling.forecast(table, forecast).reshape(len(table), -1)[:, order]
    # A column that barely varies about a large mean loses digits as it is standardised.
    varying = scaling.spread > 0
    lost = np.max(np.spacing(np.abs(scaling.mean[varying])) / scaling.spread[varying], initial=0)
    size = (1 + 1e3 * lost / TOLERANCE) * np.tile(scaling.offset_and_factor[1], layout.horizon)
    labels, precision = layout.labels[graph.n_inputs :], torch.finfo(dtype).eps
    found = disagreement(graph, at, expected, size[order], precision, labels)
    if found or not np.isfinite(expected[: at.typical]).all():
        raise ValueError(
            f"The surrogate differs from the trained model, in {dtype}, {found or 'by NaN'}. The "
            "model magnifies rounding: train it again with a lower learning_rate."
        )


def export(network: ForecastNetwork, bounds: Bounds, folder: Path) -> None:
    """Write the checkpoint, ``import.json`` and ``labels.json`` to a new folder, or nothing."""
    scaling, layout = network.scaling, network.scaling.layout
    sources = [None if column == ABSENT else layout.labels[column] for column in layout.sources]
    box = [
        (mean, mean) if label is None else [b if np.isfinite(b) else None for b in bounds[label]]
        for label, mean in zip(sources, _means(scaling).tolist())
    ]
    forecast, features = _arguments(scaling)
    outputs = layout.labels[-len(layout.network_outputs) :]
    files = {
        "import.json": forecast
        | features
        | {"input_bounds": dict(zip(layout.network_inputs, box))},
        "labels.json": dict(zip(layout.network_inputs + layout.network_outputs, sources + outputs)),
    }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
        draft = Path(parent) / "checkpoint"
        network.stock_model().save_pretrained(draft)
        for name, content in files.items():
            (draft / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
        if folder.exists():
            folder.rmdir()
        os.rename(draft, folder)


def _arguments(scaling: Scaling) -> tuple[dict[str, object], dict[str, object]]:
    """Those of ``from_huggingface`` that describe the forecast, and those for the features."""
    layout, (offset, factor) = scaling.layout, scaling.offset_and_factor
    time = np.pad(layout.time, ((1, 0), (0, len(layout.control_names)))).tolist()
    forecast = {
        "channels": layout.channels,
        "history": "constant" if layout.constant else "free",
        "horizon": layout.horizon,
        "outputs": layout.network_outputs,
        "offset": offset.tolist(),
        "factor": factor.tolist(),
    }
    features = {
        "past_time_features": time[: -layout.horizon],
        "future_time_features": time[-layout.horizon :],
        "controls": {name: k for k, name in enumerate(layout.control_names, layout.time.shape[1])},
        "static_real": dict.fromkeys(layout.static_names),
    }
    return forecast, features


def _means(scaling: Scaling) -> Array:
    """For each of the network's inputs."""
    layout = scaling.layout
    history = np.tile(scaling.channels[0], 1 if layout.constant else len(layout.past))
    controls = np.tile(scaling.controls[0], len(layout.controls))
    return np.concatenate([history, controls, scaling.static[0]])
