"""What a surrogate remembers of how it was made. None of it changes a prediction."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import pandas as pd

from idaes_tnn.learning.snapshot import Snapshot

DEVIATIONS = ["rmse", "max_error", "spread"]


class Provenance(NamedTuple):
    snapshot: Snapshot | None = None
    deviation: pd.DataFrame | None = None

    def sections(self) -> dict[str, Any]:
        """Its part of the surrogate's file."""
        found: dict[str, Any] = {}
        if self.snapshot is not None:
            found["training"] = self.snapshot.encode()
        if self.deviation is not None:
            found["deviation"] = self.deviation.to_dict("list")
        return found

    @classmethod
    def from_sections(cls, sections: dict[str, Any]) -> Self:
        inputs, outputs = sections["input_labels"], sections["output_labels"]
        snapshot = deviation = None
        if "training" in sections:
            snapshot = Snapshot.decode(sections["training"], inputs, outputs)
        if "deviation" in sections:
            deviation = pd.DataFrame(sections["deviation"], outputs, dtype=float)[DEVIATIONS]
        return cls(snapshot, deviation)
