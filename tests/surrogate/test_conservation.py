"""``conserve`` closes its balances exactly, by the least change, and alters nothing else."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import GraphBuilder, evaluate, inline, select_outputs
from idaes_tnn.graph.discontinuities import Discontinuity
from idaes_tnn.physics.methanol_properties import ELEMENTS, GASES
from idaes_tnn.physics.reactor import CHANNELS, COMPONENTS, Tube
from idaes_tnn.surrogates import trained_reactor


def leaky():
    """The shipped reactor, whose balances close, with an error of up to 0.1% on each output."""
    shipped = trained_reactor()
    b = GraphBuilder(shipped.n_inputs())
    errors = np.random.default_rng(0).uniform(0.999, 1.001, shipped.n_outputs())
    graph = b.build(b.scale(inline(b, shipped.graph, b.input), errors))
    labels = shipped.input_labels(), shipped.output_labels()
    found = TransformerSurrogate(graph, *labels, shipped.input_bounds())
    found._regions = shipped._regions
    return found


RAW = leaky()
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


def plain(outputs=("x_A", "x_B", "x_C"), total=1.0, error=0.004, inputs=("T", "P", "feed")):
    """Shares of a total, each with an error. A total of ``None`` is the last input."""
    b, rng = GraphBuilder(3), np.random.default_rng(0)
    shares = b.softmax(b.affine(b.input, [[3, 0, 0], [0, 3, 0], [-2, -2, 0]]))
    wobble = b.scale(b.elementwise("sin", b.affine(b.input, 9 * rng.normal(size=(3, 3)))), error)
    whole = b.gather(b.input, [2]) if total is None else total
    graph = b.build(b.multiply(b.add(shares, wobble), whole))
    bounds = dict(zip(inputs, [(-1, 1), (-1, 1), (0.9, 1.1)]))
    return TransformerSurrogate(graph, inputs, outputs, bounds)


def sums(surrogate):
    points = np.random.default_rng(1).uniform([-1, -1, 0.9], [1, 1, 1.1], (200, 3))
    return evaluate(surrogate.graph, points).sum(axis=1), points[:, 2]


SHARES = {"x_A": 1, "x_B": 1, "x_C": 1}


@pytest.mark.parametrize("outputs", [list(SHARES), ["y[0]", "y[1]", "y[2]"]])
@pytest.mark.parametrize(("total", "error"), [(1, 0.004), (1, 0.03), (100, 0.004), (2.5, 0)])
def test_a_total_is_given_or_inferred(outputs, total, error, caplog):
    raw, balance = plain(outputs, total, error), {"sum": dict.fromkeys(outputs, 1)}
    assert sums(raw.conserve(balance, totals={"sum": 7}))[0] == pytest.approx(7, rel=1e-14)
    assert not caplog.text
    assert sums(raw.conserve(balance))[0] == pytest.approx(total, rel=1e-14)
    assert f"'sum' is taken to total {total}," in caplog.text


def test_fractions_stay_between_0_and_1():
    points = np.random.default_rng(1).uniform(-3, 3, (200, 3))
    assert evaluate(plain().conserve({"sum": SHARES}).graph, points).min() < 0
    shares = evaluate(plain().conserve({"sum": SHARES}, nonnegative=True).graph, points)
    assert shares.min() >= 0
    assert shares.sum(axis=1) == pytest.approx(1, rel=1e-14)


def test_a_total_is_inferred_on_the_data_where_it_has_some():
    raw = plain(total=None)
    with pytest.raises(ValueError, match=r"not keep it constant.*totals=\{'sum': 1\}"):
        raw.conserve({"sum": SHARES})
    rows = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (40, 2)), columns=["T", "P"])
    raw.fit_domains(rows.assign(feed=3.0))
    assert sums(raw.conserve({"sum": SHARES}))[0] == pytest.approx(3, rel=1e-14)


@pytest.mark.parametrize(
    "terms", [SHARES | {"feed": -1}, SHARES | {"feed": 1}, dict.fromkeys(SHARES, -2) | {"feed": 2}]
)
def test_what_comes_in_goes_out(terms):
    out, fed = sums(plain(total=None).conserve({"mass": terms}, nonnegative=True))
    assert out == pytest.approx(fed, rel=1e-14)
    out, fed = sums(plain().conserve({"mass": terms}, totals={"mass": 3}))
    assert terms["x_A"] * out + terms["feed"] * fed == pytest.approx(3, rel=1e-14)


def test_channels_have_their_total_at_each_step():
    kept = RAW.conserve({"all": dict.fromkeys(COMPONENTS, 1)}, totals={"all": 1})
    assert profiles(kept, feeds())[..., 2:].sum(axis=-1) == pytest.approx(1, rel=1e-14)
    stepped = plain(["A[1]", "B[1]", "C[1]"])
    assert sums(stepped.conserve({"sum": {"A": 1, "B": 1, "C": 1}}))[0] == pytest.approx(1, 1e-14)


def test_a_balance_of_labels_may_join_steps():
    kept = RAW.conserve(BALANCES | {"tie": {"H2O[7]": 1, "H2O[8]": -1}}, totals={"tie": 0})
    water = profiles(kept, feeds())[..., CHANNELS.index("H2O")]
    assert imbalance(kept, feeds()) < 1e-12
    assert water[:, 6] == pytest.approx(water[:, 7], rel=1e-12)


@pytest.mark.parametrize(
    ("raw", "balances", "options", "message"),
    [
        (plain(), {"s": {"x_a": 1}}, {}, "Did you mean 'x_A'.*choices are 'x_A'"),
        (plain(), {"s": {"x_A": 1, "x_B": 1}}, {}, "not keep it constant"),
        (plain(), {"s": {"feed": 1}}, {}, "only inputs"),
        (plain(), {"s": SHARES}, {"totals": {"t": 1}}, "Unknown in totals"),
        (plain(), {"s": SHARES}, {"totals": {"s": "1"}}, "finite numbers.*'s'"),
        (plain(), {"s": SHARES, "t": SHARES}, {"totals": {"s": 1, "t": 2}}, "contradict"),
        (plain(), {"s": SHARES}, {"totals": {"s": -1}, "nonnegative": True}, "No non-negative"),
        (plain(["A[1]", "B[1]", "C"]), {"s": {"A": 1, "C": 1}}, {}, "mixes.*'C'"),
        (
            plain(["A[1]", "B[1]", "C"], inputs=["A[0]", "P", "F"]),
            {"s": {"A": 1, "B": 1}},
            {},
            r"'B\[0\]'.*totals",
        ),
        (
            TransformerSurrogate(plain().graph, list("TPF"), list(SHARES)),
            {"s": SHARES},
            {},
            "unbounded.*totals",
        ),
    ],
)
def test_bad_totals_are_named(raw, balances, options, message):
    with pytest.raises(ValueError, match=message):
        raw.conserve(balances, **options)
