"""Fitted domains as a section of the surrogate's file. See docs/file-format.md."""

from __future__ import annotations

import math
import warnings
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from idaes_tnn.common.choices import listing
from idaes_tnn.domains.kinds import FITTED
from idaes_tnn.domains.regions import Frame, Region
from idaes_tnn.graph import Array
from idaes_tnn.graph.serialise import decode_arrays, encode_array

_MALFORMED = "its domains are malformed"


def encode_regions(regions: dict[str, Region]) -> dict[str, Any]:
    """Fitted regions, whose frames differ in extent alone, as plain data."""
    frame = next(iter(regions.values())).frame
    data: dict[str, Any] = {"frame": list(map(encode_array, astuple(frame)))}
    for name, region in regions.items():
        data[name] = {
            "margin": region.margin,
            "coverage": region.coverage,
            "arrays": list(map(encode_array, region.shape.arrays())),
        }
        if not np.array_equal(region.frame.extent, frame.extent):
            data[name]["extent"] = encode_array(region.frame.extent)
    return data


def decode_regions(data: dict[str, Any], width: int) -> dict[str, Region]:
    """Undo ``encode_regions`` for ``width`` inputs. Raises ``ValueError`` if they do not fit."""
    common, regions = Frame(*_arrays(data["frame"], width)), {}
    for name in filter(data.__contains__, FITTED):
        entry = data[name]
        (extent,) = _arrays([entry.get("extent", data["frame"][-1])], width)
        frame, margin = replace(common, extent=extent), float(entry["margin"])
        shape = FITTED[name].load(_arrays(entry["arrays"], width))
        if shape is None or not _is_frame(frame) or not 0 <= margin < math.inf:
            raise ValueError(_MALFORMED)
        regions[name] = Region(frame, shape, margin, float(entry["coverage"]))
    if unknown := [name for name in data if name != "frame" and name not in FITTED]:
        warnings.warn(
            f"The surrogate's file holds domains that this release does not know: "
            f"{listing(unknown)}. They are left out, also if you save it again. Upgrade idaes-tnn "
            "to use them.",
            stacklevel=2,
        )
    return regions


def _is_frame(frame: Frame) -> bool:
    square = [a.ndim for a in astuple(frame)] == [1, 1, 2, 1] and len(frame.axes) == len(
        frame.scale
    )
    return square and bool((frame.scale > 0).all() and (frame.extent > 0).all())


def _arrays(entries: list[dict[str, Any]], width: int) -> list[Array]:
    arrays = [array.astype(float) for array in decode_arrays(entries)]
    if not arrays or not all(
        a.size and a.shape[-1] == width and np.isfinite(a).all() for a in arrays
    ):
        raise ValueError(_MALFORMED)
    return arrays
