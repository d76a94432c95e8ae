"""``with_intervals``, on processes whose noise is known."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from scipy.signal import lfilter
from scipy.stats import norm

from idaes_tnn import TransformerSurrogate, TransformerTrainer, cli
from idaes_tnn.bounds import Bounder
from idaes_tnn.common.labels import interval_ends, point_labels
from idaes_tnn.graph import GraphBuilder, evaluate, select_outputs
from idaes_tnn.learning.splitting import Windows
from idaes_tnn.surrogate.intervals import half_widths_of
from idaes_tnn.tables import from_log, labels_of
from idaes_tnn.testing import assert_accurate, assert_equations_agree

BOX = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
QUICK = {"architecture": "mlp", "epochs": 10, "progress": False}


def network(function="tanh", outputs=("y", "z")):
    """Its two outputs sum to 1."""
    builder = GraphBuilder(2)
    hidden = builder.elementwise(function, builder.affine(builder.input, [[2, 1], [-1, 2]], -0.5))
    graph = builder.build(builder.affine(hidden, [[1, 0.5], [-1, -0.5]], [0, 1]))
    return TransformerSurrogate(graph, list(BOX), outputs, BOX)


def noise(rows):
    return pd.DataFrame(
        {"y": 0.01 + 0.1 * rows.a, "z": 0.01 + 0.1 * np.exp(-30 * (rows.b - 0.5) ** 2)}
    )


def table(count, seed, surrogate=None):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.random((count, 2)), columns=list(BOX))
    mean = (surrogate or network()).evaluate_surrogate(rows)
    return rows.join(mean + noise(rows) * rng.normal(size=mean.shape))


def widths(surrogate, rows):
    found, ends = surrogate.evaluate_surrogate(rows), interval_ends(surrogate.output_labels())
    return pd.DataFrame({label: found[up] - found[low] for label, (low, up) in ends.items()})


def coverage(surrogate, rows):
    found, ends = surrogate.evaluate_surrogate(rows), interval_ends(surrogate.output_labels())
    return np.array([rows[k].between(found[a], found[b]).mean() for k, (a, b) in ends.items()])


def reloaded(surrogate):
    surrogate.save(stream := io.StringIO())
    return TransformerSurrogate.load(io.StringIO(stream.getvalue()))


@pytest.fixture(scope="module")
def smooth():
    return network().with_intervals(table(1000, 0))


@pytest.fixture(scope="module")
def trained():
    """It has no rows with ``a`` in the middle."""
    rows = table(500, 1).query("abs(a - 0.5) > 0.2")
    return rows, TransformerTrainer(list(BOX), ["y", "z"], rows, **QUICK).train_surrogate()


def test_only_a_pair_of_ends_with_its_output_is_an_interval():
    labels = ["T[1]", "T[1].lower", "T[1].upper", "x", "x.upper", "q.lower", "q.upper"]
    assert interval_ends(labels) == {"T[1]": ("T[1].lower", "T[1].upper")}
    assert point_labels(labels) == ["T[1]", "x", "x.upper", "q.lower", "q.upper"]


@pytest.mark.parametrize(("seed", "level"), [(1, 0.95), (2, 0.95), (3, 0.9), (4, 0.8)])
def test_the_coverage_is_the_level(seed, level):
    found = network().with_intervals(table(1200, seed), level)
    assert coverage(found, table(5000, 99)) == pytest.approx(level, abs=0.04)


def test_the_width_follows_the_noise(smooth):
    rows = table(2000, 5)
    ideal = 2 * norm.ppf(0.975) * noise(rows)
    assert (widths(smooth, rows).corrwith(ideal) > 0.9).all()
    assert (widths(smooth, rows).mean() / ideal.mean()).between(0.9, 1.25).all()


@pytest.mark.parametrize(("count", "level", "rank"), [(19, 0.95, 19), (39, 0.9, 36), (40, 0.9, 37)])
def test_the_quantile_is_the_finite_sample_one(count, level, rank):
    rows = pd.DataFrame({"a": 0.5, "b": 0.5}, range(count))
    rows = rows.join(network().evaluate_surrogate(rows).add(np.arange(1, count + 1), axis=0))
    assert widths(network().with_intervals(rows, level), rows).values == pytest.approx(2 * rank)


def test_the_width_grows_where_the_training_rows_are_thin(trained):
    rows = table(90, 2).query("abs(a - 0.5) > 0.2")  # too few to fit the noise
    points = pd.DataFrame({"a": [0.15, 0.85, 0.5, 1.5], "b": 0.5})
    left, right, gap, outside = widths(trained[1].with_intervals(rows), points).y
    assert min(gap, outside) > 1.4 * max(left, right)


def log(count, seed):
    rng = np.random.default_rng(seed)
    u = rng.random(count // 10).repeat(10)
    y = lfilter([1], [1, -0.8], u + (0.02 + 0.2 * u) * rng.normal(size=count))
    frame = pd.DataFrame({"y": y, "u": u})
    return from_log(frame, channels=["y"], controls=["u"], history=1, horizon=3)


def lag():
    inputs, outputs = labels_of(log(20, 0))
    weights = np.tril(0.8 ** np.subtract.outer(range(4), range(4)))[1:]
    weights = pd.DataFrame(weights, columns=["y[0]", "u[1]", "u[2]", "u[3]"])
    weights = weights.reindex(columns=inputs, fill_value=0)
    builder = GraphBuilder(len(inputs))
    return TransformerSurrogate(
        builder.build(builder.affine(builder.input, weights)), inputs, outputs
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_a_log_is_covered_at_each_step_and_no_end_reads_a_later_control(seed):
    found, rows = lag().with_intervals(log(1500, seed).sample(frac=1, random_state=0)), log(9000, 9)
    assert coverage(found, rows) == pytest.approx(0.95, abs=0.04)
    before, after = widths(found, rows), widths(found, rows.assign(**{"u[2]": 1 - rows["u[2]"]}))
    assert (np.diff(before.mean()) > 0).all()
    steady = rows["u[0]"] == rows["u[1]"]  # Moves are rare, so the data are thin there.
    assert before["y[1]"][steady].corr(rows["u[1]"]) > 0.9
    assert before["y[1]"].equals(after["y[1]"])
    assert not np.allclose(before["y[2]"], after["y[2]"], rtol=0.1)
    one = select_outputs(found.graph, [found.output_labels().index("y[1].upper")])
    assert len(one.nodes) < len(found.graph.nodes) / 2  # A solver drops the other steps' widths.


def test_a_trend_in_the_noise_is_not_followed_to_where_no_error_was_measured():
    surrogate, rows = network(), table(1200, 1).query("a > 0.6")
    surrogate._remember(table(300, 0))
    exact = surrogate.evaluate_surrogate(rows).y
    rows = rows.assign(y=exact + (rows.y - exact) * (rows.a - 0.55))
    found = surrogate.with_intervals(rows)
    assert widths(found, rows.assign(a=0.2)).y.mean() > 0.5 * widths(found, rows).y.mean()


def test_the_parts_of_a_log_share_no_sample():
    rows = log(600, 0)
    shuffle = np.random.default_rng(0).permutation(len(rows))
    inputs, outputs = labels_of(rows)
    windows = Windows(rows[inputs + outputs].to_numpy()[shuffle], inputs + outputs, len(inputs))
    first, second = (shuffle[part] for part in windows.interleaved(0.4))
    assert windows.overlap == pytest.approx(4, abs=0.02)
    assert abs(first[:, None] - second).min() == 4
    assert (np.diff(second) > 0).all()
    assert len(first) > 0.3 * len(rows) and len(second) == pytest.approx(0.6 * len(rows), abs=5)


def test_the_ends_are_ordered_anywhere_and_the_outputs_are_as_they_were(smooth):
    sizes = np.logspace(-1, 6, 2000)[:, None]
    rows = pd.DataFrame(sizes * np.random.default_rng(0).normal(size=(2000, 2)), columns=list(BOX))
    found = smooth.evaluate_surrogate(rows)
    assert list(found) == ["y", "z", "y.lower", "y.upper", "z.lower", "z.upper"]
    assert found[["y", "z"]].equals(network().evaluate_surrogate(rows))
    assert found.eval("`y.lower` < y < `y.upper` and `z.lower` < z < `z.upper`").all()
    assert not smooth.graph.has_kinks


def test_an_exact_output_is_covered():
    rows = table(200, 0)
    rows.update(network().evaluate_surrogate(rows))
    found = network().with_intervals(rows)
    assert (coverage(found, rows) == 1).all() and widths(found, rows).max(axis=None) < 1e-12


def test_a_second_call_replaces_the_intervals_also_after_a_file(smooth):
    rows, loaded = table(150, 7), reloaded(smooth)
    assert (loaded.level, network().level) == (0.95, None)
    assert loaded.evaluate_surrogate(rows).equals(smooth.evaluate_surrogate(rows))
    again, once = loaded.with_intervals(rows, 0.8), network().with_intervals(rows, 0.8)
    assert again.evaluate_surrogate(rows).equals(once.evaluate_surrogate(rows))
    assert (again.level, len(again.graph.nodes)) == (0.8, len(once.graph.nodes))


def test_a_file_saved_earlier_keeps_its_intervals_through_conserve():
    saved = TransformerSurrogate.load_from_file(
        Path(__file__).parents[1] / "samples/intervals.json"
    )
    found, rows = saved.conserve({"sum": {"y": 1, "z": 1}}, totals={"sum": 1}), table(500, 1)
    assert saved.level == 0.8 and coverage(saved, rows) == pytest.approx(0.8, abs=0.15)
    assert widths(found, rows).values == pytest.approx(widths(saved, rows).values)


def chance(surrogate, **options):
    m = pyo.ConcreteModel()
    m.block = SurrogateBlock()
    m.block.build_model(surrogate, **options)
    m.limit = pyo.Constraint(expr=m.block.outputs["y.upper"] <= 0.9)
    m.goal = pyo.Objective(expr=m.block.inputs["a"] + 0.3 * m.block.inputs["b"], sense=pyo.maximize)
    return m


@pytest.mark.parametrize("solver", ["tnn_global", "ipopt", "highs"])
def test_a_chance_constraint_agrees_with_a_grid(smooth, solver):
    if solver == "ipopt" and not shutil.which("ipopt"):
        pytest.skip("needs Ipopt")
    surrogate, options = smooth, {}
    if solver == "highs":
        surrogate = network("relu").with_intervals(table(300, 0, network("relu")))
        options = {"formulation": "minlp"}
    m = chance(surrogate, **options)
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
    grid = pd.DataFrame(np.mgrid[0:1:301j, 0:1:301j].reshape(2, -1).T, columns=list(BOX))
    best = (grid.a + 0.3 * grid.b)[surrogate.evaluate_surrogate(grid)["y.upper"] <= 0.9].max()
    assert best - 2e-4 <= pyo.value(m.goal) <= best + 0.005


def test_the_network_and_not_the_width_decides_where_a_search_splits():
    builder = GraphBuilder(2)
    graph = builder.build(builder.elementwise("tanh", builder.gather(builder.input, [0, 0])))
    plain = TransformerSurrogate(graph, list(BOX), ["y", "z"], BOX)
    (enclosure,) = Bounder(plain.with_intervals(table(300, 0, plain)).graph).enclose([0, 0], [1, 1])
    assert 0 < enclosure.sensitivity[1] < 0.25 * enclosure.sensitivity[0]


def test_the_assertions_take_a_surrogate_with_intervals(smooth):
    assert_accurate(smooth, table(50, 0), rmse=0.1)
    assert_equations_agree(smooth, table(5, 0))


def test_the_widths_are_found_again_beside_constant_and_copied_outputs():
    builder = GraphBuilder(2)
    graph = builder.build(builder.concatenate([builder.gather(builder.input, [1]), np.ones(1)], 0))
    rows = table(50, 0)
    found = reloaded(TransformerSurrogate(graph, list(BOX), ["y", "z"]).with_intervals(rows))
    halves = evaluate(half_widths_of(network(), found.graph), rows[list(BOX)])
    assert 2 * halves == pytest.approx(widths(found, rows).values)


def test_conserving_carries_the_intervals(smooth, caplog):
    """The balance is wrong, so the errors grow, and the widths must."""
    found = reloaded(smooth.conserve({"sum": {"y": 1, "z": 1}}, totals={"sum": 1.06}))
    rows = table(3000, 8)
    assert found.evaluate_surrogate(rows).eval("y + z").values == pytest.approx(1.06)
    assert (found.output_labels(), found.level) == (smooth.output_labels(), 0.95)
    assert coverage(found, rows) == pytest.approx(0.95, abs=0.04)
    assert "Call with_intervals" in caplog.text


@pytest.mark.parametrize("box", [{}, {"b": (0.5, 0.5)}])
def test_a_twin_has_intervals_that_allow_for_its_deviation(smooth, box):
    twin = reloaded(smooth.distil(box, runs=64, certifiable=False, **QUICK))
    rows = table(20000, 8).query("abs(b - 0.5) < 0.01" if box else "a > 0")
    assert (twin.output_labels(), list(twin.deviation.index)) == (
        smooth.output_labels(),
        ["y", "z"],
    )
    assert (coverage(twin, rows) > 0.91).all()


def test_training_continues_from_a_surrogate_with_intervals(trained):
    rows, plain = trained
    start = reloaded(plain.with_intervals(table(40, 3)))
    trainer = TransformerTrainer(list(BOX), ["y", "z"], rows, start_from=start, **QUICK)
    assert trainer.train_surrogate().output_labels() == ["y", "z"]


def test_training_rows_are_refused_and_a_few_are_left_out(trained, caplog):
    rows, surrogate = trained
    with pytest.raises(ValueError, match=f"trained on .* of these {len(rows)} rows"):
        surrogate.with_intervals(rows)
    new, old = table(60, 4), rows[surrogate.evidence.seen(rows)][:1]
    mixed = surrogate.with_intervals(pd.concat([old, new]))
    assert "trained on 1 of these 61 rows" in caplog.text and "may be 0.06 from" in caplog.text
    assert widths(mixed, new).equals(widths(surrogate.with_intervals(new), new))


def test_an_import_knows_its_training_data():
    torch, rows = pytest.importorskip("torch"), table(30, 0)
    imported = TransformerSurrogate.from_torch(
        torch.nn.Linear(2, 2), torch.zeros(1, 2), list(BOX), ["y", "z"], training_data=rows
    )
    with pytest.raises(ValueError, match="trained on 30 of"):
        reloaded(imported).with_intervals(rows)


@pytest.mark.parametrize(
    ("rows", "level", "message"),
    [
        (table(18, 0), 0.95, "at least 19 rows, and there are 18"),
        (table(0, 0), 0.99, "at least 99 rows"),
        (table(30, 0), 95, "between 0 and 1"),
        (table(30, 0), np.nan, "between 0 and 1"),
        (table(30, 0).drop(columns="z"), 0.95, "lacks the columns 'z'"),
        (table(30, 0).reindex(range(31)), 0.95, "NaN .* row 30"),
    ],
)
def test_bad_input_is_named(rows, level, message):
    with pytest.raises(ValueError, match=message):
        network().with_intervals(rows, level)


def test_clashing_labels_and_a_network_that_fails_are_named():
    with pytest.raises(ValueError, match=r"already has the labels 'y\.upper'"):
        network(outputs=["y", "y.upper"]).with_intervals(table(30, 0))
    with pytest.raises(ValueError, match="'y' is NaN or infinite in the row"):
        network("log").with_intervals(table(30, 0))


def test_the_command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    lag().fit_domains(rows := log(80, 0)).save_to_file("s.json")
    rows[["y[0]", "u[1]"]].set_axis(["y", "u"], axis=1).to_csv("log.csv", index=False)
    solve = ["optimize", "s.json", "--maximize", "y[3]", "--limit", "y[3].upper<=5", "--quiet"]
    assert cli.main(solve) == 2
    assert "'idaes-tnn intervals'" in capfd.readouterr().err
    calibrate = ["intervals", "s.json", "log.csv", "--log", "--delay", "1", "-o", "s.json"]
    assert cli.main(calibrate) == 2
    assert cli.main([*calibrate, "--overwrite", "--level", "0.9"]) == 0
    capfd.readouterr()
    assert cli.main(["info", "s.json"]) == cli.main([*solve, "--solver", "local"]) == 0
    text = capfd.readouterr().out
    assert "and 3 outputs" in text and "90% interval" in text
    assert ["step", "y", "y.lower", "y.upper"] in map(str.split, text.splitlines())
