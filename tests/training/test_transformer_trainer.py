"""Trained surrogates against the data, the stock model and a dense search."""

import json
from importlib.resources import files

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import torch
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from sklearn.metrics import r2_score
from transformers import TimeSeriesTransformerForPrediction

from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.tables import from_log, labels_of
from tests.training_tables import LAYOUTS, TINY, curved, noise, tank


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("architecture", ["transformer", "mlp"])
def test_any_layout_keeps_its_labels_and_exports_a_stock_model(name, architecture, tmp_path):
    inputs, outputs = (labels.split() for labels in LAYOUTS[name])
    table = noise(inputs + outputs, drift=1)
    trainer = TransformerTrainer(inputs, outputs, table, architecture=architecture, **TINY)
    surrogate = trainer.train_surrogate()
    assert (surrogate.input_labels(), surrogate.output_labels()) == (inputs, outputs)
    ours = surrogate.evaluate_surrogate(table)
    for label in inputs:
        moved = surrogate.evaluate_surrogate(table.assign(**{label: table[label] + 1e3}))
        assert (moved - ours).abs().max().max() > 1e-6, f"{label} is never read"
    if architecture == "mlp":
        return

    # The import is checked against the stock generate().
    trainer.export_huggingface(tmp_path)
    arguments, names = (
        json.loads((tmp_path / f"{k}.json").read_text()) for k in ("import", "labels")
    )
    model = TimeSeriesTransformerForPrediction.from_pretrained(tmp_path)
    again = TransformerSurrogate.from_huggingface(model, **arguments)
    given = {
        k: table[names[k]] if names[k] else low for k, (low, _) in again.input_bounds().items()
    }
    theirs = again.evaluate_surrogate(pd.DataFrame(given)).rename(columns=names)
    pd.testing.assert_frame_equal(theirs, ours, rtol=1e-11)


@pytest.mark.parametrize("settings", [{}, {"architecture": "mlp"}])
def test_the_reformer_with_default_settings(settings):
    table = pd.read_csv(files("idaes") / "core/surrogate/plotting/tests/reformer-data.csv")
    inputs, outputs, unseen = (
        table.columns[:2],
        table.columns[2:],
        table.sample(500, random_state=0),
    )
    surrogate = TransformerTrainer(
        inputs, outputs, table.drop(unseen.index), **settings
    ).train_surrogate()
    found = surrogate.evaluate_surrogate(unseen)
    assert r2_score(unseen[outputs], found, multioutput="raw_values").min() > 0.999


@pytest.mark.parametrize("architecture", ["transformer", "mlp"])
def test_a_nonlinear_log_is_fitted_better_than_by_least_squares_and_causally(architecture):
    table, unseen = tank(1000, 0), tank(300, 1)
    inputs, outputs = labels_of(table)
    surrogate = TransformerTrainer(
        inputs, outputs, table, epochs=40, architecture=architecture
    ).train_surrogate()
    weights = np.linalg.lstsq(table[inputs].assign(one=1), table[outputs])[0]
    linear, found = unseen[inputs].assign(one=1) @ weights, surrogate.evaluate_surrogate(unseen)
    errors = [np.linalg.norm(x.to_numpy() - unseen[outputs].to_numpy()) for x in (found, linear)]
    assert errors[0] < 0.5 * errors[1]
    moved = surrogate.evaluate_surrogate(unseen.assign(**{"q[2]": 0.0}))
    assert (moved != found).all().tolist() == [False, True, True]


@pytest.mark.parametrize("ot_steps", [0, 2])
def test_a_trained_model_is_certified_and_written_as_smooth_equations(ot_steps):
    table = tank(200, 0)
    inputs, outputs = labels_of(table)
    trainer = TransformerTrainer(inputs, outputs, table, width=8, epochs=10, ot_steps=ot_steps)
    surrogate, point = trainer.train_surrogate(), table[inputs].mean()
    m = pyo.ConcreteModel()
    m.tank = SurrogateBlock()
    m.tank.build_model(surrogate)
    for label in set(inputs) - {"h[0]"}:
        m.tank.inputs[label].fix(point[label])
    m.level = pyo.Objective(expr=m.tank.outputs["h[3]"])
    results = pyo.SolverFactory("tnn_global").solve(m, options={"threads": 1})
    grid = pd.DataFrame(dict(point) | {"h[0]": np.linspace(*surrogate.input_bounds()["h[0]"], 500)})
    least = surrogate.evaluate_surrogate(grid)["h[3]"].min()
    assert pyo.check_optimal_termination(results)
    assert results.problem.lower_bound <= least == pytest.approx(pyo.value(m.level), rel=2e-4)

    m.equations = SurrogateBlock()
    m.equations.build_model(surrogate, formulation="full_space", domain="ellipsoid")
    assert all(v.is_continuous() for v in m.equations.component_data_objects(pyo.Var))


