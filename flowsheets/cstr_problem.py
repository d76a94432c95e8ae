"""The stirred tank's control problem, written by hand on a block.

``Controller`` builds a problem like this one. Start from here to add rows of your own, or to
certify one step.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from pyomo.dae import ContinuousSet, DerivativeVar

from idaes_tnn import TransformerSurrogate
from idaes_tnn.physics.cstr import FUTURE, PAST, SAMPLE, STATES, rates, steady_state

SIGNALS = (*STATES, "Tc")
LIMITS = {"C": (0.58, 0.88), "T": (325.0, 345.0), "Tc": (288.0, 310.0)}
MOVE_LIMIT = 4.0  # K in one sample
BACK_OFF = {"C": 0.002, "T": 0.25}  # Covers the first step's error, and peaks between samples.
SCALE = {"C": 0.01, "T": 1.0, "Tc": 2.0}  # The units of misses, excesses and moves in the cost.
EXCESS_PRICE = 1000.0  # Above the limits' multipliers, so no excess is bought for better tracking.
START = 0.8  # mol/L, at steady state


def build(
    tank: TransformerSurrogate | None, back_off: float = 1.0, **options: object
) -> pyo.ConcreteModel:
    """The controller's problem, on a network or, for ``None``, on the true equations.

    ``m.x[signal, step]`` is the history up to step 0, and then the plan. The limits on states are
    drawn in by ``back_off`` times ``BACK_OFF``, and are soft so that there is always a plan. It is
    as long as the network's forecast. ``options`` go to ``build_model``.
    """
    m = pyo.ConcreteModel()
    future = FUTURE if tank is None else range(1, len(tank.output_labels()) // len(STATES) + 1)
    m.steps = pyo.Set(initialize=[*PAST, *future])
    m.x = pyo.Var(SIGNALS, m.steps)
    m.set_point = pyo.Param(initialize=START, mutable=True)
    m.excess = pyo.Var(STATES, future, bounds=(0, None), initialize=0)
    m.limits = pyo.ConstraintList()
    reset(m)
    cost = 0
    for k in future:
        m.x["Tc", k].bounds = LIMITS["Tc"]
        move = m.x["Tc", k] - m.x["Tc", k - 1]
        m.limits.add((-MOVE_LIMIT, move, MOVE_LIMIT))
        cost += ((m.x["C", k] - m.set_point) / SCALE["C"]) ** 2 + (move / SCALE["Tc"]) ** 2
        for s in STATES:
            (lower, upper), margin = LIMITS[s], back_off * BACK_OFF[s] - SCALE[s] * m.excess[s, k]
            m.limits.add(m.x[s, k] >= lower + margin)
            m.limits.add(m.x[s, k] <= upper - margin)
            cost += EXCESS_PRICE * m.excess[s, k]
    m.cost = pyo.Objective(expr=cost)

    if tank is None:
        _add_true_model(m)
    else:
        named = {f"{s}[{k}]": variable for (s, k), variable in m.x.items()}
        inputs = {label: named[label] for label in tank.input_labels()}
        outputs = {label: named[label] for label in tank.output_labels()}
        m.tank = SurrogateBlock()
        m.tank.build_model(tank, **tank.bind(inputs=inputs, outputs=outputs), **options)
    return m


def _add_true_model(m: pyo.ConcreteModel) -> None:
    """The simulator's equations, by Radau collocation. Time is in samples."""
    m.time = ContinuousSet(initialize=[0, *FUTURE])
    m.path = pyo.Var(STATES, m.time, initialize=lambda _, s, __: m.x[s, 0].value)
    m.slope = DerivativeVar(m.path, wrt=m.time, initialize=0)
    pyo.TransformationFactory("dae.collocation").apply_to(m, nfe=len(FUTURE), ncp=5)
    m.tank = pyo.ConstraintList()
    for at in list(m.time)[1:]:
        coolant = m.x["Tc", np.ceil(at)]
        for s, rate in zip(STATES, rates(m.path["C", at], m.path["T", at], coolant, pyo.exp)):
            m.tank.add(m.slope[s, at] == SAMPLE * rate)
    for s in STATES:
        for k in (0, *FUTURE):
            m.tank.add(m.path[s, k] == m.x[s, k])


def reset(m: pyo.ConcreteModel) -> None:
    """Fix the history at the starting steady state, and plan to stay there."""
    steady = dict(zip(SIGNALS, steady_state(START)))
    for (signal, k), variable in m.x.items():
        variable.value, variable.fixed = steady[signal], k in PAST


def record(m: pyo.ConcreteModel, measured: Sequence[float]) -> None:
    """Move on by a sample: the first move and its outcome join the history.

    The rest of the plan moves up, and is the start of the next solve.
    """
    for s, value in zip(STATES, measured):
        m.x[s, 1].value = float(value)
    for signal in SIGNALS:
        for k in list(m.steps)[:-1]:
            m.x[signal, k].set_value(m.x[signal, k + 1].value, skip_validation=True)
