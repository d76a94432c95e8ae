"""Imports by the command against each model's own framework, and histories from files."""

import json
import pickle
import shlex
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from forecasters import arguments, forecaster, small_patchtst

from idaes_tnn import TransformerSurrogate
from idaes_tnn.cli import main
from idaes_tnn.graph import GraphBuilder

LOAD = 10 + np.random.default_rng(0).normal(size=40).round(3)
ROWS = pd.DataFrame(np.random.default_rng(1).uniform(1, 2, (30, 2)).round(3), columns=["T", "P"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("import")
    small_patchtst().save_pretrained(folder / "patch")
    pd.DataFrame({"Time": range(40), "Load (MW)": LOAD}).to_csv(folder / "log.csv", index=False)
    ROWS[["P", "T"]].to_csv(folder / "rows.csv", index=False)
    labels = ["y[-1]", "y[0]", "u[0]", "u[1]", "u[2]", "size"]
    b = GraphBuilder(6)
    graph = b.build(b.sum(b.input, 0))
    total = TransformerSurrogate(graph, labels, ["y[1]"], dict.fromkeys(labels, (0, 50)))
    total.save_to_file(folder / "sum.json")
    for name, text in {
        "plant.csv": "t,y,u,size\n0,,10,7\n1,2,20,7\n2,3,30,7\n",
        "newest_first.csv": "t,y,Valve,size\n2,3,30,7\n1,2,20,7\n0,1,10,7\n",
        "wide.csv": "y[0],y[-1],u[0],u[1],size\n9,9,9,9,9\n3,2,30,40,7\n",
        "gap.csv": "t,y,u,size\n0,1,10,7\n1,,20,7\n2,3,30,7\n",
        "uneven.csv": "t,y,u,size\n0,1,10,7\n1,2,20,7\n2,2,20,7\n5,3,30,7\n",
        "short.csv": "y,u,size\n1,10,7\n",
        "unknown.json": '{"ofset": 1}',
        "mistyped.json": '{"channels": "y"}',
    }.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def run(folder, monkeypatch, capfd):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("KERAS_BACKEND", "torch")  # undoes the command's own setting afterwards

    def call(line, code=0):
        assert main([*shlex.split(line), "--json"]) == code, capfd.readouterr()
        return json.loads(capfd.readouterr().out)

    return call


def ranges(reply):
    return {label: (row["lower"], row["upper"]) for label, row in reply["input_bounds"].items()}


def test_a_forecaster_goes_from_its_folder_to_an_optimum(run):
    log = "log.csv --time Time --channels y=Load"
    made = run(f"import patch --output f.json --horizon 2 --data {log} --bounds y[0]=:15")
    assert made["format"] == "huggingface" and made["outputs"] == ["y[1]", "y[2]"]
    past = {f"y[{k}]": (LOAD.min(), LOAD.max()) for k in range(-5, 0)}
    assert ranges(made) == past | {"y[0]": (LOAD.min(), 15)} and "convex_hull" in made["domains"]
    assert run("info f.json").items() <= made.items()
    assert run(f"validate f.json {log} --no-equations")["rows"] == 33
    best = run(f"optimize f.json --maximize y[2] --fix-from {log} --free y[0] --threads 1")
    assert best["certified"] and list(best["inputs"].values())[:5] == LOAD[-6:-1].tolist()
    grid = np.tile(LOAD[-6:], (201, 1))
    grid[:, -1] = np.linspace(LOAD.min(), 15, 201)
    theirs = small_patchtst().double()(torch.tensor(grid)[..., None]).prediction_outputs[:, 1]
    assert best["objective"] == pytest.approx(theirs.max().item(), rel=2e-4)


def test_settings_come_from_the_folder_and_flags_come_first(run):
    model = forecaster()
    model.save_pretrained("features")
    settings = arguments(model.config) | {"history": "constant", "horizon": 3}
    settings["input_bounds"] = {"a[0]": [1, 2], "b[0]": [3, 4]}
    Path("features/import.json").write_text(json.dumps(settings, default=np.ndarray.tolist))
    made = run("import features -o g.json --horizon 1 --outputs b --quantiles 0.9 --bounds a=0:")
    assert made["outputs"] == ["b[1]", "b[1].q0.9"]
    assert ranges(made) == {"a[0]": (0, 2), "b[0]": (3, 4)}


def check_file(run, name, predict):
    made = run(f"import {name} -o {name}.json --inputs T,P --outputs rate --data rows.csv")
    assert ranges(made) == {label: (x.min(), x.max()) for label, x in ROWS.items()}
    found = TransformerSurrogate.load_from_file(f"{name}.json").evaluate_surrogate(ROWS)
    assert found.to_numpy() == pytest.approx(predict(ROWS.to_numpy("float32")), abs=1e-5)
    made = run(f"import {name} -o {name}.json --overwrite --bounds x=0:1 x[1]=2:")
    assert ranges(made) == {"x[0]": (0, 1), "x[1]": (2, None)}
    assert "--inputs has 1 names" in run(f"import {name} -o new.json --inputs T", 2)["message"]


def test_a_keras_file(run):
    keras = pytest.importorskip("keras")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "tanh")])
    model.save("m.keras")
    check_file(run, "m.keras", model.predict_on_batch)