@pytest.mark.parametrize("drift", [0, 10])
def test_constant_columns(drift):
    inputs, outputs = ["y[0]", "c[0]", "u[1]", "s"], ["y[1]", "c[1]", "zero"]
    table = noise(inputs + outputs, drift=drift)
    table[["c[0]", "c[1]", "u[1]", "s", "zero"]] = 0.1, 0.1, 1e9, -7.0, 0.0
    surrogate = TransformerTrainer(inputs, outputs, table, **TINY).train_surrogate()
    found = surrogate.evaluate_surrogate(table)
    assert found[["c[1]", "zero"]].to_numpy() == pytest.approx(
        np.tile([0.1, 0], (40, 1)), abs=1e-13
    )
    pd.testing.assert_frame_equal(surrogate.evaluate_surrogate(table.assign(s=1.0)), found)


def test_a_seed_repeats_and_leaves_torchs_alone():
    table, before = noise(["x", "y"]), torch.get_rng_state()
    trainers = (TransformerTrainer(["x"], ["y"], table, seed=seed, **TINY) for seed in (1, 1, 2))
    first, second, other = (t.train_surrogate().evaluate_surrogate(table) for t in trainers)
    assert first.equals(second) and not first.equals(other)
    assert torch.equal(before, torch.get_rng_state())


def test_it_stops_early_keeps_the_best_epoch_and_warns_of_a_poor_fit(caplog, capsys):
    table = noise(["x", "y"], 80)
    options = {"width": 8, "epochs": 60, "patience": 3, "progress": True}
    trainer = TransformerTrainer(["x"], ["y"], table[:40], table[40:], **options)
    errors = trainer.train_surrogate().evaluate_surrogate(table[40:])["y"] - table["y"][40:]
    scaled = errors.pow(2).mean() ** 0.5 / table["y"][:40].std(ddof=0)
    assert scaled == pytest.approx(trainer.history["validation_error"].min(), rel=1e-5)
    assert len(trainer.history) < 60 and trainer.validation_rows.equals(table[40:])
    assert "fit is poor" in caplog.text and "held-out error" in capsys.readouterr().err


