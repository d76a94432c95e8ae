"""Raises the penalty on the remainder, run by run, until the real bound is tight enough."""

from __future__ import annotations

import copy
import logging
import math
import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from idaes_tnn.bounds import Bounder
from idaes_tnn.graph import Array
from idaes_tnn.learning.conversion import to_graph
from idaes_tnn.learning.fitting import Fitting, Schedule
from idaes_tnn.learning.lesson import Lesson
from idaes_tnn.learning.remainder import SHARE, random_boxes
from idaes_tnn.learning.settings import shape_of
from idaes_tnn.learning.snapshot import Snapshot

_log = logging.getLogger(__name__)

# The remainder, over an output's spread, at which a box counts as bounded. Boxes of the width SHARE
# must reach it, for a search over ten inputs to end within seconds.
TIGHT, _LOOSE = 0.03, 0.15
# No output may both fall below this R² and have so many times its error without the penalty.
_LEAST_R2, _WORSE = 0.99, 1.5
_UNIT = 0.1  # The penalty of a weight of 1.
_FIRST, _LIGHTEST, _RUNS = 0.01, 1e-5, 6
_ENOUGH = 1.5  # A remainder that is more times tighter than TIGHT wastes accuracy.
_RESPONSE = 0.3  # The remainder falls with about this power of the weight.
_BOXES, _HALVINGS = 4, 6

Outcome = tuple[Fitting, float, pd.DataFrame]  # The network, its weight, and the table of trials.


class Trial(NamedTuple):
    """A network, measured. ``errors`` are each output's on the unseen rows, over its spread."""

    weight: float
    validation_error: float
    errors: Array
    remainder: float
    box_share: float


def train_certifiable(lesson: Lesson, deadline: float) -> Outcome:
    """A new network. Its weight is searched for, unless one is given. The first trial has none."""
    settings, now = lesson.settings, time.perf_counter()
    weight = settings.certifiable or True
    fitting = lesson.ordinary(shape_of(settings, False, lesson.stages), now + (deadline - now) / 3)
    trials = [chosen := _measure(fitting, 0.0)]
    # An ordinary network may need nothing more, as when it is linear.
    if weight is not True or chosen.remainder > TIGHT:
        fitting = lesson.begin(shape_of(settings, True, lesson.stages))
        if weight is True:
            more, chosen = _search(fitting, chosen, deadline)
        else:
            more = [
                chosen := _train_at(
                    fitting, weight, Schedule(seconds=deadline - time.perf_counter())
                )
            ]
        trials += more
    return _outcome(fitting, trials, chosen, _LOOSE if weight is True else math.inf)


def retrain_certifiable(
    lesson: Lesson, start: Snapshot, schedule: Schedule, deadline: float
) -> Outcome:
    """Continue at the weight that ``start`` has, unless another is given. It is the first trial."""
    fitting, asked = lesson.resume(start), lesson.settings.certifiable
    before = _measure(fitting, start.penalty or 0.0)
    schedule = schedule._replace(seconds=deadline - time.perf_counter())
    if weight := before.weight if asked is None or asked is True else asked:
        after = _train_at(fitting, weight, schedule)
    else:
        lesson.again(fitting, schedule)
        if (after := _measure(fitting, 0.0)).remainder > _ENOUGH * TIGHT:
            return train_certifiable(lesson, deadline)
    return _outcome(fitting, [before, after], after, max(_LOOSE, 2 * before.remainder))


def _outcome(fitting: Fitting, trials: list[Trial], chosen: Trial, loose: float) -> Outcome:
    table = pd.DataFrame(trials).rename(columns={"errors": "least_r2"})
    table["least_r2"] = [1 - trial.errors.max(initial=0) ** 2 for trial in trials]
    table["chosen"] = [trial is chosen for trial in trials]
    if chosen.remainder > loose:
        _log.warning(
            "%s A certificate with every input free may be slow. Narrow input_bounds, or give up "
            "more accuracy with a higher weight as certifiable=.",
            summary(table),
        )
    else:
        _log.info(summary(table))
    return fitting, chosen.weight, table


