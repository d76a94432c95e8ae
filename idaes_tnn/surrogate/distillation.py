"""Fits a small network to a surrogate, which serves as the simulator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from pyomo.common.config import ConfigDict
from scipy.stats import qmc
from tqdm.auto import tqdm

from idaes_tnn.common.labels import Bounds
from idaes_tnn.graph import Array, Graph, GraphBuilder, evaluate, inline
from idaes_tnn.learning import settings
from idaes_tnn.learning.layout import TokenLayout
from idaes_tnn.learning.scaling import Rows
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.surrogate.provenance import DEVIATIONS, Provenance

_LEAST_RUNS, _MOST_RUNS = 16, 1_000_000
_OVERHANG = 0.05  # So much of each input's points lie on each of its bounds, where optima do.
_CHUNK = 256
# With more fixed inputs, such as a long history, the twin is not trained to read them. Its weights
# are then no start for a table in which they vary, so they are not kept.
_FEW_FIXED = 16


def distilled(
    original: GraphSurrogate,
    box: Bounds,
    nonnegative: Sequence[str],
    runs: int,
    given: Mapping[str, object],
) -> tuple[Graph, list[str], Provenance]:
    """The twin's graph, its non-negative outputs, and its provenance."""
    config = settings.declare(ConfigDict())({"certifiable": True, **given})
    settings.check(config)
    if not isinstance(runs, int | np.integer) or not _LEAST_RUNS <= runs <= _MOST_RUNS:
        raise ValueError(f"runs must be a whole number from 16 to {_MOST_RUNS:,}, not {runs!r}.")
    inputs, outputs = original.input_labels(), original.output_labels()
    marked = settings.nonnegative_outputs(config, outputs, nonnegative)
    lower, upper = np.array(list(box.values())).T
    held = max(round(config.validation_share * runs), _LEAST_RUNS)
    table = simulate(original, inputs, outputs, (lower, upper), runs + 2 * held, config)
    free = lower < upper
    read = free if free.any() and (~free).sum() > _FEW_FIXED else np.ones(len(free), dtype=bool)
    kept = np.append(read, np.ones(len(outputs), dtype=bool))
    fitted, unseen, _ = np.split(table[:, kept], [runs, runs + held])

    from idaes_tnn.learning.learner import learn
    from idaes_tnn.learning.lesson import Lesson

    rows, steps = (Rows.alike(fitted), Rows.alike(unseen)), _is_causal(original, table[:8])
    labels, ends = np.array(inputs)[read].tolist(), (lower[read], upper[read])
    learnt = learn(Lesson(labels, outputs, *rows, ends, marked, config, steps=steps))
    graph, snapshot = learnt.graph, learnt.snapshot if read.all() else None
    if not read.all():
        builder = GraphBuilder(len(inputs))
        graph = builder.build(
            inline(builder, graph, builder.gather(builder.input, np.flatnonzero(read)))
        )
    points, expected = np.hsplit(table[runs + held :], [len(inputs)])
    errors = abs(evaluate(graph, points) - expected)
    found = np.square(errors).mean(axis=0) ** 0.5, errors.max(axis=0), expected.std(axis=0)
    deviation = pd.DataFrame(dict(zip(DEVIATIONS, found)), outputs)
    return graph, marked, Provenance(snapshot, deviation)


def simulate(
    original: GraphSurrogate,
    inputs: list[str],
    outputs: list[str],
    box: tuple[Array, Array],
    runs: int,
    config: ConfigDict,
) -> Array:
    """A table of the original at points that fill the box, with its labels in this order."""
    lower, upper = box
    shares = qmc.LatinHypercube(len(inputs), seed=config.seed).random(runs)
    shares = np.clip((shares - _OVERHANG) / (1 - 2 * _OVERHANG), 0, 1)
    points = np.clip(lower + shares * (upper - lower), lower, upper)
    given = points[:, pd.Index(inputs).get_indexer(original.input_labels())]
    chunks = np.split(given, range(_CHUNK, runs, _CHUNK))
    bar = tqdm(chunks, "Running the original", unit="batch", disable=settings.hides_bar(config))
    with np.errstate(all="ignore"):
        values = np.vstack([evaluate(original.graph, chunk) for chunk in bar])
    values = values[:, pd.Index(original.output_labels()).get_indexer(outputs)]
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise ValueError(
            f"The original's {outputs[column]!r} is NaN or infinite at the inputs "
            f"{np.array2string(points[row], threshold=12)}. Narrow input_bounds."
        )
    return np.hstack([points, values])


def _is_causal(original: GraphSurrogate, table: Array) -> bool:
    """Whether no input moves an output of an earlier step, as when the numbers are steps."""
    count = original.n_inputs()
    stages = TokenLayout(original.input_labels(), original.output_labels(), flat=True).stages
    points, values = np.hsplit(table, [count])
    for stage in np.unique(stages[count:])[:-1]:
        moved = np.where(stages[:count] > stage, points[::-1], points)
        change = abs(evaluate(original.graph, moved) - values) - 1e-9 * abs(values).max(axis=0)
        if not (change[:, stages[count:] <= stage] <= 0).all():
            return False
    return True
