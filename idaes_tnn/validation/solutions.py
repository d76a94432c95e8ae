"""Whether a model's current values are ones that its networks give, and can be trusted for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from idaes.core.surrogate.surrogate_block import SurrogateBlockData
from pyomo.common.collections import ComponentSet
from pyomo.core import ConcreteModel, Constraint, Objective, Var, value
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import NumericValue, identify_variables
from pyomo.gdp import Disjunct

from idaes_tnn._compat.pyomo import applied_scaling
from idaes_tnn.domains.block import ROOM
from idaes_tnn.domains.kinds import FITTED
from idaes_tnn.domains.regions import Region
from idaes_tnn.graph import evaluate
from idaes_tnn.modeling.blocks import Embedded, has_network, surrogate_blocks
from idaes_tnn.modeling.disjuncts import ancestors, as_written, blocks_in_force, enclosing_disjunct
from idaes_tnn.modeling.embedding import origin, split_model
from idaes_tnn.modeling.equations import relu
from idaes_tnn.modeling.feasibility import Condition, Violation, violations
from idaes_tnn.modeling.inputs import is_outside, surrogate_bounds
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.surrogate.provenance import is_twin
from idaes_tnn.validation.error_budget import Place, error_budget
from idaes_tnn.validation.solution_report import EDGE, Finding, SolutionReport

_ROUNDING = 1e-10


def check_solution(
    model: BlockData,
    tolerance: float = 1e-6,
    *,
    rel_tol: float = 0.01,
    decisions: Iterable[VarData] = (),
) -> SolutionReport:
    """Check each active surrogate block under ``model`` at its current values, changing nothing.

    An output passes within ``tolerance`` of the network's, relative to it where that exceeds 1.
    A block in a disjunct counts if that is chosen. The model's other rows and bounds are listed
    where they are violated, and do not affect ``ok``.

    Nor do the warnings: that the networks' likely errors move the objective, or an active limit,
    by more than ``rel_tol`` of it. ``decisions`` are the free variables that stay as they are
    meanwhile; any more that it takes are chosen, and named in the report.
    """
    if not rel_tol >= 0:
        raise ValueError(f"rel_tol must be zero or more, not {rel_tol!r}.")
    held = _variables(decisions)
    if not tolerance >= 0:
        raise ValueError(f"The tolerance must be zero or more, not {tolerance!r}.")
    lines: list[Finding] = []
    missed: list[Violation] = []
    undecided: list[str] = []
    twins: list[str] = []
    places: list[Place] = []
    for part in model.values() if model.is_indexed() else [model]:
        blocks = ComponentSet(blocks_in_force(part))
        strays = ComponentSet()  # inputs that the lines name already
        for use, outputs in _uses(part, blocks):
            lines += (compared := list(_compare(use, outputs, tolerance)))
            assert isinstance(use.surrogate, TransformerSurrogate)
            places.append(Place(use.name, use.surrogate, list(map(_number, use.inputs))))
            twins += [use.name] * is_twin(use.surrogate)
            strays.update(var for var, line in zip(use.inputs, compared) if not line.ok)
        lines += [Finding(b.name, "", "unbuilt") for b in blocks if _is_unbuilt(b)]
        undecided += [b.name for b in surrogate_blocks(part, undecided=True) if b not in blocks]
        missed += _users_violations(part, blocks, tolerance, strays)
    missed.sort(key=lambda violation: -violation.amount)
    budget = error_budget(model, places, rel_tol, held)
    return SolutionReport(tuple(lines), tuple(missed), tuple(undecided), tuple(twins), budget)


def check_block(block: BlockData) -> pd.DataFrame:
    """The ``to_frame()`` of one surrogate block, without reading the rows of its equations."""
    return SolutionReport(tuple(_compare(*_as_declared(block), 1e-6))).to_frame()


def _variables(given: Iterable[VarData]) -> list[VarData]:
    found: list[VarData] = []
    for part in [given] if isinstance(given, Var | VarData | str) else given:
        if not isinstance(part, Var | VarData):
            raise TypeError(f"decisions must be Pyomo variables, such as [m.x], not {part!r}.")
        found += part.values() if part.is_indexed() else [part]
    return found


def _is_unbuilt(block: BlockData) -> bool:
    """Whether this is a ``SurrogateBlock`` that no surrogate, of any kind, has put a row on."""
    rows = block.component_data_objects(Constraint)
    return isinstance(block, SurrogateBlockData) and next(rows, None) is None


def _is_ours(part: Condition) -> bool:
    """Whether a surrogate made this row or inner variable, if only through a transformation."""
    part = as_written(part)
    return any(
        has_network(holder.parent_block())
        and holder.local_name.removeprefix("scaled_") in ("network_rows", "equations", "domain")
        for holder in (part.parent_component(), *ancestors(part))
    )


def _users_violations(
    model: BlockData, blocks: ComponentSet, tolerance: float, named: ComponentSet
) -> Iterator[Violation]:
    """Under the names that the user gave. A transformed disjunct's rows are among the model's."""
    seen = ComponentSet()
    # A variable is judged where something reads it, and the surrogates' rows are not read.
    ends = ConcreteModel()
    uses = [(b.input_vars_as_dict(), b.output_vars_as_dict()) for b in blocks if has_network(b)]
    ends.all = Objective(expr=sum(var for use in uses for side in use for var in side.values()))
    for root in (ends, *(block for block in blocks if block is model or block.ctype is Disjunct)):
        ours = [row for row in root.component_data_objects(Constraint, True) if _is_ours(row)]
        for found in violations(root, tolerance, tolerance, [*ours, *named]):
            if (part := as_written(found.component)) not in seen and not _is_ours(part):
                seen.add(part)
                yield Violation(part, found.amount)


def _uses(model: BlockData, blocks: ComponentSet) -> Iterator[tuple[Embedded, list[float]]]:
    """Each network, with the values that the model holds for its outputs."""
    uses, others = split_model(model) if model in blocks else ([], [])
    # GDP's copies of a disjunct's rows hold whether or not it is chosen, so they say nothing.
    uses = [use for use in uses if use.block is None or enclosing_disjunct(use.block) is None]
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
    for block in blocks:
        if has_network(block) and id(block) not in covered:
            covered.add(id(block))
            yield _as_declared(block)
    for use in uses:
        if id(use.block) not in covered:
            yield use, [_number(var) for var in use.outputs]


def _as_declared(block: BlockData) -> tuple[Embedded, list[float]]:
    use = Embedded.declared_by(block)
    use.inputs = [_unscaled(var, block) for var in use.inputs]
    return use, [_number(_unscaled(var, block)) for var in use.outputs]


def _unscaled(var: VarData, block: BlockData) -> VarData:
    """``var``, or a copy in the network's units if ``core.scale_model`` has rescaled it."""
    factors = applied_scaling(block)
    if not factors or var.value is None:
        return var
    copy = Var(initialize=var.value / factors.get(var, 1.0))
    copy.construct()
    copy.fixed = var.fixed
    return copy


