"""A log's trace, free run, step responses and autocorrelation, against SciPy's linear filters."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter, lfiltic

from idaes_tnn import TransformerSurrogate, validate
from idaes_tnn.graph import GraphBuilder
from idaes_tnn.tables import from_log, labels_of
from idaes_tnn.validation import dynamics, plots
from idaes_tnn.validation.logs import Steps, find_log

POLES, GAINS = [1, -1.2, 0.35], [0.3, 0.1]


def plant(count=200, seed=0, colour=0.0):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, count // 5).repeat(5)
    upsets = lfilter([1], [1, -colour], rng.normal(0, 0.02, count))
    return pd.DataFrame({"u": u, "y": lfilter(GAINS, POLES, u) + lfilter([1], POLES, upsets)})


def windows(log, horizon=4, **options):
    return from_log(log, channels=["y"], controls=["u"], history=2, horizon=horizon, **options)


def arx(rows, poles=POLES):
    """The plant's own equation, unrolled over the horizon."""
    inputs, outputs = labels_of(rows)
    known = dict(zip(inputs, np.eye(len(inputs))))
    for k in range(1, len(outputs) + 1):
        known[f"y[{k}]"] = sum(g * known[f"u[{k - j}]"] for j, g in enumerate(GAINS)) - sum(
            poles[j] * known[f"y[{k - j}]"] for j in (1, 2)
        )
    b = GraphBuilder(len(inputs))
    graph = b.build(b.affine(b.input, np.array([known[label] for label in outputs])))
    return TransformerSurrogate(graph, inputs, outputs)


def check(rows, surrogate=None):
    return validate(surrogate or arx(windows(plant())), rows, formulations=())


def simulated(log, start, end):
    """From the data up to ``start``, on the controls alone."""
    state = lfiltic(GAINS, POLES, log.y[[start, start - 1]].to_numpy(), [log.u[start]])
    return lfilter(GAINS, POLES, log.u[start + 1 : end + 1], zi=state)[0]


@pytest.mark.parametrize(("horizon", "stride"), [(1, 1), (4, 1), (4, 3), (4, 4)])
def test_the_free_run_is_the_simulation_of_the_model(horizon, stride):
    rows = windows(log := plant(), horizon, stride=stride)
    report, end = check(rows, arx(rows)), rows.index[-1][1] + horizon
    trace, expected = report.trace["y"].loc[0], simulated(log, 1, end)
    assert list(trace.data.items()) == list(log.y[2 : end + 1].items())
    assert list(trace.free_run) == pytest.approx(expected)
    assert list(trace.farthest.dropna()) == list(report.predictions[f"y[{horizon}]"])
    row = report.free_run.loc["y"]
    assert row.rmse == pytest.approx(np.sqrt(np.mean((expected - trace.data) ** 2)))
    assert row.persistence == pytest.approx(np.sqrt(np.mean((log.y[1] - trace.data) ** 2)))
    assert (row.starts, row.longest) == (1, end - 1) and not report.flags


def test_a_free_run_crosses_missing_windows_but_no_missing_samples():
    rows = windows(log := plant())
    rows = rows.drop(rows.index[[20, 21, *range(100, 120)]])
    report = check(rows)
    run = report.trace["y"].free_run.loc[0]
    assert list(run.loc[:104]) == pytest.approx(simulated(log, 1, 104))
    assert list(run.loc[105:]) == pytest.approx(simulated(log, 121, 199))
    assert report.free_run.starts["y"] == 2 and "in 2 parts" in report.about["Data"]
    line = plots.trace(report.trace["y"], {"free_run": "Free run"}).axes[0].lines[1]
    assert np.isnan(line.get_ydata()).sum() == 1


def test_a_long_free_run_starts_again(monkeypatch):
    monkeypatch.setattr(dynamics, "_OPERATIONS", 0)
    rows = windows(log := plant(), 1)
    run = check(rows, arx(rows)).trace["y"].free_run.loc[0]
    assert list(run.loc[52:101]) == pytest.approx(simulated(log, 51, 101))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda rows: rows,
        lambda rows: rows.reset_index(drop=True),
        lambda rows: rows.reset_index(drop=True).sample(frac=1, random_state=0),
        lambda rows: rows.set_axis(["same"] * len(rows)),
    ],
)
def test_two_logs_are_kept_apart_whatever_the_index(arrange):
    logs = plant(), plant(seed=1)
    report = check(arrange(pd.concat([windows(log, stride=2) for log in logs])))
    expected = np.concatenate([simulated(log, 1, 199) for log in logs])
    assert list(report.trace["y"].free_run) == pytest.approx(expected)


def test_independent_windows_are_no_log():
    rows = windows(plant())[::7].reset_index(drop=True)
    for own in rows, rows[:1], rows * 0:
        report = check(own)
        assert (
            report.trace.empty and report.autocorrelation.empty and "table" in report.about["Data"]
        )


def test_folds_are_in_order_and_share_no_sample():
    rows = windows(plant(), stride=2).sample(frac=1, random_state=0)
    folds = list(find_log(rows, Steps(*labels_of(rows))).folds(5))
    positions = rows.index.get_level_values(1).to_numpy()
    assert list(positions[np.concatenate([held for _, held in folds])]) == sorted(positions)
    for kept, held in folds:
        assert 5 < np.abs(positions[kept, None] - positions[held]).min() <= 8


@pytest.mark.parametrize("horizon", [1, 4])
def test_the_step_response_is_that_of_the_transfer_function(horizon):
    rows = windows(plant(), horizon)
    found = check(rows, arx(rows)).step_responses.loc["u", "y"]
    assert list(found.index) == list(range(1, len(found) + 1)) and len(found) >= 30
    for name in found:
        assert list(found[name]) == pytest.approx(lfilter(GAINS, POLES, np.ones(len(found))))


@pytest.mark.parametrize(
    ("colour", "words"), [(0, "says little"), (0.8, "persist"), (-0.6, "alternate")]
)
def test_the_autocorrelation_is_that_of_the_upsets(colour, words):
    report = check(windows(plant(3000, colour=colour)).sample(frac=1, random_state=0))
    assert list(report.autocorrelation.y[:3]) == pytest.approx(colour ** np.arange(1, 4), abs=0.05)
    assert words in str(report)
    if not colour:  # No model can then beat the plant's own, and ARX finds that one.
        assert report.baselines.vs_linear["y"] == pytest.approx(1, abs=0.01)


def test_an_unstable_model_is_flagged_and_its_page_is_drawn(tmp_path):
    rows = windows(plant(2000))
    report = check(rows, arx(rows, [1, -2.5, 0.35]))
    assert report.free_run.rmse["y"] == np.inf and "drifts away for 'y'" in report.flags[-1]
    report.to_html(path := tmp_path / "report.html")
    page = path.read_text()
    parts = [
        "<h2>Verdict",
        "drifts",
        "<table",
        "y: forecasts",
        "y: free run",
        "y: after a step in u",
    ]
    assert [page.index(part) for part in parts] == sorted(page.index(part) for part in parts)


def test_steps_may_be_far_apart():
    steps = Steps(["y[0]", "u[1]"], ["y[1000000000]"])
    assert steps.hops() == [10**9] and Steps(["y[-1]", "y[0]"], ["y[1]", "y[3]"]).hops() == [1]
