"""From a graph and a box to variables and rows: one rule for each operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import cast

import numpy as np
from pyomo.core import cos, exp, log, quicksum, sin, sqrt
from pyomo.core.expr.numvalue import NumericValue

from idaes_tnn.graph import Array, Graph, Node, normalising
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.maths import intervals
from idaes_tnn.maths.functions import FUNCTIONS
from idaes_tnn.maths.intervals import Interval
from idaes_tnn.maths.kinds import Primitives
from idaes_tnn.maths.rounding import gamma
from idaes_tnn.modeling.equations import attention
from idaes_tnn.modeling.equations.needs import in_row, needed_entries
from idaes_tnn.modeling.equations.program import LARGEST_POWER, Entries, Program, Step, Value
from idaes_tnn.modeling.equations.settings import BINARY_RELUS, Settings

# ReLUs that follow no linear layer are handed over this many at a time, with a diagonal weight.
_BATCH = 32
# These alone, because SCIP and others lack the rest of Pyomo's, such as tanh.
PYOMO = cast(Primitives, SimpleNamespace(exp=exp, log=log, sqrt=sqrt, sin=sin, cos=cos))


@lru_cache(maxsize=8)
def lower_graph(
    graph: Graph, settings: Settings, lower: tuple[float, ...], upper: tuple[float, ...]
) -> Program:
    """The equations of ``graph`` over a box. Calls with the same arguments share one result."""
    box = np.array(lower), np.array(upper)
    for end in box:
        end.flags.writeable = False
    with np.errstate(all="ignore"):
        remake = partial(lower_graph, graph, settings, lower, upper)
        program, needs = Program(graph, settings, box, remake), needed_entries(graph)
        taylor = None
        if program.has("TAYLOR") and np.isfinite(box).all():
            from idaes_tnn.bounds import node_ranges

            taylor = node_ranges(graph, *box)
        inputs = Entries(np.arange(graph.n_inputs), np.ones(graph.n_inputs), np.zeros(len(lower)))

        def lowered(position: int, node: Node, *arguments: Value) -> Value:
            ends = OPERATIONS[node.op].interval(node, *(x.bounds for x in arguments))
            bounds = intervals.known(*ends)
            if taylor:
                bounds = intervals.meet(bounds, taylor[position])
            program.layer = node.name or "network"
            step = Step(program, position, needs[position], bounds)
            if _feeds_relu_alone(graph, position):
                unwritten = Entries.constant(program.reference[position])  # Never read.
                return Value(position, unwritten, bounds, arguments[0])
            return Value(position, RULES[node.op](step, *arguments), bounds)

        start = Value(0, inputs.where(box[0] < box[1], Entries.constant(box[0])), box)
        *_, output = graph.walk(lowered, start)
    program.outputs = output.entries
    return program


def _feeds_relu_alone(graph: Graph, position: int) -> bool:
    readers = [graph.nodes[k].params.get("function") for k in graph.consumers[position]]
    return graph.nodes[position].op == "affine" and readers == ["relu"]


def _reached(x: Entries, weight: Array) -> Array:
    return (x.varies * 1.0) @ (weight.T != 0) > 0


def _define_affine(program: Program, y: Entries, x: Entries, weight: Array, bias: Array) -> None:
    live = y.varies
    terms = x.map(lambda a: a[..., None, :]).rows(live).times(weight[np.nonzero(live)[-1]])
    program.define("linear", y, [terms, Entries.constant(bias).at(live)])


def _affine(step: Step, x: Value) -> Entries:
    """3.1 and its like, bounded by 3.45."""
    program, params = step.program, step.node.params
    source = program.graph.nodes[x.position]
    while source.op in ("gather", "concatenate"):
        source = program.graph.nodes[source.args[0]]
    bounded = program.has("MHA_D" if source.op == "matmul" else "STD")
    y = step.result("linear", _reached(x.entries, params["weight"]), bounded)
    _define_affine(program, y, x.entries, params["weight"], params["bias"])
    return y


def _relu(step: Step, x: Value) -> Entries:
    program, (low, high), source = step.program, x.bounds, x.source
    if source is None:
        live = step.need & x.entries.varies
        y = x.entries.where(low >= 0, Entries.constant(program.reference[step.position]))
    else:
        params = program.graph.nodes[x.position].params
        weight, bias = params["weight"], np.broadcast_to(params["bias"], low.shape)
        live = step.need & _reached(source.entries, weight)
        y = step.result("linear", live & (low >= 0), program.has("STD"))
        _define_affine(program, y, source.entries, weight, bias)
    unstable = live & (low < 0) & (high > 0)
    program.counts["relus"] += int(live.sum())
    program.counts["unstable relus"] += int(unstable.sum())
    if program.settings.relu in BINARY_RELUS and not np.isfinite((high - low)[unstable]).all():
        raise attention.Unbounded(program.layer)
    y.factor[unstable], y.shift[unstable] = 1.0, 0.0
    if source is None:
        flat = np.flatnonzero(unstable)
        for start in range(0, len(flat), _BATCH):
            at = np.unravel_index(flat[start : start + _BATCH], low.shape)
            inputs, box, count = (
                Entries(*(a[at] for a in x.entries)),
                (low[at], high[at]),
                len(at[0]),
            )
            y.variable[at] = program.relus(np.eye(count), np.zeros(count), inputs, box, box)
        return y
    for row in map(tuple, np.argwhere(unstable.any(-1))):
        units, inputs = unstable[row], Entries(*(a[row] for a in source.entries))
        box, ends = (
            (source.bounds[0][row], source.bounds[1][row]),
            (low[row][units], high[row][units]),
        )
        y.variable[row][units] = program.relus(weight[units], bias[row][units], inputs, box, ends)
    return y


def _add(step: Step, left: Value, right: Value) -> Entries:
    """3.13, bounded by 3.46."""
    a, b = left.entries, right.entries
    y = step.result("sum", a.varies & b.varies, step.program.has("STD"))
    step.program.define("sum", y, [a.at(y.varies), b.at(y.varies)])
    return y.where(y.varies, a.times(1, b.shift).where(a.varies, b.times(1, a.shift)))


def _multiply(step: Step, left: Value, right: Value) -> Entries:
    a, b = left.entries, right.entries
    y = step.result("product", a.varies & b.varies, step.program.has("STD"))
    step.program.define("product", y, product=(a.at(y.varies), b.at(y.varies)))
    return y.where(y.varies, a.times(b.shift).where(a.varies, b.times(a.shift)))


def _root_mean_square(eps: float, *entries: NumericValue) -> NumericValue:
    return sqrt(quicksum(x**2 for x in entries) / len(entries) + eps)


def _centred_and_deviation(node: Node, x: Interval) -> tuple[Interval, Interval]:
    """Bounds on what a layer norm divides, and on what it divides by, keeping the axis."""
    width = node.shape[-1]
    if node.params["centre"]:
        low, high = intervals.linear(x, np.eye(width) * width - 1)  # Integers, so exact.
        x = intervals.known(*intervals.widen(low / width, high / width))
    squares = intervals.total(FUNCTIONS["square"].range(*x))
    low, high = (np.maximum(end[..., None], 0) / width + node.params["eps"] for end in squares)
    return x, intervals.known(*intervals.widen(np.sqrt(low), np.sqrt(high), gamma(0)))


def _layer_norm(step: Step, x: Value) -> Entries:
    """3.14 to 3.20, bounded by 3.52 and 3.53."""
    program, node, position = step.program, step.node, x.position
    live = in_row(step.need) & in_row(x.entries.varies)
    rows, each = live[..., 0], np.broadcast_to(live, node.shape)
    box, (low, high) = _centred_and_deviation(node, x.bounds)
    # An error in these rows is divided by the deviation, so they are measured in its least value.
    unit = np.maximum(
        low, 1e-3 * np.fmin(1.0, normalising.deviation(node, program.reference[position]))
    )
    tight, c, eps = program.has("TAYLOR"), x.entries, node.params["eps"]
    # Two centred entries are opposites, so one variable serves both, before and after the division.
    mirrored = node.params["centre"] and node.shape[-1] == 2
    if mirrored:
        each = each & [True, False]
        c = program.variables(
            "centred", each, lambda v: normalising.centred(node, v[position]), box, tight
        )
        program.define("centred", c, [x.entries.rows(rows).times([0.5, -0.5])], unit[live])
        c = c.map(lambda a: a[..., :1])
    elif node.params["centre"]:
        ends = intervals.total(x.bounds)
        ends = ends[0][..., None] / node.shape[-1], ends[1][..., None] / node.shape[-1]
        mean = program.variables(
            "mean", live, lambda v: v[position].mean(-1, keepdims=True), ends, tight
        )
        program.define("mean", mean, [c.rows(rows).times(1 / node.shape[-1])], unit[live])
        c = program.variables(
            "centred", each, lambda v: normalising.centred(node, v[position]), box, tight
        )
        terms = [x.entries.at(each), mean.at(each).times(-1)]
        program.define("centred", c, terms, np.broadcast_to(unit, each.shape)[each])
    ends = (low, high) if tight else (np.sqrt(eps), np.array(np.inf))
    sigma = program.variables(
        "deviation", live, lambda v: normalising.deviation(node, v[position]), ends
    )
    root = partial(_root_mean_square, eps)
    program.define("deviation", sigma, unit=unit[live], call=(root, c.rows(rows)))
    if mirrored:
        step = step._replace(need=in_row(step.need))
    y = step.result("normalised", each, program.has("LN_I"))
    pair = y.at(y.varies), sigma.at(y.varies)
    unit = np.maximum(unit * y.factor, 0.1 * np.minimum(unit, 1e-3))[y.varies]
    program.rows("normalised", [c.at(y.varies).times(-1)], unit, product=pair)
    if not mirrored:
        return y
    if eps > 0 and not program.settings.smooth:
        # With u = sqrt(eps) / sigma, y**2 + u**2 = 1. Intervals on these give |y| exactly.
        def floor(nodes: Sequence[Array]) -> Array:
            return eps**0.5 / normalising.deviation(node, nodes[position])

        u = program.variables("floor", live, floor, (np.zeros(()), np.array(2.0)), exact=True).at(
            live
        )
        ones = Entries.constant(np.ones(rows.sum()))
        program.rows("floor", [ones.times(-(eps**0.5))], unit, product=(u, pair[1]))
        both = _side_by_side(pair[0], u)
        # In a coarse unit, as u magnifies an error in sigma by up to 1 / sqrt(eps).
        program.rows("unit_norm", [ones.times(-1)], 100.0, product=(both, both), implied=True)
    return y.map(lambda a: a[..., :1].repeat(2, -1)).times([1.0, -1.0])


def _side_by_side(*columns: Entries) -> Entries:
    return Entries(*map(np.column_stack, zip(*columns)))


def _elementwise(step: Step, x: Value) -> Entries:
    program, name, position = step.program, step.node.params["function"], x.position
    if name == "relu":
        return _relu(step, x)
    y, function = step.result(name, x.entries.varies, program.has("STD")), FUNCTIONS[name]
    multiple, stable = function.without_overflow or (0, None)
    power = intervals.multiply(x.bounds, (np.array(multiple),) * 2)
    steep = y.varies & (power[1] > LARGEST_POWER)
    mild, unused = y.varies & ~steep, Entries.constant(y.shift)
    program.define(
        name, y.where(mild, unused), call=(partial(function.formula, PYOMO), x.entries.at(mild))
    )
    if stable and steep.any():

        def softplus(nodes: Sequence[Array]) -> Array:
            return np.logaddexp(0.0, multiple * nodes[position])

        box = FUNCTIONS["softplus"].range(*power)
        s = program.variables("log_sum", steep, softplus, box).at(steep)
        both = _side_by_side(x.entries.at(steep), s)
        call = (lambda x, s: exp(-s) + exp(multiple * x - s)), both
        program.rows("log_sum", [Entries.constant(-np.ones(steep.sum()))], call=call)
        program.define(name, y.where(steep, unused), call=(partial(stable, PYOMO), both))
    return y


def _max(step: Step, x: Value) -> Entries:
    """3.43."""
    live = step.need & in_row(x.entries.varies)
    return attention.maximum(step.program, x, np.array(True), live, step.bounds)


RULES: dict[str, Callable[..., Entries]] = {
    "constant": lambda step: Entries.constant(step.node.params["value"]),
    "affine": _affine,
    "scale": lambda step, x: x.entries.times(step.node.params["factor"], step.node.params["shift"]),
    "add": _add,
    "multiply": _multiply,
    "matmul": attention.matmul,
    "softmax": attention.softmax,
    "layer_norm": _layer_norm,
    "elementwise": _elementwise,
    "max": _max,
    "gather": lambda step, x: x.entries.map(lambda a: a.ravel()[step.node.params["index"]]),
    "concatenate": lambda step, *xs: Entries(
        *(np.concatenate(a, step.node.params["axis"]) for a in zip(*(x.entries for x in xs)))
    ),
}
