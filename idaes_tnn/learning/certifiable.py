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

_log = logging.getLogger(__name__)

# The remainder, over an output's spread, at which a box counts as bounded. Boxes of the width SHARE
# must reach it, for a search over ten inputs to end within seconds.
TIGHT, _LOOSE = 0.015, 0.05
_LEAST_R2, _WORSE = (
    0.99,
    1.5,
)  # No output falls below both this R² and so many times its plain error.
_UNIT = 0.1  # The penalty of a weight of 1.
_FIRST, _RUNS = 0.01, 6
_RESPONSE = 0.3  # The remainder falls with about this power of the weight.
_BOXES, _HALVINGS = 4, 6


class Trial(NamedTuple):
    """A network, measured. ``errors`` are each output's on the unseen rows, over its spread."""

    weight: float
    validation_error: float
    errors: Array
    remainder: float
    box_share: float


def train_certifiable(
    lesson: Lesson, weight: bool | float, again: tuple[Fitting, Schedule] | None, deadline: float
) -> tuple[Fitting, float, pd.DataFrame]:
    """The network, its weight, and the table of trials. A ``weight`` of ``True`` is searched for.

    The first trial is the network that there would be otherwise: the one to train ``again``, or an
    ordinary one.
    """
    settings, now = lesson.settings, time.perf_counter()
    if again:
        fitting, schedule = again
    else:
        plain = shape_of(settings, False, lesson.stages)
        fitting, schedule = lesson.ordinary(plain, now + (deadline - now) / 3), Schedule()
    trials = [chosen := _measure(fitting, 0.0)]
    # An ordinary network may need nothing more, as when it is linear.
    if again or weight is not True or chosen.remainder > TIGHT:
        if not again:
            fitting = lesson.begin(shape_of(settings, True, lesson.stages))
        if weight is True:
            more, chosen = _search(fitting, chosen, deadline)
        else:
            schedule = schedule._replace(seconds=deadline - time.perf_counter())
            more = [chosen := _train_at(fitting, weight, schedule)]
        trials += more
    table = pd.DataFrame(trials).rename(columns={"errors": "least_r2"})
    table["least_r2"] = [1 - trial.errors.max(initial=0) ** 2 for trial in trials]
    table["chosen"] = [trial is chosen for trial in trials]
    if weight is True and chosen.remainder > _LOOSE:
        _log.warning(
            "%s A tighter bound would cost too much accuracy, so a certificate with every input "
            "free may be slow. Narrow input_bounds, or set a higher weight as certifiable=.",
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
        f"are bounded to {TIGHT:.1%} of the outputs' spread, against {before.box_share:.0%} "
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
    accurate, too_much = 0.0, math.inf  # The weights between which the answer lies.
    for run in range(_RUNS):
        seconds = (deadline - time.perf_counter()) / min(_RUNS - run, 3)
        trials.append(last := _train_at(fitting, weight, Schedule(seconds=seconds)))
        states.append(copy.deepcopy(fitting.network.state_dict()))
        if not run:  # What the architecture itself cannot fit is no reason to spare the penalty.
            allowed = np.maximum(allowed, _WORSE * last.errors)
        if (last.errors > allowed).any():
            too_much = weight
        elif last.remainder <= TIGHT:
            break
        else:
            accurate = weight
        if too_much < 3 * accurate or time.perf_counter() > deadline:
            break
        wanted = weight * np.clip(min(1.2 * last.remainder / TIGHT, 1e3) ** (1 / _RESPONSE), 2, 50)
        weight = float(wanted) if too_much == math.inf else (accurate * too_much) ** 0.5

    def rank(k: int) -> tuple[bool, float, float]:
        trial = trials[k]
        return (trial.errors > allowed).any(), max(trial.remainder, TIGHT), trial.validation_error

    fitting.network.load_state_dict(states[chosen := min(range(len(trials)), key=rank)])
    return trials, trials[chosen]
