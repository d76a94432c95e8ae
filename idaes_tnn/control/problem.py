"""The controller's problem, as a Pyomo model that is built once.

All that changes between samples is a fixed variable or a bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from pyomo.core.base.component import ComponentData
from pyomo.core.expr import identify_variables
from pyomo.core.expr.numvalue import NumericValue

from idaes_tnn.common.labels import end_labels
from idaes_tnn.control.arguments import held
from idaes_tnn.control.correction import Correction
from idaes_tnn.control.forecast import Predictor
from idaes_tnn.control.limits import ControlLimits
from idaes_tnn.domains.base import Domain
from idaes_tnn.domains.block import DomainBlock
from idaes_tnn.graph import Array

# The cost is divided by its slope along the signals' spans. A limit's multiplier is then at most
# about 1 over the effect of the controls on its state, and a price above that is exact.
PRICE = 1000.0
_PROBE = 0.1  # spans: the step by which that slope is measured
_RUNAWAY = 0.5  # spans past a limit
_DOMAIN_PRICE = 2.0  # likewise, for each unit of distance, where the domain states no penalty


@dataclass
class Costs:
    """``objective`` and ``parameters`` are the user's. The weights are by control and by state."""

    objective: Callable[[pd.DataFrame], Any] | None
    parameters: Sequence[str]
    move_weights: Array
    limit_weights: Array


@dataclass
class Sample:
    """The data of one solve. ``record`` runs to the horizon, with the controls to start from.

    Its history, plus the estimator's shift, is the estimator's. ``now`` is the plant's own last
    sample. ``targets`` and ``weights`` are for the states and controls; ``bounds`` for each move.
    """

    record: Array
    now: Array
    correction: Correction
    targets: Array
    weights: Array
    parameters: Array
    bounds: tuple[Array, Array]


