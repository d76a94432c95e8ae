"""A cooled stirred tank with one exothermic first-order reaction, A -> B.

The parameters are the values commonly published for the tank of Seborg, Edgar and Mellichamp.
Steady states from about 336 K upward are unstable, so feedback has to hold them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.integrate import solve_ivp

STATES = ("C", "T")  # mol/L of A, and K. The control is the coolant's temperature, Tc, in K.
SAMPLE = 0.1  # min
PAST, FUTURE = range(-1, 1), range(1, 7)  # the samples that its network reads, and forecasts

DILUTION = 100.0 / 100.0  # q / V, 1/min
FEED_C, FEED_T = 1.0, 350.0
FREQUENCY, ACTIVATION = 7.2e10, 8750.0  # k0, 1/min, and E / R, K
HEAT_CAPACITY = 1000.0 * 0.239  # rho Cp, J/(L K)
HEATING = 5e4 / HEAT_CAPACITY  # -dH / (rho Cp), K L/mol
COOLING = 5e4 / (100.0 * HEAT_CAPACITY)  # UA / (V rho Cp), 1/min


def rates(c: Any, t: Any, coolant: Any, exp: Callable[[Any], Any] = np.exp) -> tuple[Any, Any]:
    """dC/dt and dT/dt, per minute. With Pyomo's ``exp`` they are expressions."""
    reaction = FREQUENCY * exp(-ACTIVATION / t) * c
    return (
        DILUTION * (FEED_C - c) - reaction,
        DILUTION * (FEED_T - t) + HEATING * reaction + COOLING * (coolant - t),
    )


def holding_coolant(c: Any, t: Any) -> Any:
    """The coolant temperature at which the tank neither warms nor cools."""
    return -rates(c, t, 0.0)[1] / COOLING


def steady_state(c: float) -> tuple[float, float, float]:
    """C, T and Tc of the steady state with this concentration."""
    t = ACTIVATION / np.log(FREQUENCY * c / (DILUTION * (FEED_C - c)))
    return c, float(t), float(holding_coolant(c, t))


def advance(state: ArrayLike, coolant: ArrayLike, points: int = 1) -> NDArray[np.float64]:
    """The states at ``points`` even times up to one sample later, along a new first axis.

    ``state`` is C and T: two numbers, or two arrays for as many tanks.
    """
    start = np.asarray(state, dtype=float)

    def slope(_: float, flat: NDArray[np.float64]) -> NDArray[np.float64]:
        c, t = flat.reshape(start.shape)
        return np.ravel(rates(c, t, coolant))

    times = np.linspace(0, SAMPLE, points + 1)[1:]
    path = solve_ivp(slope, (0, SAMPLE), start.ravel(), t_eval=times, rtol=1e-10, atol=1e-10)
    return path.y.T.reshape(points, *start.shape)
