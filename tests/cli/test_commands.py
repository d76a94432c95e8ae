import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.cli import main
from idaes_tnn.cli.arguments import TRAINING, parse, training_settings

LONG = "--run run --position z"
QUICK = "--width 4 --epochs 4"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    starts = np.random.default_rng(0).uniform(1, 2, (40, 2))
    rows = [(k, z, a + z * b, b * 0.9**z) for k, (a, b) in enumerate(starts) for z in range(3)]
    pd.DataFrame(rows, columns=["run", "z", "T", "C"]).to_csv(folder / "long.csv", index=False)
    words = f"{LONG} --channels T,C {QUICK}".split()
    assert main(["train", str(folder / "long.csv"), "-o", str(folder / "s.json"), *words]) == 0
    return folder


@pytest.fixture
def run(folder, monkeypatch, capfd):
    """The exit code and the parsed standard output, once the text form has given the same code."""
    monkeypatch.chdir(folder)

    def call(line, text=False):
        code = main(shlex.split(line)) if text else None
        capfd.readouterr()
        json_code = main([*shlex.split(line), "--json"])
        out, err = capfd.readouterr()
        assert "Traceback" not in err and code in (None, json_code)
        return json_code, json.loads(out, parse_constant=pytest.fail)

    return call


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "idaes_tnn", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "optimize" in done.stdout and "argparse" in loaded
    assert not loaded & {"numpy", "pandas", "torch", "idaes", "pyomo.environ"}


def test_the_training_flags_are_the_trainers():
    assert {*TRAINING, "start_from", "weights", "progress"} == set(TransformerTrainer.CONFIG)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--certifiable long.csv", {"certifiable": True}),
        ("--certifiable 1e-2 long.csv", {"certifiable": 0.01}),
        ("long.csv --certifiable", {"certifiable": True}),
        ("--certifiable --nonnegative long.csv", {"certifiable": True, "nonnegative": True}),
        ("long.csv --nonnegative T,C", {"nonnegative": ["T", "C"]}),
        ("long.csv --nonnegative none", {"nonnegative": False}),
    ],
)
def test_a_flag_with_no_value_leaves_the_data_file(run, line, expected):
    options = parse(["train", "-o", "new.json", *line.split()])
    assert (options.data, training_settings(options)) == ("long.csv", expected | {"progress": None})


@pytest.mark.parametrize(
    "layout",
    [
        "--inputs u --outputs y",
        "--run pair --position half --channels y --controls u",
        "--log --horizon 1 --channels y --controls u",
    ],
)
def test_rows_of_weight_zero_have_no_effect(run, layout):
    u = np.random.default_rng(3).uniform(size=60)
    table = pd.DataFrame({"u": u, "y": 2 * u, "w": 1.0, "pair": np.arange(60) // 2})
    table["half"] = table.index % 2
    table.loc[[7, 30], ["y", "w"]] = 50.0, 0.0
    table.to_csv("w.csv", index=False)
    words = f"train w.csv -o w.json --overwrite {layout} --weights w --architecture mlp --epochs 2"
    for more in ("", "--start-from w.json"):
        code, result = run(f"{words} {more}")
        assert code == 0 and {label[0] for label in result["inputs"]} <= {"u", "y"}
        assert max(row["max_error"] for row in result["errors"].values()) < 1e-3


def test_retraining_in_place_takes_the_earlier_labels(run, folder):
    (folder / "again.json").write_bytes(before := (folder / "s.json").read_bytes())
    words = f"train long.csv {LONG} --start-from again.json -o again.json --epochs 2"
    assert run(words)[0] == 2
    code, result = run(f"{words} --overwrite --nonnegative C")
    assert (code, result["inputs"]) == (0, ["T[0]", "C[0]"])
    assert (folder / "again.json").read_bytes() != before
    assert "--nonnegative none" in run(f"{words} --overwrite --export out")[1]["message"]


def test_a_network_that_must_be_copied_keeps_its_shape(run):
    x = np.random.default_rng(4).uniform(size=(30, 2))
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x.prod(axis=1)})
    table.assign(b=0.5).to_csv("fixed.csv")
    table.to_csv("varied.csv")
    words = "--inputs a b --outputs y --certifiable 0.1 --feed-forward 5 --activation tanh"
    assert run(f"train fixed.csv -o first.json {words} --epochs 1")[0] == 0
    assert run("train varied.csv -o second.json --start-from first.json --epochs 1")[0] == 0
    files = map(TransformerSurrogate.load_from_file, ("first.json", "second.json"))
    first, second = (surrogate._provenance.snapshot for surrogate in files)
    assert (second.shape, second.penalty) == (first.shape, 0.1)


def test_quiet_training_and_export_print_no_progress(run, capfd):
    words = f"train long.csv {LONG} --channels T,C {QUICK} -o quiet.json --export quiet --quiet"
    assert main(words.split()) == 0 and "%|" not in capfd.readouterr().err


