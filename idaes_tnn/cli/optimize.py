"""``idaes-tnn optimize``: the best inputs of a saved surrogate."""

from __future__ import annotations

import math
import warnings
from argparse import Namespace
from typing import Any

import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from pyomo.core.base.var import VarData

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.cli.expressions import expression, relations
from idaes_tnn.cli.outcome import Exit, Reply, shown
from idaes_tnn.common.choices import check_known
from idaes_tnn.common.labels import interval, split_label
from idaes_tnn.modeling.inputs import is_outside, start_value

_ENDINGS = {
    pyo.TerminationCondition.optimal: ("optimal", Exit.OK),
    pyo.TerminationCondition.infeasible: ("infeasible", Exit.INFEASIBLE),
    pyo.TerminationCondition.maxTimeLimit: ("time_limit", Exit.UNFINISHED),
    pyo.TerminationCondition.userInterrupt: ("interrupted", Exit.INTERRUPTED),
}


def run(options: Namespace) -> Reply:
    m = _model(TransformerSurrogate.load_from_file(options.surrogate), options)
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
    data = {
        "status": status,
        "certified": not local and code in (Exit.OK, Exit.INFEASIBLE) and results.solver.rigorous,
        "message": str(results.solver.message),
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


def _model(surrogate: TransformerSurrogate, options: Namespace) -> pyo.ConcreteModel:
    m = pyo.ConcreteModel()
    m.surrogate = SurrogateBlock()
    m.surrogate.build_model(surrogate, domain=None if options.domain == "none" else options.domain)
    inputs = dict(m.surrogate.inputs.items())
    variables = inputs | dict(m.surrogate.outputs.items())
    narrowed = _assigned(options.bounds, inputs, "--bounds")
    for label, (text, given) in narrowed.items():
        _narrow(inputs[label], label, text, given)
    for label, (text, given) in _assigned(options.fix, inputs, "--fix").items():
        var, value = inputs[label], _number(given, f"--fix {text}")
        if label in narrowed and is_outside(value, *interval(*var.bounds)):
            raise ValueError(f"--fix {text} lies outside --bounds {narrowed[label][0]}.")
        var.fix(value, skip_validation=True)
    goal = expression(options.maximize or options.minimize or "", variables)
    if isinstance(goal, float):
        raise ValueError("The objective is a constant. Mention an input or an output.")
    m.objective = pyo.Objective(expr=goal, sense=pyo.maximize if options.maximize else pyo.minimize)
    m.limits = pyo.ConstraintList()
    for text in options.limit:
        for relation in relations(text, variables):
            m.limits.add(relation)
    return m


def _assigned(
    texts: list[str], inputs: dict[str, VarData], flag: str
) -> dict[str, tuple[str, str]]:
    """Each input's ``NAME=VALUE`` and its value. A channel stands for its steps not named alone."""
    by_name: dict[str, tuple[str, str]] = {}
    channels = {label: split_label(label)[0] for label in inputs}
    for text in texts:
        name, equals, given = (part.strip() for part in text.rpartition("="))
        if not equals:
            form = "VALUE" if flag == "--fix" else "LOWER:UPPER"
            raise ValueError(f"{flag} takes LABEL={form}, not {text!r}.")
        if name not in channels.values():
            check_known([name], list(inputs), f"{flag}, which takes inputs")
        if by_name.setdefault(name, (text, given))[1] != given:
            raise ValueError(f"{flag} gives {name!r} twice, with different values.")
    found = {label: by_name.get(label) or by_name.get(name) for label, name in channels.items()}
    return {label: entry for label, entry in found.items() if entry}


def _number(text: str, where: str) -> float:
    try:
        if math.isfinite(number := float(text.replace("−", "-"))):
            return number
    except ValueError:
        pass
    raise ValueError(f"{where}: {text!r} is not a finite number with a decimal point, as 0.43 is.")


def _narrow(var: VarData, label: str, text: str, given: str) -> None:
    """Intersect an input's bounds with ``LOWER:UPPER``, either side of which may be empty."""
    if len(sides := given.split(":")) != 2:
        raise ValueError(f"--bounds takes LABEL=LOWER:UPPER, not {text!r}.")
    ends = (-math.inf, math.inf)
    low, high = (_number(s, f"--bounds {text}") if s.strip() else e for s, e in zip(sides, ends))
    least, most = interval(*var.bounds)
    if low > high:
        raise ValueError(f"--bounds {text}: the lower bound exceeds the upper.")
    trained = f"the trained range of {label}, {least:g} to {most:g}"
    if low > most or high < least:
        raise ValueError(
            f"--bounds {text} lies outside {trained}. Check the units, or add --domain none."
        )
    if -math.inf < low < least or most < high < math.inf:
        warnings.warn(f"--bounds {text} is cut to {trained}.", stacklevel=1)
    low, high = max(low, least), min(high, most)
    var.bounds = (low, high)
    var.value = start_value(low, high)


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
    parts = [split_label(label) for label in data["outputs"]]
    outputs = pd.DataFrame({"output": data["outputs"]})
    if all(step is not None for _, step in parts):
        steps: dict[str, dict[int | None, float]] = {}
        for (name, step), value in zip(parts, data["outputs"].values()):
            steps.setdefault(name, {})[step] = value
        outputs = pd.DataFrame(steps).rename_axis(columns="step")
    return "\n\n".join(["\n".join(lines), shown(inputs), shown(outputs), data["check"]["message"]])
