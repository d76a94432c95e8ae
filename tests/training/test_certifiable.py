"""Training for certificates, judged by the real bounds; and twins from ``distil``."""

import io

import numpy as np
import pandas as pd
import pytest
import torch

from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.bounds import Bounder
from idaes_tnn.graph import GraphBuilder, evaluate
from idaes_tnn.learning.certifiable import TIGHT
from idaes_tnn.physics import batch
from tests.training_tables import curved


def remainder(surrogate, table):
    """Over the outputs' spreads, on the middle half of the box."""
    lower, upper = np.array([*surrogate.input_bounds().values()]).T
    quarter = (upper - lower) / 4
    (found,) = Bounder(surrogate.graph).enclose(lower + quarter, upper - quarter, order=3)
    return (found.remainder / table[surrogate.output_labels()].std()).pow(2).mean() ** 0.5


def test_the_weight_is_raised_until_the_real_bound_is_tight_and_is_then_kept():
    outputs = [f"{name}[{k}]" for k in range(1, 11) for name in "BC"]
    table, labels = batch.simulate(1000, 0), (batch.INPUTS, outputs)
    trainer = TransformerTrainer(*labels, table, certifiable=True, architecture="mlp", epochs=50)
    surrogate = trainer.train_surrogate()
    before, (after,) = trainer.tradeoff.iloc[0], trainer.tradeoff.query("chosen").itertuples()
    assert after.remainder <= TIGHT < 0.2 * before.remainder
    assert after.box_share >= 0.5 > before.box_share and after.least_r2 > 0.98
    assert remainder(surrogate, table) < 2 * TIGHT
    found = surrogate.evaluate_surrogate(table)
    moved = surrogate.evaluate_surrogate(table.assign(**{"T[6]": 300.0}))
    assert (moved != found).any().tolist() == [False] * 10 + [True] * 10

    more = TransformerTrainer(*labels, batch.simulate(200, 1), start_from=surrogate, epochs=10)
    assert remainder(more.train_surrogate(), table) < 3 * TIGHT
    assert more.tradeoff["weight"].iloc[-1] == after.weight


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"architecture": "transformer"},
        {"activation": "tanh"},
        {"activation": "relu"},
    ],
    ids=str,
)
def test_a_larger_weight_gives_a_smaller_remainder(settings):
    table, found = curved(128).rename(columns={"y": "y[1]", "z": "y[2]"}), []
    for weight in (1e-6, 100):
        trainer = TransformerTrainer(
            [*"abc"], ["y[1]", "y[2]"], table, certifiable=weight, width=8, epochs=150, **settings
        )
        found.append(remainder(trainer.train_surrogate(), table))
    assert found[1] < 0.3 * found[0]


def test_accuracy_is_not_given_away_for_a_bound_out_of_reach(caplog):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-1, 1, (600, 10)), columns=list("abcdefghij"))
    table["y"] = np.sin(table.sum(axis=1))
    settings = {"certifiable": True, "architecture": "mlp", "width": 8, "epochs": 60}
    trainer = TransformerTrainer(list(table)[:10], ["y"], table, **settings)
    trainer.train_surrogate()
    first, (kept,) = trainer.tradeoff.iloc[1], trainer.tradeoff.query("chosen").itertuples()
    assert 1 - kept.least_r2 <= max(0.01, 2.25 * (1 - trainer.tradeoff["least_r2"].iloc[:2].min()))
    assert kept.remainder > TIGHT and first.weight > 0 and "may be slow" in caplog.text


def test_a_linear_table_gives_up_nothing():
    trainer = TransformerTrainer(
        [*"ab"], ["y"], curved(40).eval("y = a - b"), certifiable=True, epochs=1
    )
    linear = trainer.train_surrogate()
    assert trainer.tradeoff[["weight", "box_share"]].values.tolist() == [[0, 1]]
    table = curved(200).eval("y = sin(3 * a + 3 * b)")
    again = TransformerTrainer([*"ab"], ["y"], table, start_from=linear, epochs=100, width=24)
    again.train_surrogate()
    assert again.tradeoff.query("chosen")["remainder"].item() < 1.5 * TIGHT


@pytest.fixture(scope="module")
def original():
    """Its labels look like steps, but the first output reads the last input."""
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 6), torch.nn.Tanh(), torch.nn.Linear(6, 2))
    inputs = ["u[1]", "u[2]", "s"]
    data = pd.DataFrame(np.random.default_rng(0).uniform(-2, 2, (50, 3)), columns=inputs)
    return TransformerSurrogate.from_torch(
        module, torch.zeros(1, 3), inputs, ["y[1]", "y[2]"], training_data=data
    )


def test_a_twin_knows_how_far_it_is_from_its_original(original):
    twin = original.distil({"s": (0.5, 0.5)}, runs=512, epochs=40, architecture="mlp")
    assert twin.input_bounds() == original.input_bounds() | {"s": (0.5, 0.5)}
    assert twin.domains == original.domains and original.deviation is None
    lower, upper = np.array([*twin.input_bounds().values()]).T
    points = np.random.default_rng(1).uniform(lower, upper, (500, 3))
    points = pd.DataFrame(points, columns=twin.input_labels())
    errors = (twin.evaluate_surrogate(points) - original.evaluate_surrogate(points)).std()
    assert (errors / twin.deviation["rmse"]).between(0.4, 2).all()
    assert (twin.deviation["rmse"] < 0.03 * twin.deviation["spread"]).all()
    twin.save(stream := io.StringIO())
    loaded = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    assert loaded.deviation.equals(twin.deviation) and "distilled" in repr(loaded)


def test_a_twin_of_a_long_history_is_fitted_to_its_free_inputs():
    rng, builder = np.random.default_rng(0), GraphBuilder(300)
    hidden = builder.elementwise(
        "tanh", builder.affine(builder.input, rng.normal(size=(4, 300)) / 3)
    )
    labels = [f"y[{k}]" for k in range(-299, 1)]
    graph = builder.build(builder.affine(hidden, rng.normal(size=(1, 4))))
    box = dict.fromkeys(labels, (0.1, 0.1)) | {"y[-150]": (-1, 1), "y[0]": (0, 2)}
    twin = TransformerSurrogate(graph, labels, ["y[1]"]).distil(
        box, runs=256, epochs=30, architecture="mlp", certifiable=False
    )
    twin.save(stream := io.StringIO())
    twin = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    points = rng.uniform(*np.array([*box.values()]).T, (100, 300))
    found, expected = evaluate(twin.graph, points), evaluate(graph, points)
    assert twin.input_labels() == labels and (found - expected).std() < 0.05 * expected.std()
    assert len(stream.getvalue()) < 50_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_bounds": {"s": (None, 1)}}, "unbounded: 's'"),
        ({"runs": 3}, "runs must be"),
        ({"epoch": 3}, "epoch"),
    ],
)
def test_what_cannot_be_distilled(original, arguments, message):
    with pytest.raises(ValueError, match=message):
        original.distil(**arguments)
