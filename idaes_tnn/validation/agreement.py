"""Whether the Pyomo rows that a solver would get hold at the network's own forward passes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData

from idaes_tnn.common.choices import check_choice
from idaes_tnn.graph import Array, Graph, evaluate
from idaes_tnn.modeling.equations.gelu import gelu_layers
from idaes_tnn.modeling.inputs import surrogate_bounds
from idaes_tnn.surrogate import TransformerSurrogate

FORMULATIONS = ("full_space", "minlp")
MAX_TERMS = 300_000
TOLERANCE = 1e-6
MEASURES = ["output_error", "row_violation", "bound_violation"]
_POINTS = 3


def check_equations(
    surrogate: TransformerSurrogate,
    inputs: Array,
    formulations: str | Iterable[str],
    max_terms: float,
    tolerance: float = TOLERANCE,
    **options: object,
) -> pd.DataFrame:
    """One row for each formulation, whose status is ``ok``, ``failed`` or ``skipped``.

    ``inputs`` are rows of data. A few are tried, each moved into the surrogate's box, outside which
    the equations promise nothing. ``options`` go to ``build_model``.
    """
    names = list(dict.fromkeys([formulations] if isinstance(formulations, str) else formulations))
    for name in names:
        check_choice("formulation to check", name, FORMULATIONS)
    lower, upper = np.array(surrogate_bounds(surrogate)).T
    inside = np.clip(inputs, lower, upper)
    lower = np.where(np.isfinite(lower), lower, inside.min(axis=0))
    upper = np.where(np.isfinite(upper), upper, inside.max(axis=0))
    points = inside[np.unique(np.linspace(0, len(inside) - 1, _POINTS).astype(int))]
    obstacle = _obstacle(surrogate.graph, max_terms, options)
    rows = []
    for name in names:
        row: dict[str, object] = {"status": "skipped", "points": 0, "rows": 0, "reason": obstacle}
        rows.append(row)
        if obstacle:
            continue
        try:
            model = _build(surrogate, lower, upper, formulation=name, **options)
        except ValueError as refusal:
            row["reason"] = str(refusal)
            continue
        worst = np.max([_measure(model.surrogate, point) for point in points], axis=0)
        row |= dict(zip(MEASURES, worst), points=len(points), rows=model.nconstraints())
        row["status"] = "ok" if worst.max() <= tolerance else "failed"
    index = pd.Index(names, name="formulation")
    return pd.DataFrame(rows, index, ["status", "points", "rows", *MEASURES, "reason"])


def _obstacle(graph: Graph, max_terms: float, options: dict[str, object]) -> str:
    if gelu_layers(graph) and not options.get("gelu"):
        return "The network applies GELU, which equations only approximate. Reduced space is exact."
    terms = 0
    for node in graph.nodes:
        if node.op in ("affine", "matmul"):
            terms += node.size * graph.nodes[node.args[0]].shape[-1]
        elif node.op not in ("constant", "gather", "concatenate"):
            terms += node.size
    if terms > max_terms:
        return f"The network has {terms:,} terms, over max_terms={max_terms:,.0f}."
    return ""


def _build(
    surrogate: TransformerSurrogate, lower: Array, upper: Array, **options: object
) -> pyo.ConcreteModel:
    model = pyo.ConcreteModel()
    box = list(zip(lower.tolist(), upper.tolist()))
    model.x = pyo.Var(range(len(box)), bounds=lambda _, k: box[k])
    model.surrogate = SurrogateBlock(concrete=True)
    model.surrogate.build_model(surrogate, input_vars=list(model.x.values()), **options)
    return model


def _measure(block: BlockData, point: Array) -> tuple[float, float, float]:
    """``MEASURES`` at one point. The outputs are set by the network, and not by the equations."""
    for var, x in zip(block.input_vars_as_dict().values(), point.tolist()):
        var.set_value(x)
    block.equations.initialize()
    with np.errstate(all="ignore"):
        exact = evaluate(block.surrogate.graph, [point])[0]
    if not np.isfinite(exact).all():
        return np.inf, np.inf, np.inf
    for var, y in zip(block.output_vars_as_dict().values(), exact.tolist()):
        var.set_value(y, skip_validation=True)
    ends = block.equations.output_rows
    inner = [
        row
        for row in block.equations.component_data_objects(pyo.Constraint, active=True)
        if row.parent_component() is not ends
    ]
    variables = [(v.lb, v.value, v.ub) for v in block.component_data_objects(pyo.Var)]
    return (
        (_violations(map(_sides, ends.values())) / np.maximum(1, np.abs(exact))).max(),
        _violations(map(_sides, inner)).max(),
        _violations(variables).max(),
    )


def _sides(row: ConstraintData) -> tuple[float | None, ...]:
    try:
        return row.lb, pyo.value(row.body, exception=False), row.ub
    except ArithmeticError:
        return row.lb, None, row.ub


def _violations(triples: Iterable[tuple[float | None, ...]]) -> Array:
    """How far each ``(lower, value, upper)`` is out of order: infinitely, if it has no value."""
    lower, value, upper = np.array(list(triples), dtype=float).T
    return np.where(np.isfinite(value), np.fmax(np.fmax(lower - value, value - upper), 0), np.inf)
