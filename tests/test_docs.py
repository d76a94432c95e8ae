"""The Python blocks of the pages that a new user follows run as written, in order."""

import re
from pathlib import Path

import pyomo.environ as pyo
import pytest

from idaes_tnn import check_solution, use_in_idaes

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_page_runs_to_a_solved_model(page, tmp_path, monkeypatch):
    text = (ROOT / page).read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    stock = {name: pyo.SolverFactory.get_class(name) for name in ("ipopt", "ipopt_v2")}
    with use_in_idaes():  # undoes the page's own call afterwards
        for name, solver in stock.items():  # but a page that forgets that call must fail
            pyo.SolverFactory.register(name)(solver)
        for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            above = "\n" * text.count("\n", 0, block.start(1))  # so that errors give the line
            exec(compile(above + block[1], ROOT / page, "exec"), names)
    pyo.assert_optimal_termination(names["results"])
    assert check_solution(names["m"]).ok
