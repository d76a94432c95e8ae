"""``conserve`` closes its balances exactly, by the least change, and alters nothing else."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import select_outputs
from idaes_tnn.graph.discontinuities import Discontinuity
from idaes_tnn.physics.methanol_properties import ELEMENTS, GASES
from idaes_tnn.physics.reactor import CHANNELS, COMPONENTS, Tube
from idaes_tnn.surrogates import trained_reactor

RAW = trained_reactor()
BALANCES = ELEMENTS | {"CH4": {"CH4": 1}}
ATOMS = np.array([[row.get(name, 0) for name in CHANNELS] for row in BALANCES.values()])


def feeds(count=50):
    lower, upper = np.array(list(RAW.input_bounds().values())).T
    points = np.random.default_rng(1).uniform(lower, upper, (count, len(lower)))
    return pd.DataFrame(points, columns=RAW.input_labels())


def profiles(surrogate, table):
    labels = [f"{name}[{step}]" for step in range(1, 9) for name in CHANNELS]
    return surrogate.evaluate_surrogate(table)[labels].to_numpy().reshape(len(table), 8, -1)


def imbalance(surrogate, table):
    fed = table.to_numpy() @ ATOMS.T
    return abs(profiles(surrogate, table) @ ATOMS.T / fed[:, None] - 1).max()


@pytest.mark.parametrize("scales", [None, {"H2": 1e3, "CO": 1e-7}, {"H2O": 1e4, "CH3OH": 1e-9}])
def test_balances_close_at_every_step(scales):
    table = feeds()
    assert imbalance(RAW, table) > 1e-5
    assert imbalance(RAW.conserve(BALANCES, scales), table) < 1e-12
    assert imbalance(RAW.conserve(BALANCES, scales), 3 * table) < 1e-12


def test_inerts_and_other_channels_are_exact():
    table = feeds()
    after = profiles(RAW.conserve(BALANCES), table)
    assert (after[..., :2] == profiles(RAW, table)[..., :2]).all()
    assert (after[..., CHANNELS.index("N2")] == table[["N2[0]"]].to_numpy()).all()


def test_the_change_is_the_least_in_the_scales():
    table, scales = feeds(1), np.array([1, 1, 3, 2, 9, 1, 4, 0.5, 1]) * 1e-4
    before, fed = profiles(RAW, table)[0, -1], ATOMS @ table.to_numpy()[0]
    closed = {"type": "eq", "fun": lambda z: 1e4 * (ATOMS @ (before + scales * z) - fed)}
    least = minimize(
        lambda z: z @ z, np.zeros(9), jac=lambda z: 2 * z, constraints=closed, tol=1e-12
    )
    after = profiles(RAW.conserve(BALANCES, dict(zip(COMPONENTS, scales[2:]))), table)[0, -1]
    assert (after - before) / scales == pytest.approx(least.x, abs=1e-5)


def test_small_flows_are_not_swamped():
    table, water = feeds(8), CHANNELS.index("H2O")
    truth = np.array([Tube().profile(row) for row in table.to_numpy()])
    raw, kept = (profiles(s, table) - truth for s in (RAW, RAW.conserve(BALANCES)))
    assert np.linalg.norm(kept[..., water]) < 1.1 * np.linalg.norm(raw[..., water])


def test_redundant_balances_change_nothing():
    weights = {"C": 12.011, "H": 1.008, "O": 15.999, "N": 14.007}
    mass = {j: sum(w * ELEMENTS[e].get(j, 0) for e, w in weights.items()) for j in GASES}
    more = RAW.conserve(BALANCES | {"mass": mass, "N2": {"N2": 1e-9}})
    expected = profiles(RAW.conserve(BALANCES), feeds())
    assert profiles(more, feeds()) == pytest.approx(expected, rel=1e-11)


def test_all_else_is_kept_and_saved():
    jumps = [Discontinuity((0,), 0.0, 0.0, "a test")]
    jumping = TransformerSurrogate(RAW.graph, RAW.input_labels(), RAW.output_labels(), jumps=jumps)
    with pytest.raises(ValueError, match="jumps"):
        jumping.conserve({"N": {"N2": 2}}, {"N2": 1}).check_box(-np.ones(9), np.ones(9))
    with pytest.raises(ValueError, match="unbounded.*'N2'"):
        jumping.conserve({"N": {"N2": 2}})
    stream = io.StringIO()
    RAW.conserve(BALANCES).save(stream)
    loaded = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    assert (loaded.input_bounds(), loaded.domains) == (RAW.input_bounds(), RAW.domains)
    assert imbalance(loaded, feeds()) < 1e-12


def test_outputs_keep_any_order_and_a_missing_one_is_named():
    def subset(labels):
        graph = select_outputs(RAW.graph, [RAW.output_labels().index(k) for k in labels])
        return TransformerSurrogate(graph, RAW.input_labels(), labels, RAW.input_bounds())

    carbon, scales = {"C": {"CO": 1, "CO2": 1}}, {"CO": 1, "CO2": 2}
    labels = ["CO2[8]", "T[3]", "CO[1]", "CO[8]", "CO2[1]"]
    found = subset(labels).conserve(carbon, scales).evaluate_surrogate(feeds())
    expected = RAW.conserve(carbon, scales).evaluate_surrogate(feeds())[labels]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-12)
    with pytest.raises(ValueError, match=r"'CO2\[1\]'"):
        subset(labels[:-1]).conserve(carbon)


@pytest.mark.parametrize(
    ("balances", "scales", "message"),
    [
        ({}, None, "empty"),
        ({"C": {"C02": 1}}, None, "balance 'C'.*Did you mean"),
        ({"C": {"CO": 0}}, None, "'C' needs finite"),
        ({"C": {"CO": np.nan}}, None, "'C' needs finite"),
        ({"CO": 1}, None, "'CO' must be a dict"),
        (BALANCES, {"CO": -1}, "positive.*'CO'"),
    ],
)
def test_bad_balances_are_named(balances, scales, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RAW.conserve(balances, scales)