def test_a_time_limit_ends_the_run():
    trainer = TransformerTrainer(["x"], ["y"], noise(["x", "y"]), time_limit=1e-9)
    trainer.train_surrogate()
    assert len(trainer.history) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": 1e30}, r"NaN or infinity in epoch 1, batch 2, in 'y'"),
        ({"width": 9}, "multiple of heads"),
        ({"width": None}, "width cannot be None"),
        ({"validation_share": 1}, "below 1"),
        ({"validation_share": 0.999}, "none is left"),
        ({"device": "abacus"}, "'abacus' cannot be used"),
        ({"architecture": "mlp", "ot_steps": 2}, "ot_steps is for a transformer"),
        ({"certifiable": True, "ot_steps": 2}, "Leave out ot_steps"),
        ({"certifiable": -1}, "a weight of 0 or more"),
        ({"certifiable": "yes"}, "a weight of 0 or more"),
        ({"nonnegative": ["Y"]}, "Did you mean 'y'"),
        ({"weights": [1, 2]}, "each of the 40 training rows"),
        ({"weights": [0] * 40}, "0 in every row"),
        ({"weights": [1] * 39 + [-1]}, "negative, but is -1 in the row 39"),
        ({"weights": [1] * 39 + [np.nan]}, "NaN.*row 39"),
        ({"weights": "w"}, "lacks the columns 'w'"),
        ({"weights": pd.Series(1, range(1, 41))}, "index must name each row"),
        ({"widht": 8}, "widht"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        table = noise(["x", "y"])
        TransformerTrainer(["x"], ["y"], table, batch_size=8, **settings).train_surrogate()


def test_what_cannot_be_exported(tmp_path):
    trainer = TransformerTrainer(["x"], ["y"], noise(["x", "y"]), **TINY)
    with pytest.raises(ValueError, match="train_surrogate first"):
        trainer.export_huggingface(tmp_path)
    trainer.train_surrogate()
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(FileExistsError):
        trainer.export_huggingface(tmp_path)
    for settings, lacked in [
        ({"ot_steps": 1}, "OT-Transformer"),
        ({"architecture": "mlp"}, "perceptron"),
        ({"nonnegative": True}, "non-negative"),
    ]:
        trainer = TransformerTrainer(["x"], ["y"], noise(["x", "y"]), **TINY, **settings)
        trainer.train_surrogate()
        with pytest.raises(ValueError, match=f"HuggingFace has no {lacked}"):
            trainer.export_huggingface(tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_linear_log_is_forecast_as_well_as_by_its_own_equation(seed):
    rng = np.random.default_rng(seed)
    u, y = rng.normal(size=900), np.zeros(900)
    for k in range(1, len(y)):
        y[k] = 0.9 * y[k - 1] + u[k] + rng.normal(0, 0.3)
    log = pd.DataFrame({"y": y, "u": u})
    table, unseen = (
        from_log(part, channels=["y"], controls=["u"], history=1, horizon=3)
        for part in (log[:400], log[400:])
    )
    surrogate = TransformerTrainer(*labels_of(table), table, epochs=40, seed=seed).train_surrogate()
    best = unseen["y[0]"]
    for k in (1, 2, 3):
        best = 0.9 * best + unseen[f"u[{k}]"]
    ours = surrogate.evaluate_surrogate(unseen)["y[3]"]
    assert (ours - unseen["y[3]"]).std() < 1.03 * (best - unseen["y[3]"]).std()
    again = TransformerTrainer(*labels_of(table), pd.concat([table, unseen]), start_from=surrogate)
    found = again.train_surrogate().evaluate_surrogate(unseen)["y[3]"]
    assert (found - unseen["y[3]"]).std() < (ours - unseen["y[3]"]).std()


@pytest.mark.parametrize("architecture", ["transformer", "mlp"])
def test_a_balance_that_the_data_close_is_closed(architecture):
    table = curved(60).rename(columns={"a": "A[0]", "b": "B[0]", "y": "A[1]"})
    table["B[1]"] = table["A[0]"] + 2 * table["B[0]"] - table["A[1]"]
    labels = ["A[0]", "B[0]", "c"], ["A[1]", "B[1]"]
    trainer = TransformerTrainer(*labels, table, architecture=architecture, epochs=20)
    points = table * 1.5
    found = trainer.train_surrogate().evaluate_surrogate(points)
    assert list(found.sum(axis=1)) == pytest.approx(
        list(points["A[0]"] + 2 * points["B[0]"]), abs=1e-9
    )


@pytest.mark.parametrize("architecture", ["transformer", "mlp"])
def test_nonnegative_outputs_are_never_negative_and_still_fit(architecture):
    table = pd.DataFrame({"F[0]": np.linspace(0, 1, 128)})
    table["F[1]"], table["other"] = np.exp(-12 * table["F[0]"]), table["F[0]"] - 2
    labels, settings = (["F[0]"], ["F[1]", "other"]), {"architecture": architecture, "epochs": 200}
    surrogate = TransformerTrainer(*labels, table, nonnegative="F", **settings).train_surrogate()
    assert surrogate.nonnegative == ("F[1]",)
    assert (surrogate.evaluate_surrogate(table) - table).abs().max().max() < 0.03
    assert surrogate.evaluate_surrogate(100 * table - 50)["F[1]"].min() >= 0
    with pytest.raises(ValueError, match="'other', but every row has a negative value"):
        TransformerTrainer(*labels, table, nonnegative=True).train_surrogate()


@pytest.mark.parametrize("form", ["list", "column", "shuffled series"])
def test_weights_pull_the_fit_to_their_rows(form):
    """Two sets of runs disagree by 1, so the fit is their weighted mean. A third is left out."""
    x = np.random.default_rng(0).random(900)
    table = pd.DataFrame({"x": x, "y": x + np.tile([0, 1, 1e6], 300), "w": [9, 1, 0] * 300})
    weights = {"list": list(table["w"]), "column": "w", "shuffled series": table["w"][::-1]}[form]
    trainer = TransformerTrainer(["x"], ["y"], table, weights=weights, architecture="mlp", epochs=5)
    found = trainer.train_surrogate().evaluate_surrogate(table)
    assert (found["y"] - x).mean() == pytest.approx(0.1, abs=0.02)
