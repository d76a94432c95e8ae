"""A transformer trained on a measured log forecasts its held-out end better than persistence."""

import numpy as np
import pytest


def test_forecasts_beat_persistence(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)
    from benchmarks import bench_training, datasets, harness, simple_models

    try:
        data = datasets.tclab()
    except harness.Unavailable as reason:
        pytest.skip(str(reason))
    measured = data.test[data.outputs]
    latest = np.tile(data.test[["T1[0]", "T2[0]"]], len(data.outputs) // 2)
    still = np.square(measured.to_numpy() - latest).mean()
    for forecast in (simple_models.arx(data), bench_training.ours(data, epochs=60)):
        assert np.square((measured - forecast).to_numpy()).mean() < still
