"""The manual lists what is public, and what a release listed still exists.

``mkdocs build`` checks the links.
"""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import pyomo.environ as pyo
import pytest
import yaml
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate, check_solution, cli
from idaes_tnn.surrogates import FOLDER
from idaes_tnn.unit.model import TransformerUnitData

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "docs/api.md", ROOT / "tests/samples/released_api.md"]
# Those that the released manual names.
DATA = "sheet decimal names encoding run position time log channels controls static stride delay"
FLAGS = {
    "info": f"{DATA} json inputs outputs history horizon",
    "train": f"{DATA} json inputs outputs history horizon report export overwrite width epochs "
    "time-limit seed ot-steps",
    "validate": f"{DATA} json report overwrite min-r2 max-relative-rmse no-equations",
    "optimize": "json maximize minimize limit fix bounds domain solver time-limit rel-gap abs-gap "
    "threads quiet",
    "demo": "list",
}


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def rows(page):
    """The modules and the entry of each row of the table of names."""
    found = re.findall(r"(?m)^\| (`idaes_tnn.*?) \| (.*?) \|", page.read_text(encoding="utf-8"))
    return [(spans(modules), entry) for modules, entry in found]


def check_arguments(function, written):
    """Each argument that is written has its place and its default."""
    actual = inspect.signature(function).parameters
    actual = {name: parameter for name, parameter in actual.items() if name != "self"}
    arguments = ast.parse(f"def f{written}: pass").body[0].args
    by_position = [name for name, p in actual.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert [a.arg for a in arguments.args] == by_position[: len(arguments.args)]
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    for a, default in zip(arguments.args + arguments.kwonlyargs, defaults + arguments.kw_defaults):
        assert a.arg in actual
        assert default is None or actual[a.arg].default == ast.literal_eval(default)
    assert not arguments.kwarg or any(p.kind == p.VAR_KEYWORD for p in actual.values())
    named = {a.arg for a in arguments.args + arguments.kwonlyargs}
    for name in set(actual) - named:  # A new argument must be optional.
        p = actual[name]
        assert p.default is not p.empty or p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)


def check(owner, span):
    name, written = re.fullmatch(r"(\w+)(\(.*\))?", span).groups()
    found = getattr(owner, name)
    if name == "TransformerUnit":  # IDAES hands its arguments to a ConfigBlock.
        assert set(re.findall(r"(\w+)=", written)) <= set(TransformerUnitData.CONFIG)
    elif written and written != "(...)":
        check_arguments(found, written)
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_listed_name_and_argument_exists(page):
    assert len(rows(page)) >= 19
    for modules, entry in rows(page):
        names, *rest = re.split(r", (with|whose|which|each) ", entry, maxsplit=1)
        for module in modules:
            for span in spans(names):
                found = check(import_module(module), span)
                if span.startswith("ReluPlusTrainer"):
                    (trainer,) = (e for _, e in rows(page) if e.startswith("`TransformerTrainer("))
                    check_arguments(found, spans(trainer)[0].removeprefix("TransformerTrainer"))
                if found is check_solution:
                    found = check_solution(model())
                for member in spans("".join(rest)):
                    if member.startswith("("):
                        check_arguments(found, member)
                    else:
                        check(found, member)
    members = page.read_text(encoding="utf-8").partition("## `TransformerSurrogate`")[2]
    listed = set(spans(members)) - {"SurrogateBase", "from_", "build_model", "ValueError"}
    assert len(listed) >= 20
    for span in listed:
        check(TransformerSurrogate, span)


def model(**options):
    m = pyo.ConcreteModel()
    m.block = SurrogateBlock()
    m.x = pyo.Var(range(4), bounds=(0, 0.1))
    surrogate = TransformerSurrogate.load_from_file(FOLDER / "trajectory.json")
    m.block.build_model(surrogate, input_vars=[m.x], **options)
    return m


def test_the_released_options_of_a_block_and_the_solvers_exist():
    reduced = model(formulation="reduced_space", domain="box").block
    assert all(hasattr(reduced, name) for name in ("surrogate", "network_rows", "domain"))
    assert model(enhancements="All", relu="big_m", gelu="tanh").block.equations.binaries()
    assert {"tnn_global", "tnn_local", "tnn_scip"} <= set(pyo.SolverFactory)


@pytest.mark.parametrize("command", FLAGS)
def test_the_released_flags_exist(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    assert set(FLAGS[command].split()) <= set(re.findall(r"--([\w-]+)", capsys.readouterr().out))


@pytest.mark.parametrize("module", sorted({m for modules, _ in rows(PAGES[0]) for m in modules}))
def test_the_api_page_lists_all_that_a_public_module_exports(module):
    entries = " ".join(entry for modules, entry in rows(PAGES[0]) if module in modules)
    exported = import_module(module)
    names = {name for name in exported.__all__ if not inspect.ismodule(getattr(exported, name))}
    assert names <= set(re.findall(r"`(\w+)", entries))


def test_the_readme_lists_the_pages_in_the_site_s_order():
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Manual")[2]
    site = re.findall(r"([\w-]+\.md)", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    pages = [page for page in site if (ROOT / "docs" / page).exists()]
    assert re.findall(r"\(docs/(.*?)\)", table) == pages


def test_the_hooks_are_the_static_checks_of_ci():
    (local,) = yaml.safe_load((ROOT / ".pre-commit-config.yaml").read_text())["repos"]
    checks = re.search(r"(?s)# The static checks.*?\n(.*?)\n\n", (ROOT / ".ci/run").read_text())
    assert [hook["entry"] for hook in local["hooks"]] == checks[1].splitlines()
