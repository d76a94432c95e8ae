"""Every code block of the manual runs, by the rules in CONTRIBUTING.md."""

import configparser
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from forecasters import fetch, small_patchtst
from markdown_it import MarkdownIt
from pyomo.contrib.pynumero.asl import AmplInterface

from idaes_tnn import TransformerTrainer, check_solution, cli, use_in_idaes
from idaes_tnn.flowsheets.verification import SEVEN
from idaes_tnn.surrogates import FOLDER, trained_reactor
from idaes_tnn.tables import from_long

ROOT = Path(__file__).parents[1]
CHANNELS = ["T", "P", "CO", "CH3OH"]


def blocks(page):
    """Each block's language and code. Empty lines come first, so that errors give the line."""
    return [
        (token.info, "\n" * (token.map[0] + 1) + token.content)
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8"))
        if token.type in ("fence", "code_block") and token.info != "text"
    ]


def run(page, names):
    for language, code in blocks(page):
        assert language in ("python", "sh"), f"Mark as python, sh or text: {code.strip()}"
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            for command in re.split(r"\n|&&", code.replace("\\\n", "")):
                if words := shlex.split(command, comments=True):
                    run_command(words)


def run_command(words):
    match words:
        case ["idaes-tnn", *arguments]:  # In this process, which has paid for the imports.
            assert cli.main(arguments) == 0
        case ["pip", "install", target] | ["pip", "install", "-e", target]:
            check_install(target)
        case ["pre-commit", "install"]:
            shutil.copy(ROOT / ".pre-commit-config.yaml", ".")
            with pytest.MonkeyPatch.context() as patch:  # Not the user's own hooks or cache.
                patch.setenv("GIT_CONFIG_GLOBAL", str(Path("gitconfig").absolute()))
                patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
                patch.setenv("PRE_COMMIT_HOME", str(Path("cache").absolute()))
                subprocess.run(["git", "init", "--quiet"], check=True)
                subprocess.run([sys.executable, "-m", "pre_commit", "install"], check=True)
            assert Path(".git/hooks/pre-commit").exists()
        case _:
            ci = "".join((ROOT / f).read_text() for f in (".ci/run", ".github/workflows/ci.yml"))
            line = rf"(?m)^ *(- run: )?{re.escape(shlex.join(words))}( |$)"
            assert re.search(line, ci), f"No rule covers {shlex.join(words)}"


def check_install(target):
    """What CI's editable install does not show: pip lets a wrong extra or a lost package pass."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    folder, *extras = re.split(r"[\[,]", target.removesuffix("]"))
    assert folder == "."
    assert set(extras) <= set(setup["options.extras_require"])
    folders = {file.parent for file in (ROOT / "idaes_tnn").rglob("__init__.py")}
    packages = {".".join(folder.relative_to(ROOT).parts) for folder in folders}
    assert packages <= set(setup["options"]["packages"].split())


def runs(count, seed):
    """A long table of a made-up tube."""
    rng = np.random.default_rng(seed)
    rows = [
        (run, z, T + z, P - z / 10, 0.02 * np.exp(-z * T / 3500), 0.003 + 1e-7 * z * T * P)
        for run, (T, P) in enumerate(rng.uniform((450, 62), (550, 68), (count, 2)))
        for z in range(9)
    ]
    return pd.DataFrame(rows, columns=["Run", "Length", "T", "P", "CO", "CH3OH"])


def supply(page, stack):
    """Write the files that a page takes for the reader's own, and return such names."""
    match page:
        case "bounds.md":
            return {"reactor": trained_reactor()}
        case "case-studies.md":
            fetch("amazon/chronos-bolt-tiny", "chronos")
            image = np.array([list(map(int, row)) for row in SEVEN.split()]) / 8
            return {"path": FOLDER / "digits.json", "image": image}
        case "certificates.md":
            distributed = pytest.importorskip("distributed", reason="needs the dask extra")
            local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            cluster = stack.enter_context(
                distributed.LocalCluster(n_workers=1, processes=False, **local)
            )
            names = {"scheduler_address": cluster.scheduler_address}
            exec(dict(blocks(ROOT / "README.md"))["python"], names)
            return names
        case "tutorial.md" if not (shutil.which("ipopt") and AmplInterface.available()):
            pytest.skip("needs Ipopt and PyNumero")
        case "command-line.md":
            runs(30, seed=0).to_csv("runs.csv", index=False)
            runs(10, seed=1).to_csv("new_runs.csv", index=False)
            small_patchtst().save_pretrained("forecaster")
            load = 10 + np.random.default_rng(0).normal(size=40)
            pd.DataFrame({"Time": range(40), "load": load}).to_csv("log.csv", index=False)
        case "forecasters.md":
            fetch("amazon/chronos-bolt-tiny", "chronos")
        case "suggesting.md":
            runs(30, seed=0).to_csv("runs.csv", index=False)
            more = from_long(runs(5, seed=1), run="Run", position="Length", channels=CHANNELS)
            more.to_csv("results.csv", index=False)
        case "data.md":
            runs(20, seed=0).to_excel("runs.xlsx", index=False)
            time = np.arange(40)
            log = {"Time": time, "Temperature 1": 20 + np.sqrt(time), "Heater 1": time % 7}
            pd.DataFrame(log).to_csv("log.csv", index=False)
            Path("wide.csv").write_text("feed,steam,H2\n1,2,3\n4,5,6\n")
    return {}


PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_runs(page, tmp_path, monkeypatch):
    train = TransformerTrainer.train_surrogate

    def train_briefly(trainer):
        trainer.config.epochs = trainer.config.epochs or 20
        return train(trainer)

    monkeypatch.setattr(TransformerTrainer, "train_surrogate", train_briefly)
    monkeypatch.setenv("KERAS_BACKEND", "torch")  # undoes the page's own setting afterwards
    monkeypatch.chdir(tmp_path)
    stock = {name: pyo.SolverFactory.get_class(name) for name in ("ipopt", "ipopt_v2")}
    with use_in_idaes(), ExitStack() as stack:  # likewise
        for name, solver in stock.items():  # but a page that forgets that call must fail
            pyo.SolverFactory.register(name)(solver)
        names = {"__name__": "__main__", **supply(page.name, stack)}
        run(page, names)
    if "results" in names or page.name in ("README.md", "tutorial.md"):
        pyo.assert_optimal_termination(names["results"])
        assert check_solution(names["m"]).ok
    if page.name == "equations.md":  # It reports a failure, and does not raise it.
        assert "error" not in set(names["comparison"].status)


@pytest.mark.parametrize(
    "text",
    [
        "```\nprint(1)\n```",
        "    print(1)",
        "- item\n  ```sh\n  make all\n  ```",
        "```sh\npip install '.[absent]'\n```",
        "```sh\nidaes-tnn demo --list && idaes-tnn absent\n```",
    ],
)
def test_no_block_is_passed_over(text, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError):
        run(page, {})
