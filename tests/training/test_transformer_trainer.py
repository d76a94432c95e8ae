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
from idaes_tnn.importers.wiring import Wiring
from idaes_tnn.tables import from_log, labels_of
from idaes_tnn.training.layout import TokenLayout
from idaes_tnn.training.network import ForecastNetwork, TorchBackend, transport_cost
from idaes_tnn.training.scaling import Examples, Scaling

TINY = {"width": 8, "epochs": 2}
LAYOUTS = {
    "plain": ("b a", "z y"),
    "constant history": ("z[0] y[0]", "y[1] z[1] y[2] z[2]"),
    "controls": ("u[2] y[-2] y[-1] y[0] u[-1] u[0] u[1] s", "y[2] y[1]"),
    "oldest control": ("y[-1] y[0] u[-1] u[0] u[1]", "y[1]"),
    "one-sided channels": ("x[-1] x[0] w[0] y[0] u[3]", "y[3] z[1] z[3] total"),
    "gaps": ("y[-5] y[0] u[4] u[20] y[2]", "y[8]"),
    "names that collide": ("y y[0] x[1] x[0]", "y[1] z[0] z[1] z x"),
}


def noise(labels, rows=40, drift=0.0):
    """With a drift, each row has a level of its own, as the windows of a log have."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, len(labels))) + drift * rng.normal(size=(rows, 1))
    return pd.DataFrame(3e5 + 1e3 * values, columns=labels)


def tank(length, seed):
    """A tank that drains as the root of its level."""
    rng = np.random.default_rng(seed)
    feed, level = np.repeat(rng.uniform(0.3, 2, length // 10), 10), [1.0]
    for flow in feed[1:]:
        level.append(level[-1] + 0.1 * (flow - level[-1] ** 0.5))
    log = pd.DataFrame({"h": level, "q": feed})
    return from_log(log, channels=["h"], controls=["q"], history=2, horizon=3)


@pytest.mark.parametrize("drift", [0, 10])
@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout_keeps_its_labels_and_exports_a_stock_model(name, drift, tmp_path):
    inputs, outputs = (labels.split() for labels in LAYOUTS[name])
    table = noise(inputs + outputs, drift=drift)
    trainer = TransformerTrainer(inputs, outputs, table, **TINY)
    surrogate = trainer.train_surrogate()
    assert (surrogate.input_labels(), surrogate.output_labels()) == (inputs, outputs)
    ours = surrogate.evaluate_surrogate(table)
    for label in inputs:
        moved = surrogate.evaluate_surrogate(table.assign(**{label: table[label] + 1e3}))
        assert (moved - ours).abs().max().max() > 1e-6, f"{label} is never read"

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


def test_the_reformer_with_default_settings():
    table = pd.read_csv(files("idaes") / "core/surrogate/plotting/tests/reformer-data.csv")
    inputs, outputs, unseen = (
        table.columns[:2],
        table.columns[2:],
        table.sample(500, random_state=0),
    )
    surrogate = TransformerTrainer(inputs, outputs, table.drop(unseen.index)).train_surrogate()
    found = surrogate.evaluate_surrogate(unseen)
    assert r2_score(unseen[outputs], found, multioutput="raw_values").min() > 0.99


def test_a_nonlinear_log_is_fitted_better_than_by_least_squares_and_causally():
    table, unseen = tank(1000, 0), tank(300, 1)
    inputs, outputs = labels_of(table)
    surrogate = TransformerTrainer(inputs, outputs, table, epochs=70).train_surrogate()
    weights = np.linalg.lstsq(table[inputs].assign(one=1), table[outputs])[0]
    linear, found = unseen[inputs].assign(one=1) @ weights, surrogate.evaluate_surrogate(unseen)
    errors = [np.linalg.norm(x.to_numpy() - unseen[outputs].to_numpy()) for x in (found, linear)]
    assert errors[0] < errors[1]
    moved = surrogate.evaluate_surrogate(unseen.assign(**{"q[2]": 0.0}))
    assert (moved != found).all().tolist() == [False, True, True]


@pytest.mark.parametrize("ot_steps", [0, 2])
def test_teacher_forcing_on_its_own_forecast_repeats_it(ot_steps):
    inputs, outputs = (labels.split() for labels in LAYOUTS["controls"])
    table = noise(inputs + outputs)
    scaling = Scaling(TokenLayout(inputs, outputs), table.to_numpy())
    config = TransformerTrainer(inputs, outputs, table, layers=2, ot_steps=ot_steps).config
    network = ForecastNetwork(scaling, config).double()
    examples = Examples(*map(torch.tensor, scaling.examples(table.to_numpy())))
    forecast, cost = network(examples)
    torch.testing.assert_close(network(examples._replace(targets=forecast), True), (forecast, cost))


def test_the_ot_encoder_takes_euler_steps_of_torchs_pre_norm_stack():
    table = noise(["x", "y"])
    config = TransformerTrainer(["x"], ["y"], table, width=8, ot_steps=3).config
    network = ForecastNetwork(Scaling(TokenLayout(["x"], ["y"]), table.to_numpy()), config)
    encoder = network.model.model.encoder
    ours, attention = encoder.layers[0], encoder.layers[0].self_attn
    layer = torch.nn.TransformerEncoderLayer(
        8, 2, 8, 0.0, torch.nn.functional.silu, batch_first=True, norm_first=True
    )
    layer.linear1, layer.linear2, layer.self_attn.out_proj = ours.fc1, ours.fc2, attention.out_proj
    parts = attention.q_proj, attention.k_proj, attention.v_proj
    layer.self_attn.in_proj_weight.data = torch.cat([part.weight.data for part in parts])
    x = start = torch.linspace(-2, 2, 64).sin().reshape(2, 4, 8)
    cost = 0
    for _ in range(3):
        velocity = encoder.layernorm_embedding(layer(x))
        x, cost = x + velocity / 3, cost + velocity.square().mean() / 3
    found, velocities = Wiring(TorchBackend(), ot_steps=3).stack(encoder, start)
    torch.testing.assert_close((found, transport_cost(velocities)), (x, cost))


def test_the_transport_penalty_shortens_the_path():
    table, costs = noise(["x", "y"]).eval("y = x"), []
    for penalty in (0, 1):
        options = {"width": 8, "epochs": 40, "ot_steps": 2, "ot_penalty": penalty}
        trainer = TransformerTrainer(["x"], ["y"], table, **options)
        trainer.train_surrogate()
        network = trainer._trained
        costs.append(
            network(Examples(*map(torch.tensor, network.scaling.examples(table.values))))[1]
        )
    assert costs[1] < 0.8 * costs[0]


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
    trainer.config.ot_steps = 1
    trainer.train_surrogate()
    with pytest.raises(ValueError, match="no OT-Transformer"):
        trainer.export_huggingface(tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
