"""The report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import resources
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from idaes_tnn.validation import plots, residuals, verdict
from idaes_tnn.validation.errors import channel_labels

MAX_CHANNELS, MAX_PLOTS, _CONTROLS = 24, 60, 4
_WIDE = ("trace", "free_run")  # Sections whose plots are drawn again for a narrow page.


class Plot(NamedTuple):
    section: str
    name: str
    caption: str
    draw: Callable[..., Figure]


@dataclass(frozen=True, eq=False)
class Gallery:
    """The parts of a report that are plotted, under the same names."""

    data: pd.DataFrame
    predictions: pd.DataFrame
    errors: pd.DataFrame
    by_channel: pd.DataFrame
    baselines: pd.DataFrame
    hot_spots: pd.DataFrame
    trace: pd.DataFrame
    step_responses: pd.DataFrame
    autocorrelation: pd.DataFrame

    def chosen(self) -> dict[str, list[Plot]]:
        """The plots of as many channels as fit: those that a simple model beats, then by R2."""
        ratios = self.baselines[["vs_persistence", "vs_linear"]].max(axis=1)
        ranks = pd.DataFrame({"ratio": -ratios.where(ratios > verdict.MARGIN, 0)})
        ranks["r2"] = self.by_channel.r2
        groups, found = channel_labels(self.predictions[self.errors.index]), {}
        for channel in ranks.sort_values(["ratio", "r2"]).index[:MAX_CHANNELS]:
            found[channel] = [*self._static(channel, groups[channel]), *self._dynamic(channel)]
            if sum(map(len, found.values())) >= MAX_PLOTS:
                break
        return {channel: found[channel] for channel in groups if channel in found}

    def _static(self, channel: str, labels: list[str]) -> Iterator[Plot]:
        true, found, own = self.data[labels], self.predictions[labels], self.errors.loc[labels]
        errors = residuals.row_errors(residuals.misses(true, found))
        for name, residual in ("parity", False), ("residuals", True):
            yield Plot(
                "errors", channel, name, partial(plots.scatter, true, found, errors, residual)
            )
        if len(labels) > 1 and own.step.notna().all():
            draw = partial(plots.profile, self.data, found, errors, channel)
            yield Plot("errors", channel, "profiles", draw)
            yield Plot("baselines", channel, "error by step", partial(plots.by_step, own))
        if channel in self.hot_spots.index:
            spot = self.hot_spots.loc[channel]
            draw = partial(plots.hot_spot, self.data[spot.input].to_numpy(), errors, spot)
            yield Plot("hot_spots", channel, f"against {spot.input}", draw)

    def _dynamic(self, channel: str) -> Iterator[Plot]:
        steps = self.errors.step[self.errors.channel == channel]
        if channel in self.trace.columns.get_level_values(0):
            samples, first, last = self.trace[channel], steps.min(), steps.max()
            lines = {"nearest": f"{first} ahead"}
            lines |= {"farthest": f"{last} ahead"} if last > first else {}
            yield Plot("trace", channel, "forecasts", partial(plots.trace, samples, lines))
            if "free_run" in samples:
                draw = partial(plots.trace, samples, {"free_run": "Free run"})
                yield Plot("free_run", channel, "free run", draw)
        if channel in self.autocorrelation and self.autocorrelation[channel].notna().any():
            band = verdict.band(len(self.data))
            draw = partial(plots.autocorrelation, self.autocorrelation[channel], band)
            yield Plot("autocorrelation", channel, f"residuals at step {steps.min()}", draw)
        if len(self.step_responses) and channel in self.step_responses.index.levels[1]:
            tables = self.step_responses.xs(channel, level="channel")
            sizes = tables["median"].abs().groupby(level="control", sort=False).max()
            for control in sizes.index:
                sizes[control] *= np.ptp(self.data[channel_labels(self.data)[control]].to_numpy())
            for control in sizes.index[sizes.rank(method="first", ascending=False) <= _CONTROLS]:
                draw = partial(plots.response, tables.loc[control], steps.max())
                yield Plot("responses", channel, f"after a step in {control}", draw)


def page(gallery: Gallery, **fields: object) -> str:
    """``page.html``, with the gallery's plots. Every field is escaped."""
    images: dict[str, list[tuple[Plot, str, str]]] = {}
    with np.errstate(all="ignore"):
        chosen = gallery.chosen()
        for plot in (plot for own in chosen.values() for plot in own):
            narrow = _encoded(plot.draw(wide=False)) if plot.section in _WIDE else ""
            images.setdefault(plot.section, []).append((plot, _encoded(plot.draw()), narrow))
    thinned = len(gallery.data) * gallery.errors.channel.value_counts().max() > plots.MAX_POINTS
    cut = plots.MAX_SAMPLES * (len(gallery.trace) > plots.MAX_SAMPLES)
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(
        source, autoescape=True, finalize=_shown, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return template.render(fields, images=images, shown=len(chosen), thinned=thinned, cut=cut)


def _encoded(figure: Figure) -> str:
    """As a PNG with a palette, which is a third of the size."""
    figure.set_dpi(100)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    picture = Image.frombytes("RGBA", size, pixels).convert("RGB")
    picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(image := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


def _shown(cell: object) -> object:
    return ("-" if math.isnan(cell) else f"{cell:.4g}") if isinstance(cell, float) else cell
