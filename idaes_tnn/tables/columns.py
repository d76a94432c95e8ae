"""From the text of a file's columns to their values."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from idaes_tnn.graph import Array
from idaes_tnn.tables import spelling
from idaes_tnn.tables.cells import Grid


@dataclass
class Column:
    """One column of a file."""

    grid: Grid
    name: str
    blocks: list[str | Array]  # as in the grid, less the unit that heads them
    mark: str | None  # the decimal mark, if anything shows it

    def texts(self) -> Iterator[tuple[int, str]]:
        """The blocks that are text, each with the place of its first row."""
        start = 0
        for block in self.blocks:
            if isinstance(block, str):
                yield start, block
            start += block.count("\0") if isinstance(block, str) else len(block)

    def _values(self, suffix: str) -> Array:
        """The numbers, with ``suffix`` in place of a closing %."""
        return np.concatenate([
            spelling.to_numbers(spelling.with_suffix(block, "%", suffix), self.mark or ".")
            if isinstance(block, str) else block
            for block in self.blocks
        ])  # fmt: skip

    def series(self) -> pd.Series:
        """Floats with NaN for gaps, or objects if some cells hold text."""
        # Those who write 1.234 for 1234 do not separate cells with commas or spaces.
        doubtful = "" if self.mark else "," if self.grid.separator in ", " else ",."
        for start, block in self.texts():
            if found := spelling.first_ambiguous(block, doubtful):
                row = self.grid.rows[start + block.count("\0", 0, found.start())]
                raise ValueError(
                    f"{self.grid.path}, row {row}, column {self.name!r}: {found[1]!r} may be a "
                    "decimal or have a thousands separator. Give decimal= (--decimal)."
                )
        values = self._values("%")
        # Among numbers above 1, 85% might be meant as 85. It then stays text, and is reported.
        shares = any(spelling.with_suffix(block, "%", "") != block for _, block in self.texts())
        if shares and not (abs(values) > 1).any():
            values = self._values("e-2")
            warnings.warn(
                f"{self.grid.path}, column {self.name!r}: percentages are read as fractions, "
                "85% as 0.85. To read 85, put (%) in the column's name.",
                stacklevel=2,
            )
        unread = np.isnan(values)
        for start, block in self.texts():
            if len(gaps := np.flatnonzero(unread[start : start + block.count("\0")])):
                cells = np.array(block.replace(spelling.STORED_MARK, ".").split("\0"), object)
                codes, texts = pd.factorize(cells[1 + gaps])  # A run's name is then held once.
                words = np.array(list(map(str.strip, texts)), object)
                worded = np.array([word.lower() not in spelling.MISSING for word in words])[codes]
                if worded.any():
                    values = values if values.dtype == object else _boxed(values)
                    values[start + gaps[worded]] = words[codes[worded]]
        return pd.Series(values, self.grid.rows, values.dtype, self.name, copy=False)


def _boxed(values: np.ndarray) -> np.ndarray:
    """The values as objects, with one NaN for all gaps."""
    boxed = np.full(len(values), np.nan, dtype=object)
    boxed[~np.isnan(values)] = values[~np.isnan(values)]
    return boxed


def columns_of(grid: Grid) -> list[Column]:
    """The columns that have a name or a cell, each with its decimal mark or else the file's."""
    header, columns = [spelling.tidy(cell) for cell in grid.layout.header], []
    header[0] = header[0].removeprefix("#").strip() or header[0]
    for place, (name, blocks) in enumerate(zip(grid.names or header, grid.columns)):
        below = ("".join(cells[place : place + 1]) for _, cells in grid.layout.subheadings)
        percent = re.search(r"(?i)%|(?<![a-z])(pct|percent)", " ".join([name, *below]))
        own = name[len(spelling.without_unit(name)) :].strip()[1:-1].strip()
        for unit in filter(None, ("" if spelling.is_number(own) else own, percent and "%")):
            blocks[:] = (
                spelling.with_suffix(b, unit, "") if isinstance(b, str) else b for b in blocks
            )
        texts = [block for block in blocks if isinstance(block, str)]
        if name or len(texts) < len(blocks) or any(re.search(r"[^\s\0]", text) for text in texts):
            mark = grid.marks[place] or spelling.proven_mark(texts)
            columns.append(Column(grid, name or f"column {place + 1}", blocks, mark))
    if len(proven := {column.mark for column in columns} - {None}) == 1:
        for column in columns:
            (column.mark,) = proven
    return columns
