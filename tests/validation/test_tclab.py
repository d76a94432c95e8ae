"""A transformer trained on a measured log forecasts its held-out end better than persistence."""

import pytest


def test_forecasts_beat_persistence(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)
    from benchmarks import bench_tclab as tclab
    from benchmarks.harness import Unavailable

    try:
        log, end = tclab.cut(tclab.load())
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert log.index.max() < end.index.min()
    test = tclab.windows(end)
    known = test.drop(columns=tclab.OUTPUTS)
    still = tclab.errors(tclab.persistence(known), test)["RMS (K)"]
    for forecast in (tclab.arx(log, known), tclab.transformer(log, known, epochs=60)):
        assert tclab.errors(forecast, test)["RMS (K)"] < still