class ControlProblem:
    """``model.x[name, step]`` holds the history, and then the plan.

    Each of ``series`` is one bounded variable or one row, at each step in turn.
    """

    def __init__(
        self, forecast: Predictor, limits: ControlLimits, costs: Costs, domain: Domain | None
    ) -> None:
        self._forecast, self._limits = forecast, limits
        self._signals = signals = forecast.signals
        self.model = m = pyo.ConcreteModel("controller")
        m.scaling_factor = pyo.Suffix()
        future, ends = range(1, forecast.horizon + 1), forecast.names[len(signals.states) :]
        steps, tracked = range(1 - signals.history, future.stop), signals.names[: signals.u.stop]

        def cell(name: str, k: int) -> tuple[str, int]:
            return name, min(k, forecast.moves) if name in signals.controls else k

        cells = [cell(name, k) for k in steps for name in signals.names]
        m.x = pyo.Var(list(dict.fromkeys(cells)), initialize=0.0)
        self._record = _array(m.x[key] for key in cells).reshape(len(steps), -1)
        self._plan = self._record[signals.history :]
        self._moves = self._plan[: forecast.moves, signals.u]
        for var in (*self._record[: signals.history].flat, *self._plan[:, signals.d].flat):
            var.fix()
        for column, span in zip(self._record.T, limits.span):
            m.scaling_factor.update((var, 1 / span) for var in column)
        self._outputs = np.hstack([self._plan[:, signals.y], self._add("end", future, ends, False)])
        self._shift = self._add("shift", [0], tracked)[0]
        self._last = self._add("last", [0], signals.controls)[0]
        self._offsets = self._add("offset", future[: signals.horizon], signals.states)
        self._targets = self._add("set_point", future, tracked)
        self._weights = self._add("weight", [0], tracked)[0]
        self._parameters = self._add("parameter", future, costs.parameters)
        m.limits = pyo.ConstraintList()
        self.series: list[list[ComponentData]] = [list(path) for path in self._moves.T]
        self._add_networks()
        m.size = pyo.Var(initialize=1.0, doc="1 over the cost's slope")
        m.size.fix()
        self._economic, self._move_weights = self._economics(costs), costs.move_weights
        cost = self._economic + self._tracking(costs.move_weights)
        penalties = self._add_state_limits(costs.limit_weights) + self._add_domain(domain)
        m.objective = pyo.Objective(expr=m.size * cost + penalties)

    def _add(
        self, name: str, steps: Sequence[int], names: Sequence[str], fix: bool = True
    ) -> Array:
        """New variables, with a row for each step."""
        var = pyo.Var([(own, k) for k in steps for own in names], initialize=0.0)
        self.model.add_component(name, var)
        if fix:
            var.fix()
        return _array(var.values()).reshape(len(steps), len(names))

    def _add_networks(self) -> None:
        m, windows, signals = self.model, self._forecast.windows, self._signals
        m.window = SurrogateBlock(range(len(windows)))
        spans = dict(zip(signals.states, self._limits.span))
        spans = {end: x for name, x in spans.items() for end in end_labels(name)} | spans
        for block, (network, cells, steps) in zip(m.window.values(), windows):
            read = self._record[cells[:, 0] + signals.history - 1, cells[:, 1]]
            inputs = [*read, *self._shift, *self._offsets[: len(steps)].flat]
            outputs = list(self._outputs[steps.start - 1 : steps.stop - 1].flat)
            block.build_model(network, input_vars=inputs, output_vars=outputs)
            names = self._forecast.names * len(steps)
            for name, var, row in zip(names, outputs, block.network_rows.values(), strict=True):
                m.scaling_factor[var] = m.scaling_factor[row] = 1 / spans[name]
        rows = _array(row for block in m.window.values() for row in block.network_rows.values())
        self.series += map(list, rows.reshape(self._outputs.shape).T)

    def _economics(self, costs: Costs) -> Any:
        if costs.objective is None:
            return 0.0
        cells = np.hstack([self._plan, self._parameters])
        index = pd.RangeIndex(1, len(cells) + 1, name="step")
        cost = costs.objective(
            pd.DataFrame(cells, index, [*self._signals.names, *costs.parameters])
        )
        read = list(identify_variables(cost)) if isinstance(cost, NumericValue) else []
        if not any(not var.fixed and var.model() is self.model for var in read):
            raise TypeError(
                "The objective must return one expression in the plan's states or controls, such "
                f"as sum(plan[{self._signals.controls[0]!r}]), not this {type(cost).__name__}."
            )
        for var in read:
            if not var.fixed and var.model() is not self.model:
                raise ValueError(f"The objective reads {var.name}, which is free. Fix it.")
        return cost

    def _tracking(self, move_weights: Array) -> Any:
        """The cost of misses and of moves. It adds the limits on moves too."""
        signals, limits, terms = self._signals, self._limits, []
        for path, targets, weight in zip(self._plan.T, self._targets.T, self._weights):
            terms.append(weight * sum((x - target) ** 2 for x, target in zip(path, targets)))
        paths = np.vstack([self._last, self._moves]).T
        sizes = np.c_[move_weights, limits.down, limits.up, limits.span[signals.u]].tolist()
        for path, (weight, down, up, span) in zip(paths, sizes):
            changes = [after - before for before, after in pairwise(path)]
            terms += [weight * change**2 for change in changes]
            self._add_limits([change / span for change in changes], down / span, up / span)
        return sum(terms)

    def _add_state_limits(self, weights: Array) -> Any:
        """Soft limits, on the ends of a state's interval if it has them. Returns their price."""
        m, limits, names = self.model, self._limits, self._forecast.names
        states, y = self._signals.states, self._signals.y
        limited = np.flatnonzero(np.isfinite(limits.lower[y]) | np.isfinite(limits.upper[y]))
        steps = range(1, len(self._plan) + 1)
        self._limited = limited
        self._excess = self._add("excess", steps, [states[k] for k in limited], fix=False)
        m.excess.setlb(0)
        self.series += map(list, self._excess.T)
        # The columns of the forecast that each state's lower and upper limits apply to.
        self._sides = np.array(
            [
                [names.index(end if end in names else state) for end in end_labels(state)]
                for state in states
            ]
        ).T
        price = 0.0
        for k, excess in zip(limited, self._excess.T):
            lower, upper, span = (float(x[k]) for x in (limits.lower, limits.upper, limits.span))
            low, high = self._outputs[:, self._sides[:, k]].T
            self._add_limits([x / span + e for x, e in zip(low, excess)], lower / span, math.inf)
            self._add_limits([x / span - e for x, e in zip(high, excess)], -math.inf, upper / span)
            price += PRICE * float(weights[k]) * sum(excess)
        return price

    def _add_limits(self, path: Sequence[NumericValue], lower: float, upper: float) -> None:
        if math.isfinite(lower) or math.isfinite(upper):
            self.series.append(
                [self.model.limits.add((_side(lower), x, _side(upper))) for x in path]
            )

    def _add_domain(self, kind: Domain | None) -> Any:
        """A soft domain on the surrogate's first window. Returns its price."""
        if kind is None:
            return 0.0
        m, signals = self.model, self._signals
        m.region = pyo.Block()
        m.region.rows = DomainBlock(concrete=True)
        rows, region = m.region.rows, kind.region(signals.surrogate)
        # With a penalty of its own, no solver makes it hard or charges for it again.
        rows.build(type(kind)(kind.margin, 1.0), region, list(signals.inputs(self._record)))
        if rows.n_pieces > 1:
            raise ValueError("A Controller cannot choose among clusters. Use 'convex_hull'.")
        rows.excess.setub(None)
        return rows.excess * (_DOMAIN_PRICE if kind.penalty is None else kind.penalty * m.size)

    def excess(self, outputs: Array) -> Array:
        """How far a forecast passes each state's limits at each step."""
        limits, y = self._limits, self._signals.y
        below, above = (outputs[:, side] for side in self._sides)
        with np.errstate(invalid="ignore"):
            return np.fmax(np.fmax(limits.lower[y] - below, above - limits.upper[y]), 0.0)

    def load(self, sample: Sample) -> None:
        """Set the model's data, and start it at a feasible point."""
        record, outputs = self._start(sample)
        slack = (self.excess(outputs) / self._limits.span[self._signals.y])[:, self._limited]
        for variables, values in (
            (self._record, record),
            (self._last, sample.now[self._signals.u]),
            (self._outputs, outputs),
            (self._excess, slack),
            (self._shift, sample.correction.shift),
            (self._offsets, sample.correction.offsets[: len(self._offsets)]),
            (self._targets, sample.targets),
            (self._weights, sample.weights),
            (self._parameters, sample.parameters),
        ):
            _assign(variables, values)
        for var, lower, upper in zip(self._moves.flat, *(side.flat for side in sample.bounds)):
            var.bounds = _side(lower), _side(upper)
        plan = record[self._signals.history :]
        self.model.size.value = 1 / (self._slope(plan, sample) or 1.0)

    def _start(self, sample: Sample) -> tuple[Array, Array]:
        """A record to start from, with its forecast: the sample's, unless that runs away.

        On an unstable plant a little noise does that. Then the start is the best of holding the
        controls, and ramping them either way.
        """
        signals, limits, tried = self._signals, self._limits, []
        last, span = sample.now[signals.u], limits.span
        for push in (None, 0.0, -0.25, 0.25, -1.0, 1.0):
            record = sample.record.copy()
            if push is not None:
                wanted = np.clip(last + push * span[signals.u], *sample.bounds)
                record[signals.history :, signals.u] = held(
                    limits.obeyed(last, wanted), len(self._plan)
                )
            outputs = self._forecast.run(record, sample.correction)
            worst = (self.excess(outputs) / span[signals.y]).max()
            tried.append((worst if np.isfinite(outputs).all() else math.inf, record, outputs))
            if tried[0][0] < _RUNAWAY:
                break
        return min(tried, key=lambda start: start[0])[1:]

    def _slope(self, plan: Array, sample: Sample) -> float:
        """The cost's change for each span that a whole signal moves, summed over the signals."""
        signals, total = self._signals, 0.0
        spans = self._limits.span[: signals.u.stop]
        if isinstance(self._economic, NumericValue):
            cost = self._economic_cost()
            for variables, values, span in zip(self._plan.T, plan.T, spans):
                changes = [0.0]
                for step in (_PROBE, -_PROBE):
                    _assign(variables, values + step * span)
                    changes.append(abs(self._economic_cost() - cost) / _PROBE)
                _assign(variables, values)
                total += max(filter(math.isfinite, changes))
        # The same for the squares, which Pyomo would take long to evaluate.
        misses = abs(plan[:, : len(spans)] - sample.targets)
        total += (sample.weights * spans * (2 * misses + _PROBE * spans)).sum()
        return float(total + _PROBE * self._move_weights @ spans[signals.u] ** 2)

    def _economic_cost(self) -> float:
        with suppress(ValueError, ArithmeticError, TypeError):  # outside the objective's domain
            return float(self._economic())
        return math.nan

    def controls(self) -> Array:
        """The controls at each step, as the model has them now."""
        planned = self._plan[:, self._signals.u]
        return np.array([var.value for var in planned.flat], dtype=float).reshape(planned.shape)


def _array(variables: Iterable[ComponentData]) -> Array:
    return np.fromiter(variables, dtype=object)


def _assign(variables: Array, values: Array) -> None:
    for var, number in zip(variables.flat, values.ravel().tolist(), strict=True):
        var.set_value(number, skip_validation=True)


def _side(bound: float) -> float | None:
    return float(bound) if math.isfinite(bound) else None
