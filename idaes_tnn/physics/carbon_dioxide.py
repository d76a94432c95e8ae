"""Supercritical CO2 by the Peng-Robinson equation of state, in SI units and for each mole.

Enthalpy and entropy are zero for the ideal gas at 298.15 K and 1 bar.
"""

from __future__ import annotations

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike
from scipy.constants import R

from idaes_tnn.graph import Array
from idaes_tnn.physics.methanol_properties import GASES

_, CRITICAL_TEMPERATURE, _BAR, _, _, _CAPACITY = GASES["CO2"]
CRITICAL_PRESSURE, ACENTRIC_FACTOR = 1e5 * _BAR, 0.225
_REFERENCE = 298.15, 1e5


def enthalpy_and_entropy(temperature: ArrayLike, pressure: ArrayLike) -> tuple[Array, Array]:
    """Above the critical temperature, where the cubic has one physical root."""
    t, p = np.broadcast_arrays(np.asarray(temperature, float), np.asarray(pressure, float))
    if not ((t > CRITICAL_TEMPERATURE) & (p > 0)).all():
        raise ValueError(f"CO2 must be above {CRITICAL_TEMPERATURE} K, at a positive pressure.")
    kappa = 0.37464 + 1.54226 * ACENTRIC_FACTOR - 0.26992 * ACENTRIC_FACTOR**2
    root = 1 + kappa * (1 - np.sqrt(t / CRITICAL_TEMPERATURE))
    critical = 0.45724 * (R * CRITICAL_TEMPERATURE) ** 2 / CRITICAL_PRESSURE
    a, slope = critical * root**2, -critical * kappa * root / np.sqrt(t * CRITICAL_TEMPERATURE)
    b = 0.07780 * R * CRITICAL_TEMPERATURE / CRITICAL_PRESSURE
    covolume = b * p / (R * t)
    z = _compressibility(a * p / (R * t) ** 2, covolume)
    ratio = (z + (1 + 2**0.5) * covolume) / (z + (1 - 2**0.5) * covolume)
    attraction = np.log(ratio) / (8**0.5 * b)
    heat, rest = Polynomial(_CAPACITY).integ(), Polynomial(_CAPACITY[1:]).integ()
    t0, p0 = _REFERENCE
    ideal = _CAPACITY[0] * np.log(t / t0) + rest(t) - rest(t0) - R * np.log(p / p0)
    return (
        heat(t) - heat(t0) + R * t * (z - 1) + (t * slope - a) * attraction,
        ideal + R * np.log(z - covolume) + slope * attraction,
    )


def _compressibility(a: Array, b: Array) -> Array:
    """The cubic's largest real root, as an eigenvalue of its companion matrix."""
    companion = np.zeros((*a.shape, 3, 3))
    companion[..., 1, 0] = companion[..., 2, 1] = 1.0
    companion[..., 0, :] = np.stack([1 - b, 3 * b**2 + 2 * b - a, b * (a - b - b**2)], axis=-1)
    roots = np.linalg.eigvals(companion)
    return np.where(roots.imag == 0, roots.real, -np.inf).max(axis=-1)
