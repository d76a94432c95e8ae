"""Closes linear balances exactly, with no flow negative, by nodes added to a surrogate's graph.

The outputs are projected onto the balances. That leaves some of them free, and the rest follow.
Each free one is then clipped in turn, to the range in which the later ones can still make every
flow non-negative. Nothing is divided, and a flow at zero holds back only what needs it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import numpy as np
from scipy.sparse.csgraph import connected_components

from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.common.labels import checked_mapping, is_finite_number, named_outputs, split_label
from idaes_tnn.graph import Array, Graph, GraphBuilder, Operand, evaluate, inline
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.surrogate.balances import Equation, box_samples
from idaes_tnn.surrogate.elimination import limits, solutions

_LEAST_SCALE = 1e-8  # of the largest, so that a constant channel can still be corrected
_WIDTH = 1e-3  # of a channel's scale: the corner of a clip is rounded over this


def conserving_graph(
    surrogate: GraphSurrogate,
    equations: list[Equation],
    scales: Mapping[str, float] | None,
    nonnegative: bool | Iterable[str] | None,
    already: Collection[str],
) -> tuple[Graph, list[str]]:
    """The corrected graph, and the outputs that it keeps non-negative.

    ``already`` are those that the surrogate's own graph keeps so.
    """
    inputs, outputs = surrogate.input_labels(), surrogate.output_labels()
    table = np.array([[e.terms.get(label, 0.0) for label in outputs] for e in equations])
    sources = np.array([[*(-e.terms.get(k, 0.0) for k in inputs), e.total] for e in equations])
    balanced = np.count_nonzero(table, axis=0) > 0
    before = np.isin(outputs, list(already))
    marked = _marked(nonnegative, outputs, balanced, before)
    floored = marked & ~before & ~balanced
    pooled = {label for e in equations if e.at_each_step for label in e.terms}
    weights, widths = _scales(surrogate, balanced | floored, pooled, scales)

    builder = GraphBuilder(len(inputs))
    raw, parts, positions = inline(builder, surrogate.graph, builder.input), [], []
    with builder.scope("balances"):
        # A step at a time: bounds lose what relates the channels once all steps are joined.
        for group in _groups(outputs, table):
            y, rounded = builder.gather(raw, [group]), np.zeros(len(group), dtype=bool)
            if len(rows := np.flatnonzero(table[:, group].any(axis=1))):
                names = dict.fromkeys(equations[row].balance for row in rows)
                system = table[rows][:, group], sources[rows], weights[group], widths[group]
                y, rounded = _closed(builder, y, *system, marked[group], names)
            # Rounding may leave a flow at -1e-18, which is outside a variable's bounds.
            for chosen, function in (
                (rounded, "relu"),
                (floored[group], "softplus"),
                (~rounded & ~floored[group], None),
            ):
                if chosen.any():
                    part = builder.gather(y, [np.flatnonzero(chosen)])
                    if function == "softplus":
                        part = _ramp(builder, part, widths[group[chosen]])
                    elif function:
                        part = builder.elementwise(function, part)
                    parts.append(part)
                    positions += group[chosen].tolist()
        output = builder.gather(builder.concatenate(parts, -1), np.argsort(positions))
        return builder.build(output), [label for label, kept in zip(outputs, marked) if kept]


def _closed(
    builder: GraphBuilder,
    y: Operand,
    matrix: Array,
    sources: Array,
    scales: Array,
    widths: Array,
    marked: Array,
    names: Collection[str],
) -> tuple[Operand, Array]:
    """``y`` with ``matrix @ y == sources @ (inputs, 1)``, and which entries may round below 0."""
    held = np.count_nonzero(matrix, axis=0) > 0
    found = solutions(matrix[:, held], sources, scales[held])
    if found.leftover.any():
        raise ValueError(
            f"The balances {listing(names)} contradict each other: a combination of them has no "
            "output left, yet does not vanish. Check their totals and their inputs' coefficients."
        )
    # A basis of the solutions times a fit, so the balances close however uneven the scales are.
    fit = np.linalg.pinv(found.directions / scales[held, None]) / scales[held]
    keep, fed = np.eye(len(held)), np.zeros((len(held), sources.shape[1]))
    keep[np.ix_(held, held)] = found.directions @ fit
    fed[held] = found.particular - found.directions @ (fit @ found.particular)
    y = builder.add(builder.affine(y, keep), builder.affine(builder.input, fed[:, :-1], fed[:, -1]))

    directions = np.zeros((len(held), len(found.free)))
    directions[held] = found.directions
    ranges, invariants = limits(directions, marked & held)
    sums = invariants[:, held] @ found.particular
    if ((sums[:, -1] < -1e-12 * abs(found.particular).max()) & ~sums[:, :-1].any(axis=1)).any():
        raise ValueError(
            f"No non-negative outputs meet the balances {listing(names)}. Check their signs and "
            "totals, or pass nonnegative=False."
        )
    for direction, width, sides in zip(directions.T, widths[held][found.free], ranges):
        y = _clipped(builder, y, direction, sides, width)
    # An inert is its feed, exactly, and needs no kink.
    return y, marked & held & (directions.any(axis=1) | (fed < 0).any(axis=1))


def _clipped(
    builder: GraphBuilder, y: Operand, direction: Array, sides: tuple[Array, Array], width: Array
) -> Operand:
    """``y``, moved along ``direction`` until no row of ``sides @ y`` is negative."""
    moves = np.transpose([sign * direction for sign, side in zip((1, -1), sides) if len(side)])
    present = [side for side in sides if len(side)]
    if not present:
        return y
    # z + ramp(lower - z) - ramp(z - upper) is between lower and upper, even if they are equal.
    excess = [_smooth_max(builder, builder.affine(y, -side), width) for side in present]
    y = builder.add(
        y, builder.affine(_ramp(builder, builder.concatenate(excess, -1), width), moves)
    )
    if len(present) == 1 or sum(map(len, present)) == 2:
        return y
    # Smoothed limits cross where the true ones all but meet. Only there does this move anything.
    rest = builder.concatenate([builder.max(builder.affine(y, -side)) for side in present], -1)
    return builder.add(y, builder.affine(builder.elementwise("relu", rest), moves))


def _smooth_max(builder: GraphBuilder, x: Operand, width: Array) -> Operand:
    """At least the greatest entry of a row, by a tournament."""
    while (count := x.shape[-1]) > 1:
        first, second = np.eye(count)[: (count + 1) // 2], np.eye(count)[count // 2 :]
        lead = _ramp(builder, builder.affine(x, second - first), width)
        x = builder.add(builder.affine(x, first), lead)
    return x


def _ramp(builder: GraphBuilder, x: Operand, width: Array) -> Operand:
    """``max(x, 0)``, with its corner rounded upward."""
    return builder.scale(builder.elementwise("softplus", builder.scale(x, 1 / width)), width)


def _groups(outputs: list[str], table: Array) -> list[Array]:
    """The positions of the outputs that share a step, or that a balance joins."""
    steps = [split_label(label)[1] for label in outputs]
    member = np.array([[step == own for own in steps] for step in dict.fromkeys(steps)])
    touched = (table != 0) @ member.T
    count, group = connected_components(touched.T @ touched)
    return [np.flatnonzero(member[group == k].any(axis=0)) for k in range(count)]


def _marked(
    given: bool | Iterable[str] | None, outputs: list[str], balanced: Array, before: Array
) -> Array:
    """Which outputs are to be non-negative."""
    if isinstance(given, bool | np.bool_):
        return before | balanced if given else before & ~balanced
    if given is None:
        return before
    if not isinstance(given, Iterable):
        raise TypeError(f"nonnegative must be True, False or a list of names, not {given!r}.")
    names = [given] if isinstance(given, str) else list(given)
    return before | np.isin(outputs, named_outputs(names, outputs, "nonnegative"))


def _scales(
    surrogate: GraphSurrogate, changed: Array, pooled: set[str], given: Mapping[str, float] | None
) -> tuple[Array, Array]:
    """Each output's scale, and the width of its corner.

    A scale is as given, or else the standard deviation over the input bounds. For the ``pooled``
    labels it is that of their whole channel.
    """
    labels = np.array(surrogate.output_labels())[changed].tolist()
    channels = [split_label(label)[0] for label in labels]
    scales = checked_mapping(given, "scales")
    check_known(scales, dict.fromkeys(channels + labels), "scales")
    if wrong := [name for name, x in scales.items() if not (is_finite_number(x) and x > 0)]:
        raise ValueError(f"scales must be positive numbers. Check {listing(wrong)}.")
    chosen = np.array([scales.get(k, scales.get(c, np.nan)) for k, c in zip(labels, channels)])
    names = [channel if label in pooled else label for channel, label in zip(channels, labels)]
    if (points := box_samples(surrogate)) is not None:
        values = evaluate(surrogate.graph, points)[:, changed]
        spread = np.array([values[:, np.array(names) == name].std() for name in names])
    elif lacking := dict.fromkeys(name for name, x in zip(names, chosen) if np.isnan(x)):
        raise ValueError(
            f"The surrogate has unbounded inputs, so the scales of {listing(lacking)} are "
            "unknown. Give it input bounds, or pass scales={channel: its typical error}."
        )
    else:
        spread = chosen
    weights, widths = np.ones((2, len(changed)))
    weights[changed] = _floored(np.where(np.isnan(chosen), spread, chosen))
    widths[changed] = _WIDTH * _floored(np.fmin(spread, chosen))
    return weights, widths


def _floored(scales: Array) -> Array:
    return np.maximum(scales, _LEAST_SCALE * (scales.max() or 1.0))
