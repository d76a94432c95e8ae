"""The report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Iterator
from html import escape

import pandas as pd

from idaes_tnn.validation.errors import channel_labels
from idaes_tnn.validation.plots import MAX_POINTS, channel_figure
from idaes_tnn.validation.report import Section, ValidationReport

MAX_CHANNELS = 24
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 1150px; margin: 2em auto; padding: 0 1em; }
h2 { margin-top: 1.6em; border-bottom: 1px solid #ccc; }
h3 { margin-bottom: 0.2em; }
div { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2em 0.8em; text-align: right; border-bottom: 1px solid #eee; }
th:first-child, td:first-child { text-align: left; }
img { max-width: 100%; }
"""
_MEASURES = (
    "rmse, mae, max_error and bias (surrogate minus data) are in each channel's units. "
    "relative_rmse is rmse over the data's own root mean square. "
    "r2 is 1 for a perfect fit, and 0 for one no better than the mean at each step."
)


def page(report: ValidationReport, title: str, summary: str, sections: Iterable[Section]) -> str:
    """The whole document. Every label in it is escaped."""
    body = [_tag("h1", title), _tag("p", summary), _tag("p", _MEASURES)]
    for heading, table, notes in sections:
        body += [_tag("h2", heading), _table(table), *(_tag("p", note) for note in notes)]
    body += _plots(report)
    if len(report.errors) > len(report.by_channel):
        body += [_tag("h2", "Errors by output"), _table(report.errors.iloc[:, 2:])]
    head = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _tag("title", title),
        f"<style>{_STYLE}</style>\n</head>\n<body>",
    ]
    return "\n".join([*head, *body, "</body>\n</html>\n"])


def _tag(name: str, text: object) -> str:
    shown = ("-" if pd.isna(text) else f"{text:.4g}") if isinstance(text, float) else str(text)
    return f"<{name}>{escape(shown)}</{name}>"


def _table(table: pd.DataFrame) -> str:
    if table.empty:
        return ""
    lines = [("th", [table.index.name, *table]), *(("td", row) for row in table.itertuples())]
    rows = [f"<tr>{''.join(_tag(name, cell) for cell in cells)}</tr>" for name, cells in lines]
    return "\n".join(["<div><table>", *rows, "</table></div>"])


def _plots(report: ValidationReport) -> Iterator[str]:
    groups = channel_labels(report.predictions)
    shown = set(report.by_channel.r2.sort_values().index[:MAX_CHANNELS])
    yield _tag("h2", "Plots")
    if len(shown) < len(groups):
        yield _tag("p", f"These are the {len(shown)} channels of {len(groups)} with the lowest R2.")
    if len(report.data) * max(map(len, groups.values())) > MAX_POINTS:
        yield _tag("p", "The plots show a sample of the rows, which includes the worst.")
    for channel, labels in groups.items():
        if channel in shown:
            image = io.BytesIO()
            figure = channel_figure(report.data, report.predictions[labels], channel)
            figure.savefig(image, format="png", dpi=100)
            source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
            yield _tag("h3", channel)
            yield f'<img alt="Plots of {escape(channel)}" src="{source}">'