def test_certifiable_training_reports_its_tradeoff(run, capfd):
    words = f"train long.csv {LONG} --channels T,C {QUICK} -o c.json --overwrite --certifiable 0.1"
    result = run(words)[1]
    assert [(row["weight"], row["chosen"]) for row in result["tradeoff"]] == [
        (0, False),
        (0.1, True),
    ]
    assert main(words.split()) == 0 and result["summary"] in capfd.readouterr().out


def test_a_twin_is_never_taken_for_its_original(run, capfd):
    flags = "--fix C=1.5 --bounds T=1.2: --runs 32 --epochs 2 --width 4"
    code, result = run(f"distil --certifiable 0.1 s.json -o twin.json {flags}")
    twin = TransformerSurrogate.load_from_file("twin.json")
    assert code == 0 and result["deviation"] == twin.deviation.to_dict("index")
    assert twin.input_bounds()["C[0]"] == (1.5, 1.5) and twin.input_bounds()["T[0]"][0] == 1.2
    solve = "optimize {} --minimize T[2]"
    for line in ("info {}", solve, f"{solve} --solver local", f"{solve} --limit 'T[2]>=99'"):
        for name, distilled in (("twin.json", True), ("s.json", False)):
            result = run(line.format(name))[1]
            main(shlex.split(line.format(name)))
            out, log = capfd.readouterr()
            texts = [out, result.get("message", ""), *[log] * (line == solve)]
            texts += [result["check"]["message"]] if result.get("check") else []
            assert {result["distilled"], *("distilled twin" in t for t in texts)} == {distilled}


def test_info(run):
    assert run("info s.json", text=True)[1]["inputs"] == ["T[0]", "C[0]"]
    code, table = run("info long.csv", text=True)
    assert (code, table["rows"], table["columns"][1]["max"]) == (0, 120, 2)


def test_every_reader_takes_names_and_an_encoding(run, folder):
    rows = (folder / "long.csv").read_text().split("\n", 1)[1]
    (folder / "bare.csv").write_bytes(rows.encode("cp037"))
    table = "bare.csv --names run,z T C --encoding cp037"
    assert run(f"info {table}")[1] == run("info long.csv")[1]
    assert run(f"train {table} {LONG} --channels T,C {QUICK} -o bare.json")[0] == 0
    assert (folder / "bare.json").read_bytes() == (folder / "s.json").read_bytes()
    assert run(f"validate s.json {table} {LONG} --no-equations")[1]["rows"] == 40


def test_a_shuffled_european_wide_file_trains_the_same_surrogate(run, folder):
    x = np.random.default_rng(1).uniform(size=(30, 2))
    wide = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x.prod(axis=1)})
    wide.to_csv("clean.csv", index=False)
    wide[::-1].rename(columns=str.upper).to_csv("other.csv", sep=";", decimal=",")
    for name in ("clean", "other"):
        assert run(f"train {name}.csv -o {name}.json --inputs a b --outputs y {QUICK}")[0] == 0
    assert (folder / "clean.json").read_bytes() == (folder / "other.json").read_bytes()


def test_a_log_is_validated_in_the_windows_of_its_training(run, folder, capfd):
    u = np.random.default_rng(2).uniform(size=60)
    pd.DataFrame({"t": range(60), "Level (m)": u.cumsum(), "u": u}).to_csv("log.csv")
    table = "log.csv --time t --channels h=level --controls u"
    assert run(f"train {table} --history 2 --horizon 2 -o log.json --export hf {QUICK}")[0] == 0
    assert (folder / "hf" / "config.json").exists()
    main(f"train {table} --start-from log.json -o log.json --overwrite --epochs 1".split())
    assert "linear model can be fitted to those" in capfd.readouterr().out
    code, result = run(f"validate log.json {table} --no-equations")
    assert (code, result["rows"], list(result["errors"])) == (0, 57, ["h[1]", "h[2]"])


def test_validate_measures_and_judges(run, folder):
    code, result = run(f"validate s.json long.csv {LONG} --report r.html --min-r2 0.999999")
    long = pd.read_csv("long.csv")
    inlets = long[long.z == 0].rename(columns="{}[0]".format)
    predicted = TransformerSurrogate.load_from_file("s.json").evaluate_surrogate(inlets)
    misses = predicted["T[2]"].to_numpy() - long[long.z == 2]["T"].to_numpy()
    assert result["errors"]["T[2]"]["rmse"] == pytest.approx(np.sqrt(np.mean(misses**2)))
    assert (code, result["status"]) == (1, "failed") and (folder / "r.html").exists()


