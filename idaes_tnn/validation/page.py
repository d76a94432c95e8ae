"""The report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import io
import math
from importlib import resources

import jinja2
import pandas as pd

from idaes_tnn.validation.errors import channel_labels
from idaes_tnn.validation.plots import MAX_POINTS, channel_figure

MAX_CHANNELS = 24


def page(data: pd.DataFrame, predictions: pd.DataFrame, r2: pd.Series, **fields: object) -> str:
    """``page.html``, with plots of the channels of lowest ``r2``. Every field is escaped."""
    groups, shown = channel_labels(predictions), r2.sort_values().index[:MAX_CHANNELS]
    images = {}
    for channel in filter(shown.__contains__, groups):
        figure = channel_figure(data, predictions[groups[channel]], channel)
        figure.savefig(image := io.BytesIO(), format="png", dpi=100)
        images[channel] = base64.b64encode(image.getvalue()).decode()
    thinned = len(data) * max(map(len, groups.values())) > MAX_POINTS
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(
        source, autoescape=True, finalize=_shown, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return template.render(fields, images=images, thinned=thinned)


def _shown(cell: object) -> object:
    return ("-" if math.isnan(cell) else f"{cell:.4g}") if isinstance(cell, float) else cell
