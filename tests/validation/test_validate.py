"""The report's figures against scikit-learn, its checks against planted faults, and its page."""

import base64
import io
from dataclasses import fields
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from models import BOUNDS, small, surrogate_of
from sklearn import metrics

from idaes_tnn import TransformerSurrogate, validate
from idaes_tnn.modeling.equations.block import Equations
from idaes_tnn.testing import assert_accurate, assert_covered, assert_equations_agree
from idaes_tnn.validation import page, plots


def relabelled(outputs, inputs=("a", "b"), bounds=None):
    return TransformerSurrogate(small().graph, inputs, outputs, bounds)


def noisy(surrogate, rows=40):
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame(rng.uniform(0.5, 2, (rows, 2)), columns=surrogate.input_labels())
    outputs = surrogate.evaluate_surrogate(inputs)
    return inputs.join(outputs + rng.normal(0.01, 0.02, outputs.shape))


def with_activation(name):
    return surrogate_of(lambda b, x: b.elementwise(name, x), BOUNDS, ["x", "y"])


def test_errors_agree_with_scikit_learn():
    surrogate = relabelled(["T[2]", "duty", "T[1]"])
    data = noisy(surrogate).assign(note="text").iloc[:, ::-1].set_axis([7] * 40)
    report, predicted = (
        validate(surrogate, data, formulations=()),
        surrogate.evaluate_surrogate(data),
    )
    for label in predicted:
        pair, row = (data[label], predicted[label]), report.errors.loc[label]
        assert row.rmse == pytest.approx(metrics.root_mean_squared_error(*pair))
        assert row.relative_rmse == pytest.approx(row.rmse * 40**0.5 / np.linalg.norm(pair[0]))
        assert row.mae == pytest.approx(metrics.mean_absolute_error(*pair))
        assert row.max_error == pytest.approx(metrics.max_error(*pair))
        assert row.r2 == pytest.approx(metrics.r2_score(*pair))
        assert row.bias == pytest.approx(pair[1].mean() - pair[0].mean())
    both = ["T[1]", "T[2]"]
    pooled = metrics.r2_score(data[both], predicted[both], multioutput="variance_weighted")
    assert report.by_channel.r2["T"] == pytest.approx(pooled)
    assert report.by_channel.rmse["duty"] == report.errors.rmse["duty"]
    assert report.by_step.to_dict() == {"T": dict(zip([1, 2], report.errors.rmse[both]))}
    assert "RMS error by step" in str(report) and "no bounds and no domain" in str(report)


@pytest.mark.parametrize("rows", [1, 40])
def test_constant_data_has_no_r2(rows, tmp_path):
    data = noisy(small(), rows).assign(x=0.1)
    report = validate(small(), data, formulations=())
    assert np.isnan(report.errors.r2["x"]) and report.by_step.empty
    assert "constant" in str(report)
    report.to_html(tmp_path / "report.html")
    with pytest.raises(AssertionError, match="x: the data is constant"):
        assert_accurate(small(), data, r2=-1e9)


def test_an_overflow_is_an_infinite_error(tmp_path):
    surrogate = with_activation("exp")
    data = noisy(surrogate)
    data.loc[3, "a"] = 1e4
    report = validate(surrogate, data)
    assert report.errors.max_error["x"] == np.inf
    report.to_html(tmp_path / "report.html")
    with pytest.raises(AssertionError, match="x: rmse is inf"):
        assert_accurate(surrogate, data, rmse=1e9)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data.drop(columns="y"), "lacks the columns 'y'"),
        (lambda data: data.iloc[:0], "no rows"),
        (lambda data: data.assign(z=np.nan), "NaN or infinity in the column 'z'"),
        (lambda data: data.assign(a="high"), "text in the column 'a'"),
    ],
)
def test_bad_data_is_named(spoil, message):
    with pytest.raises(ValueError, match=message):
        validate(small(), spoil(noisy(small())))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="load_from_file"):
        validate("reactor.json", noisy(small()))
    with pytest.raises(ValueError, match="full_space"):
        validate(small(), noisy(small()), formulations="fullspace")


@pytest.mark.parametrize("surrogate", [small(), relabelled(list("xyz")), with_activation("relu")])
def test_equations_agree_with_or_without_bounds_and_for_rows_outside_them(surrogate):
    data = noisy(surrogate)
    data.loc[0, "a"] = -50.0
    assert list(validate(surrogate, data).equations.status) == ["ok", "ok"]
    assert_equations_agree(surrogate, data[["a", "b"]])


def wrong_output(equations):
    row = equations.output_rows["x"]
    row.set_value(row.body == row.upper + 1e-3)


def wrong_row(equations):
    equations.in_box_row.set_value(equations.in_box == 1.001)


def wrong_bound(equations):
    equations.in_box.setub(0.999)


@pytest.mark.parametrize(
    ("fault", "measure"),
    [
        (wrong_output, "output_error"),
        (wrong_row, "row_violation"),
        (wrong_bound, "bound_violation"),
    ],
)
def test_a_fault_in_the_pyomo_model_is_found(fault, measure, monkeypatch):
    build = Equations.build
    monkeypatch.setattr(Equations, "build", lambda self, *a: (build(self, *a), fault(self)))
    table = validate(small(), noisy(small())).equations
    assert list(table.status) == ["failed", "failed"]
    assert list(table[measure]) == pytest.approx([1e-3, 1e-3], rel=0.5)
    with pytest.raises(AssertionError, match=measure):
        assert_equations_agree(small(), noisy(small()))


