"""What ``check_solution`` found, as a table and as text."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from pyomo.core.base.var import VarData

from idaes_tnn.common.choices import listing
from idaes_tnn.modeling.feasibility import Violation
from idaes_tnn.surrogate.provenance import twin_notice
from idaes_tnn.validation.error_budget import Budget, Effect, OutputError

EDGE = 1e-4  # of the data's extent: an interior-point method stops short of a bound
_SHOWN = 5
_THIN = 2.0  # times the data's usual spacing
_SLACK = (
    "  ReLU+ only holds an output at or above the network's. It is exact where the model pushes "
    "the output down; here the objective or a constraint gains from a higher value, nothing "
    "depends on it, or the solver stopped early. Give the output a cost, or use relu='big_m'."
)
_MEND = (
    "  A certificate is about the network, not the plant. Run the true model at and around this "
    "point, and retrain: refine does that, and suggest_samples lists the runs."
)
_UNBUILT = (
    "  No network ties the outputs there. A Pyomo.DAE discretisation leaves the points that it "
    "adds so, unless the others were all built alike. Call build_model on each, or in the block's "
    "rule, or deactivate those that you do not use."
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
    """The result of ``check_solution``. Print it, or read ``ok`` and ``warnings``."""

    _lines: tuple[Finding, ...]
    violations: tuple[Violation, ...] = ()  # of the user's own rows and bounds, worst first
    _undecided: tuple[str, ...] = ()  # blocks in disjuncts whose indicators have no value
    _twins: tuple[str, ...] = ()  # blocks whose surrogate was distilled
    _budget: Budget = Budget()

    @property
    def ok(self) -> bool:
        """Whether every output is the network's own, and each input within bounds and domain."""
        return all(line.ok for line in self._lines)

    def __bool__(self) -> bool:
        return self.ok

    def to_frame(self) -> pd.DataFrame:
        """One row for each input and output, for a fitted domain, and for an unbuilt block."""
        return pd.DataFrame(list(self._lines), columns=list(Finding._fields))

    @property
    def likely_errors(self) -> pd.DataFrame:
        """One row for each output of each block whose surrogate has held-out rows."""
        return pd.DataFrame(list(self._budget.outputs), columns=list(OutputError._fields))

    @property
    def effects(self) -> pd.DataFrame:
        """What those errors do to the objective and to each active limit, by its name."""
        frame = pd.DataFrame(list(self._budget.effects), columns=list(Effect._fields))
        return frame.set_index("name")

    @property
    def objective_error(self) -> float | None:
        """The objective's likely error, in its own units."""
        return self._budget.objective_error

    @property
    def warnings(self) -> tuple[str, ...]:
        """A sentence for the objective and each limit that is likely off by over ``rel_tol``."""
        return tuple(_carried(effect) for effect in self._budget.effects if effect.warning)

    @property
    def trusted(self) -> bool | None:
        """Whether it is ``ok`` with no warning. ``None`` if some error could not be weighed."""
        if self.warnings or not self.ok:
            return False
        return None if self.why_unknown else True

    @property
    def why_unknown(self) -> str | None:
        """Why ``effects`` is empty, or leaves some blocks out."""
        if self._budget.reason is None and self._budget.unknown:
            return f"there are no held-out rows for {listing(self._budget.unknown, _SHOWN)}"
        return self._budget.reason

    @property
    def worst_block(self) -> str | None:
        """The name of the block whose error matters most."""
        return self._worst()[0]

    @property
    def worst_output(self) -> str | None:
        """The label of the output that matters most in that block."""
        return self._worst()[1]

    @property
    def decisions(self) -> tuple[VarData, ...]:
        """The free variables that were held while the errors were carried through."""
        return self._budget.decisions

    def _worst(self) -> tuple[str | None, str | None]:
        """By the objective, unless only a limit draws a warning. Failing both, by its size."""
        if effects := self._budget.effects:
            worst = max(effects, key=lambda e: (e.warning, e.kind == "objective", e.relative))
            return worst.block, worst.output
        if outputs := self._budget.outputs:
            return max(outputs, key=_share)[:2]
        return None, None

    def _verdict(self) -> list[str]:
        budget, text = self._budget, []
        if budget.unknown:
            text.append(
                f"The likely error of {listing(budget.unknown, _SHOWN)} is unknown, and is not "
                "counted: the surrogate has no held-out rows. with_intervals gives it some."
            )
        if budget.reason and len(budget.unknown) < len({line.block for line in self._lines}):
            text.append(f"The likely errors were not carried through the model: {budget.reason}.")
        effects = sorted(budget.effects, key=lambda e: (e.kind != "objective", -e.relative))
        text += ["WARNING. " * e.warning + _carried(e) for e in effects[:_SHOWN]]
        if len(effects) > _SHOWN:
            text.append(f"  and {len(effects) - _SHOWN} more limits: see effects.")
        if effects:
            text.append(f"The block that matters most is {self.worst_block}.")
            if names := [var.name for var in self.decisions]:
                text[-1] += f" Held as decisions: {listing(names, 3)}."
        return text + [_MEND] * bool(self.warnings)

    def __repr__(self) -> str:
        text, frame = [], self.to_frame()
        largest = {error.block: error for error in sorted(self._budget.outputs, key=_share)}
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
            if block in largest:
                text.append(f"  {_likely(largest[block])}")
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
        if self._budget.outputs or self._budget.unknown:
            text += self._verdict()
        return "\n".join(text)


def _share(error: OutputError) -> float:
    return error.likely_error / error.spread if error.spread else 0.0


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _likely(error: OutputError) -> str:
    text = (
        f"Likely error against the truth: up to {_percent(_share(error))} of an output's spread "
        f"({error.likely_error:.2g} in {error.label})."
    )
    if error.sparsity > _THIN:
        text += f" The nearest data are {error.sparsity:.1f} times as far as usual."
    return text


def _carried(effect: Effect) -> str:
    subject = f"The objective {effect.name}, {effect.value:.6g},"
    if effect.kind != "objective":
        subject = f"{effect.name}, on its {effect.kind} limit at {effect.value:.6g},"
    text = f"{subject} is likely off by {effect.likely_error:.2g}"
    if math.isclose(effect.relative * abs(effect.value), effect.likely_error):
        text += f" ({_percent(effect.relative)})"
    return f"{text}, most of all from {effect.output} of {effect.block}."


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