def test_an_onnx_file_whose_data_are_never_overwritten(run):
    onnx = pytest.importorskip("onnx")
    text = '<ir_version: 8, opset_import: ["": 17]> f (float[N, 2] x) => (float[N, 1] y)'
    model = onnx.parser.parse_model(text + "{ y = MatMul(x, w) }")
    weight = np.array([[2], [-3]], "float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert "also read" in run("import m.onnx -o weights --overwrite", 2)["message"]
    check_file(run, "m.onnx", lambda x: x @ weight)


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("loaded"),)


@pytest.mark.parametrize("name", ["m.pkl", "m.joblib", "m.joblib.gz", "renamed.onnx", "model"])
def test_a_pickle_is_refused_unloaded(run, name):
    if "joblib" in name:
        joblib.dump(Marker(), name, compress=3)
    else:
        Path(name).write_bytes(pickle.dumps(Marker()))
    message = run(f"import {name} -o new.json", 2)["message"]
    assert "from_sklearn" in message and "skl2onnx" in message
    assert not Path("loaded").exists() and not Path("new.json").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("patch", "--channels"),
        ("patch --channels y --inputs a", "--inputs is for Keras"),
        ("patch --channels y --time Time", "--time describes the file of --data"),
        ("patch --channels y --bounds z=0:1", "Unknown in --bounds"),
        ("patch --channels y --bounds y=1:0", "exceeds"),
        ("patch --channels y --revision main", "revision"),
        ("patch --channels y --context-length 4", "exactly 6 past steps"),
        ("patch --channels Load --data log.csv", "--time or --log"),
        ("patch --channels y --settings unknown.json", "Did you mean 'offset'"),
        ("patch --settings mistyped.json", "Check mistyped.json"),
        ("patch --channels y -o sum.json", "--overwrite"),
        ("patch --channels y -o patch/model.safetensors --overwrite", "also read"),
        ("patch --channels y --data log.csv -o log.csv --overwrite", "also read"),
        ("absent.onnx", "No such file"),
        ("./absent", "--channels"),
        ("./absent --channels y", "no checkpoint folder"),
        ("model.pt", "from_torch"),
        ("log.csv", "not a .keras or .onnx file"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, line, message):
    assert message in run(f"import -o new.json {line}", 2)["message"]
    assert not Path("new.json").exists()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("plant.csv", [2, 3, 30, 0, 0, 7]),
        ("plant.csv --delay 1", [2, 3, 20, 30, 0, 7]),
        ("plant.csv --free y size --bounds u=5:", [0, 0, 30, 5, 5, 0]),
        ("gap.csv --fix y[-1]=4", [4, 3, 30, 0, 0, 7]),
        ("newest_first.csv --time t --channels u=Valve", [2, 3, 30, 0, 0, 7]),
        ("wide.csv", [2, 3, 30, 40, 0, 7]),
    ],
)
def test_a_file_fixes_the_inputs_that_are_known(run, flags, expected):
    best = run(f"optimize sum.json --minimize y[1] --solver local --fix-from {flags}")
    assert list(best["inputs"].values()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fix-from gap.csv", "gap.csv, row 3, column 'y'"),
        ("--fix-from short.csv", "the history needs 2"),
        ("--fix-from uneven.csv --time t", "the usual step is 1"),
        ("--fix-from newest_first.csv", "no column 'u'"),
        ("--fix-from plant.csv --free v", "Unknown in --free"),
        ("--fix-from plant.csv --bounds y[0]=1:2", "needs --free y[0]"),
        ("--free y", "goes with --fix-from"),
    ],
)
def test_a_history_with_a_fault_is_refused(run, flags, message):
    assert message in run(f"optimize sum.json --minimize y[1] {flags}", 2)["message"]


def test_a_history_is_never_overwritten(run):
    for command in ("distil sum.json", "suggest sum.json --minimize y[1]"):
        refusal = run(f"{command} --fix-from plant.csv -o plant.csv --overwrite", 2)
        assert "also read" in refusal["message"]


def test_a_long_history_is_printed_briefly(run, capfd):
    labels, b = [f"Load[{k}]" for k in range(-44, 1)], GraphBuilder(45)
    bounds = dict.fromkeys(labels, (0, 1)) | {"Load[0]": (0, 2)}
    TransformerSurrogate(b.build(b.sum(b.input, 0)), labels, ["y"], bounds).save_to_file("45.json")
    Path("ones.csv").write_text("Load\n" + "1\n" * 45)
    assert main(["info", "45.json"]) == 0
    words = "optimize 45.json --maximize y --solver local --fix-from ones.csv --free Load[0]"
    assert main(words.split()) == 0
    text = capfd.readouterr().out
    assert "Load[-44] to Load[-1]" in text and "44 inputs are fixed" in text
    assert "Load[-2]" not in text