def test_a_skipped_check_says_why_and_never_passes():
    gelu = with_activation("gelu")
    for report, reason in (
        (validate(gelu, noisy(gelu)), "GELU"),
        (validate(small(), noisy(small()), max_terms=5), "max_terms=5"),
    ):
        assert list(report.equations.status) == ["skipped", "skipped"] and reason in str(report)
    with pytest.raises(ValueError, match="GELU"):
        assert_equations_agree(gelu, noisy(gelu))
    with pytest.raises(AssertionError):
        assert_equations_agree(gelu, noisy(gelu), gelu="tanh")
    assert_equations_agree(gelu, noisy(gelu), gelu="tanh", tolerance=4.8e-4)


def test_coverage_of_the_box():
    data = noisy(small())
    data.loc[:9, "b"] = 3.5
    assert list(validate(small(), data, formulations=()).coverage.loc["box"]) == [30, 40, 0.75, 0]
    assert_covered(small(), data, share=0.75)
    with pytest.raises(AssertionError, match="30 of 40"):
        assert_covered(small(), data)
    with pytest.raises(ValueError, match="fit_domains"):
        assert_covered(small(), data, "ellipsoid")


def test_rows_off_correlated_data_are_in_the_box_alone():
    data = noisy(small(), 200)
    data["b"] = data.a + np.random.default_rng(1).normal(0, 0.01, 200).clip(0)
    surrogate = small().fit_domains(data)
    rows = data.iloc[:10].copy()
    rows.loc[:3, ["a", "b"]] = 0.6, 1.9
    table = validate(surrogate, rows, formulations=()).coverage
    assert table.inside.to_dict() == {"box": 10, "convex_hull": 6, "ellipsoid": 6, "clusters": 6}
    with pytest.raises(AssertionError, match="6 of 10"):
        assert_covered(surrogate, rows, "convex_hull")


def test_limits_by_label_and_by_channel():
    surrogate = relabelled(["T[1]", "T[2]", "duty"])
    data = noisy(surrogate)
    assert_accurate(surrogate, data, rmse=0.03, max_error=0.1, r2={"duty": 0.5})
    data["T[2]"] += 1
    assert_accurate(surrogate, data, rmse={"T[2]": 1.1, "T": 0.03})
    with pytest.raises(AssertionError, match=r"1 of 2 limits:\n  T\[2\]: rmse is 1\.0"):
        assert_accurate(surrogate, data, rmse={"T": 0.03})
    with pytest.raises(AssertionError, match=r"T\[2\]: r2"):
        assert_accurate(surrogate, data, r2=0.0)
    for limits in ({}, {"rmse": {}}, {"rmse": {"Duty": 1}}, {"r2": np.nan}):
        with pytest.raises(ValueError):
            assert_accurate(surrogate, data, **limits)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.filterwarnings("error")
def test_the_page_is_self_contained_and_labels_stay_text(tmp_path):
    names = ['"><script>x</script>', r"$\bad{$ & 温度"]
    surrogate = relabelled([f"{names[0]}[1]", f"{names[0]}[2]", names[1]], ["<b>a", "<b>$^$"])
    path = tmp_path / "report.html"
    validate(surrogate, noisy(surrogate), formulations=()).to_html(path, title="<b>Tube</b>")
    found = Page(path)
    assert {*names, "<b>Tube</b>"} <= set(found.text)
    assert not {"script", "b", "link", "a"} & {tag for tag, _ in found.tags}
    images = [attrs for _, attrs in found.tags if "src" in attrs]
    assert {f"{name}: parity" for name in names} < {image["alt"] for image in images}
    for image in images:
        content = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))
        assert imread(io.BytesIO(content)).std() > 0


def test_a_failure_keeps_the_earlier_page(tmp_path, monkeypatch):
    (path := tmp_path / "report.html").write_text("earlier")
    monkeypatch.setattr(plots, "scatter", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        validate(small(), noisy(small()), formulations=()).to_html(path)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_thinned_plots_keep_the_worst_row_and_channel(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "MAX_POINTS", 6)
    monkeypatch.setattr(page, "MAX_CHANNELS", 1)
    surrogate = relabelled(["duty", "T[1]", "T[2]"], ["T[0]", "u[1]"])
    data = noisy(surrogate)
    data.loc[17, "T[2]"] = 99.0
    report = validate(surrogate, data, formulations=())
    gallery = page.Gallery(*(getattr(report, field.name) for field in fields(page.Gallery)))
    axes = {plot.caption: plot.draw().axes[0] for plot in gallery.chosen()["T"]}
    drawn = axes["parity"].collections[0].get_offsets()
    assert len(drawn) == 6 and drawn[:, 0].max() == 99
    worst = axes["profiles"].lines[2].get_ydata()
    assert list(worst) == list(data.loc[17, ["T[0]", "T[1]", "T[2]"]])
    report.to_html(path := tmp_path / "report.html")
    assert {attrs["alt"][:2] for tag, attrs in Page(path).tags if tag == "img"} == {"T:"}
