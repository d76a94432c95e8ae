"""The next runs of a simulator that is not called from Python."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np
import pandas as pd
from pyomo.core.base.block import BlockData
from scipy.spatial.distance import cdist

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import columns
from idaes_tnn.graph import Array
from idaes_tnn.modeling.blocks import surrogate_blocks
from idaes_tnn.modeling.inputs import is_outside, surrogate_bounds
from idaes_tnn.refinement import design
from idaes_tnn.refinement.design import Site
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.surrogate.evidence import likely_errors
from idaes_tnn.validation.sensitivities import NoSensitivities, sensitivities
from idaes_tnn.validation.solutions import check_solution

_log = logging.getLogger(__name__)

MAX_COUNT = 10_000
_SAME = 1e-6  # Of the inputs' widths: nearer runs are one run.
_CLOUD = 3.0  # Of the radius: how far, along each input, the runs that show the curvature go.
_SPARE = 256  # Candidates for those, beside two for each that is wanted.


def suggest_samples(
    model: BlockData,
    count: int,
    *,
    surrogate: TransformerSurrogate | None = None,
    radius: float = 0.05,
    avoid: pd.DataFrame | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """``count`` distinct inputs to simulate next, the most useful first. The model is not changed.

    First come the blocks' present inputs, by how much their errors matter; then steps that measure
    the slopes there; then points spread around them. All are inside the surrogate's input bounds,
    and none repeats a run that it keeps as evidence.

    Args:
        surrogate: Whose blocks to design for, if the model has several surrogates.
        radius: The length of the steps, as a share of each input's range.
        avoid: Inputs to keep away from, such as runs that failed or are under way.
    """
    if isinstance(count, bool) or not isinstance(count, Integral) or not 0 < count <= MAX_COUNT:
        raise ValueError(f"count must be a whole number from 1 to {MAX_COUNT:,}, not {count!r}.")
    if not isinstance(radius, Real) or not 1e-4 <= radius <= 1:
        raise ValueError(f"radius is a share of the inputs' ranges, 1e-4 to 1, not {radius!r}.")
    blocks = _blocks(model, surrogate)
    chosen, rng = blocks[0].surrogate, np.random.default_rng(seed)
    labels, box = chosen.input_labels(), np.array(surrogate_bounds(chosen)).T
    sites = {block.name: _site(block, box) for block in blocks}
    ranked = [sites[name] for name in _ranked(model, blocks)][: 2 * count + _SPARE]
    points = np.array([site.point for site in ranked])

    fitted = held = points[:0]
    if evidence := chosen.evidence:
        fitted, held = (rows[labels].to_numpy() for rows in (evidence.fitted, evidence.held_out))
    width = _widths(box, np.vstack([points, fitted, held]))
    shunned = points[:0] if avoid is None else columns(avoid, labels, "avoid")
    taken = np.vstack([fitted, held])
    shunned = shunned[_distances(shunned, taken, width) > _SAME]  # The others did not fail.

    def is_new(trials: Array) -> Array:
        seen = evidence.seen(pd.DataFrame(trials, columns=labels)) if evidence else False
        clear = _distances(trials, shunned, width) > design.APART * radius
        return clear & (_distances(trials, taken, width) > _SAME) & np.logical_not(seen)

    runs = points[:0]
    for point in points[is_new(points)]:
        if len(runs) < count and _distances(point[None], runs, width)[0] > _SAME:
            runs = np.vstack([runs, point])
    for site in ranked:
        if len(runs) < count:
            known, others = np.vstack([fitted, runs]), np.vstack([held, shunned])
            steps = design.around([site], width, radius, known, others, rng)
            runs = np.vstack([runs, steps[is_new(steps)]])
    # Where the variables' own bounds leave no room, as in a simulation, the surrogate's apply.
    for places in (ranked, [Site(point, *box) for point in points]):
        if (wanted := count - len(runs)) > 0:
            trials = _cloud(places, _CLOUD * radius * width, 2 * wanted + _SPARE, rng)
            others = np.vstack([taken, shunned, runs])
            runs = np.vstack([runs, _spread(trials[is_new(trials)], others, width, wanted)])
    if len(runs) < count:
        raise ValueError(
            f"The input bounds leave room for only {len(runs)} new runs near the present point, "
            f"not {count}. Ask for fewer, or give a larger radius."
        )
    return pd.DataFrame(runs[:count], columns=labels)


def _blocks(model: BlockData, wanted: TransformerSurrogate | None) -> list[BlockData]:
    if not isinstance(model, BlockData):
        raise TypeError(f"model must be a Pyomo model or one block, not a {type(model).__name__}.")
    if wanted is not None and not isinstance(wanted, TransformerSurrogate):
        raise TypeError(
            f"surrogate must be a TransformerSurrogate, not a {type(wanted).__name__}. A block "
            "has its own as block.surrogate."
        )
    groups: dict[object, list[BlockData]] = {}
    for block in surrogate_blocks(model):
        groups.setdefault(_identity(block.surrogate), []).append(block)
    if not groups:
        raise ValueError("The model has no active block of a TransformerSurrogate.")
    if wanted is None and len(groups) == 1:
        return next(iter(groups.values()))
    if wanted is not None and _identity(wanted) in groups:
        return groups[_identity(wanted)]
    names = [blocks[0].name for blocks in groups.values()]
    fact = "No block has that surrogate" if wanted else f"The model has {len(groups)} surrogates"
    raise ValueError(
        f"{fact}, and a table is for one simulator. Pass surrogate=block.surrogate, for one of "
        f"the blocks {listing(names)}."
    )


def _identity(surrogate: TransformerSurrogate) -> object:
    """Surrogates of the same runs are one: the same file loaded twice, or a conserved copy."""
    evidence = surrogate.evidence
    return (evidence.digest, *surrogate.input_labels()) if evidence else id(surrogate.graph)


def _site(block: BlockData, box: Array) -> Site:
    for (label, var), ends in zip(block.input_vars_as_dict().items(), box.T):
        if var.value is None or not math.isfinite(var.value):
            raise ValueError(
                f"{var.name}, the input {label!r} of {block.name}, has the value {var.value}. "
                "Solve the model first: the runs are placed at its solution."
            )
        if is_outside(var.value, *ends):
            _log.warning(
                "The input %r of %s is %g, outside the surrogate's bounds (%g, %g), to which the "
                "runs keep.", label, block.name, var.value, *ends,
            )  # fmt: skip
    return Site(*np.clip(Site.of(block), *box))


def _ranked(model: BlockData, blocks: Sequence[BlockData]) -> list[str]:
    """The blocks' names, by their largest share of the objective's or an active limit's error."""
    names = [block.name for block in blocks]
    report = check_solution(model)
    if not report.ok or report.violations:
        _log.warning("The model is not solved, so the runs are placed at its present values.")
        return names
    if len(names) == 1:
        return names
    wanted = set(names)
    try:
        own = [found for found in sensitivities(model) if found.name in wanted]
    except NoSensitivities as reason:
        _log.warning("The blocks keep the model's order, since %s.", reason)
        return names
    errors = {}
    for found in own:
        point = found.point.to_frame().T
        likely = likely_errors(found.surrogate, point)
        if likely is None:  # With no evidence, each output is as far off for its size.
            likely = found.surrogate.evaluate_surrogate(point).abs()
        errors[found.name] = (found.effects.abs() * likely.iloc[0]).sum(axis=1)
    table = pd.DataFrame(errors)
    shares = table.div(table.sum(axis=1), axis=0).max().reindex(names).fillna(0.0)
    return list(shares.sort_values(ascending=False, kind="stable").index)