def summary(tradeoff: pd.DataFrame) -> str:
    """What the penalty cost, and what it bought."""
    before, (after,) = tradeoff.iloc[0], tradeoff[tradeoff["chosen"]].itertuples()
    return (
        f"With the weight {after.weight:.2g}, boxes of {after.box_share:.0%} of each input's range "
        f"are bounded to {TIGHT:.0%} of the outputs' spread, against {before.box_share:.0%} "
        f"before. The least held-out R² is {after.least_r2:.4f}, against {before.least_r2:.4f}."
    )


def _measure(fitting: Fitting, weight: float) -> Trial:
    """The remainder is the RMS over outputs and random boxes, in units of each output's spread."""
    network, layout = fitting.network, fitting.network.scaling.layout
    spread = fitting.spread.ravel()[layout.output_positions]
    varies, squares = spread > 0, fitting.mean_squares(fitting.unseen).cpu().numpy()
    errors = squares.ravel()[layout.output_positions][varies] ** 0.5 / spread[varies]
    spread = (spread * network.scaling.spread[layout.n_inputs :])[varies]
    bounder, (lower, upper) = Bounder(to_graph(network)), fitting.box

    def remainder(share: float) -> float:
        centres, radius = random_boxes(lower, upper, share, _BOXES, np.random.default_rng(0))
        alike = np.ones(centres.shape)  # With sensitivities, a box gets the terms of a search's.
        found = bounder.enclose(centres - radius, centres + radius, alike)
        sizes = np.array([enclosure.remainder[varies] for enclosure in found]) / spread
        return float(np.clip(np.sqrt(np.square(sizes).sum() / max(sizes.size, 1)), 1e-300, 1e300))

    found = [remainder(1.0), remainder(SHARE)]
    while found[-1] > TIGHT and len(found) <= _HALVINGS:
        found.append(remainder(SHARE ** len(found)))
    halvings = np.interp(-math.log(TIGHT), -np.log(np.minimum.accumulate(found)), range(len(found)))
    share = SHARE ** float(halvings) if found[-1] <= TIGHT else 0.0
    return Trial(weight, fitting.error(fitting.unseen), errors, found[1], share)


def _train_at(fitting: Fitting, weight: float, schedule: Schedule) -> Trial:
    fitting.network.level_attention()
    title = f"Training for bounds, weight {weight:.2g}"
    fitting.run(schedule._replace(title=title, penalty=_UNIT * weight, forced=False))
    return _measure(fitting, weight)


def _search(fitting: Fitting, plain: Trial, deadline: float) -> tuple[list[Trial], Trial]:
    """Every trial, and the one that is left in the network.

    That is the most accurate one with a tight bound, or else the tightest that is accurate enough.
    """
    trials: list[Trial] = []
    states, weight = [], _FIRST
    allowed = np.maximum((1 - _LEAST_R2) ** 0.5, _WORSE * plain.errors)
    too_little, too_much = 0.0, math.inf  # The weights between which the answer lies.
    for run in range(_RUNS):
        seconds = (deadline - time.perf_counter()) / min(_RUNS - run, 3)
        trials.append(last := _train_at(fitting, weight, Schedule(seconds=seconds)))
        states.append(copy.deepcopy(fitting.network.state_dict()))
        if not run:  # What the architecture itself cannot fit is no reason to spare the penalty.
            allowed = np.maximum(allowed, _WORSE * last.errors)
        if (last.errors > allowed).any() or last.remainder < TIGHT / _ENOUGH:
            too_much = weight
        elif last.remainder <= TIGHT:
            break
        else:
            too_little = weight
        # A lighter weight is worth a run only if there is much room, and accuracy to win.
        spare = last.remainder < TIGHT / 10 and last.validation_error > 2 * plain.validation_error
        bracketed = too_much < 4 * too_little if too_little else not spare or weight < _LIGHTEST
        if bracketed or time.perf_counter() > deadline:
            break
        if too_much == math.inf:
            weight *= max(2, min(min(1.2 * last.remainder / TIGHT, 1e3) ** (1 / _RESPONSE), 50))
        else:
            weight = (too_little * too_much) ** 0.5 or too_much / 100

    def rank(k: int) -> tuple[bool, float, float]:
        trial = trials[k]
        return (trial.errors > allowed).any(), max(trial.remainder, TIGHT), trial.validation_error

    fitting.network.load_state_dict(states[chosen := min(range(len(trials)), key=rank)])
    return trials, trials[chosen]
