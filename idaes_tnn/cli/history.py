"""Reads ``--fix-from``: the values of a surrogate's inputs at the end of a data file."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection, Sequence

from idaes_tnn.cli import data
from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.common.labels import split_label
from idaes_tnn.tables.reading import Table
from idaes_tnn.tables.windows import last_rows

_FLAGS = ("free", "time", "channels", "delay", "sheet", "names", "encoding")


def fixed_from(
    options: Namespace, inputs: Sequence[str], taken: Collection[str]
) -> dict[str, float]:
    """The file's value for each input but those of ``--free`` and ``taken``.

    A wide table gives its last row. A log's last row is step 0, and later steps stay free.
    """
    if options.fix_from is None:
        for flag in _FLAGS:
            if getattr(options, flag):
                raise ValueError(f"--{flag} goes with --fix-from FILE.")
        return {}
    parts = {label: split_label(label) for label in inputs}
    channels = dict.fromkeys(name for name, _ in parts.values())
    check_known(options.free, channels | parts, "--free, which takes inputs")
    columns = data.renamed(options, "channels")
    check_known(columns, channels, "--channels")
    skipped = {*taken, *options.free}
    wanted = [label for label in inputs if not {label, parts[label][0]} & skipped]
    file = Namespace(**vars(options) | {"data": options.fix_from, "weights": None})
    table = data.open_table(file, [*(columns.get(name, name) for name in channels), *inputs])
    wide = any(table.has(label) for label, (_, step) in parts.items() if step is not None)
    controls = {name for name, step in parts.values() if step is not None and step > 0}
    cells = {}  # each input's column, and its row counted back from the last
    for label in wanted:
        name, step = parts[label]
        back = (options.delay or 0) * (name in controls) - (step or 0)
        if wide and step is not None:
            if table.has(label) or step <= 0:
                cells[label] = label, 0
        elif back >= 0:
            cells[label] = columns.get(name, name), back
    if lacking := [name for name in dict(cells.values()) if not table.has(name)]:
        raise ValueError(
            f"{table.name} has no column {listing(lacking)}. It has {listing(table.headers)}. Give "
            "--channels NAME=COLUMN for another name, or --free or --fix for such an input."
        )
    if not cells:
        raise ValueError(f"--fix-from has no input left to fix from {table.name}. Leave it out.")
    count = max(back for _, back in cells.values()) + 1
    latest = last_rows(table, options.time, count)
    return {label: _value(latest, *cell) for label, cell in cells.items()}


def _value(table: Table, column: str, back: int) -> float:
    """One cell, so that a gap in any other does no harm."""
    return float(Table(table.frame.iloc[[-1 - back]]).numbers(column)[0])
