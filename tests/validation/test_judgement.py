"""The simple models, the flags and the spread of the errors, against planted truths."""

import json

import numpy as np
import pandas as pd
import pytest
from models import surrogate_of
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error

from idaes_tnn import TransformerSurrogate, validate
from idaes_tnn.cli import main
from idaes_tnn.surrogate.evidence import Evidence
from idaes_tnn.tables import from_log
from idaes_tnn.validation import residuals

BOX = {"a": (0, 1), "b": (0, 1)}


def check(surrogate, rows, **options):
    return validate(surrogate, rows, formulations=(), **options)


def linear(weights, inputs, outputs):
    bounds = dict.fromkeys(inputs, (-100, 100))
    return surrogate_of(lambda b, x: b.affine(x, np.array(weights, float)), bounds, outputs)


def curved():
    """y = exp(2a + b)."""
    return surrogate_of(lambda b, x: b.elementwise("exp", b.affine(x, np.array([[2.0, 1]]))), BOX)


def runs(count, seed=0, noise=0.05):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.uniform(size=(count, 2)), columns=list(BOX))
    return rows.assign(y=np.exp(2 * rows.a + rows.b) + rng.normal(0, noise, count))


def trained_on(surrogate, fitted, held=None, **provenance):
    labels = surrogate.input_labels(), [k for k in surrogate.output_labels() if k in fitted]
    evidence = Evidence.of(fitted, held, *labels, "the first rows were fitted")
    surrogate._provenance = surrogate._provenance._replace(evidence=evidence, **provenance)
    return surrogate


def slow_log():
    walk = lfilter([1], [1, -0.9985], np.random.default_rng(0).normal(size=2000))
    return from_log(pd.DataFrame({"T": walk - walk.mean()}), channels=["T"], history=1, horizon=1)


def test_a_high_r2_with_twice_the_error_of_the_last_value_is_flagged(tmp_path, capsys):
    rows = slow_log()
    still = root_mean_squared_error(rows["T[1]"], rows["T[0]"])
    shrunk = 1 - (2.2**2 - 1) ** 0.5 * still / rows["T[0]"].std()
    surrogate = linear([[shrunk]], ["T[0]"], ["T[1]"])
    report = check(surrogate, rows)
    assert round(report.errors.r2["T[1]"], 2) == 0.97
    assert report.baselines.persistence["T"] == pytest.approx(still)
    assert report.flags[0] == (
        "Repeating the last value does better for 'T'. The surrogate has 2.2 times its RMS error, "
        "although R2 is 0.97."
    )
    assert str(report).startswith("Verdict: A simple model does better than the surrogate.")
    assert "cross-validated on these rows in order" in str(report)

    surrogate.save_to_file(tmp_path / "s.json")
    rows.to_csv(tmp_path / "rows.csv")
    command = ["validate", *(str(tmp_path / k) for k in ("s.json", "rows.csv")), "--no-equations"]
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["flags"] == report.flags and found["about"]["Data"].startswith("rows.csv. 1,999 w")
    assert main([*command, "--strict", "--training-data", command[2]]) == 1
    assert "WARNING: All of these rows were trained on" in capsys.readouterr().out


def test_the_linear_model_is_fitted_to_the_training_rows():
    training, test = runs(300, 1), runs(60)
    theirs = LinearRegression().fit(training[["a", "b"]], training.y).predict(test[["a", "b"]])
    for report in (
        check(curved(), test, training_data=training),
        check(trained_on(curved(), training), test),
    ):
        expected = root_mean_squared_error(test.y, theirs)
        assert report.baselines.linear["y"] == pytest.approx(expected, rel=0.005)
        assert report.linear_model.endswith("fitted to the 300 training rows.")
        assert report.verdict.startswith("The surrogate does better than a linear model.")
        assert not report.flags and report.about["Split"].startswith("None of these rows")
    with pytest.raises(ValueError, match="training_data lacks the columns 'y'"):
        check(curved(), test, training_data=training[["a", "b"]])


def test_cross_validation_neither_fits_noise_nor_depends_on_the_order():
    labels = [f"x{k}" for k in range(25)]
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 26)), columns=[*labels, "y"])
    truth = linear(np.zeros((1, 25)), labels, ["y"])
    report = check(truth, pd.concat([rows, rows.assign(y=rows.y + 1e-3)]))  # with replicates
    assert report.baselines.vs_linear["y"] < 1.05 and "cross-validated" in report.linear_model
    one, other = (check(curved(), own) for own in (runs(50), runs(50).sort_values("a")))
    assert one.baselines.linear["y"] == pytest.approx(other.baselines.linear["y"])
    assert one.about == other.about != check(curved(), runs(50, 1)).about


