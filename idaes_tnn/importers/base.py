"""What the importers share: their result, and the checks on a model's files and weights."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import Bounds
from idaes_tnn.graph import Graph
from idaes_tnn.graph.discontinuities import Jump

# In bytes. The most weights that a graph holds, in float64 with Adam's moments, take 240 MB.
LARGEST_WEIGHTS = 2**30
LARGEST_CONFIG = 2**26


class Imported(NamedTuple):
    graph: Graph
    input_labels: list[str]
    output_labels: list[str]
    input_bounds: Bounds | None
    jumps: Sequence[Jump]


def check_bytes(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"{what} is too large: {size:,} bytes, and the limit is {limit // 2**20:,} MiB. No "
            "network small enough to import needs that much. Check that it is the right file."
        )


def read_json(path: Path) -> Any:
    """What a settings file holds. One that is too large is refused unread."""
    check_bytes(str(path), path.stat().st_size, LARGEST_CONFIG)
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None


def check_finite(weights: Iterable[tuple[str, Tensor]]) -> None:
    if bad := [name for name, value in weights if not value.isfinite().all()]:
        raise ValueError(
            f"The model has NaN or infinity in the weights {listing(bad, 3)}. A training run "
            "that diverged leaves such weights: retrain, or use an earlier checkpoint."
        )
