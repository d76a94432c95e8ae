from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from idaes_tnn.tables import from_log, from_long, labels_of, read_table

TCLAB = Path(__file__).parents[3] / "shared/reference/tclab/data.txt"
LONG = {"run": "run", "position": "z", "channels": ["T", "C"]}


def runs():
    rows = [(f"r{r}", z / 2, 100 * r + z, -z, 10 * z, r) for r in (2, 10, 11) for z in range(3)]
    return pd.DataFrame(rows, columns=["run", "z", "T", "C", "u", "size"])


def log(times):
    return pd.DataFrame({"t": times, "y": range(len(times)), "u": range(100, 100 + len(times))})


def test_a_long_table_gives_the_surrogates_order():
    wide = from_long(runs(), **LONG, controls=["u"], static=["size"])
    assert labels_of(wide) == (
        ["T[0]", "C[0]", "u[0]", "u[1]", "u[2]", "size"],
        ["T[1]", "C[1]", "T[2]", "C[2]"],
    )
    assert wide.index.tolist() == [("r2", 0), ("r10", 0), ("r11", 0)]
    assert wide.iloc[0].tolist() == [200, 0, 0, 10, 20, 2, 201, -1, 202, -2]
    assert labels_of(wide.iloc[:1]) == labels_of(wide)


def test_the_order_of_rows_does_not_matter(tmp_path):
    runs().sample(frac=1, random_state=0).to_csv(path := tmp_path / "runs.csv")
    pd.testing.assert_frame_equal(from_long(path, **LONG), from_long(runs(), **LONG))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: pd.concat([t, t[:3]]), "row 11, column 'z': run 'r2' has 0.0 twice.* row 2"),
        (lambda t: t.drop(4), "row 6, column 'z': the step from row 5 is 1, but the usual"),
        (lambda t: t.drop(3), "row 5, column 'run': run 'r10' has 2 rows, but others have 3"),
        (lambda t: t.assign(run=t.run.where(t.index != 1)), "row 3, column 'run': .* missing"),
        (lambda t: t.assign(size=t.z), "row 3, column 'size': a static column changes"),
    ],
)
def test_a_fault_in_the_runs_is_located(tmp_path, spoil, message):
    spoil(runs()).to_csv(path := tmp_path / "runs.csv", index=False)
    for source in (path, read_table(path)):
        with pytest.raises(ValueError, match=f"runs.csv, {message}"):
            from_long(source, **LONG, static=["size"])


def test_windows_of_a_log():
    shape = {"channels": ["y"], "controls": ["u"], "history": 2, "horizon": 1}
    wide = from_log(log(range(7)), **shape, stride=2)
    assert list(wide) == ["y[-1]", "y[0]", "u[-1]", "u[0]", "u[1]", "y[1]"]
    assert wide.index.tolist() == [(0, 1), (0, 3), (0, 5)]
    assert wide.iloc[1].tolist() == [2, 3, 102, 103, 104, 4]
    assert from_log(log(range(7)), **shape, delay=1).iloc[0].tolist() == [1, 2, 100, 101, 102, 3]
    with pytest.raises(ValueError, match="has 2 rows, but one window needs 3"):
        from_log(log(range(2)), **shape)
    with pytest.raises(ValueError, match="stride must be a whole number"):
        from_log(log(range(7)), **shape, stride=0)


def test_no_window_spans_two_runs():
    wide = from_log(runs(), channels=["T"], history=1, horizon=1, run="run", time="z")
    assert len(wide) == 6 and (wide["T[1]"] - wide["T[0]"] == 1).all()


@pytest.mark.parametrize(
    "style", [None, "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d.%m.%Y %H:%M"]
)
def test_time_stamps_order_a_log_and_show_its_gaps(style):
    stamps = pd.date_range("2024-02-01 23:58", periods=5, freq="min")
    table = log(stamps.strftime(style) if style else stamps)
    shape = {"channels": ["y"], "history": 1, "horizon": 1, "time": "t"}
    assert from_log(table[::-1], **shape)["y[0]"].tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="row 4, column 't': the step from row 2 is 120"):
        from_log(table.drop(3), **shape)


def test_an_ambiguous_date_is_refused():
    with pytest.raises(ValueError, match="day or the month first"):
        from_log(log(["1/2/2024", "2/2/2024"]), channels=["y"], history=1, horizon=1, time="t")


@pytest.mark.skipif(not TCLAB.exists(), reason="needs ../shared")
def test_a_real_log_with_jitter_and_units():
    names = {"channels": {"T": "temperature 1"}, "controls": {"Q": "Heater 1"}}
    wide = from_log(TCLAB, **names, history=3, horizon=4, time="Time")
    raw = np.loadtxt(TCLAB, delimiter=",", skiprows=1)
    assert (wide["T[4]"] == raw[6:, 3]).all() and (wide["Q[-2]"] == raw[:-6, 1]).all()
