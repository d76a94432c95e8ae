"""``idaes-tnn optimize``: the best inputs of a saved surrogate."""

from __future__ import annotations

import math
from argparse import Namespace
from typing import Any

import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.cli.box import read_box
from idaes_tnn.cli.expressions import expression, relations
from idaes_tnn.cli.outcome import MOST_ROWS, Exit, Reply, shown
from idaes_tnn.common.labels import companions, interval, point_labels, split_label
from idaes_tnn.modeling.inputs import start_value
from idaes_tnn.surrogate.provenance import twin_notice

_ENDINGS = {
    pyo.TerminationCondition.optimal: ("optimal", Exit.OK),
    pyo.TerminationCondition.infeasible: ("infeasible", Exit.INFEASIBLE),
    pyo.TerminationCondition.maxTimeLimit: ("time_limit", Exit.UNFINISHED),
    pyo.TerminationCondition.userInterrupt: ("interrupted", Exit.INTERRUPTED),
}


def run(options: Namespace) -> Reply:
    surrogate = TransformerSurrogate.load_from_file(options.surrogate)
    return solve(build(surrogate, options), options)


def solve(m: pyo.ConcreteModel, options: Namespace) -> Reply:
    """Leaves the solution in ``m``, if the reply has ``inputs``."""
    surrogate = m.surrogate.surrogate
    local = options.solver == "local"
    gaps = {key: getattr(options, key) for key in ("rel_gap", "abs_gap", "threads")}
    settings = {key: value for key, value in gaps.items() if value is not None}
    if local and settings:
        raise ValueError("--rel-gap, --abs-gap and --threads apply to --solver global alone.")
    results = pyo.SolverFactory(f"tnn_{options.solver}").solve(
        m, tee=not options.quiet, options=settings, timelimit=options.time_limit,
        load_solutions=False,
    )  # fmt: skip
    ending = results.solver.termination_condition
    status, code = _ENDINGS.get(ending, ("not_converged", Exit.UNFINISHED))
    if local and code == Exit.INFEASIBLE:  # A local verdict proves nothing.
        status, code = "not_converged", Exit.UNFINISHED
    proven = results.problem.upper_bound if options.maximize else results.problem.lower_bound
    message, distilled = str(results.solver.message), surrogate.deviation is not None
    if distilled and (notice := twin_notice([m.surrogate.name])) not in message:
        message += f" {notice}"
    data = {
        "status": status,
        "certified": not local and code in (Exit.OK, Exit.INFEASIBLE) and results.solver.rigorous,
        "distilled": distilled,
        "message": message,
        "objective": None,
        "bound": None if local or not math.isfinite(proven) else proven,
        "seconds": results.solver.time,
        "inputs": None,
        "outputs": None,
        "check": None,
    }
    # An unconverged local solve ends at a point that may break the limits.
    if len(results.solution) and (code == Exit.OK or not local):
        m.solutions.load_from(results)
        report = check_solution(m)
        data |= {
            "objective": pyo.value(m.objective),
            "inputs": {label: var.value for label, var in m.surrogate.inputs.items()},
            "outputs": {label: var.value for label, var in m.surrogate.outputs.items()},
            "check": {"ok": report.ok, "message": str(report)},
        }
        if code == Exit.OK and not report.ok:
            code = Exit.FAILED
    return Reply(_text(m, data, options), data, code)


def build(surrogate: TransformerSurrogate, options: Namespace) -> pyo.ConcreteModel:
    m = pyo.ConcreteModel()
    m.surrogate = SurrogateBlock()
    m.surrogate.build_model(surrogate, domain=None if options.domain == "none" else options.domain)
    inputs = dict(m.surrogate.inputs.items())
    variables = inputs | dict(m.surrogate.outputs.items())
    ranges = {label: interval(*var.bounds) for label, var in inputs.items()}
    narrowed, fixed = read_box(options, ranges, "Check the units, or add --domain none.")
    for label, bounds in narrowed.items():
        inputs[label].bounds, inputs[label].value = bounds, start_value(*bounds)
    for label, value in fixed.items():
        inputs[label].fix(value, skip_validation=True)
    goal = expression(options.maximize or options.minimize or "", variables)
    if isinstance(goal, float):
        raise ValueError("The objective is a constant. Mention an input or an output.")
    m.objective = pyo.Objective(expr=goal, sense=pyo.maximize if options.maximize else pyo.minimize)
    m.limits = pyo.ConstraintList()
    for text in options.limit:
        for relation in relations(text, variables):
            m.limits.add(relation)
    return m


def _text(m: pyo.ConcreteModel, data: dict[str, Any], options: Namespace) -> str:
    lines = [f"Status: {data['status']}. {data['message']}"]
    if data["inputs"] is not None:
        lines.append(f"Objective: {data['objective']:.10g}")
    if data["bound"] is not None:
        side = "more" if options.maximize else "less"
        lines.append(f"Bound: no feasible point gives {side} than {data['bound']!r}")
    if options.solver == "local":
        lines.append("A local solve proves nothing about other points; --solver global does.")
    if data["inputs"] is None:
        return "\n".join(lines)
    inputs = pd.DataFrame(
        [(v.value, v.lb, v.ub, "fixed" if v.fixed else "") for v in m.surrogate.inputs.values()],
        index=list(data["inputs"]),
        columns=["input", "lower", "upper", ""],
    )
    table, free = shown(inputs), inputs[inputs[""] == ""]
    if (fixed := len(inputs) - len(free)) > MOST_ROWS:
        table = f"{shown(free)}\n" * (not free.empty) + f"{fixed:,} inputs are fixed: see --json."
    outputs = _outputs(data["outputs"])
    return "\n\n".join(["\n".join(lines), table, shown(outputs), data["check"]["message"]])


def _outputs(values: dict[str, float]) -> pd.DataFrame:
    """A row for each output, or for each step if all have one. Companions stand beside it."""
    labels, ends = point_labels(list(values)), companions(list(values))
    parts = [split_label(label) for label in labels]
    stepped = all(step is not None for _, step in parts)
    table: dict[str, dict[object, float]] = {}
    for label, (name, step) in zip(labels, parts):
        for own in (label, *ends.get(label, ())):
            side = own.removeprefix(label)
            column, row = (name + side, step) if stepped else (side[1:] or "output", label)
            table.setdefault(column, {})[row] = values[own]
    return pd.DataFrame(table).rename_axis(columns="step" if stepped else None)
