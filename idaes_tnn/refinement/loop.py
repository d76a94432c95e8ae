"""The rounds of a refinement: a trust-region method whose model is the corrected network.

A round solves the flowsheet and runs the true model at the solution. A point that is better than
the *incumbent* takes its place, and a worse one shrinks the trust region. When such steps stop
paying, the slopes at the incumbent are measured, and the network is retrained.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from idaes_tnn.graph import Array
from idaes_tnn.refinement import design
from idaes_tnn.refinement.correction import corrected, remade
from idaes_tnn.refinement.flowsheet import Build, Flowsheet, Margins, Optimum, TrustRegion
from idaes_tnn.refinement.retraining import Retraining
from idaes_tnn.refinement.runs import Runs
from idaes_tnn.refinement.truth import Truth

_SMALL = 0.2  # Of the tolerance: a gain so small is none, although the curvature is only estimated.
_RADIUS = 0.6  # Of the root of the tolerance, since an optimum's loss is quadratic in its distance.
_NEAR_ZERO = 1e-3  # Of its spread: the least that an objective counts as.
_LEAST_MARGIN = 1e-7  # Of a limit's terms: above what a solver lets pass.
_STARTS, _DETOURS = 6, 3
_NEARBY = 0.1  # Of the inputs' widths.
_BEYOND = 0.2  # The first trust region, where the user has asked to stay near the data.
_PATIENCE = {"unsolved": 4, "failed": 6, "idle": 4, "stalled": 20}  # Rounds in a row.
_PAYS, _MISSES = 0.2, 2  # A step's share of the gain since the last slopes; and steps without it.
_RETRAIN = 3.0  # Of the tolerance: the least gain since the last training.
_DRIFTS = 3.0  # Room, in estimated moves, for the inputs that settle elsewhere by the truth.
_FINEST = 0.05  # Of the first radius.
_ROUGH = "The true model may be noisier than rel_tol allows, or not smooth"


class Stop(Exception):
    """The rounds cannot go on, for the reason given."""


class _Stalled(Stop):
    """Rounds no longer gain."""


@dataclass
class Candidate:
    """A solution that has been run. ``merit`` is the true cost once the true limits are met."""

    flowsheet: Flowsheet
    solution: Optimum
    merit: float = math.inf
    tolerance: float = math.inf
    spread: float = 0.0
    drift: Array | float = 0.0  # Of each input, with the true outputs and the same decisions.
    measured: bool = False  # Whether the true slopes are known here.


class Loop:
    """``advance`` does one round, and says whether the truth has confirmed the ``incumbent``."""

    def __init__(
        self,
        build: Build,
        training: Retraining,
        runs: Runs,
        solver: Any,
        tolerances: tuple[float, float],
        correction: str,
    ) -> None:
        self._build, self._training, self._runs, self._solver = build, training, runs, solver
        (self._rel_tol, self._abs_tol), self._correction = tolerances, correction
        self._may_switch = correction == "auto"
        self.incumbent: Candidate | None = None
        self.flowsheet: Flowsheet | None = None  # The latest.
        self.history: list[dict[str, Any]] = []
        self._rng = np.random.default_rng(0)
        self._latest = runs.known[-1:]  # The points that were run last.
        self._centres: Array | None = None  # Of the trust region,
        self._reach = math.inf  # and its half-width, in shares of the inputs' widths.
        self._fineness = 1.0  # Of the first radius.
        self._gained, self._misses = 0.0, 0  # Since slopes were last measured.
        self._trained_at = math.nan  # The incumbent's merit then.
        self._record = math.inf  # The merit at the last real gain.
        self._detours = 0
        self._margins: Margins = {}
        self._streaks = dict.fromkeys(_PATIENCE, 0)

    def advance(self) -> bool:
        try:
            return self._round()
        except _Stalled:
            if not (self._may_switch and self._correction == "linear"):
                raise
        # The network's curvature is too poor for a linear correction.
        self._correction, self._fineness, self._reach = "gaussian", 1.0, _NEARBY
        self._streaks = dict.fromkeys(_PATIENCE, 0)
        return False

    def _round(self) -> bool:
        runs, width, spent = self._runs, self._training.width, self._runs.spent
        flowsheet = self._built()
        self._correction = _chosen(self._correction, flowsheet)
        before = self.incumbent.merit if self.incumbent else math.inf
        solution, stationary = self._optimum(flowsheet)
        if self._widened(solution):
            return False
        points = solution.points
        if len(unknown := runs.unknown(points, width)) > runs.left:
            raise Stop(f"max_runs = {runs.budget} is too few")
        runs.run(unknown)
        row = {"runs": runs.spent, "step": self._step(points), "objective": math.nan}
        self.history.append(row | {"outcome": "not judged"})
        outputs = runs.outputs_at(points, width)
        self._count("failed", outputs is None, f"the true model keeps failing. {runs.last_failure}")
        if outputs is None:
            self.history[-1]["outcome"] = "the run failed"
            if self.incumbent is None:
                self._fall_back(points)
            self._retreat(points)
            return False
        self._latest, trial = points, Candidate(flowsheet, solution)
        if solution.fault:
            self.history[-1]["outcome"] = solution.fault
            if self.incumbent is None or self.incumbent.solution.fault:
                self._accept(trial)
        elif self._judge(trial, outputs, stationary):
            return True
        reason = f"the model has no solution even after retraining: {solution.fault}"
        self._count("unsolved", bool(solution.fault), reason)
        if self._has_slowed(before) or stationary or runs.spent == spent:
            self._measure()
        assert self.incumbent is not None
        gained = self.incumbent.merit < self._record - _SMALL * self.incumbent.tolerance
        self._record = self.incumbent.merit if gained else self._record
        self._count("stalled", not gained, self._stuck())
        self._count("idle", runs.spent == spent, self._stuck())
        return False

    @property
    def _radius(self) -> float:
        """Of the runs around an optimum."""
        share, best = self._rel_tol, self.incumbent
        if best is not None and best.spread:
            share = min(share, best.tolerance / best.spread)
        return self._fineness * min(_RADIUS * share**0.5, 0.1)

    def _built(self) -> Flowsheet:
        training, best = self._training, self.incumbent
        network, graph = training.network, training.network.graph
        if len(self._latest) and self._correction in ("gaussian", "linear"):
            centres = (
                self._latest if best is None else np.vstack([best.solution.points, self._latest])
            )
            linear_in = None
            if self._correction == "linear" and best is not None:
                linear_in = best.solution.sites[0].lower < best.solution.sites[0].upper
            table, apart = training.table(self._runs.table), design.APART * self._radius
            graph = corrected(network, table, centres, training.width, apart, linear_in)
        self.flowsheet = Flowsheet(self._build, remade(network, graph, training.box))
        if best is not None and not best.solution.fault:
            self.flowsheet.start_from(best.flowsheet)
        return self.flowsheet

    def _optimum(self, flowsheet: Flowsheet) -> tuple[Optimum, bool]:
        """The next point to run, and whether it is the model's own optimum."""
        while True:
            found, stationary = self._unrestrained(flowsheet, self._best_start(flowsheet))
            if not self._is_doomed(found):
                flowsheet.load(found.values)
                return found, stationary
            if self._centres is None:
                self._fall_back(found.points)
            self._reach = min(self._reach, self._step(found.points)) / 2
            if self._reach < self._radius / 8:
                raise Stop(self._walled())

    def _best_start(self, flowsheet: Flowsheet) -> Optimum:
        """The domains stand in for a trust region until there is one.

        At first there is no incumbent to start from, so some of the data's rows serve too.
        """
        restraints = self._region, self._margins, self._centres is None
        found = [flowsheet.solve(self._solver, *restraints)]
        if not self.history and getattr(self._solver, "name", "") not in ("tnn_global", "tnn_scip"):
            rows = self._training.table(self._runs.table)[:, : len(self._training.inputs)]
            for row in self._rng.permutation(rows)[:_STARTS]:
                if not flowsheet.move_to(row):
                    break
                found.append(flowsheet.solve(self._solver, *restraints))
        return min(found, key=lambda solution: solution.cost)

    def _unrestrained(self, flowsheet: Flowsheet, found: Optimum) -> tuple[Optimum, bool]:
        """Where nothing is left to gain, look past the trust region.

        A network can promise much in far places. After a few such detours, it is only nearby.
        """
        best = self.incumbent
        small = _SMALL * best.tolerance if best is not None and best.measured else 0.0
        if not found.fault and (best is None or not small or found.cost < best.merit - small):
            return found, False
        if self._region is not None or (self._centres is None and flowsheet.has_domain):
            flowsheet.load(found.values)
            region = None
            if self._detours >= _DETOURS and self._centres is not None and not found.fault:
                region = TrustRegion(self._centres, _NEARBY * self._training.width)
            freer = flowsheet.solve(self._solver, region, self._margins)
            if freer.cost < found.cost - small / 2:
                self._detours += not found.fault
                if not self._is_doomed(freer):
                    return freer, False
                if not found.fault:
                    raise Stop(self._walled())
        return found, True

    def _judge(self, trial: Candidate, outputs: Array, stationary: bool) -> bool:
        flowsheet, solution, best = trial.flowsheet, trial.solution, self.incumbent
        truth, worst = flowsheet.truth(outputs, self._training.spread)
        cost = solution.cost + flowsheet.sense * truth.change
        size = max(min(abs(cost), abs(solution.cost)), _NEAR_ZERO * truth.spread)
        trial.tolerance, trial.spread = max(self._abs_tol, self._rel_tol * size), truth.spread
        trial.drift = flowsheet.drift(truth)
        trial.merit = self._merit(trial, truth, stationary)
        small = _SMALL * trial.tolerance
        same = best is not None and abs(trial.merit - best.merit) <= small
        if best is not None and not same and solution.cost > best.merit + small:
            best.merit = solution.cost  # The model is exact there, so that estimate was too good.
        trial.measured = flowsheet.objective is None or bool(same and best and best.measured)
        broken = [limit for limit in truth.limits if not limit.is_met]
        agrees = abs(truth.change) <= 2 * small and worst <= self._rel_tol and not broken
        settled = stationary and same and trial.measured and flowsheet.is_in_domain
        converged = settled and agrees and abs(cost - trial.merit) <= small
        accepted = best is None or same or trial.merit <= best.merit
        self.history[-1] |= {
            "objective": flowsheet.sense * solution.cost,
            "true_objective": flowsheet.sense * cost,
            "violation": max((-limit.true / limit.size for limit in broken), default=0.0),
            "output_error": worst,
            "outcome": "converged" if converged else "accepted" if accepted else "rejected",
        }
        self._margins = {
            (limit.component.name, limit.upper): abs(limit.true - limit.promised) * same
            + _LEAST_MARGIN * limit.size
            for limit in truth.limits
            if accepted and math.isfinite(limit.true)
        }
        if accepted:
            self._accept(trial)
        else:
            self._reject(solution.points)
        return converged

    def _merit(self, trial: Candidate, truth: Truth, stationary: bool) -> float:
        """To first order: the model is solved again, with each limit moved by its error."""
        flowsheet, solution = trial.flowsheet, trial.solution
        errors = {(k.component.name, k.upper): k.promised - k.true for k in truth.limits}
        if not np.isfinite([truth.change, *errors.values()]).all():
            return math.inf
        cost = solution.cost
        if errors or self._margins:
            # The region is no wider than the limits need, so that this is still the same point.
            for reach in (self._radius, 0.2, 1.0):
                region = TrustRegion(solution.points, reach * self._training.width)
                moved = flowsheet.solve(self._solver, region, errors)
                flowsheet.load(solution.values)
                if not moved.fault:
                    break
            cost = moved.cost
            if not (stationary or moved.fault):  # What more room gains is not this point's merit.
                freer = flowsheet.solve(self._solver, region, self._margins)
                flowsheet.load(solution.values)
                cost += max(solution.cost - freer.cost, 0.0)
        return cost + flowsheet.sense * truth.change

    def _accept(self, trial: Candidate) -> None:
        points = trial.solution.points
        if self._centres is None:
            self._reach = _BEYOND if trial.flowsheet.has_domain else 1.0
        else:
            self._reach = max(self._reach, 2 * self._step(points))
        self.incumbent, self._centres = trial, points

    def _reject(self, points: Array) -> None:
        """So near the incumbent, it is the slopes that were wrong."""
        self._retreat(points)
        if self._reach < self._radius / 2 and self.incumbent is not None:
            self._fineness /= 3
            self.incumbent.measured = False
            if self._fineness < _FINEST:
                raise _Stalled("even short steps do not gain what the slopes promise. " + _ROUGH)

    def _retreat(self, points: Array) -> None:
        self._reach = min(self._step(points) / 2, max(self._reach, _NEARBY), 0.5)

    def _fall_back(self, points: Array) -> None:
        """With no incumbent, centre on a row of the data: a further one after each failure."""
        width = self._training.width
        good = self._training.table(self._runs.table)[:, : len(width)]
        rank = min(self._streaks["failed"] ** 2 // 2, len(good) - 1)
        self._centres = good[cdist(points / width, good / width).argsort()[:, rank]]

    def _has_slowed(self, before: float) -> bool:
        """Whether steps have stopped paying. Until then they are cheaper than measuring slopes."""
        assert self.incumbent is not None
        gain, tolerance = before - self.incumbent.merit, self.incumbent.tolerance
        self._gained += gain if math.isfinite(gain) else 0.0
        self._misses = 0 if gain > max(_PAYS * self._gained, tolerance) else self._misses + 1
        return self._misses >= _MISSES or 0 < gain <= tolerance or math.isinf(self.incumbent.merit)

    def _measure(self) -> None:
        """Run around the incumbent, and retrain, unless so little is left that it would disturb."""
        runs, best, training, spent = self._runs, self.incumbent, self._training, self._runs.spent
        assert best is not None
        if not best.measured:
            sites, width, radius = best.solution.sites, training.width, self._radius
            for _ in range(3):  # A run that fails is replaced by one on another side.
                points = design.around(sites, width, radius, runs.known, runs.failed, self._rng)
                if len(points) + len(sites) <= runs.left:
                    runs.run(points)
            best.measured = design.is_measured(sites, width, radius, runs.known)
        moved = not abs(best.merit - self._trained_at) <= _RETRAIN * best.tolerance
        wanted = (moved and runs.spent > spent) or self._correction != "gaussian"
        wanted = wanted or not best.flowsheet.is_in_domain  # A training fits the domains anew.
        if wanted and len(runs.table) > training.learnt:
            training.resume(runs.table)
            self._trained_at = best.merit
        self._gained, self._misses = 0.0, 0

    def _widened(self, solution: Optimum) -> bool:
        """Where only the data's range holds the optimum back, take the model's own bounds."""
        training = self._training
        ends, width = training.ends, training.width
        sides = np.array([[-1.0], [1.0]])
        beyond = (sides * (solution.points[:, None] - ends) > -1e-4 * width).any(axis=0)
        if not (training.open & (beyond | bool(solution.fault))).any():
            return False
        wide = dict(
            zip(training.inputs, map(tuple, (ends + 100 * sides * width * training.open).T))
        )
        sites = Flowsheet(self._build, remade(training.network, training.network.graph, wide)).sites
        own = np.array([np.min([s.lower for s in sites], 0), np.max([s.upper for s in sites], 0)])
        further = sides * (own - ends) / width
        taken, training.open = training.open & (further > 0) & (further < 50), training.open & False
        training.box = dict(zip(training.inputs, map(tuple, np.where(taken, own, ends).T.tolist())))
        return bool(taken.any())

    @property
    def _region(self) -> TrustRegion | None:
        if self._centres is None or self._reach >= 1:
            return None
        # In a recycle, the corrected model has no solution at the incumbent's own inputs.
        room = _DRIFTS * self.incumbent.drift if self.incumbent else 0.0
        return TrustRegion(self._centres, self._reach * self._training.width + room)

    def _step(self, points: Array) -> float:
        if self._centres is None:
            return math.nan
        return float(abs((points - self._centres) / self._training.width).max())

    def _is_doomed(self, solution: Optimum) -> bool:
        width = self._training.width
        good = self._training.table(self._runs.table)[:, : len(width)]
        return design.is_doomed(solution.points, width, good, self._runs.failed)

    def _stuck(self) -> str:
        runs, best = self._runs, self.incumbent
        if best is None or best.measured:
            return f"rounds no longer gain, and the truth does not confirm the optimum. {_ROUGH}"
        if runs.left <= best.solution.points.size + len(best.solution.sites):
            return f"max_runs = {runs.budget} is too few to measure the slopes at the optimum"
        return f"the slopes at the optimum could not be measured. {runs.last_failure or _ROUGH}"

    def _walled(self) -> str:
        return (
            "the optimum lies where the true model fails, so add a limit that keeps the model out "
            f"of there. {self._runs.last_failure}"
        )

    def _count(self, kind: str, happened: bool, reason: str) -> None:
        self._streaks[kind] = (self._streaks[kind] + 1) * happened
        if self._streaks[kind] >= _PATIENCE[kind]:
            raise (_Stalled if kind in ("stalled", "idle") else Stop)(reason)


def _chosen(correction: str, flowsheet: Flowsheet) -> str:
    """A network that is cheap to bound stays so, where one block lets the correction be linear."""
    single, snapshot = len(flowsheet.blocks) == 1, flowsheet.surrogate._provenance.snapshot
    if correction == "linear" and not single:
        raise ValueError(
            f"A linear correction fits one block, and the model has {len(flowsheet.blocks)}. "
            "Use correction='gaussian' or 'none'."
        )
    if correction != "auto":
        return correction
    return "linear" if single and snapshot and snapshot.penalty is not None else "gaussian"
