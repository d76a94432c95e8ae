"""Writes a table for a spreadsheet, so that ``read_table`` takes it back."""

from __future__ import annotations

import csv
from pathlib import Path

import pandas as pd

from idaes_tnn.common.files import atomic_write
from idaes_tnn.tables.spelling import as_text


def write_table(frame: pd.DataFrame, path: str, *, overwrite: bool, decimal: str = ".") -> None:
    """Write numbers whole or not at all, with empty cells for NaN. No header is a formula.

    The name's ending chooses xlsx, TSV or CSV, in which a decimal comma brings semicolons.
    """
    frame, kind = frame.rename(columns=as_text), Path(path).suffix.lower()
    with atomic_write(path, overwrite=overwrite, binary=True) as stream:
        if kind == ".xlsx":
            frame.to_excel(stream, index=False, engine="openpyxl")
            return
        header = "".join(frame.columns)
        separator = "\t" if kind == ".tsv" else ";" if decimal == "," else ","
        text = {"sep": separator, "index": False, "lineterminator": "\n"}
        # A spreadsheet may be set to split at another separator than ours.
        quoting = csv.QUOTE_ALL if set(header) & set(",;|\t") else csv.QUOTE_MINIMAL
        # Excel takes a file with no byte-order mark for Windows-1252.
        stream.write(
            frame[:0]
            .to_csv(quoting=quoting, **text)
            .encode("utf-8" if header.isascii() else "utf-8-sig")
        )
        stream.write(frame.to_csv(header=False, decimal=decimal, **text).encode())