def _widths(box: Array, points: Array) -> Array:
    """Where a side has no bound, the points' own range stands for it."""
    return design.widths(*np.where(np.isfinite(box), box, [points.min(0), points.max(0)]))


def _distances(points: Array, others: Array, width: Array) -> Array:
    """From each point to the nearest of the others."""
    parts = np.split(points / width, range(256, len(points), 256))
    return np.concatenate([cdist(p, others / width).min(axis=1, initial=np.inf) for p in parts])


def _cloud(sites: Sequence[Site], reach: Array, count: int, rng: np.random.Generator) -> Array:
    """Random points within ``reach`` of each site in turn, and within its bounds."""
    point, lower, upper = np.array(sites)[np.arange(count) % len(sites)].swapaxes(0, 1)
    lower, upper = np.maximum(lower, point - reach), np.minimum(upper, point + reach)
    return np.clip(rng.uniform(lower, upper), lower, upper)


def _spread(trials: Array, others: Array, width: Array, count: int) -> Array:
    """At most ``count`` trials, each the furthest from the others and from those before it."""
    room, scaled = _distances(trials, others, width), trials / width
    chosen: list[int] = []
    while len(chosen) < count and room.max(initial=0.0) > _SAME:
        chosen.append(int(room.argmax()))
        room = np.minimum(room, cdist(scaled[chosen[-1:]], scaled)[0])
    return trials[chosen]
