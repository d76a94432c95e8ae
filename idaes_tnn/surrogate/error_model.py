"""A network's error as a Gaussian process, fitted to its residuals. See docs/blocks.md."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from idaes_tnn.graph import Array

# The kernel's length, in the data's root-mean-square radius, and the share that is noise.
LENGTHS = (0.06, 0.15, 0.4, 1.0, 2.5)
NOISES = (1e-6, 1e-3, 0.03, 1.0)
NEAR = 8  # residuals that set the local size
PRIOR = 2.0
EVIDENCE = 3


class Errors(NamedTuple):
    """Of truth less network. Two entries' covariance is ``between`` times ``among`` times both
    their ``spread``s."""

    bias: Array  # (points, outputs)
    spread: Array  # (points, outputs)
    between: Array  # (points, points), correlations
    among: Array  # (outputs, outputs), correlations

    @property
    def likely(self) -> Array:
        """The root mean square of each."""
        return np.hypot(self.bias, self.spread)


class ErrorModel:
    """``places`` are standardised inputs, and the last ``held`` of them were not trained on."""

    def __init__(self, places: Array, residuals: Array, held: int) -> None:
        self._places, self._held = places, held
        self._radius = np.sqrt(max(np.square(places - places.mean(0)).sum(1).mean(), 1.0))
        self._unit = np.sqrt(np.square(residuals[-held:]).mean(axis=0))
        scaled = residuals / np.where(self._unit > 0, self._unit, 1.0)
        distances, best = cdist(places, places) / self._radius, np.inf
        for length in LENGTHS:
            kernel = _matern(distances / length)
            for noise in NOISES:
                factor = linalg.cholesky(kernel + noise * np.eye(len(places)), lower=True)
                surprises = linalg.solve_triangular(factor, scaled, lower=True)[-held:]
                power = np.square(surprises).mean(axis=0)[self._unit > 0]
                cost = np.log(factor.diagonal()[-held:]).mean()
                cost += np.log(power + 1e-300).sum() / 2 / max(len(power), 1)
                if cost < best:
                    best, self._length, self._noise, self._factor = cost, length, noise, factor
                    self._surprises = surprises
        self._weights = linalg.cho_solve((self._factor, True), scaled)

    def at(self, points: Array) -> Errors:
        distances = cdist(points, self._places) / self._radius
        cross = _matern(distances / self._length)
        explained = linalg.solve_triangular(self._factor, cross.T, lower=True)
        apart = cdist(points, points) / self._radius / self._length
        covariance = _matern(apart) - explained.T @ explained + self._noise * _matern(30 * apart)
        deviation = np.sqrt(covariance.diagonal().clip(1e-300))
        squares = np.square(self._surprises)
        near = distances[:, -self._held :]
        reach = np.sort(near, axis=1)[:, [min(NEAR, self._held) - 1]] + 1e-12
        weights = np.exp(-np.square(near / reach))
        power = (weights @ squares + PRIOR * squares.mean(0)) / (weights.sum(1) + PRIOR)[:, None]
        products = self._surprises.T @ self._surprises
        norms = np.sqrt(products.diagonal().clip(1e-300))
        return Errors(
            cross @ self._weights * self._unit,
            deviation[:, None] * np.sqrt(power) * self._unit,
            covariance / np.outer(deviation, deviation),
            products / np.outer(norms, norms),
        )


def _matern(distance: Array) -> Array:
    """Of smoothness 3/2: an error has a slope, so it nearly cancels between close points."""
    return (1 + 3**0.5 * distance) * np.exp(-(3**0.5) * distance)
