"""What a controller returns at each sample."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, eq=False)
class ControlResult:
    """One sample's move, with the plan and the estimates behind it.

    Attributes:
        move: Each control's value until the next sample. It is the value, and not the change.
        plan: A row for each step from 1, and a column for each state, control and disturbance.
        status: ``"optimal"``; ``"feasible"``, where a global solver stopped with a good plan; or,
            where the solve failed, ``"last_plan"``, ``"hold"`` or ``"fallback"``.
        message: How the solve ended, and all that was unusual.
        estimate: Each state now, filtered.
        bias: What each state does in one sample beyond what the surrogate predicts.
        excess: The most by which the plan passes each state's limits, for those that it does.
        missing: The signals whose readings were missing.
        outside: The signals whose history or plan is outside the surrogate's input bounds.
        seconds: The time that the call took.
    """

    move: dict[str, float]
    plan: pd.DataFrame
    status: str
    message: str
    estimate: dict[str, float]
    bias: dict[str, float]
    excess: dict[str, float]
    missing: tuple[str, ...]
    outside: tuple[str, ...]
    seconds: float

    @property
    def ok(self) -> bool:
        """Whether the move comes from a plan that was made for this sample."""
        return self.status in ("optimal", "feasible")
