"""Whether a model's current values are ones that its networks give, and can be trusted for."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pyomo.core import Block, Var, value
from pyomo.core.expr import identify_variables

from idaes_tnn.domains.block import ROOM
from idaes_tnn.domains.kinds import ConvexHull
from idaes_tnn.domains.regions import Region, region_of
from idaes_tnn.embedding import Embedded, origin, split_model
from idaes_tnn.formulations.inputs import is_outside, surrogate_bounds
from idaes_tnn.formulations.values import applied_scaling
from idaes_tnn.graph import evaluate
from idaes_tnn.labels import listing
from idaes_tnn.surrogate import TransformerSurrogate

_SHOWN = 5
_ROUNDING = 1e-10
_EDGE = 1e-4  # of the data's extent: an interior-point method stops short of a bound
_SLACK = (
    "  ReLU+ only holds an output at or above the network's. It is exact where the model pushes "
    "the output down; here the objective or a constraint gains from a higher value, nothing "
    "depends on it, or the solver stopped early. Give the output a cost, or use relu='big_m'."
)


class _Line(NamedTuple):
    block: str
    label: str
    kind: str
    value: float
    network: float
    error: float
    distance: float
    ok: bool
    slack: bool = False
    edge: bool = False
    margin: float = math.nan


@dataclass(frozen=True, repr=False)
class SolutionReport:
    """The result of ``check_solution``. Print it, or read ``ok`` and ``to_frame()``."""

    _lines: tuple[_Line, ...]

    @property
    def ok(self) -> bool:
        """Whether every output is the network's own, and each input within bounds and domain."""
        return all(line.ok for line in self._lines)

    def __bool__(self) -> bool:
        return self.ok

    def to_frame(self) -> pd.DataFrame:
        """One row for each input and output of each block, and one for a fitted domain."""
        return pd.DataFrame(list(self._lines), columns=list(_Line._fields))

    def __repr__(self) -> str:
        text = []
        for block, lines in self.to_frame().groupby("block", sort=False):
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
        return "\n".join(text) or "The model has no active transformer surrogate."


def _range(inputs: pd.DataFrame) -> str:
    if inputs.distance.notna().any():
        return f"distance from the training range {inputs.distance.max():.3g}"
    if inputs.value.isna().any():
        return "distance from the training range unknown"
    return "the surrogate has no input bounds, so extrapolation is not checked"


def _place(line: Any) -> str:
    if math.isnan(line.distance):
        return "The distance from the training data is unknown."
    far = f"Distance from the training data {line.distance:.3g} (margin {line.margin:.3g}):"
    if line.edge:
        return f"{far} on the edge of the domain {line.label!r}, which may limit the optimum."
    if line.ok if line.kind == "domain" else line.distance <= line.margin + _EDGE:
        return f"{far} inside the domain {line.label!r}."
    far += f" outside the domain {line.label!r}, so the network extrapolates."
    return far if line.kind == "domain" else f"{far} Build with domain={line.label!r} to stay in."


def _fault(line: Any) -> str:
    start = f"The {line.kind} {line.label}"
    if math.isnan(line.value):
        return f"{start} has no value."
    if line.kind == "input":
        return f"{start} is {line.value:.8g}, outside the surrogate's bounds."
    state = "came out slack under ReLU+: it is" if line.slack else "is"
    return f"{start} {state} {line.value:.8g}, but the network gives {line.network:.8g}."


def check_solution(model: Any, tolerance: float = 1e-6) -> SolutionReport:
    """Check each active surrogate block under ``model`` at its current values, changing nothing.

    An output passes within ``tolerance`` of the network's, relative to it where that exceeds 1.
    """
    if not tolerance >= 0:
        raise ValueError(f"The tolerance must be zero or more, not {tolerance!r}.")
    lines: list[_Line] = []
    for part in model.values() if model.is_indexed() else [model]:
        for use, outputs in _uses(part):
            lines += _compare(use, outputs, tolerance)
    return SolutionReport(tuple(lines))


