"""The rows of products, softmaxes and maxima. Numbers are equations of Hallsworth (2024)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pyomo.core import exp, log, quicksum
from pyomo.core.expr.numvalue import NumericValue
from scipy.special import expit, logit

from idaes_tnn.graph import Array
from idaes_tnn.graph.operations import factors
from idaes_tnn.maths import intervals
from idaes_tnn.maths.functions import FUNCTIONS
from idaes_tnn.maths.intervals import Interval
from idaes_tnn.modeling.equations.needs import in_row
from idaes_tnn.modeling.equations.program import (
    FINEST,
    LARGEST_POWER,
    Entries,
    Program,
    Recipe,
    Step,
    Value,
)


class Unbounded(ValueError):
    """A big-M row has no finite M."""


def matmul(step: Step, left: Value, right: Value) -> Entries:
    """3.6 and 3.10, bounded by 3.48 and 3.51."""
    program, node = step.program, step.node
    a, b = (Entries(*x) for x in zip(*map(factors, [node] * 3, left.entries, right.entries)))
    y = step.result("product", (in_row(a.varies) | in_row(b.varies))[..., 0], program.has("MHA_D"))
    live = y.varies
    if not program.has("MHA_MC"):
        program.define("product", y, product=(a.rows(live), b.rows(live)))
        return y
    a_box, b_box = zip(*map(factors, [node] * 2, left.bounds, right.bounds))
    first, second, both = left.position, right.position, live[..., None] & a.varies & b.varies

    def values(nodes: Sequence[Array]) -> Array:
        return np.multiply(*factors(node, nodes[first], nodes[second]))

    z = program.variables("term", both, values, intervals.multiply(a_box, b_box))
    program.define("term", z, product=(a.at(both), b.at(both)))
    linear = a.times(b.shift).where(a.varies, b.times(a.shift))
    program.define("product", y, [z.where(both, linear).rows(live)])
    for i, j in np.ndindex(2, 2):  # 3.62: (a - end) * (b - end) has a known sign.
        p, q, sign = a_box[i], b_box[j], 1 if i == j else -1
        cut = both & (np.abs(p) + np.abs(q) < 1 / FINEST**2)
        terms = z.times(-sign, -sign * p * q), b.times(sign * p), a.times(sign * q)
        cuts = [x.at(cut) for x in terms]
        program.rows("mccormick", cuts, z.factor[cut], equal=False, implied=True)
    return y


def maximum(program: Program, x: Value, mask: Array, live: Array, bounds: Interval) -> Entries:
    """The largest unmasked entry of each ``live`` row (3.55 to 3.57), keeping the axis.

    An entry that is never above another gets no row and no binary.
    """
    position, smooth = x.position, program.settings.smooth
    low, high = (np.where(mask, end, -np.inf) for end in x.bounds)
    leader = np.where(mask, np.maximum(low, -1e308), -np.inf).argmax(-1, keepdims=True)
    rivals = (high > low.max(-1, keepdims=True)) | (np.arange(low.shape[-1]) == leader)
    contested = live & (rivals.sum(-1, keepdims=True) > 1)
    program.counts["maxima"] += int(live.sum())
    program.counts["contested maxima"] += int(contested.sum())

    def largest(nodes: Sequence[Array]) -> Array:
        return np.where(mask, nodes[position], -np.inf).max(-1, keepdims=True)

    def chosen(nodes: Sequence[Array]) -> Array:
        best = np.where(rivals, nodes[position], -np.inf).argmax(-1, keepdims=True)
        return (np.arange(rivals.shape[-1]) == best) * 1.0

    y = program.variables("max", contested, largest, bounds)
    each, rows = rivals & contested, contested[..., 0]
    z = program.variables(
        "is_max", each, chosen, (np.zeros(()), np.ones(())), True, True, not smooth
    )
    unit = y.at(each).factor
    program.rows("max_above", [x.entries.at(each), y.at(each).times(-1)], unit, equal=False)
    program.rows("one_max", [z.rows(rows), Entries.constant(-np.ones(rows.sum()))])
    if smooth:  # A mean that is no less than any entry weighs only the largest.
        program.define("max", y, product=(z.rows(rows), x.entries.rows(rows)))
    else:
        big = np.broadcast_to(bounds[1] - low, each.shape)[each]
        if not np.isfinite(big).all():
            raise Unbounded(program.layer)
        terms = [y.at(each), x.entries.at(each).times(-1), z.at(each).times(big, -big)]
        program.rows("max_below", terms, unit, equal=False)
    sure = x.entries.map(lambda array: np.take_along_axis(array, leader, -1))
    return y.where(contested | ~live, sure)


def softmax(step: Step, x: Value) -> Entries:
    """Max-normalised (3.54 to 3.60) or in logarithms. Masked entries have no variable."""
    program, position = step.program, x.position
    mask = np.broadcast_to(step.node.params["mask"], step.node.shape)
    live = in_row(step.need) & in_row(x.entries.varies & mask)
    live &= mask.sum(-1, keepdims=True) > 1
    each = live & mask
    program.counts["softmaxes"] += int(live.sum())

    def scores(nodes: Sequence[Array]) -> Array:
        return np.where(mask, nodes[position], -np.inf)

    w = step._replace(need=each).result("weight", each, program.has("MHA_I"))
    form = _max_normalised if program.settings.max_normalised else _logarithmic
    form(step, x, w, scores, mask)
    if program.has("MHA_SE"):
        _envelopes(program, x, w, mask)
    return w


def _sum_to_one(program: Program, w: Entries, rows: Array, implied: bool) -> None:
    """3.63b."""
    terms = [w.rows(rows), Entries.constant(-np.ones(rows.sum()))]
    program.rows("weights_sum", terms, terms[0].factor.max(-1), implied=implied)


def _logarithmic(step: Step, x: Value, w: Entries, scores: Recipe, mask: Array) -> None:
    """``w = exp(score - L)``. That the weights sum to 1 makes ``L`` the log-sum-exp.

    Propagation cannot solve that for ``L``, so the MINLP states it too, where it cannot overflow.
    """
    program, each = step.program, w.varies
    bounded = program.has("MHA_D", "TAYLOR")

    def log_sum(nodes: Sequence[Array]) -> Array:
        return np.logaddexp.reduce(scores(nodes), -1, keepdims=True)

    box = intervals.log_sum(x.bounds, mask)
    total = program.variables("log_sum", in_row(each), log_sum, box, bounded)
    rows = total.varies[..., 0]
    mild = rows & (box[1] - box[0] < LARGEST_POWER)[..., 0] & (not program.settings.smooth)
    for pattern in np.unique(mask[mild], axis=0):
        alike = mild & (mask == pattern).all(-1)
        least = box[0][alike]
        powers = Entries(*(a[:, pattern] for a in x.entries.rows(alike))).times(1, -least)
        program.rows("log_sum", [total.rows(alike).times(-1, least)], call=(_log_sum_exp, powers))
    _sum_to_one(program, w, mild, implied=True)
    _sum_to_one(program, w, rows & ~mild, implied=False)
    logs = FUNCTIONS["log"].range(
        np.where(step.bounds[0] > 1e-90, step.bounds[0], 0), step.bounds[1]
    )
    box = intervals.meet(intervals.subtract(x.bounds, box), logs)
    power = program.variables(
        "log_weight", each, lambda v: np.where(mask, scores(v) - log_sum(v), 0.0), box, bounded
    )
    program.define("log_weight", power, [x.entries.at(each), total.at(each).times(-1)])
    program.define("weight", w, call=(exp, power.at(each)))


def _log_sum_exp(*powers: NumericValue) -> NumericValue:
    return log(quicksum(map(exp, powers)))


def _max_normalised(step: Step, x: Value, w: Entries, scores: Recipe, mask: Array) -> None:
    program, each = step.program, w.varies
    live = in_row(each)

    def shifted(nodes: Sequence[Array]) -> Array:
        return np.where(mask, scores(nodes) - scores(nodes).max(-1, keepdims=True), 0.0)

    def powers(nodes: Sequence[Array]) -> Array:
        return np.exp(shifted(nodes)) * mask

    low, high = (np.where(mask, end, -np.inf).max(-1, keepdims=True) for end in x.bounds)
    top = maximum(program, x, mask, live, (low, high))
    low, high = intervals.known(*intervals.subtract(x.bounds, (low, high)))
    tight = program.has("MHA_D", "TAYLOR")
    box = low, np.minimum(high, 0.0) * tight  # 3.60a and 3.60b
    gap = program.variables("shifted", each, shifted, box)
    program.define("shifted", gap, [x.entries.at(each), top.at(each).times(-1)])
    low, high = (end * mask for end in FUNCTIONS["exp"].range(*box))  # 3.49, 3.60c, 3.60d
    power = program.variables("exp", each, powers, (low, high))
    program.define("exp", power, call=(exp, gap.at(each)))
    low, high = (end[..., None] for end in intervals.total((low, high)))  # 3.50, 3.60e, 3.60f
    total = program.variables(
        "exp_sum", live, lambda v: powers(v).sum(-1, keepdims=True), (np.maximum(low, 1.0), high)
    )
    program.define("exp_sum", total, [power.rows(live[..., 0])])
    pair = w.at(each), total.at(each)
    program.rows("weight", [power.at(each).times(-1)], pair[0].factor, product=pair)  # 3.9
    if program.has("MHA_I"):
        _sum_to_one(program, w, live[..., 0], implied=True)


def sigmoid_lines(lower: Array, upper: Array) -> list[tuple[Array, Array]]:
    """Slopes and intercepts of lines that touch the sigmoid from above on ``[lower, upper]``."""
    chord = (expit(upper) - expit(lower)) / np.maximum(upper - lower, 1e-12)
    start = np.clip(0.0, lower, upper)
    tangents = [expit(t) * expit(-t) for t in ((start + upper) / 2, upper)]
    lines = []
    for slope in np.clip([chord, *tangents], 0.0, 0.25):
        # sigmoid(t) - slope * t is greatest at an end, or where the concave side has this slope.
        touch = np.clip(logit(0.5 + np.sqrt(0.25 - slope)), lower, upper)
        heights = [expit(t) - slope * t for t in (lower, touch, upper)]
        lines.append((slope, np.max(heights, axis=0) + 1e-12))
    return lines


def _envelopes(program: Program, x: Value, w: Entries, mask: Array) -> None:
    """3.72, corrected: ``w = sigmoid(score - others)``, and ``others`` moves within its bounds."""
    least, most = intervals.log_sum_of_others(x.bounds, mask)
    low, high = x.bounds
    cut = w.varies & (np.abs([low, high, least, most]).max(axis=0) < 1 / FINEST)
    # w <= sigmoid(score - least), and 1 - w <= sigmoid(most - score).
    for side, argument, ends in (
        (w, x.entries.times(1, -least), (low - least, high - least)),
        (w.times(-1, 1), x.entries.times(-1, most), (most - high, most - low)),
    ):
        for slope, height in sigmoid_lines(ends[0][cut], ends[1][cut]):
            terms = [side.at(cut), argument.at(cut).times(-slope, -height)]
            program.rows("envelope", terms, w.factor[cut], equal=False, implied=True)