@pytest.mark.parametrize("solver", ["global", "local"])
def test_the_optimum_agrees_with_a_grid(run, solver):
    code, result = run(
        "optimize s.json --maximize '-(T[0]-2)^2+0.01*T[2]' --fix C=1.5 --bounds T[0]=1.3: "
        f"--limit '2*T[0] <= 3' --solver {solver}",
        text=True,
    )
    grid = pd.DataFrame({"T[0]": np.linspace(1.3, 1.5, 201), "C[0]": 1.5})
    outputs = TransformerSurrogate.load_from_file("s.json").evaluate_surrogate(grid)
    best = (0.01 * outputs["T[2]"] - (grid["T[0]"] - 2) ** 2).max()
    assert (code, result["certified"]) == (0, solver == "global")
    assert result["objective"] == pytest.approx(best, rel=2e-4) and result["check"]["ok"]
    assert result["bound"] >= best if solver == "global" else result["bound"] is None


@pytest.mark.parametrize(
    ("flags", "code", "status"),
    [
        ("--limit 'T[2] >= 1000'", 3, "infeasible"),
        ("--limit 'T[2] >= 1000' --solver local", 4, "not_converged"),
        ("--time-limit 0", 4, "time_limit"),
        ("--fix T=9 C=1.5", 1, "optimal"),
        ("--domain convex_hull --solver local", 0, "optimal"),
    ],
)
def test_exit_codes_of_a_solve(run, flags, code, status):
    found, result = run(f"optimize s.json --minimize T[2] {flags}", text=True)
    assert (found, result["status"]) == (code, status)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("frobnicate", "invalid choice"),
        ("info absent.csv", "absent.csv: No such file"),
        ("info long.csv --channels T", "--channels needs"),
        ("info long.csv --time z --channels T", "--horizon"),
        ("train long.csv -o new.json", "--inputs and --outputs"),
        ("train long.csv -o new.json --run run --inputs T --outputs C", "also in row 2"),
        ("train absent.csv -o s.json", "--overwrite"),
        ("train absent.csv -o absent/new.json", "does not exist"),
        ("train absent.csv -o new.json --export .", "--export"),
        ("train long.csv -o long.csv --overwrite", "also read"),
        ("train long.csv -o new.json --epochs 0", "above 0"),
        (f"train long.csv -o new.json {LONG} --channels T --width 5", "multiple of heads"),
        (f"train long.csv -o new.json {LONG} --channels T --activation x", "activation"),
        (f"train long.csv -o new.json {LONG} --channels T --weights w", "no column 'w'"),
        (f"train long.csv -o new.json {LONG} --start-from s.json --horizon 1", "horizon is 2"),
        (f"train long.csv -o n.json {LONG} --channels T --export e --certifiable", "perceptron"),
        (f"train long.csv -o n.json {LONG} --channels T --export e --ot-steps 2", "--ot-steps 0"),
        (f"train long.csv -o n.json {LONG} --channels T --export e --nonnegative", "non-negative"),
        ("distil s.json -o s.json --overwrite", "also read"),
        ("distil s.json -o new.json --fix T=400", "trained range"),
        ("validate long.csv s.json", "not a saved"),
        ("validate s.json long.csv", "--run and --position"),
        ("optimize s.json", "--maximize"),
        ("optimize s.json --maximize ''", "at its end"),
        ("optimize s.json --maximize 3", "constant"),
        ("optimize s.json --maximize T[2] --limit T[1]", "in quotes"),
        ("optimize s.json --maximize T[2] --fix T[1]=1", "takes inputs"),
        ("optimize s.json --maximize T[2] --fix T=1,5", "decimal point"),
        ("optimize s.json --maximize T[2] --fix T=1.5 --bounds T=1.6:", "outside --bounds"),
        ("optimize s.json --maximize T[2] --bounds T=400:500", "units"),
        ("optimize s.json --maximize T[2] --domain none", "unbounded"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_no_file(run, folder, line, message):
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    code, result = run(line)
    assert code == 2 and message in result["message"]
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before


def test_ctrl_c_keeps_the_earlier_file(run, folder, monkeypatch):
    def interrupted(self, stream):
        stream.write("{")
        raise KeyboardInterrupt

    before = (folder / "s.json").read_bytes()
    monkeypatch.setattr(TransformerSurrogate, "save", interrupted)
    assert run(f"train long.csv -o s.json --overwrite {LONG} --channels T {QUICK}")[0] == 130
    assert (folder / "s.json").read_bytes() == before and not list(folder.glob(".*"))


def test_demo_lists_and_runs_the_case_studies(capfd):
    assert main(["demo", "--list"]) == 0
    listed = capfd.readouterr().out
    assert "methanol_reactor" in listed and "plotting" not in listed
    assert main(["demo", "knapsack", "--classes", "2"]) == 0
    assert "Profit" in capfd.readouterr().out
    assert main(["demo", "plotting"]) == 2
