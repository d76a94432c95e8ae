"""``idaes-tnn demo``: the case studies of ``idaes_tnn.flowsheets``, by name."""

from __future__ import annotations

import ast
import sys
from argparse import Namespace
from importlib import import_module, resources

from idaes_tnn.cli.outcome import Reply
from idaes_tnn.common.choices import check_choice

_PACKAGE = "idaes_tnn.flowsheets"


def case_studies() -> dict[str, str]:
    """The first line of the docstring of each module that has a ``main``. None is imported."""
    found = {}
    for file in sorted(resources.files(_PACKAGE).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".py"):
            tree = ast.parse(file.read_bytes())
            if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in tree.body):
                found[file.name[:-3]] = (ast.get_docstring(tree) or "").partition("\n")[0]
    return found


def run(options: Namespace) -> Reply:
    studies = case_studies()
    if options.list:
        width = max(map(len, studies))
        return Reply("\n".join(f"{k:{width}}  {text}" for k, text in studies.items()), studies)
    name = options.name.lower().replace("-", "_")
    name = "methanol_reactor" if name == "reactor" else name
    check_choice("case study", name, studies)
    from idaes_tnn.bounds import start_compiling  # Listing the studies needs no Numba.

    start_compiling()  # while the study imports IDAES
    program, sys.argv[0] = sys.argv[0], f"idaes-tnn demo {name}"  # for the study's own usage line
    try:
        return Reply("", {}, import_module(f"{_PACKAGE}.{name}").main(options.rest) or 0)
    finally:
        sys.argv[0] = program
