"""A network's error as a Gaussian process, fitted to its residuals. See docs/blocks.md."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from idaes_tnn.graph import Array

# The kernel's length, in the data's root-mean-square radius, and the share that is noise. The few
# held-out rows of a small table choose worse from a wider range.
_LENGTHS, _NOISES = (0.4, 1.0), (1e-6, 1e-3, 0.03, 1.0)
# The power of the truth's bends that scales the error, with the log-likelihood that it must gain.
_POWERS = {0.5: 0.0, 0.0: 3.0}
_NEAR, _PRIOR = 8, 2.0  # So many residuals set the local size, beside so many of the average.
_NEAR_BENDS, _LEAST_BEND = 5, 0.01  # Likewise for the bends, and their floor beside their average.
_INSIDE = 0.9  # Beyond the radius that holds this share of the rows, a missed curvature grows.
_DOUBT = 0.7  # Of the gap between two equally good models, so much is each one's error.
_EXACT = 1e-6  # of an output's spread: the rounding of the rows that were kept
_TINY = 1e-200


class Errors(NamedTuple):
    """The truth less the network: ``bias``, plus ``doubt`` times one standard normal, plus a rest.

    The rest's covariance is the product of ``between``, ``among`` and two ``deviation``s.
    """

    bias: Array  # (points, outputs), as are the next two
    doubt: Array
    deviation: Array
    between: Array  # (points, points), correlations
    among: Array  # (outputs, outputs), correlations

    @property
    def likely(self) -> Array:
        """The root mean square of each."""
        return np.sqrt(self.bias**2 + self.doubt**2 + self.deviation**2)


class ErrorModel:
    """``places`` are standardised inputs, and the last ``held`` of them were not trained on.

    A network may pass through its fitted rows. So their residuals are conditioned on, but only the
    held-out rows choose the kernel and set the size.
    """

    def __init__(self, places: Array, truth: Array, predicted: Array, held: int) -> None:
        self._centre = places.mean(axis=0)
        self._radius = np.sqrt(max(np.square(places - self._centre).sum(axis=1).mean(), 1.0))
        self._places, self._held = (places - self._centre) / self._radius, held
        self._inside = max(np.quantile(np.square(self._places).sum(axis=1), _INSIDE), 1.0)
        distances, residuals = cdist(self._places, self._places), truth - predicted
        self._unit = np.sqrt(np.square(residuals).mean(axis=0).clip(_TINY))
        self._interpolate(distances, truth, predicted)

        telling = self._unit > _EXACT * truth.std(axis=0) + 2 * _TINY**0.5
        bends, best = self._local_bends(distances), np.inf
        for length, noise in product(_LENGTHS, _NOISES):
            kernel = _matern(distances / length) + noise * np.eye(len(places))
            factor = linalg.cholesky(kernel, lower=True)
            for power, handicap in _POWERS.items():
                scaled = residuals / self._unit / bends**power
                surprises = linalg.solve_triangular(factor, scaled, lower=True)[-held:]
                sizes = np.log(np.square(surprises[:, telling]).mean(axis=0) + _TINY) / 2
                cost = np.log(factor.diagonal() * bends[:, 0] ** power)[-held:].sum() + handicap
                if (cost := cost + held * sizes.sum() / max(len(sizes), 1)) < best:
                    best, self._length, self._noise, self._power = cost, length, noise, power
                    self._factor, self._surprises = factor, surprises
                    self._weights = linalg.cho_solve((factor, True), scaled)

    def _interpolate(self, distances: Array, truth: Array, predicted: Array) -> None:
        """A smooth interpolant shows where the truth bends, and is a second opinion.

        Where the network leaves the interpolant of its own values, it does what no row asked of
        it. That counts for as much as the interpolant is the equal of it on the held-out rows.
        """
        inverse = linalg.inv(self._smooth(self._places, distances) + 1e-4 * np.eye(len(distances)))
        diagonal, self._mean = inverse.diagonal()[:, None], truth.mean(axis=0)
        squares = np.square(inverse @ (truth - self._mean)) / diagonal  # leaving each row out
        squares /= squares.mean(axis=0) + _TINY
        self._bends = squares[:, truth.std(axis=0) > 0].sum(axis=1, keepdims=True)
        self._bends /= self._bends.mean() + _TINY
        self._own = inverse @ (predicted - self._mean)
        ours, theirs = (
            np.square(misses[-self._held :]).mean(axis=0)
            for misses in (truth - predicted, self._own / diagonal)
        )
        self._credit = _DOUBT * np.minimum(ours / (theirs + _TINY), 1.0)

    def at(self, points: Array, predicted: Array) -> Errors:
        points = (points - self._centre) / self._radius
        distances = cdist(points, self._places)
        cross = _matern(distances / self._length)
        explained = linalg.solve_triangular(self._factor, cross.T, lower=True)
        apart = cdist(points, points) / self._length
        # What passes for noise may be an error too fine to resolve, which one point makes twice.
        covariance = _matern(apart) - explained.T @ explained + self._noise * _matern(30 * apart)
        deviation = np.sqrt(covariance.diagonal().clip(_TINY))
        outside = np.maximum(np.square(points).sum(axis=1) / self._inside, 1.0)
        squares = np.square(self._surprises)
        size = np.sqrt(_local_mean(distances[:, -self._held :], squares, _NEAR, _PRIOR))
        products = self._surprises.T @ self._surprises
        norms = np.sqrt(products.diagonal().clip(_TINY))
        unit = self._local_bends(distances) ** self._power * self._unit
        return Errors(
            cross @ self._weights * unit,
            self._credit * (self._smooth(points, distances) @ self._own + self._mean - predicted),
            (deviation * outside)[:, None] * size * unit,
            covariance / np.outer(deviation, deviation),
            products / np.outer(norms, norms),
        )

    def _smooth(self, points: Array, distances: Array) -> Array:
        """The interpolant's kernel, in which a plane costs little."""
        return _matern(distances) + 100 * (points @ self._places.T + 1)

    def _local_bends(self, distances: Array) -> Array:
        return _local_mean(distances, self._bends, _NEAR_BENDS, 0.0) + _LEAST_BEND


def _local_mean(distances: Array, values: Array, near: int, prior: float) -> Array:
    reach = np.sort(distances, axis=1)[:, [min(near, len(values)) - 1]] + 1e-12
    weights = np.exp(-np.square(distances / reach))
    return (weights @ values + prior * values.mean(0)) / (weights.sum(1, keepdims=True) + prior)


def _matern(distance: Array) -> Array:
    """Of smoothness 3/2: an error has a slope, so it nearly cancels between close points."""
    return (1 + 3**0.5 * distance) * np.exp(-(3**0.5) * distance)
