"""A shape with its frame and margin: how a surrogate holds, saves and measures a domain."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from idaes_tnn.domains.kinds import Box, Domain
from idaes_tnn.domains.shapes import THINNEST, TOLERANCE, Ball, Cube, Frame, Hulls, Shape
from idaes_tnn.graph import Array
from idaes_tnn.graph.serialise import decode_arrays, encode_array
from idaes_tnn.modeling.inputs import surrogate_bounds

FITTED = ("convex_hull", "ellipsoid", "clusters")


@dataclass(frozen=True, eq=False)
class Region:
    """The inputs within ``margin`` of ``shape``. ``coverage`` is their share of held-out rows."""

    frame: Frame
    shape: Shape
    margin: float
    coverage: float = math.nan

    def distances(self, rows: Array) -> Array:
        return self.shape.distances(self.frame(rows))

    def admits(self, distances: Array | float) -> Any:
        return distances <= self.margin + TOLERANCE

    def is_near_edge(self, row: Array, step: float) -> bool:
        """Whether a step along some axis in which the data varies takes a row out."""
        moves = step * np.eye(len(row))[self.frame.extent > THINNEST]
        probes = self.frame(row) + np.vstack([moves, -moves])
        own = self.distances(row[None])[0]
        if own < self.margin - step:  # a step adds at most its length to the distance
            return False
        return bool((self.shape.distances(probes) > max(own, self.margin) + 1e-3 * step).any())

    def __deepcopy__(self, memo: Any) -> Region:
        return self


def region_of(surrogate: Any, domain: Domain) -> Region:
    """What ``domain`` means for a surrogate. Raises ``ValueError`` if that was never fitted."""
    if isinstance(domain, Box):
        region = _box(surrogate)
    elif domain.name in surrogate._regions:
        region = surrogate._regions[domain.name]
    else:
        raise ValueError(
            f"The domain {domain.name!r} is fitted to training data, and this surrogate has none. "
            "Call surrogate.fit_domains(dataframe), or import it with training_data=dataframe."
        )
    if domain.margin is None:
        return region
    return replace(region, margin=float(domain.margin), coverage=math.nan)


def _box(surrogate: Any) -> Region:
    if not surrogate.input_bounds():
        raise ValueError(
            "This surrogate has no input bounds, so it has no box. Give it input_bounds, or call "
            "surrogate.fit_domains(dataframe)."
        )
    lower, upper = np.array(surrogate_bounds(surrogate)).T
    width = upper - lower
    scale = np.where((width > 0) & (width < math.inf), width, 1.0)
    centre = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0.0))
    frame = Frame(centre, scale, np.eye(len(scale)), np.ones(len(scale)))
    return Region(frame, Cube((lower - centre) / scale, (upper - centre) / scale), 0.0)


def encode_regions(regions: dict[str, Region]) -> dict[str, Any]:
    """Fitted regions, whose frames differ in extent alone, as plain data."""
    frame = regions[FITTED[0]].frame
    data: dict[str, Any] = {"frame": list(map(encode_array, astuple(frame)))}
    for name, region in regions.items():
        shape: Any = region.shape
        arrays = [shape.radii] if isinstance(shape, Ball) else shape.pieces
        data[name] = {
            "margin": region.margin,
            "coverage": region.coverage,
            "arrays": list(map(encode_array, arrays)),
        }
        if not np.array_equal(region.frame.extent, frame.extent):
            data[name]["extent"] = encode_array(region.frame.extent)
    return data


def decode_regions(data: dict[str, Any], width: int) -> dict[str, Region]:
    """Undo ``encode_regions`` for ``width`` inputs. Raises ``ValueError`` if they do not fit."""
    frame = Frame(*_arrays(data["frame"], width, [1, 1, 2, 1]))
    _require(len(frame.axes) == width and (frame.scale > 0).all())
    regions = {}
    for name in FITTED:
        entries, margin = data[name]["arrays"], float(data[name]["margin"])
        _require(0 <= margin < math.inf and len(entries) > 0)
        shape: Ball | Hulls
        if name == "ellipsoid":
            shape = Ball(*_arrays(entries, width, [1]))
            _require((shape.radii > 0).all())
        else:
            shape = Hulls(tuple(_arrays(entries, width, [2] * len(entries))))
        (extent,) = _arrays([data[name].get("extent", data["frame"][-1])], width, [1])
        _require((extent > 0).all())
        regions[name] = Region(
            replace(frame, extent=extent), shape, margin, float(data[name]["coverage"])
        )
    return regions


def _arrays(entries: Any, width: int, ranks: list[int]) -> list[Array]:
    arrays = [array.astype(float) for array in decode_arrays(entries)]
    _require([array.ndim for array in arrays] == ranks)
    _require(all(a.size and a.shape[-1] == width and np.isfinite(a).all() for a in arrays))
    return arrays


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("its domains are malformed")
