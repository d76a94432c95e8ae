"""The shape of an interval's width: small networks of ramps, which are cheap to bound.

In units of an output's typical error, a half-width is ``FLOOR + noise + thinness + excursions``.
The noise and the thinness are each a ramp of a linear path and one hidden layer, and the excursions
are a ramp past each edge of the data. So no term is negative, and nothing is divided.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from idaes_tnn.graph import Array, GraphBuilder, Operand

FLOOR = 0.1  # So that no optimiser finds a point of no width.
_SHARPNESS = 5.0  # The outer ramp's corner is rounded over the inverse of this.
_AS_RELU = 16.0  # Its sharpness in a fit if it is built as a ReLU, which would stall one.
# Hidden units, and the precision of the weights' prior. Simplest first.
_CANDIDATES = ((0, 10.0), (6, 1.0), (6, 0.1))
_DENSE = 1.2  # Up to this sparsity, a point is among the data.
_AMONG = -0.4  # The ramp of the thinness is about 0 below this.
_PROBES, _BEYOND = 256, 0.3  # of each kind; and how far they pass the data, over the data's range

# An excursion's start past the data, its slope and its sharpness, all in the data's range.
_MARGIN, _SLOPE, _EDGE = 0.15, 8.0, 25.0

# From the outer ramp's arguments to each entry's loss, and its slope.
Loss = Callable[[Array], tuple[Array, Array]]


class Ramps(NamedTuple):
    """``ramp([z, 1, ramp([z, 1] @ inner)] @ outer)``, for standardised inputs ``z``."""

    inner: Array
    outer: Array
    kinked: bool  # ReLU in place of softplus

    def arguments(self, z: Array) -> Array:
        """Those of the outer ramp, for each row."""
        return self._forward(_with_ones(z))[0]

    def build(self, builder: GraphBuilder, z: Operand) -> Operand:
        """The same function in a graph."""
        count, function = len(self.inner) - 1, "relu" if self.kinked else "softplus"
        sharpness = 1.0 if self.kinked else _SHARPNESS
        outer = sharpness * self.outer
        total = builder.affine(z, outer[:count].T, outer[count])
        if self.inner.size:
            hidden = builder.affine(z, self.inner[:count].T, self.inner[count])
            hidden = builder.elementwise(function, hidden)
            total = builder.add(total, builder.affine(hidden, outer[count + 1 :].T))
        return builder.scale(builder.elementwise(function, total), 1 / sharpness)

    def _forward(self, z: Array) -> tuple[Array, Array, Array]:
        """The outer ramp's arguments, the last layer's inputs, and the hidden units' slopes."""
        before = z @ self.inner
        hidden, slopes = (before.clip(0), before > 0) if self.kinked else _softplus(before, 1.0)
        features = np.hstack([z, hidden])
        return features @ self.outer, features, slopes

    def fitted(self, z: Array, loss: Loss, decay: float, steps: int) -> Ramps:
        """From these weights, those that minimise the rows' mean loss, with weight decay."""
        z, size = _with_ones(z), self.inner.size
        decays = [np.full(weights.shape, decay) for weights in (self.inner, self.outer)]
        for rows in decays:
            rows[len(self.inner) - 1] = 0  # the biases
        prior = np.concatenate(decays, axis=None)

        def unpacked(flat: Array) -> Ramps:
            inner, outer = flat[:size], flat[size:]
            return Ramps(
                inner.reshape(self.inner.shape), outer.reshape(self.outer.shape), self.kinked
            )

        def objective(flat: Array) -> tuple[float, Array]:
            net = unpacked(flat)
            values, features, slopes = net._forward(z)
            losses, back = loss(values)
            back = back / len(z)
            inner = z.T @ (back @ net.outer[len(net.inner) :].T * slopes)
            gradient = np.concatenate([inner, features.T @ back], axis=None)
            return losses.sum() / len(z) + prior @ flat**2 / 2, gradient + prior * flat

        start = np.concatenate([self.inner, self.outer], axis=None)
        options = {"maxiter": steps, "ftol": 1e-7}
        return unpacked(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)


def flat(inputs: int, units: int, outputs: int, height: float, kinked: bool) -> Ramps:
    """Ramps that are about ``height`` everywhere, with seeded hidden units, to start a fit."""
    rng = np.random.default_rng(0)
    inner = rng.normal(0, 1.5 / np.sqrt(inputs), (inputs + 1, units))
    inner[-1] = rng.normal(0, 1, units)
    outer = np.zeros((inputs + 1 + units, outputs))
    outer[inputs] = height
    outer[inputs + 1 :] = rng.normal(0, 0.02, (units, outputs))
    return Ramps(inner, outer, kinked)


