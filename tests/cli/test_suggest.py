"""From ``suggest`` through a simulator and back into ``train``."""

import csv
import json
import re
import shlex

import numpy as np
import openpyxl
import pandas as pd
import pytest

from idaes_tnn import TransformerSurrogate
from idaes_tnn.cli import main
from idaes_tnn.tables import read_table
from idaes_tnn.tables.writing import write_table

GOAL = "--maximize B --solver local"
LABELS = "--inputs T t --outputs B --architecture mlp"


def simulate(runs):
    """A -> B -> C in a batch, less the cost of the time."""
    first, second = np.exp((runs["T"] - 350) / 25), 0.4 * np.exp((runs["T"] - 350) / 12)
    made = first / (second - first) * (np.exp(-first * runs.t) - np.exp(-second * runs.t))
    return runs.assign(B=made - 0.03 * runs.t)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suggest")
    inputs = np.random.default_rng(0).uniform((310, 0.3), (390, 8), (14, 2))
    simulate(pd.DataFrame(inputs, columns=["T", "t"])).to_csv(folder / "runs.csv", index=False)
    words = ["train", str(folder / "runs.csv"), "-o", str(folder / "s0.json"), *LABELS.split()]
    assert main([*words, "--epochs", "100"]) == 0
    return folder


@pytest.fixture
def run(folder, monkeypatch, capfd):
    monkeypatch.chdir(folder)

    def call(line, code=0):
        capfd.readouterr()
        found = main([*shlex.split(line), "--json"])
        out, call.log = capfd.readouterr()
        assert found == code, call.log
        return json.loads(out)

    return call


@pytest.fixture
def results(run):
    run(f"suggest s0.json {GOAL} -o next.csv --count 6 --overwrite")
    return simulate(pd.read_csv("next.csv"))


def test_the_round_trip_brings_the_optimum_to_the_truth(run):
    grid = np.stack(np.meshgrid(np.linspace(310, 390, 400), np.linspace(0.3, 8, 400)), -1)
    best = simulate(pd.DataFrame(grid.reshape(-1, 2), columns=["T", "t"])).B.max()
    files, misses = "runs.csv", []
    for k in range(4):
        found = run(f"suggest s{k}.json {GOAL} -o r{k}.csv")["optimum"]
        earned = simulate(pd.DataFrame([found["inputs"]])).B[0]
        misses.append([abs(found["objective"] / earned - 1), 1 - earned / best])
        table = pd.read_csv(f"r{k}.csv")
        assert list(table) == ["T", "t", "B"] and len(table) == 5 and table.B.isna().all()
        if k < 3:
            simulate(table).to_csv(f"r{k}.csv", index=False)
            files += f" r{k}.csv"
            trained = run(f"train {files} --start-from s{k}.json -o s{k + 1}.json")
            assert (trained["added_rows"], trained["rows"]) == (5 * k + 5, 2)
    assert max(misses[0]) > 0.03 and max(misses[-1]) < 0.005


@pytest.mark.parametrize("files", ["runs.csv done.csv", "done.csv runs.csv", "all.csv", "done.csv"])
def test_results_are_fitted_however_they_come_back(run, results, files):
    results.to_csv("done.csv", index=False)
    pd.concat([pd.read_csv("runs.csv"), results]).to_csv("all.csv", index=False)
    found = run(f"train {files} --start-from s0.json -o new.json --overwrite --epochs 1")
    old, new = map(TransformerSurrogate.load_from_file, ("s0.json", "new.json"))
    assert new.evidence.seen(results).all() and found["added_rows"] == 6
    assert (found["training_rows"], found["recalled_rows"]) == (18, 14 * (files == "done.csv"))
    assert sorted(new.evidence.held_out.B) == pytest.approx(sorted(old.evidence.held_out.B), 1e-5)
    for label, ends in old.input_bounds().items():
        assert new.input_bounds()[label] == pytest.approx(ends, rel=1e-6)


def test_forgetting_uses_only_the_data(run, results):
    results.to_csv("done.csv", index=False)
    found = run("train done.csv --start-from s0.json --forget -o new.json --overwrite --epochs 1")
    assert found["training_rows"] + found["rows"] == 6


