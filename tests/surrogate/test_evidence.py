import io
import json

import numpy as np
import pandas as pd
import pytest
from models import BOUNDS, OUTPUTS, small

from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.graph.serialise import encode_array
from idaes_tnn.surrogate import storage
from idaes_tnn.surrogate.evidence import Evidence, likely_errors
from idaes_tnn.surrogates import keep_evidence

INPUTS = list(BOUNDS)
QUICK = {"architecture": "mlp", "epochs": 2}


def table(count, seed, error=lambda x: 0.0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({label: rng.uniform(*ends, count) for label, ends in BOUNDS.items()})
    return x.join(small().evaluate_surrogate(x).add(error(x), axis=0))


def informed(fitted, held_out):
    keep_evidence(surrogate := small(), fitted, held_out)
    return surrogate


def saved(surrogate):
    surrogate.save(stream := io.StringIO())
    return stream.getvalue()


def test_rows_are_known_again_in_any_order_and_after_a_trip_through_text():
    fitted, other = table(3000, 0), table(3000, 1)
    evidence = TransformerSurrogate.load(io.StringIO(saved(informed(fitted, other)))).evidence
    again = pd.read_csv(io.StringIO(fitted.iloc[::-1, ::-1].to_csv()))
    assert evidence.seen(again).all() and evidence.seen(fitted[INPUTS]).all()
    assert not evidence.seen(other).any()
    assert evidence.seen(fitted.assign(y=fitted.y + 0.1)).mean() < 0.02  # a new measurement
    assert Evidence.of(other, fitted[::-1], INPUTS, OUTPUTS, "").digest == evidence.digest
    assert Evidence.of(other, fitted[1:], INPUTS, OUTPUTS, "").digest != evidence.digest


def test_a_large_table_makes_a_small_file():
    rows = table(300_000, 0)
    surrogate = informed(rows[:250_000], rows[250_000:])
    assert len(saved(surrogate)) < 300_000 and surrogate.evidence.n_fitted == 250_000
    seen = surrogate.evidence.seen(rows)
    assert seen[:250_000].sum() == 2**15 and not seen[250_000:].any()


def test_only_new_rows_are_added():
    fitted, held, new = table(30, 0), table(10, 1), table(5, 2)
    evidence = informed(fitted, held).evidence.with_held_out(pd.concat([fitted, held, new]))
    assert evidence.n_held_out == 15
    assert np.allclose(np.sort(evidence.held_out.y), np.sort([*held.y, *new.y]), atol=1e-6)


def test_the_likely_error_follows_the_residuals_nearby_and_grows_in_a_gap():
    rng = np.random.default_rng(0)
    rows = table(600, 0, lambda x: np.where(x.a > 0.5, 0.1, 0.005) * rng.normal(size=len(x)))
    points = pd.DataFrame({"a": [-0.5, 1.5], "b": 2.0})
    quiet, noisy = likely_errors(informed(rows[:300], rows[300:]), points).y
    assert 0.05 < noisy < 0.2 and quiet < noisy / 3

    rows = table(300, 0, lambda x: 0.1 * np.sin(3 * x.a + 2 * x.b)).query("a < 0.5")
    surrogate = informed(rows[40:], rows[:40])
    near, far = surrogate.evidence.sparsity(points)
    assert near < 1.5 and far > 4
    assert likely_errors(surrogate, points).y[0] == pytest.approx(0.1 * np.sin(2.5), rel=0.1)
    assert likely_errors(surrogate, points).y[1] > 0.03
    assert likely_errors(small(), points) is None


def test_an_exact_network_and_repeated_or_constant_inputs_have_no_error():
    x = pd.DataFrame({"a": [0.0, 0.0, 1.0, 1.0, 0.5], "b": 1.0})
    rows = x.join(small().evaluate_surrogate(x))
    assert (likely_errors(informed(rows, rows[-1:]), x).to_numpy() < 1e-6).all()


@pytest.mark.parametrize("fitted", [0, 1, 3])
@pytest.mark.parametrize("held", [1, 2])
def test_the_fewest_rows_give_a_finite_error(fitted, held):
    rows = table(5, 0, lambda x: 0.1).assign(z=0.0)
    surrogate = informed(rows[:fitted], rows[-held:])
    likely = likely_errors(surrogate, table(3, 1))
    assert np.isfinite(likely.to_numpy()).all() and (likely.y > 0.02).all()
    assert np.isfinite(surrogate.evidence.sparsity(table(3, 1))).all()
    assert likely_errors(surrogate, rows[:0]).empty


@pytest.mark.parametrize(
    "change",
    [
        lambda e: e.update(inputs=["b", "a"]),
        lambda e: e.update(outputs=["x", "y", "w"]),
        lambda e: e.update(split=None),
        lambda e: e.update(counts=[1, -1]),
        lambda e: e["arrays"].pop(),
        lambda e: e["arrays"].__setitem__(1, encode_array(np.zeros(5))),
        lambda e: e["arrays"].__setitem__(2, encode_array(np.zeros((3, 4)))),
        lambda e: e["arrays"].__setitem__(2, encode_array(np.zeros((50_000, 5)))),
        lambda e: e["arrays"].__setitem__(3, encode_array(np.full((3, 5), np.nan))),
    ],
)
def test_malformed_evidence_is_refused(change):
    sections = json.loads(saved(informed(table(9, 0), table(4, 1))))["sections"]
    change(sections["evidence"])
    storage.write(stream := io.StringIO(), sections)
    with pytest.raises(ValueError, match="corrupt"):
        TransformerSurrogate.load(io.StringIO(stream.getvalue()))


def test_the_trainer_tells_fitted_rows_from_held_out_ones_through_a_retraining():
    rows = table(60, 0).assign(weight=[0] * 5 + [1] * 55)
    trainer = TransformerTrainer(INPUTS, OUTPUTS, rows, weights="weight", **QUICK)
    first = trainer.train_surrogate()
    assert list(rows.index[first.evidence.seen(rows)]) == list(trainer.training_rows.index)
    assert first.evidence.n_fitted + first.evidence.n_held_out == 55

    held = pd.concat([trainer.training_rows[:3], table(6, 2)])
    second = TransformerTrainer(
        INPUTS[::-1], OUTPUTS, table(20, 1), held, start_from=first, epochs=1
    ).train_surrogate()
    assert second.evidence.seen(trainer.training_rows).all()
    assert second.evidence.n_held_out == 6 and "start_from" in second.evidence.split


def test_conserving_and_distilling_change_the_error_and_keep_the_truth():
    rows = table(200, 0)
    rows["z"] = 1 - rows.x - rows.y
    surrogate, points = informed(rows[50:], rows[:50]), table(5, 1)
    closed = surrogate.conserve({"sum": dict.fromkeys(OUTPUTS, 1)}, totals={"sum": 1})
    for one in surrogate, closed:
        wrong = abs(one.evaluate_surrogate(points).z - (1 - points.x - points.y))
        assert (likely_errors(one, points).z / wrong).median() == pytest.approx(1, rel=0.1)

    settings = QUICK | {"certifiable": False, "runs": 32}
    twin = surrogate.distil({"a": (0.0, 1.0)}, **settings)
    assert twin.evidence.held_out.a.between(0, 1).all() and twin.evidence.seen(rows[50:]).all()
    assert surrogate.distil({"a": (0.0, 1e-3)}, **settings).evidence is None