def fit_noise(
    z: Array,
    sizes: Array,
    elsewhere: Array,
    folds: Sequence[tuple[Array, Array]],
    overlap: float,
    kinked: bool,
) -> Ramps | None:
    """The expected size of each column's errors, less ``FLOOR``. Those sizes average about 1.

    It is the simplest candidate that cross-validation supports, or ``None`` if that is a constant.
    ``overlap`` rows count as one independent row. Points ``elsewhere`` that are outside the rows
    are taken to err as is typical, or a trend would run down to the floor there.
    """
    beyond = _MARGIN * np.ptp(z, axis=0)
    outside = (elsewhere < z.min(axis=0) - beyond) | (elsewhere > z.max(axis=0) + beyond)
    unknown = elsewhere[outside.any(axis=1)][: len(z) // 4]
    typical = np.ones((len(unknown), sizes.shape[1]))

    def fit(rows: Array, units: int, precision: float) -> Ramps:
        start = flat(z.shape[1], units, sizes.shape[1], 1 - FLOOR, kinked)
        decay = precision * overlap / len(rows)
        loss = _laplace(np.vstack([sizes[rows], typical]), kinked)
        return start.fitted(np.vstack([z[rows], unknown]), loss, decay, 80)

    def predicted(shape: tuple[int, float], kept: Array, held: Array) -> Array:
        return fit(kept, *shape).arguments(z[held])

    def scores(predict: Callable[[Array, Array], Array]) -> Array:
        parts = [_laplace(sizes[held], kinked)(predict(kept, held))[0] for kept, held in folds]
        return np.vstack(parts).sum(axis=1)

    best, least = None, scores(lambda kept, _: sizes[kept].mean(axis=0) - FLOOR)
    for shape in _CANDIDATES:
        found = scores(partial(predicted, shape))
        gain = least - found
        if gain.mean() > 0.5 * gain.std() * np.sqrt(overlap / len(gain)):
            best, least = shape, found
    return None if best is None else fit(np.arange(len(z)), *best)


def fit_thinness(z: Array, sparsity: Callable[[Array], Array], units: int, kinked: bool) -> Ramps:
    """The logarithm of ``sparsity``, which is 0 among the data, fitted in and around the rows."""
    rng, lower, upper = np.random.default_rng(0), z.min(axis=0), z.max(axis=0)
    rows, beyond = z[rng.integers(len(z), size=3 * _PROBES)], _BEYOND * (upper - lower)
    among, starts = rows[: 2 * _PROBES], rows[2 * _PROBES :]
    inside = rng.uniform(lower, upper, starts.shape)
    ends = rng.uniform(lower - beyond, upper + beyond, starts.shape)
    probes = np.vstack([among, inside, starts + rng.random((_PROBES, 1)) ** 0.25 * (ends - starts)])
    wanted = np.log((sparsity(probes) / _DENSE).clip(np.exp(_AMONG - 1)))[:, None]
    dense, weights = wanted < _AMONG, 1 / (1 + wanted.clip(0))

    def loss(arguments: Array) -> tuple[Array, Array]:
        # Not of the ramp itself, whose flat side would hide a miss from the gradient.
        misfit = np.where(dense, (arguments - _AMONG).clip(0), arguments - wanted)
        return weights * misfit**2 / 2, weights * misfit

    start, count = flat(z.shape[1], units, 1, _AMONG, kinked), z.shape[1]
    if 2 * count <= units:  # A unit at each edge of the data.
        edges = np.vstack([np.hstack([np.eye(count), -np.eye(count)]), np.r_[-upper, lower]])
        start.inner[:, : 2 * count], start.outer[count + 1 : 3 * count + 1] = 2 * edges, 0.3
    return start.fitted(probes, loss, 3e-5, 150)


def excursions(
    builder: GraphBuilder, places: Array, chosen: list[int], weights: Array, kinked: bool
) -> Operand:
    """The weighted sum of how far the ``chosen`` inputs are past their ranges in ``places``.

    Among many inputs, one that is far out hardly changes the distance to the nearest rows.
    """
    lower, upper = places[:, chosen].min(axis=0), places[:, chosen].max(axis=0)
    weight = np.eye(places.shape[1])[chosen] / (upper - lower)[:, None]
    bias = np.r_[-upper, lower] / np.tile(upper - lower, 2) - _MARGIN
    past = builder.affine(builder.input, _EDGE * np.vstack([weight, -weight]), _EDGE * bias)
    ramps = builder.elementwise("relu" if kinked else "softplus", past)
    return builder.affine(ramps, _SLOPE / _EDGE * np.tile(weights, (1, 2)))


def _laplace(sizes: Array, kinked: bool) -> Loss:
    """The negative log-likelihood of errors of these sizes. It forgives outliers."""

    def loss(arguments: Array) -> tuple[Array, Array]:
        values, slopes = _softplus(arguments, _AS_RELU if kinked else _SHARPNESS)
        scale = FLOOR + values
        return sizes / scale + np.log(scale), (1 - sizes / scale) / scale * slopes

    return loss


def _softplus(x: Array, sharpness: float) -> tuple[Array, Array]:
    """A rounded ramp, and its slope."""
    tail = np.exp(-sharpness * abs(x))
    return x.clip(0) + np.log1p(tail) / sharpness, np.where(x > 0, 1, tail) / (1 + tail)


def _with_ones(z: Array) -> Array:
    return np.column_stack([z, np.ones(len(z))])
