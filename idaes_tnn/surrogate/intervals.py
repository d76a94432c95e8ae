"""Split conformal intervals, as further outputs of a graph. See docs/intervals.md."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.ndimage import convolve1d
from tqdm.auto import tqdm

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import columns, end_labels, is_finite_number, point_labels, split_label
from idaes_tnn.graph import Array, Graph, GraphBuilder, Node, Operand, evaluate, inline
from idaes_tnn.graph.node import INTERVAL_SCOPE
from idaes_tnn.learning.splitting import Windows
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.search.piecewise.flattening import is_piecewise_linear
from idaes_tnn.surrogate.evidence import Evidence
from idaes_tnn.surrogate.intervals_shape import FLOOR, excursions, fit_noise, fit_thinness
from idaes_tnn.surrogate.provenance import Provenance

_log = logging.getLogger(__name__)
T = TypeVar("T")

_FIT_SHARE, _MOST_FITTED = 0.4, 2000
_LEAST_FITTED, _LEAST_INDEPENDENT = 40, 10  # With fewer rows, all of them calibrate.
_REPEATS = 0.02  # A larger share of training rows is a mistake, and no coincidence.
_DOUBT = 0.04  # of the coverage, past which a warning asks for more rows
_STAGES = 4
_UNITS = 16  # The most for a thinness. Each is a binary variable if the network is a ReLU one.
_CHUNK = 4096


class Stage(NamedTuple):
    """Outputs whose widths read the same inputs. The outputs of a pool share a shape."""

    inputs: list[int]
    pools: list[list[int]]


def with_end_labels(outputs: Sequence[str]) -> list[str]:
    """The labels of the outputs of ``with_ends``."""
    return [*outputs, *(end for label in outputs for end in end_labels(label))]


def calibrated(
    points: GraphSurrogate,
    evidence: Evidence | None,
    dataframe: pd.DataFrame,
    level: float,
    progress: bool,
) -> tuple[Graph, Evidence]:
    """The graph of each output's half-width, and the evidence with these rows."""
    inputs, outputs = points.input_labels(), points.output_labels()
    if clashes := sorted(set(with_end_labels(outputs)[len(outputs) :]) & {*inputs, *outputs}):
        raise ValueError(
            f"The surrogate already has the labels {listing(clashes)}, which the ends of its "
            "intervals need. Train or import it with other names for those."
        )
    if own := sorted({*outputs} - {*point_labels(outputs), *getattr(dataframe, "columns", ())}):
        raise ValueError(
            f"The surrogate has its model's own quantiles, {listing(own)}, which data cannot "
            "calibrate. Import it without quantiles, and then add intervals."
        )
    frame = _unseen(dataframe, inputs + outputs, evidence, level)
    table, count = frame.to_numpy(), len(inputs)
    errors = _errors(points.graph, frame, progress)
    windows = Windows(table, inputs + outputs, count, frame.index)
    overlap = windows.overlap
    fit, held = windows.interleaved(min(_FIT_SHARE, _MOST_FITTED * overlap / len(table)))
    if len(fit) < max(_LEAST_FITTED, _LEAST_INDEPENDENT * overlap) or len(held) < _needed(level):
        fit, held = windows.interleaved(0)
    if evidence is None or (data := evidence.fitted).empty:
        data = frame.iloc[fit if len(fit) else held]
    # Overlapping windows add little, so a long log is thinned.
    fit = fit[:: max(len(fit) // _MOST_FITTED, 1)]
    shape = _shape(points, data, frame, fit, errors, progress)
    scores = errors[held] / evaluate(shape, table[held, :count])
    clusters = _clusters(scores, level, overlap)
    ranks = np.ceil(level * (len(held) + clusters) - 1e-9).astype(int).clip(1, len(held))
    factors = np.sort(scores, axis=0)[ranks - 1, np.arange(len(outputs))]
    # A short log has too few misses to show how long their bursts are.
    _warn_if_few(len(held) / max(np.median(clusters), overlap / 2), level, overlap)
    # An output that is exact keeps room for rounding, which differs between evaluators.
    rounding = 1e-14 * abs(table[:, count:]).max(axis=0) + 1e-30
    if evidence is None:
        evidence = Evidence.of(None, frame, inputs, outputs, "given to with_intervals")
    else:
        evidence = evidence.with_held_out(frame)
    return _scaled(points, shape, factors, rounding), evidence


def with_ends(points: GraphSurrogate, half_widths: Graph) -> Graph:
    """The outputs, and then the lower and the upper end of each."""
    builder, count = GraphBuilder(points.n_inputs()), points.n_outputs()
    with builder.scope(
        INTERVAL_SCOPE
    ):  # First, so that a node that the network shares has this name.
        widths = inline(builder, half_widths, builder.input)
    y = inline(builder, points.graph, builder.input)
    parts, positions = [y], [np.arange(count)]
    with builder.scope(INTERVAL_SCOPE):
        for group in _groups(points):
            middle, width = builder.gather(y, group), builder.gather(widths, group)
            parts += [builder.subtract(middle, width), builder.add(middle, width)]
            positions += [count + 2 * group, count + 2 * group + 1]
        order = np.argsort(np.concatenate(positions))
        return builder.build(builder.gather(builder.concatenate(parts, -1), order))


def half_widths_of(points: GraphSurrogate, graph: Graph) -> Graph:
    """Undo ``with_ends``: half the distance between the ends, with zeros for the network."""

    def rule(builder: GraphBuilder, node: Node, *arguments: Operand) -> Operand:
        if not node.name.startswith(INTERVAL_SCOPE):
            return np.zeros(node.shape)
        if node.op == "constant":
            return node.params["value"]
        return builder.apply(node.op, arguments, **node.params)

    def half(group: Array) -> Operand:
        lower, upper = (builder.gather(ends, points.n_outputs() + 2 * group + k) for k in (0, 1))
        return builder.scale(builder.subtract(upper, lower), 0.5)

    builder = GraphBuilder(graph.n_inputs)
    ends = inline(builder, graph, builder.input, rule)
    return _by_step(points, builder, half)


def carried(
    points: GraphSurrogate, graph: Graph, new: Graph, provenance: Provenance, level: float
) -> Graph:
    """The half-widths of ``graph``, which has ends for ``points``, adjusted to a changed network.

    They grow or shrink as the largest errors do on the held-out rows of the new ``provenance``. If
    those are too few to tell, a twin's deviation is added.
    """
    _log.warning(
        "The intervals were calibrated for the network as it was, and are only adjusted to the new "
        "one. Call with_intervals on it to restore their guarantee."
    )
    half_widths, ones = half_widths_of(points, graph), np.ones(points.n_outputs())
    rows = pd.DataFrame() if provenance.evidence is None else provenance.evidence.held_out
    if len(rows) < min(_needed(level), _LEAST_FITTED):
        margins = 0 * ones if provenance.deviation is None else provenance.deviation.max_error
        return _scaled(points, half_widths, ones, np.asarray(margins))
    widths = evaluate(half_widths, rows[points.input_labels()])
    largest = max(round(2 * (1 - level) * len(rows)), _LEAST_INDEPENDENT)
    # An output that was exact has no errors to compare with, so its width is the unit.
    before, after = (
        np.sort(_errors(network, rows) / widths, axis=0)[-largest:].mean(axis=0).clip(0.1)
        for network in (points.graph, new)
    )
    return _scaled(points, half_widths, after / before, 0 * ones)


def _needed(level: float) -> int:
    """The fewest rows that have a finite conformal quantile."""
    return math.ceil(level / (1 - level) - 1e-9)


def _unseen(
    dataframe: pd.DataFrame, labels: list[str], evidence: Evidence | None, level: float
) -> pd.DataFrame:
    """The checked rows, as numbers under ``labels``."""
    if not (is_finite_number(level) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    frame = pd.DataFrame(columns(dataframe, labels, "The dataframe"), dataframe.index, labels)
    if evidence is not None and (seen := evidence.seen(frame)).any():
        fault = f"The surrogate was trained on {seen.sum():,} of these {len(frame):,} rows"
        if seen.mean() > _REPEATS:
            raise ValueError(
                f"{fault}, so its intervals would be too narrow. Give rows that it has not seen: "
                "new runs, a later part of the log, or the trainer's validation_rows."
            )
        _log.warning("%s. Those are left out of the calibration.", fault)
        frame = frame[~seen]
    if len(frame) < _needed(level):
        raise ValueError(
            f"A level of {level:g} needs at least {_needed(level):,} rows, and there are "
            f"{len(frame):,}. Give more rows, or a lower level."
        )
    return frame


def _errors(graph: Graph, frame: pd.DataFrame, progress: bool = False) -> Array:
    """The size of each error, on a table of the inputs and then the outputs."""
    points, true = np.hsplit(frame.to_numpy(), [graph.n_inputs])
    chunks = np.split(points, range(_CHUNK, len(points), _CHUNK))
    with np.errstate(all="ignore"):
        bar = _progress(chunks, "Running the surrogate", progress)
        errors = abs(np.vstack([evaluate(graph, chunk) for chunk in bar]) - true)
    for row, column in np.argwhere(~np.isfinite(errors))[:1]:
        raise ValueError(
            f"The surrogate's {frame.columns[graph.n_inputs + column]!r} is NaN or infinite in the "
            f"row {frame.index[row]}. Check that row's inputs, and their units."
        )
    return errors


def _progress(parts: Sequence[T], text: str, shown: bool) -> Iterator[T]:
    return iter(tqdm(parts, text, leave=False, disable=None if shown else True, delay=1))


def _steps(points: GraphSurrogate) -> list[float]:
    """Each output's step in a forecast. Other numbers in labels, as in ``y[0]``, are no steps."""
    known = {name for name, step in map(split_label, points.input_labels()) if step is not None}
    parts = [split_label(label) for label in points.output_labels()]
    if not any(name in known and step is not None for name, step in parts):
        return [math.inf] * len(parts)
    return [math.inf if step is None else step for _, step in parts]


def _groups(points: GraphSurrogate) -> list[Array]:
    """Each step's outputs. They get nodes of their own, so that a solver drops the unused steps."""
    steps = np.array(_steps(points))
    return [np.flatnonzero(steps == step) for step in np.unique(steps)]


def _by_step(
    points: GraphSurrogate, builder: GraphBuilder, part: Callable[[Array], Operand]
) -> Graph:
    """The graph whose entries at each step's positions are ``part(positions)``."""
    groups = _groups(points)
    joined = builder.concatenate([part(group) for group in groups], -1)
    return builder.build(builder.gather(joined, np.argsort(np.concatenate(groups))))


def _stages(points: GraphSurrogate) -> list[Stage]:
    """A few runs of steps. No width reads a later control, which a controller would exploit."""
    steps, outputs = _steps(points), points.output_labels()
    known = [split_label(label)[1] or 0 for label in points.input_labels()]
    stages = []
    for run in np.array_split(np.unique(steps), min(len(set(steps)), _STAGES)):
        pools: dict[str, list[int]] = {}
        for position, (label, step) in enumerate(zip(outputs, steps)):
            if step in run:
                name = label if step == math.inf else split_label(label)[0]
                pools.setdefault(name, []).append(position)
        read = [position for position, step in enumerate(known) if step <= max(run[0], min(known))]
        stages.append(Stage(read, list(pools.values())))
    return stages


def _shape(
    points: GraphSurrogate,
    data: pd.DataFrame,
    given: pd.DataFrame,
    fit: Array,
    errors: Array,
    progress: bool,
) -> Graph:
    """Each output's half-width, up to a factor.

    ``data`` set the thinness. Of the ``given`` rows, those at ``fit`` set the noise. The others
    only move the start of excursions outward, which can but raise their own scores.
    """
    inputs, count = points.input_labels(), points.n_inputs()
    kinked, stages = is_piecewise_linear(points.graph), _stages(points)
    places, rows = data[inputs].to_numpy(), given[inputs].to_numpy()[fit]
    both, known = np.vstack([places, rows]), np.vstack([places, given[inputs]])
    centre, spread = both.mean(axis=0), both.std(axis=0)
    varies = spread > 1e-10 * abs(centre)
    # The steps of a forecast's channel leave the data together, and count as one input.
    is_forecast = min(_steps(points)) < math.inf
    names = np.array([split_label(label)[0] if is_forecast else label for label in inputs])
    if len(fit):
        windows = Windows(given.to_numpy()[fit], list(given), count, given.index[fit])
        folds, overlap = windows.folds(3, seed=0), windows.overlap
        errors = np.minimum(errors[fit], 3 * np.quantile(errors[fit], 0.98, axis=0))
        typical = errors.mean(axis=0)
        sizes = np.divide(errors, typical, out=np.ones_like(errors), where=typical > 0)

    builder, parts, positions = GraphBuilder(count), [], []
    thinness: dict[tuple[int, ...], Operand] = {}
    for stage in _progress(stages, "Fitting the widths", progress):
        shape: Operand = np.ones(len(stage.pools))
        if read := [k for k in stage.inputs if varies[k]]:
            mean, unit = centre[read], spread[read]
            z = builder.affine(builder.input, np.eye(count)[read] / unit[:, None], -mean / unit)
            anchors = (places[:, read] - mean) / unit
            if len(fit) and folds:
                pooled = np.column_stack([sizes[:, pool].mean(axis=1) for pool in stage.pools])
                if noise := fit_noise(
                    (rows[:, read] - mean) / unit, pooled, anchors, folds, overlap, kinked
                ):
                    shape = builder.add(noise.build(builder, z), FLOOR)
            if tuple(read) not in thinness:
                units = min(2 * len(read) + 4, _UNITS // (1 if len(stage.inputs) == count else 2))
                thin = fit_thinness(
                    (both[:, read] - mean) / unit, _sparsity(anchors), units, kinked
                )
                weights = 1 / (names[read] == names[read, None]).sum(axis=1)
                outside = excursions(builder, known, read, weights, kinked)
                thinness[tuple(read)] = builder.add(thin.build(builder, z), outside)
            shape = builder.add(shape, thinness[tuple(read)])
        parts.append(builder.gather(shape, [k for k, pool in enumerate(stage.pools) for _ in pool]))
        positions += [position for pool in stage.pools for position in pool]
    return builder.build(builder.gather(builder.concatenate(parts, -1), np.argsort(positions)))


def _sparsity(places: Array) -> Callable[[Array], Array]:
    labels = list(map(str, range(places.shape[1])))
    return Evidence.of(pd.DataFrame(places, columns=labels), None, labels, [], "").sparsity


def _clusters(scores: Array, level: float, overlap: float) -> Array:
    """For each output, how many rows in time order count as one: misses come in bursts on a log.

    It is the integrated autocorrelation of the misses, over the windows that overlap.
    """
    if overlap <= 1:
        return np.ones(scores.shape[1])
    missed = (scores >= np.quantile(scores, level, axis=0)).astype(float)
    share, near = missed.mean(axis=0), np.ones(2 * math.ceil(overlap) - 1)
    together = (missed * convolve1d(missed - share, near, axis=0, mode="constant")).mean(axis=0)
    return (together / np.maximum(share * (1 - share), 1e-12)).clip(1)


def _warn_if_few(independent: float, level: float, overlap: float) -> None:
    if (doubt := 2 * math.sqrt(level * (1 - level) / independent)) > _DOUBT:
        _log.warning(
            "The intervals are calibrated on %s%.0f independent rows, so their coverage may be "
            "%.2f from the level. About %.0f times as many rows would bring that within %g.",
            "overlapping windows that are worth " * (overlap > 1),
            *(independent, doubt, math.ceil((doubt / _DOUBT) ** 2), _DOUBT),
        )


def _scaled(points: GraphSurrogate, graph: Graph, factors: Array, shifts: Array) -> Graph:
    builder = GraphBuilder(graph.n_inputs)
    x = inline(builder, graph, builder.input)
    return _by_step(
        points, builder, lambda k: builder.scale(builder.gather(x, k), factors[k], shifts[k])
    )
