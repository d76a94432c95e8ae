"""From a lesson to a graph: chooses the runs that the settings ask for, and reports on them."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from idaes_tnn.graph import Array, Graph, GraphBuilder, inline
from idaes_tnn.learning.conversion import check_agreement, to_graph
from idaes_tnn.learning.fitting import Fitting, Schedule
from idaes_tnn.learning.layout import ABSENT
from idaes_tnn.learning.lesson import Lesson
from idaes_tnn.learning.network import Network
from idaes_tnn.learning.scaling import Rows
from idaes_tnn.learning.settings import hides_bar, shape_of
from idaes_tnn.learning.snapshot import Snapshot

_log = logging.getLogger(__name__)

_POOR_FIT = 0.7  # The held-out error, where a guess scores about 1.
_AGAIN = Schedule("Retraining", length=0.2, rate=0.3, forced=False, resumed=True)


class Learnt(NamedTuple):
    graph: Graph
    network: Network
    snapshot: Snapshot
    history: pd.DataFrame
    tradeoff: pd.DataFrame | None
    errors: Array  # Each channel's on the unseen rows, standardised.


def learn(lesson: Lesson, start: Snapshot | None = None, final: bool = True) -> Learnt:
    """Train a network, from the weights of ``start`` if given. Those may order the labels anew."""
    started, settings, asked = time.perf_counter(), lesson.settings, lesson
    deadline = started + (settings.time_limit or math.inf)
    weight, tradeoff, penalty = settings.certifiable, None, None
    again = _AGAIN._replace(length=1 if settings.epochs else _AGAIN.length)
    if start is not None:
        lesson = _reordered(lesson, start)
    # Unless the user says otherwise, a certifiable network stays so.
    if weight or (weight is None and start and start.penalty is not None):
        from idaes_tnn.learning import certifiable  # It imports Numba.

        deadline += _compile_bounds(hides_bar(settings))
        if start is None:
            fitting, penalty, tradeoff = certifiable.train_certifiable(lesson, deadline)
        else:
            fitting, penalty, tradeoff = certifiable.retrain_certifiable(
                lesson, start, again, deadline
            )
    elif start is not None:
        fitting = lesson.resume(start)
        lesson.again(fitting, again._replace(seconds=deadline - time.perf_counter()))
    else:
        fitting = lesson.ordinary(shape_of(settings, False, lesson.stages), deadline)

    network, graph = fitting.network, to_graph(fitting.network)
    check_agreement(graph, network, lesson.fitted.table[:, : graph.n_inputs])
    if (error := fitting.error(fitting.unseen)) > _POOR_FIT and final:
        _log.warning(
            "The fit is poor: the held-out error is %.2g, where a guess scores about 1. Give "
            "more rows, more epochs or the inputs that explain the outputs.",
            error,
        )
    arrays = {"mean": network.scaling.mean, "spread": network.scaling.spread}
    arrays |= {name: x.cpu().numpy().copy() for name, x in network.state_dict().items()}
    snapshot = Snapshot(lesson.inputs, lesson.outputs, lesson.steps, network.shape, penalty, arrays)
    history = _history(fitting, started)
    known = network.scaling.layout.targets != ABSENT
    errors = fitting.mean_squares(fitting.unseen).cpu().numpy().mean(axis=0, where=known) ** 0.5
    return Learnt(_relabelled(graph, lesson, asked), network, snapshot, history, tradeoff, errors)


def _compile_bounds(hidden: bool | None) -> float:
    """The seconds that it took, which no time limit counts. Only an install's first is long."""
    from idaes_tnn.bounds import compile_rules

    started, text = time.perf_counter(), "Compiling the bounding rules, once for this install"
    with tqdm(desc=text, bar_format="{desc}...", leave=False, disable=hidden):
        compile_rules()
    return time.perf_counter() - started


def _history(fitting: Fitting, started: float) -> pd.DataFrame:
    history = pd.DataFrame(
        fitting.history, pd.RangeIndex(1, len(fitting.history) + 1, name="epoch")
    )
    return history.assign(seconds=history.pop("clock") - started)


def _reordered(lesson: Lesson, start: Snapshot) -> Lesson:
    order = pd.Index(lesson.inputs + lesson.outputs).get_indexer(start.inputs + start.outputs)

    def moved(rows: Rows) -> Rows:
        return rows._replace(table=rows.table[:, order])

    lower, upper = np.array(lesson.box)[:, order[: len(start.inputs)]]
    return replace(
        lesson,
        inputs=start.inputs,
        outputs=start.outputs,
        steps=start.steps,
        fitted=moved(lesson.fitted),
        unseen=moved(lesson.unseen),
        log=lesson.log and moved(lesson.log),
        box=(lower, upper),
    )


def _relabelled(graph: Graph, trained: Lesson, asked: Lesson) -> Graph:
    if (trained.inputs, trained.outputs) == (asked.inputs, asked.outputs):
        return graph
    builder = GraphBuilder(graph.n_inputs)
    x = builder.gather(builder.input, pd.Index(asked.inputs).get_indexer(trained.inputs))
    order = pd.Index(trained.outputs).get_indexer(asked.outputs)
    return builder.build(builder.gather(inline(builder, graph, x), order))
