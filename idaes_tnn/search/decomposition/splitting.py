"""The boxes of branch and price: the first one, and where to split one that has a duality gap."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.search.branching import Split
from idaes_tnn.search.decomposition.master import Mix
from idaes_tnn.search.decomposition.parts import Part
from idaes_tnn.search.decomposition.pausing import Runner
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.requests import Requests
from idaes_tnn.search.tightening import Tightener
from idaes_tnn.search.tree import CheckBox

_THINNEST = 1e-9  # of a column's first range
_INDIRECT = 0.25  # a bound on any other column is dearer to price than one on an input


def first_box(problem: Problem, runner: Runner, check_box: CheckBox) -> Subproblem | None:
    """A box of every feasible point, with the networks' ranges. It uses no cutoff.

    ``None`` if time runs out, or if intervals alone leave an input unbounded or across a jump.
    """
    networks, limits = problem.networks, runner.limits
    lower, upper = problem.lower.copy(), problem.upper.copy()
    root = Subproblem(lower, upper, -math.inf, [], np.empty((0, len(lower))))
    waiting = replace(root, enclosures=[None] * len(networks))
    tightener = Tightener(replace(problem, networks=()))
    requests = Requests(networks, runner.workers, lambda node: None)
    while tightener.fbbt(root, math.inf, 50):
        waiting.lower, waiting.upper = lower, upper = root.lower, root.upper
        if not (left := [k for k, known in enumerate(waiting.enclosures) if known is None]):
            return replace(root, bound=float(lower[problem.objective]))
        if not (
            ready := [k for k in left if np.isfinite((upper - lower)[networks[k].inputs]).all()]
        ):
            return None
        try:
            for k in ready:
                check_box(k, lower[networks[k].inputs], upper[networks[k].inputs])
        except ValueError:
            return None
        for k in ready:
            requests.add(waiting, k)
        while requests:
            if limits.interrupted or time.perf_counter() >= limits.deadline:
                return None
            requests.send(flush=True)
            requests.receive(0.1)
        for network, known in zip(networks, waiting.enclosures):
            if known is not None:
                np.fmax.at(lower, network.outputs, known.lower)
                np.fmin.at(upper, network.outputs, known.upper)
    return Subproblem(problem.lower.copy(), problem.upper.copy(), math.inf, [], root.iterates)


def choose_split(
    problem: Problem,
    parts: Sequence[Part],
    points: Sequence[Array],
    mix: Mix,
    node: Subproblem,
    root: Subproblem,
) -> Split | None:
    """Between the points that are mixed at the highest stakes, or at a fractional integer."""
    mean, spread, stakes = mix.point.copy(), np.zeros(len(mix.point)), []
    merit = 1.0 * problem.integer
    for part, known, shares in zip(parts, points, mix.shares):
        mean[part.columns], exposed = shares @ known, part.columns[part.exposed]
        spread[part.columns] = np.sqrt(shares @ (known - mean[part.columns]) ** 2)
        stakes.append(mix.stakes[exposed] @ spread[exposed])
        merit[exposed] = np.maximum(merit[exposed], _INDIRECT)
    merit[[column for network in problem.networks for column in network.inputs]] = 1.0
    width = np.where(np.isfinite(root.upper - root.lower), root.upper - root.lower, 1 + abs(mean))
    fraction = abs(mean - np.round(mean)) * problem.integer
    scores = merit * spread / (width + 1e-300) * (node.upper - node.lower > _THINNEST * width)
    if fraction.max() > 1e-6:
        column = int(fraction.argmax())
    else:
        mixed = [k for k, part in enumerate(parts) if scores[part.columns].max() > _THINNEST]
        if not mixed:
            return None
        columns = parts[max(mixed, key=stakes.__getitem__)].columns
        column = int(columns[scores[columns].argmax()])
    low, high = node.lower[column], node.upper[column]
    if problem.integer[column]:
        below = np.floor(np.clip(mean[column], low, high - 1))
        return Split(column, below, below + 1)
    margin = 0.05 * np.nan_to_num(high - low, posinf=0.0)
    at = np.clip(mean[column], low + margin, high - margin)
    return Split(column, at, at)
