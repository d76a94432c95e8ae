"""A projectile under gravity, with no drag."""

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph import Array

GRAVITY = 9.81  # m/s2
TIMES = np.arange(3) / 36  # s


def flight(velocity: ArrayLike, times: Array) -> Array:
    """The position at each time, ``(times, 2)``, of a projectile fired from the origin."""
    t = times[:, None]
    return t * np.asarray(velocity) - t**2 * [0.0, GRAVITY / 2]
