"""What a surrogate remembers of how it was made. None of it changes a prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import point_labels
from idaes_tnn.learning.snapshot import Snapshot
from idaes_tnn.surrogate.evidence import Evidence

DEVIATIONS = ["rmse", "max_error", "spread"]


def is_twin(surrogate: object) -> bool:
    return getattr(surrogate, "deviation", None) is not None


def twin_notice(names: Sequence[str]) -> str:
    """The sentence that keeps a twin's certificate from being taken for its original's."""
    if len(names) == 1:
        return f"{listing(names)} is a distilled twin: a certificate is about the twin alone."
    return f"{listing(names)} are distilled twins: a certificate is about the twins alone."


class Provenance(NamedTuple):
    snapshot: Snapshot | None = None
    deviation: pd.DataFrame | None = None
    level: float | None = None  # that the intervals were calibrated to
    evidence: Evidence | None = None

    def sections(self) -> dict[str, Any]:
        """Its part of the surrogate's file."""
        found: dict[str, Any] = {}
        if self.snapshot is not None:
            found["training"] = self.snapshot.encode()
        if self.deviation is not None:
            found["deviation"] = self.deviation.to_dict("list")
        if self.level is not None:
            found["level"] = self.level
        if self.evidence is not None:
            found["evidence"] = self.evidence.encode()
        return found

    @classmethod
    def from_sections(cls, sections: dict[str, Any]) -> Self:
        inputs, outputs = sections["input_labels"], sections["output_labels"]
        if "level" in sections:
            outputs = point_labels(outputs)
        snapshot = deviation = evidence = None
        if "training" in sections:
            snapshot = Snapshot.decode(sections["training"], inputs, outputs)
        if "deviation" in sections:
            deviation = pd.DataFrame(sections["deviation"], outputs, dtype=float)[DEVIATIONS]
        level = sections.get("level")
        if level is not None and not (isinstance(level, float) and 0 < level < 1):
            raise ValueError(f"the level of its intervals is {level!r}")
        if "evidence" in sections:
            evidence = Evidence.decode(sections["evidence"], inputs, outputs)
        return cls(snapshot, deviation, level, evidence)
