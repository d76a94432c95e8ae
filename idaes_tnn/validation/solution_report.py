"""What ``check_solution`` found, as a table and as text."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.modeling.feasibility import Violation
from idaes_tnn.surrogate.provenance import twin_notice

EDGE = 1e-4  # of the data's extent: an interior-point method stops short of a bound
_SHOWN = 5
_SLACK = (
    "  ReLU+ only holds an output at or above the network's. It is exact where the model pushes "
    "the output down; here the objective or a constraint gains from a higher value, nothing "
    "depends on it, or the solver stopped early. Give the output a cost, or use relu='big_m'."
)
_UNBUILT = (
    "  No network ties the outputs there. A Pyomo.DAE discretisation leaves the points that it "
    "adds so. Call build_model on each, or deactivate those that you do not use."
)


class Finding(NamedTuple):
    """A row of ``to_frame()``. ``kind`` is input, output, domain, data or unbuilt."""

    block: str
    label: str
    kind: str
    value: float = math.nan
    network: float = math.nan
    error: float = math.nan
    distance: float = math.nan
    ok: bool = False
    slack: bool = False
    edge: bool = False
    margin: float = math.nan


@dataclass(frozen=True, repr=False)
class SolutionReport:
    """The result of ``check_solution``. Print it, or read ``ok`` and ``to_frame()``."""

    _lines: tuple[Finding, ...]
    violations: tuple[Violation, ...] = ()  # of the user's own rows and bounds, worst first
    _undecided: tuple[str, ...] = ()  # blocks in disjuncts whose indicators have no value
    _twins: tuple[str, ...] = ()  # blocks whose surrogate was distilled

    @property
    def ok(self) -> bool:
        """Whether every output is the network's own, and each input within bounds and domain."""
        return all(line.ok for line in self._lines)

    def __bool__(self) -> bool:
        return self.ok

    def to_frame(self) -> pd.DataFrame:
        """One row for each input and output, for a fitted domain, and for an unbuilt block."""
        return pd.DataFrame(list(self._lines), columns=list(Finding._fields))

    def __repr__(self) -> str:
        text, frame = [], self.to_frame()
        for block, lines in frame[frame.kind != "unbuilt"].groupby("block", sort=False):
            fitted = lines.kind.isin(["domain", "data"])
            faults = lines[~lines.ok & ~fitted]
            text.append(
                f"{block}: {'ok' if lines.ok.all() else 'NOT OK'}. Largest output error "
                f"{lines.error.max():.3g}; {_range(lines[lines.kind == 'input'])}."
            )
            text += [f"  {_fault(line)}" for line in faults.head(_SHOWN).itertuples()]
            if len(faults) > _SHOWN:
                text.append(f"  and {len(faults) - _SHOWN} more: see to_frame().")
            if faults.slack.any():
                text.append(_SLACK)
            if len(edges := lines.label[lines.edge & ~fitted]):
                text.append(f"  On the edge of the box: {listing(edges, _SHOWN)}.")
            text += [f"  {_place(line)}" for line in lines[fitted].itertuples()]
        if len(unbuilt := frame.block[frame.kind == "unbuilt"]):
            text += [
                f"NOT OK. These blocks were never built: {listing(unbuilt, _SHOWN)}.",
                _UNBUILT,
            ]
        if self._twins:
            text.append(twin_notice(self._twins))
        if self._undecided:
            text.append(
                "Not checked, because the disjunct's indicator_var has no value: "
                f"{listing(self._undecided, _SHOWN)}."
            )
        text = text or ["The model has no active transformer surrogate."]
        if self.violations:
            text.append("The model's own rows and bounds do not all hold:")
            text += [f"  {violation}" for violation in self.violations[:_SHOWN]]
            if len(self.violations) > _SHOWN:
                text.append(f"  and {len(self.violations) - _SHOWN} more: see violations.")
        return "\n".join(text)


def _range(inputs: pd.DataFrame) -> str:
    if inputs.distance.notna().any():
        return f"distance from the training range {inputs.distance.max():.3g}"
    if inputs.value.isna().any():
        return "distance from the training range unknown"
    return "the surrogate has no input bounds, so extrapolation is not checked"


def _place(line: Finding) -> str:
    if math.isnan(line.distance):
        return "The distance from the training data is unknown."
    far = f"Distance from the training data {line.distance:.3g} (margin {line.margin:.3g}):"
    if line.edge:
        return f"{far} on the edge of the domain {line.label!r}, which may limit the optimum."
    if line.ok if line.kind == "domain" else line.distance <= line.margin + EDGE:
        return f"{far} inside the domain {line.label!r}."
    far += f" outside the domain {line.label!r}, so the network extrapolates."
    return far if line.kind == "domain" else f"{far} Build with domain={line.label!r} to stay in."


def _fault(line: Finding) -> str:
    start = f"The {line.kind} {line.label}"
    if math.isnan(line.value):
        return f"{start} has no value."
    if line.kind == "input":
        return f"{start} is {line.value:.8g}, outside the surrogate's bounds."
    state = "came out slack under ReLU+: it is" if line.slack else "is"
    return f"{start} {state} {line.value:.8g}, but the network gives {line.network:.8g}."
