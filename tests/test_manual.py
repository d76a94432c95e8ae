"""The manual's links resolve, and its API page lists every public name."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INTERNAL = {"idaes_tnn.bounds", "idaes_tnn.cli", "idaes_tnn.graph"}


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them: lower case, no punctuation, and hyphens for spaces."""
    headings = re.findall(r"(?m)^#+ +(.*\S)", prose(page))
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def exports():
    for file in sorted((ROOT / "idaes_tnn").rglob("*.py")):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        found = re.search(r"(?ms)^__all__\b.*?= (\[.*?\])", file.read_text(encoding="utf-8"))
        if found and module not in INTERNAL:
            yield pytest.param(module, ast.literal_eval(found[1]), id=module)


def test_every_relative_link_and_anchor_resolves():
    links = [
        (page, link)
        for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
        for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
        if not re.match(r"\w+:", link)
    ]
    dead = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(f"{page.name}: {link}")
    assert links
    assert not dead, "\n".join(dead)


@pytest.mark.parametrize(("module", "names"), list(exports()))
def test_the_api_page_lists_each_public_name_under_its_module(module, names):
    rows = re.findall(r"(?m)^\|(.*?)\|(.*?)\|", prose(ROOT / "docs/api.md"))
    cells = " ".join(cell for source, cell in rows if f"`{module}`" in source)
    assert set(names) <= set(re.findall(r"`(\w+)", cells))
