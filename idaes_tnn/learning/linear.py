"""The linear model that a network starts from, and only corrects: ARX, or plain least squares."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from idaes_tnn.graph import Array
from idaes_tnn.learning.layout import ABSENT, TokenLayout
from idaes_tnn.learning.scaling import Examples

_MOST_ROWS, _MOST_ROLLED = 20_000, 2000
_ITERATIONS = 100
_RIDGES = 10.0 ** np.arange(-14, 4)  # tried, for a regressor of unit variance
_ROUNDING = 1e-12  # A residual this small is that of an exact relation.
_WHITENED = 1e-8  # The least variance that a direction is taken to have.


class LinearPath(NamedTuple):
    """A step's states are ``[lagged states, features] @ weight + bias[step]``, oldest lag first.

    Its residuals are unit noise times ``residual``. Corrections are in those units too, so a
    linear relation that the data obey exactly, such as a balance, holds for the whole network.
    """

    weight: Array
    bias: Array
    residual: Array

    def forecast(self, examples: Examples[Array]) -> Array:
        return self._rolled(examples)[0]

    def _rolled(self, examples: Examples[Array]) -> tuple[Array, Array]:
        """The forecast, and each step's regressors."""
        past, features = examples.past[:, 1:], examples.features[:, 1:]
        lags, horizon = past.shape[1], features.shape[1]
        states = np.concatenate([past, np.empty((len(past), horizon, past.shape[2]))], axis=1)
        read = np.empty((horizon, len(past), len(self.weight)))
        for step in range(horizon):
            lagged = states[:, step : step + lags].reshape(len(past), -1)
            read[step] = np.hstack([lagged, features[:, step]])
            states[:, lags + step] = read[step] @ self.weight + self.bias[step]
        return states[:, lags:], read


def fit_linear(layout: TokenLayout, examples: Examples[Array]) -> LinearPath:
    """By least squares one step ahead, and then to the errors of its own whole forecast."""
    examples = _at_most(examples, _MOST_ROWS)
    known = layout.targets != ABSENT
    states = np.concatenate([examples.past[:, 1:], examples.targets], axis=1)
    steps = range(layout.horizon)
    lagged = np.stack([states[:, k : k + layout.lags].reshape(len(states), -1) for k in steps], 1)
    read = np.concatenate([lagged, examples.features[:, 1:]], axis=2)
    # What is fed back at a step with no data is the network's own affair.
    unknown = np.flatnonzero(np.tile(~known.all(axis=0), layout.lags))
    read[..., unknown] = 0.0

    share = examples.weights / examples.weights.sum()
    centre, bias = (np.tensordot(share, x, 1) for x in (read, examples.targets))
    x, y = (v * np.sqrt(share)[:, None, None] for v in (read - centre, examples.targets - bias))
    weight, residuals = np.zeros((read.shape[2], known.shape[1])), np.zeros(y.shape)
    kinds = np.vstack([known, layout.reach]).T
    for kind in np.unique(kinds, axis=0):
        own, (pattern, used) = (kinds == kind).all(axis=1), np.split(kind, [len(known)])
        given, wanted = (np.concatenate(v[:, pattern]) for v in (x[..., used], y[..., own]))
        size = np.sqrt(pattern.sum())
        weight[np.ix_(used, own)] = _ridge(given / size, wanted / size)
        residuals[..., own] = (y - x @ weight)[..., own] * pattern[:, None] / size
    # No correction may mix a later stage into an earlier one.
    alike = np.equal.outer(*[layout.reach.sum(axis=0)] * 2)
    residual = np.zeros(alike.shape)
    for own in np.unique(alike, axis=0):
        residual[np.ix_(own, own)] = root(np.concatenate(residuals)[:, own])
    path = LinearPath(weight, bias - centre @ weight, residual)
    if layout.horizon == 1 or not layout.complete:
        return path
    return _refined(path, _at_most(examples, _MOST_ROLLED), np.concatenate(x), centre)


def root(rows: Array) -> Array:
    """The symmetric square root of ``rows.T @ rows``, less what is only rounding."""
    _, sizes, axes = np.linalg.svd(rows, full_matrices=False)
    return (axes.T * np.where(sizes > _ROUNDING, sizes, 0.0)) @ axes


def _at_most(examples: Examples[Array], count: int) -> Examples[Array]:
    return Examples(*(part[:: -(-len(part) // count)] for part in examples))


def _ridge(x: Array, y: Array) -> Array:
    """Least squares, damped as generalised cross-validation finds best.

    A combination of the columns that ``x`` explains exactly is not damped.
    """
    left, values, right = np.linalg.svd(x, full_matrices=False)
    along = left.T @ y
    kept = values**2 / (values**2 + _RIDGES[:, None])
    misses = np.square(y - left @ along).sum(axis=0) + np.square(1 - kept) @ along**2
    freedom = np.maximum(len(x) - 1 - kept.sum(axis=1), 1e-9)
    ridge = _RIDGES[np.log(misses / freedom[:, None] ** 2 + 1e-300).sum(axis=1).argmin()]
    used = values > _ROUNDING
    damped = along * (values / (values**2 + ridge))[:, None]
    if len(x) - used.sum() > y.shape[1] + 1:  # With fewer rows, some combination always fits.
        _, sizes, axes = np.linalg.svd(y - left[:, used] @ along[used], full_matrices=False)
        exact = axes[sizes < _ROUNDING]
        plain = along * (used / np.maximum(values, _ROUNDING))[:, None]
        damped += (plain - damped) @ exact.T @ exact
    return right.T @ damped


def _refined(path: LinearPath, examples: Examples[Array], x: Array, centre: Array) -> LinearPath:
    """Noise in the measured states biases a one-step fit, and the bias adds up in a forecast.

    This minimises the mean logarithm of each output's square error, by its adjoint.
    """
    variances, axes = np.linalg.eigh(x.T @ x / len(centre))
    whiten = axes / np.sqrt(np.maximum(variances, _WHITENED)) * (variances > _WHITENED)
    share = examples.weights[:, None, None] / examples.weights.sum()
    lags, channels = examples.past.shape[1] - 1, len(path.residual)
    middle = centre.mean(axis=0)

    def moved(flat: Array) -> LinearPath:
        change = flat.reshape(-1, channels) @ path.residual
        weight = whiten @ change[:-1]
        bias = path.bias + change[-1] - middle @ weight
        return LinearPath(path.weight + weight, bias, path.residual)

    def loss(flat: Array) -> tuple[float, Array]:
        forecast, read = (trial := moved(flat))._rolled(examples)
        errors = forecast - examples.targets
        squares = (share * errors**2).sum(axis=0) + _WHITENED**2
        adjoint = np.pad(2 * share * errors / squares / squares.size, ((0, 0), (lags, 0), (0, 0)))
        for step in reversed(range(len(read))):
            back = adjoint[:, lags + step] @ trial.weight[: lags * channels].T
            adjoint[:, step : step + lags] += back.reshape(-1, lags, channels)
        pulls = np.concatenate(adjoint[:, lags:].swapaxes(0, 1)) @ path.residual.T
        gradient = whiten.T @ ((np.concatenate(read) - middle).T @ pulls)
        return float(np.log(squares).mean()), np.append(gradient, pulls.sum(axis=0))

    start = np.zeros(path.weight.size + channels)
    with np.errstate(all="ignore"):
        options = {"maxiter": _ITERATIONS, "ftol": 1e-5}
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return moved(found.x) if np.isfinite(found.fun) else path
