"""A MkDocs hook for the pages that are not files in docs/."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
OUTSIDE = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}


def docstrings() -> str:
    """A mkdocstrings directive for each name that docs/api.md lists."""
    table, _, surrogate = (ROOT / "docs/api.md").read_text(encoding="utf-8").partition("\n## ")
    lines = ["# Docstrings", "", "Of the names that the [API](api.md) lists.", ""]
    for module, entry in re.findall(r"(?m)^\| `(idaes_tnn[\w.]*)`.*?\| (.*?) \|", table):
        names, *rest = re.split(r", (?:with|whose|which|each) ", entry)
        for name in re.findall(r"`(\w+)", names):
            listed = surrogate if name == "TransformerSurrogate" else "".join(rest)
            members = list(dict.fromkeys(re.findall(r"`(\w+)[(`]", listed)))
            lines += [f"::: {module}.{name}", f"    options: {{members: {members}}}"]
    return "\n".join(lines)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "docstrings.md", content=docstrings()))
    for source, page in OUTSIDE.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        for link, target in OUTSIDE.items():
            text = text.replace(f"]({link}", f"]({target}")
        files.append(File.generated(config, page, content=text))
    return files