def test_a_sample_that_is_small_for_its_inputs_does_not_handicap_the_linear_model():
    labels, rng = [f"x{k}" for k in range(100)], np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(1000, 100)), columns=labels)
    rows["y"] = rows.sum(axis=1) + rng.normal(size=1000)
    surrogate = trained_on(linear([[0.88] * 100], labels, ["y"]), rows[:500])
    report = check(surrogate, rows[500:])
    assert "cross-validated" in report.linear_model and "A linear model does" in report.flags[0]


def test_two_exact_models_are_alike():
    rows = runs(50).assign(y=lambda rows: rows.a + 3 * rows.b)
    report = check(trained_on(linear([[1, 3]], list(BOX), ["y"]), rows[:30]), rows[30:])
    assert not report.flags and "as well as a simple model" in report.verdict
    assert "itself linear" in report.verdict and "itself" not in check(curved(), rows).verdict


def test_training_rows_and_held_out_rows_are_recognised():
    rows = runs(100)
    surrogate = trained_on(curved(), rows[:60], rows[60:80])
    report = check(surrogate, rows[50:])
    assert list(report.trained_on[report.trained_on].index) == list(range(50, 60))
    assert "10 of these 50 rows were trained on" in report.flags[0]
    assert report.verdict.startswith("This is no fair test")
    assert "60 fitted, 20 held out" in report.about["Training"]
    assert "hopeful" in check(surrogate, rows[60:]).about["Split"]
    assert "hopeful" not in check(surrogate, rows[80:]).about["Split"]
    assert "cannot be checked" in check(curved(), rows).about["Split"]


def test_windows_split_at_random_are_flagged_and_a_cut_log_is_not():
    log = pd.DataFrame({"T": slow_log()["T[0]"].to_numpy()})
    rows = from_log(log, channels=["T"], history=1, horizon=4)
    surrogate = linear([[1]] * 4, ["T[0]"], [f"T[{k}]" for k in range(1, 5)])
    test = rows.sample(frac=0.2, random_state=0)
    assert (
        "share their samples"
        in check(surrogate, test, training_data=rows.drop(test.index)).flags[0]
    )
    assert "None of" in check(surrogate, rows[1600:], training_data=rows[:1590]).about["Split"]


@pytest.mark.parametrize(("width", "coverage"), [(1.96, 0.95), (1.0, 0.683)])
def test_the_coverage_of_intervals_and_the_quantiles_of_normal_errors(width, coverage):
    def network(b, x):
        return b.affine(x, np.array([[1.0, 0]] * 3), np.array([0, -width, width]))

    surrogate = surrogate_of(network, BOX, ["y", "y.lower", "y.upper"])
    rows = runs(8000).assign(y=lambda rows: rows.a + np.random.default_rng(1).normal(size=8000))
    report = check(trained_on(surrogate, rows[:300], level=0.95), rows[300:])
    tail = (1 - coverage) / 2
    assert list(report.intervals.loc["y"]) == pytest.approx(
        [coverage, tail, tail, 2 * width], abs=0.015
    )
    assert list(report.quantiles.loc["y"])[:4] == pytest.approx([0.674, 1.645, 1.96, 2.576], 0.04)
    assert list(report.errors.index) == ["y"] and "Outputs: 1." in str(report)
    assert ["too narrow" in flag for flag in report.flags] == [True] * (width == 1)


def test_a_planted_hot_spot_is_found():
    rows = runs(500)
    rows["y"] += 0.5 * (rows.b > 0.85) * np.random.default_rng(1).normal(size=500)
    report = check(curved(), rows)
    spot = report.hot_spots.loc["y"]
    assert (spot.input, spot.clear, spot.high) == (
        "b",
        True,
        rows.b.max(),
    ) and 0.75 < spot.low < 0.85
    assert "The errors of 'y' are largest where 'b' is from" in str(report)


def test_even_errors_seldom_have_a_hot_spot():
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame(rng.uniform(size=(200, 30)))
    sizes = pd.DataFrame(np.abs(rng.standard_t(2, (200, 100)))).add_prefix("y")
    assert residuals.hot_spots(inputs, sizes).clear.sum() <= 3


def test_a_rare_setting_has_its_own_part():
    for values in ([0] * 95 + [1] * 5, [0] * 5 + [1] * 95):
        assert list(residuals.bins(np.array(values))) == values


def test_the_digest_follows_the_weights_and_survives_a_file(tmp_path):
    one, other = (linear([[1, k]], list(BOX), ["y"]) for k in (2, 2 + 1e-12))
    one.save_to_file(tmp_path / "s.json")
    again = TransformerSurrogate.load_from_file(tmp_path / "s.json")
    found = [check(own, runs(1)).about["Surrogate"] for own in (one, again, other)]
    assert found[0] == found[1] != found[2]
