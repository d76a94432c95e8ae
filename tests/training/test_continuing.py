"""``start_from``: of a trained surrogate, of its file, and of one with no weights to continue."""

import io
import json

import pandas as pd
import pytest

from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.surrogate import storage
from tests.training_tables import curved

LABELS, TABLE, UNSEEN = ([*"abc"], [*"yz"]), curved(300), curved(200, seed=1)


def error(surrogate, table=UNSEEN):
    return (surrogate.evaluate_surrogate(table) - table).std().max()


def saved(surrogate):
    surrogate.save(stream := io.StringIO())
    return stream.getvalue()


@pytest.fixture(scope="module", params=["transformer", "mlp"])
def first(request):
    return TransformerTrainer(
        *LABELS, TABLE, architecture=request.param, epochs=100
    ).train_surrogate()


def test_a_few_steps_from_a_file_are_as_good_as_the_first_run(first):
    text, settings = saved(first), {"epochs": 2}
    loaded = TransformerSurrogate.load(io.StringIO(text))
    again, same, cold = (
        TransformerTrainer(*LABELS, TABLE, start_from=start, **settings).train_surrogate()
        for start in (loaded, first, None)
    )
    assert error(again) < 1.5 * error(first) < 0.1 * error(cold)
    assert saved(again) == saved(same) and saved(first) == text


def test_new_rows_are_learnt_with_the_labels_in_any_order(first):
    beyond = (
        curved(80, seed=2).eval("a = 2 + a / 2").eval("y = exp(a) + b * c").eval("z = sin(a + b)")
    )
    table = pd.concat([TABLE, beyond[:40]], ignore_index=True)
    trainer = TransformerTrainer([*"cab"], [*"zy"], table, start_from=first, epochs=100)
    again = trainer.train_surrogate()
    assert again.input_labels() == [*"cab"] and again.input_bounds()["a"][1] > 2
    assert error(again, beyond[40:]) < 0.3 * error(first, beyond[40:]) and error(again) < 0.05


@pytest.mark.parametrize("why", ["no weights", "another shape"])
def test_a_surrogate_whose_weights_cannot_continue_is_copied_first(first, why):
    start = first if why == "another shape" else TransformerSurrogate(first.graph, *LABELS)
    settings = {"architecture": "mlp", "feed_forward": 20, "epochs": 6}
    bounds = dict.fromkeys("abc", (-1, 1))
    warm, cold = (
        TransformerTrainer(
            *LABELS, TABLE[:20], None, bounds, start_from=s, **settings
        ).train_surrogate()
        for s in (start, None)
    )
    assert error(warm) < 0.25 * error(cold)


def test_an_input_that_was_constant_is_not_ignored():
    settings, flat = {"architecture": "mlp", "epochs": 100}, TABLE.eval("c = 0").eval("y = exp(a)")
    start = TransformerTrainer(*LABELS, flat, **settings).train_surrogate()
    table = TABLE.eval("y = exp(a) + c")
    again = TransformerTrainer(*LABELS, table, start_from=start, **settings).train_surrogate()
    assert error(again, table) < 0.3 * error(start, table)


def test_what_cannot_be_continued(first):
    with pytest.raises(TypeError, match="load_from_file"):
        TransformerTrainer(*LABELS, TABLE, start_from="first.json").train_surrogate()
    with pytest.raises(ValueError, match="differ in 'z'"):
        TransformerTrainer([*"abc"], ["y"], TABLE, start_from=first).train_surrogate()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t: t["shape"].update(feed_forward=10**9), "impossible settings"),
        (lambda t: t.update(inputs=["p", "q", "r"]), "other labels"),
        (lambda t: t["arrays"].pop("head.bias"), "do not fit"),
    ],
)
def test_a_damaged_training_state_is_refused(first, damage, message):
    sections = json.loads(saved(first))["sections"]
    damage(sections["training"])
    storage.write(stream := io.StringIO(), sections)
    with pytest.raises(ValueError, match=message):
        start = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
        TransformerTrainer(*LABELS, TABLE, start_from=start).train_surrogate()