def test_unfinished_runs_are_reported_and_then_avoided(run, results):
    table = results.astype(object)
    table.loc[[0, 3, 5], "B"] = "failed", "", "inf"
    table.to_csv("done.csv", index=False, sep=";")
    train = "train runs.csv done.csv --start-from s0.json -o new.json --overwrite --epochs 1"
    found = run(train)
    assert [(k["file"], k["row"]) for k in found["left_out"]] == [
        ("done.csv", n) for n in (2, 5, 7)
    ]
    assert found["added_rows"] == 3 and "row 2, where 'B' is 'failed'" in run.log
    again = run(f"suggest s0.json {GOAL} -o again.csv --avoid done.csv")["runs"]
    assert abs(again[0]["T"] - results["T"][0]) + abs(again[0]["t"] - results.t[0]) > 0.05

    table.loc[1, "B"] = "0.4O"
    table.to_csv("done.csv", index=False)
    assert "row 3, column 'B'" in run(train, code=2)["message"]
    assert "Fill them in" in run(train.replace("done", "next"), code=2)["message"]
    assert "twice" in run(train.replace("done", "runs"), code=2)["message"]


def test_wide_results_join_long_tables(run):
    def long(seed):
        starts = np.random.default_rng(seed).uniform(1, 2, 10)
        rows = [(k, z, c * 0.9**z, 1) for k, c in enumerate(starts) for z in range(3)]
        pd.DataFrame(rows, columns=["run", "z", "C", "w"]).to_csv(f"long{seed}.csv", index=False)
        return f"long{seed}.csv"

    files, flags = f"{long(0)} {long(1)}", "--run run --position z --weights w --epochs 1"
    found = run(f"train {files} {flags} --channels C --architecture mlp -o long.json")
    assert found["training_rows"] + found["rows"] == 20
    run("suggest long.json --minimize '(C[2]-1.2)^2' --solver local -o next.xlsx")
    table = pd.read_excel("next.xlsx")
    table["C[1]"], table["C[2]"] = table["C[0]"] * 0.9, table["C[0]"] * 0.81
    table.to_excel("next.xlsx", index=False)
    found = run(f"train {files} next.xlsx {flags} --start-from long.json -o long.json --overwrite")
    assert found["training_rows"] + found["rows"] == 23
    assert TransformerSurrogate.load_from_file("long.json").evidence.seen(table).all()


@pytest.mark.parametrize(
    ("name", "mark"), [("t.csv", "."), ("t.csv", ","), ("t.tsv", "."), ("t.xlsx", ".")]
)
def test_labels_stay_text_and_come_back(tmp_path, name, mark):
    labels = ["=1+1", "-dP", "+x", "@SUM(A1)", " =2", "a;=3", 'b",=4', "T[-1]", "Δp, °C"]
    frame = pd.DataFrame(np.random.default_rng(0).uniform(size=(3, len(labels))), columns=labels)
    write_table(frame, str(path := tmp_path / name), overwrite=False, decimal=mark)
    if name.endswith("xlsx"):
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active[1]} == {"s"}
    else:
        line = path.read_text(encoding="utf-8-sig").splitlines()[0]
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator))
            assert not any(re.match(r"\s*[-=+@]", cell) for cell in cells)
    assert read_table(path, labels).to_numpy() == pytest.approx(frame.to_numpy(), rel=1e-15)


def test_no_table_is_half_written(run, folder, monkeypatch):
    (folder / "kept.csv").write_text("kept")
    line = f"suggest s0.json {GOAL} -o kept.csv"
    assert "--overwrite" in run(line, code=2)["message"]
    assert run(f"{line} --overwrite --limit 'B >= 99'", code=4)["table"] is None

    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(pd.DataFrame, "to_csv", interrupted)
    run(f"{line} --overwrite", code=130)
    assert (folder / "kept.csv").read_text() == "kept" and not list(folder.glob(".*"))


def test_a_surrogate_with_intervals_or_no_evidence_goes_round(run, results):
    first = TransformerSurrogate.load_from_file("s0.json")
    inputs = np.random.default_rng(1).uniform((310, 0.3), (390, 8), (30, 2))
    wide = first.with_intervals(simulate(pd.DataFrame(inputs, columns=["T", "t"])), level=0.8)
    bare = TransformerSurrogate(first.graph, ["T", "t"], ["B"], first.input_bounds())
    results.to_csv("done.csv", index=False)
    for surrogate, goal in ((wide, "B.lower"), (bare, "B")):
        surrogate.save_to_file("other.json", overwrite=True)
        run(f"suggest other.json --maximize {goal} --solver local -o other.csv --overwrite")
        assert list(pd.read_csv("other.csv")) == ["T", "t", "B"]
        flags = "--start-from other.json -o new.json --overwrite --architecture mlp --epochs 1"
        found = run(f"train runs.csv done.csv {flags}")
        assert (found["added_rows"], found["recalled_rows"], found["training_rows"]) == (6, 0, 18)
    run(f"train done.csv {flags}")
    assert "keeps none of its earlier runs" in run.log