def _uses(model: Any) -> Iterator[tuple[Embedded, list[float]]]:
    """Each network, with the values that the model holds for its outputs."""
    uses, others = split_model(model)
    rewritten = {
        id(var): row
        for row in others
        if origin(row) is not row
        for var in identify_variables(row.expr)
    }
    covered = set()
    for use in uses:
        # A block's own lists say more than its active rows, but are stale once those are rewritten.
        if any(origin(var) is None for var in (*use.inputs, *use.outputs)):
            covered.add(id(use.block))
            yield use, [_held(var, rewritten) for var in use.outputs]
    for block in model.block_data_objects(active=True, descend_into=Block):
        surrogate = getattr(block, "surrogate", None)
        if isinstance(surrogate, TransformerSurrogate) and id(block) not in covered:
            covered.add(id(block))
            ends = block.input_vars_as_dict(), block.output_vars_as_dict()
            inputs, outputs = ([_unscaled(var, block) for var in end.values()] for end in ends)
            use = Embedded(block, surrogate, inputs, outputs)
            use.positions = list(range(len(outputs)))
            yield use, [_number(var) for var in use.outputs]
    for use in uses:
        if id(use.block) not in covered:
            yield use, [_number(var) for var in use.outputs]


def _unscaled(var: Any, block: Any) -> Any:
    """``var``, or a copy in the network's units if ``core.scale_model`` has rescaled it."""
    factors = applied_scaling(block)
    if not factors or var.value is None:
        return var
    copy = Var(initialize=var.value / factors.get(var, 1.0))
    copy.construct()
    copy.fixed = var.fixed
    return copy


def _held(var: Any, rows: dict[int, Any]) -> float:
    """An output's value. For a stand-in, that is the root of its row, which is linear in it."""
    if origin(var) is var or not rows[id(var)].equality:
        return _number(var)
    row, start = rows[id(var)], _number(var)
    step, residuals = max(1.0, abs(start)), []
    for trial in (start + step, start):
        var.set_value(trial, skip_validation=True)
        residuals.append(_number(row.body) - _number(row.upper))
    slope = (residuals[0] - residuals[1]) / step
    return start - residuals[1] / slope if slope else math.nan


def _number(expression: Any) -> float:
    number = value(expression, exception=False)
    return math.nan if number is None else float(number)


def _compare(use: Embedded, outputs: list[float], tolerance: float) -> Iterator[_Line]:
    surrogate, nan = use.surrogate, math.nan
    point = [_number(var) for var in use.inputs]
    domain: Any = None if use.block is None else use.block.component("domain")
    kind = getattr(domain, "kind", None)
    boxed = kind is not None and kind.name == "box"
    margin = (kind.margin or 0.0) if kind is not None and boxed else 0.0
    for label, var, x, (lower, upper) in zip(
        surrogate.input_labels(), use.inputs, point, surrogate_bounds(surrogate)
    ):
        width = upper - lower if 0 < upper - lower < math.inf else 1.0
        bounded = math.isfinite(lower) or math.isfinite(upper)
        distance = abs(x - min(max(x, lower), upper)) / width if bounded else nan
        lower, upper = lower - margin * width, upper + margin * width
        ok = not is_outside(x, lower - 10 * ROOM * width * boxed, upper + 10 * ROOM * width * boxed)
        edge = ok and not var.fixed and lower < upper and min(x - lower, upper - x) <= _EDGE * width
        yield _Line(use.name, label, "input", x, nan, nan, distance, ok, False, edge, margin)
    if kind is not None and not boxed:
        yield _locate(use.name, kind.name, domain.region, point, enforced=True)
    elif ConvexHull.name in surrogate.domains:
        hull = region_of(surrogate, ConvexHull())
        yield _locate(use.name, ConvexHull.name, hull, point, enforced=False)
    with np.errstate(all="ignore"):
        exact = evaluate(surrogate.graph, [point])[0].tolist()
    labels = surrogate.output_labels()
    for position, y in zip(use.positions, outputs):
        error = abs(y - exact[position])
        ok = math.isfinite(error) and error <= tolerance * max(1.0, abs(exact[position]))
        slack = not ok and y > exact[position] and _has_slack_units(use.block)
        yield _Line(use.name, labels[position], "output", y, exact[position], error, nan, ok, slack)


def _locate(block: str, label: str, region: Region, point: list[float], enforced: bool) -> _Line:
    """Where the inputs lie in a fitted domain. One that was not asked for informs, and passes."""
    nan, rows = math.nan, np.array([point])
    distance, inside, edge = nan, False, False
    if np.isfinite(rows).all():
        distance = float(region.distances(rows)[0])
        # The rows allow ROOM of an input's range, which along a thin axis is a longer distance.
        inside = distance <= region.margin + 10 * ROOM / region.frame.extent.min()
        edge = enforced and inside and region.is_near_edge(rows[0], _EDGE)
    kind, ok = "domain" if enforced else "data", bool(inside or not enforced)
    return _Line(block, label, kind, nan, nan, nan, distance, ok, False, bool(edge), region.margin)


def _has_slack_units(block: Any) -> bool:
    from idaes_tnn.equations import relu

    return block is not None and relu.slack(block) > _ROUNDING