def _held(var: VarData, rows: dict[int, ConstraintData]) -> float:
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


def _number(expression: NumericValue) -> float:
    number = value(expression, exception=False)
    return math.nan if number is None else float(number)


def _compare(use: Embedded, outputs: list[float], tolerance: float) -> Iterator[Finding]:
    surrogate, nan = use.surrogate, math.nan
    assert isinstance(surrogate, TransformerSurrogate)
    point = [_number(var) for var in use.inputs]
    domain = None if use.block is None else use.block.component("domain")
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
        edge = ok and not var.fixed and lower < upper and min(x - lower, upper - x) <= EDGE * width
        yield Finding(use.name, label, "input", x, nan, nan, distance, ok, False, edge, margin)
    if domain is not None and kind is not None and not boxed:
        yield _locate(use.name, kind.name, domain.region, point, enforced=True)
    elif name := next((name for name in FITTED if name in surrogate.domains), None):
        yield _locate(use.name, name, FITTED[name]().region(surrogate), point, enforced=False)
    with np.errstate(all="ignore"):
        exact = evaluate(surrogate.graph, [point])[0].tolist()
    labels = surrogate.output_labels()
    for position, y in zip(use.positions, outputs):
        error = abs(y - exact[position])
        ok = math.isfinite(error) and error <= tolerance * max(1.0, abs(exact[position]))
        above = not ok and y > exact[position]
        slack = above and use.block is not None and relu.slack(use.block) > _ROUNDING
        yield Finding(
            use.name, labels[position], "output", y, exact[position], error, nan, ok, slack
        )


def _locate(block: str, label: str, region: Region, point: list[float], enforced: bool) -> Finding:
    """Where the inputs lie in a fitted domain. One that was not asked for informs, and passes."""
    nan, rows = math.nan, np.array([point])
    distance, inside, edge = nan, False, False
    if np.isfinite(rows).all():
        distance = float(region.distances(rows)[0])
        # The rows allow ROOM of an input's range, which along a thin axis is a longer distance.
        inside = distance <= region.margin + 10 * ROOM / region.frame.extent.min()
        edge = enforced and inside and region.is_near_edge(rows[0], EDGE)
    kind, ok = "domain" if enforced else "data", bool(inside or not enforced)
    return Finding(
        block, label, kind, nan, nan, nan, distance, ok, False, bool(edge), region.margin
    )
