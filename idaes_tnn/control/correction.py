"""What the bias of one step does to a whole forecast.

A forecast feeds on its own steps, so a bias builds up along it, and cannot be added inside the
network. Instead, find the steady state of the biased plant that is nearest to the present one, and
correct the forecast from there so that it stays there. Once the plant is at rest that is exact at
every step, which is what removes an offset.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.control.estimator import Estimator, at_rest, damped_step
from idaes_tnn.graph import Array
from idaes_tnn.tape import linearise


class Correction(NamedTuple):
    """A corrected forecast is ``surrogate(signals + shift) + offsets``, by step and state.

    ``shift`` is for the states and the controls.
    """

    shift: Array
    offsets: Array


class Corrector:
    """Corrects forecasts by an estimator's bias."""

    def __init__(self, estimator: Estimator) -> None:
        self._estimator, self._span = estimator, estimator.span
        self._signals = signals = estimator.signals
        self._at_rest = at_rest(signals.surrogate.graph, signals, signals.outputs(signals.horizon))
        self.reset()

    def reset(self) -> None:
        self._further = np.zeros(len(self._signals.controls))  # the last shift beyond the bias's

    def correction(self, now: Array) -> Correction:
        """For the plant's present values. With no bias, it changes nothing."""
        estimator, signals, y = self._estimator, self._signals, self._signals.y
        shift, offsets = estimator.shift, np.zeros((signals.horizon, y.stop))
        if shift.any() or estimator.on_states.any():
            with np.errstate(all="ignore"):
                rest, unmet = self._steady_state(now + np.r_[shift, 0 * now[signals.d]])
                further, found = self._split(rest, rest[y] + estimator.build_up(rest, unmet))
            if np.isfinite(found).all():
                self._further, offsets = further, found
                shift[signals.u] += further
        return Correction(shift, offsets - shift[y])

    def _steady_state(self, near: Array) -> tuple[Array, Array]:
        """A steady state, by Newton's method, and the part of the bias that it does not balance."""
        signals, y, span = self._signals, self._signals.y, self._span
        moved = np.arange(signals.u.stop)
        lower, upper = np.minimum(signals.lower, near), np.maximum(signals.upper, near)
        rest, scale = near.copy(), span[moved].copy()
        for left in reversed(range(8)):
            at = linearise(self._estimator.first_at_rest, rest, moved)
            unmet = at.value + self._estimator.on_states - rest[y]
            if not left or not abs(unmet / span[y]).max() > 1e-9:
                break
            slopes = (np.eye(y.stop, len(moved)) - at.jacobian) * scale / span[y, None]
            wanted = rest[moved] + scale * damped_step(slopes, unmet / span[y], 1e-4)
            rest[moved] = np.clip(wanted, lower[moved], upper[moved])
            scale[rest[moved] != wanted] = 0.0
        return rest, unmet

    def _split(self, rest: Array, target: Array) -> tuple[Array, Array]:
        """The least shift of the controls, and offsets, that take a forecast to ``target``.

        With offsets alone, the network of an unstable or integrating plant would run away from
        the corrected forecast, and out of its data. A shift of its controls keeps them together.
        """
        signals, u, span = self._signals, self._signals.u, self._span
        lower = np.minimum(signals.lower[u] - rest[u], 0)
        upper = np.maximum(signals.upper[u] - rest[u], 0)
        spans = np.tile(span[signals.y], len(target))
        shift, tried = np.clip(self._further, lower, upper), []
        for left in reversed(range(3)):
            point = rest.copy()
            point[u] += shift
            at = linearise(self._at_rest, point, np.arange(u.start, u.stop))
            offsets = target - at.value.reshape(target.shape)
            sizes = np.r_[offsets.ravel() / spans, -shift / span[u]]
            tried.append((np.nan_to_num(sizes @ sizes, nan=np.inf), shift, offsets))
            if left:
                slopes = np.vstack([at.jacobian * span[u] / spans[:, None], np.eye(len(shift))])
                shift = np.clip(shift + span[u] * damped_step(slopes, sizes, 0.0), lower, upper)
        return min(tried, key=lambda found: found[0])[1:]
