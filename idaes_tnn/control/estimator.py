"""Estimates a plant's history and its bias, by an extended Kalman filter.

The plant is taken to follow the surrogate's first step, but for a bias that drifts:

    x[1] = surrogate(x[0], x[-1], ..., u[1] + on_controls, ...) + on_states
    y[1] = x[1] + on_readings

Usually all of the bias is on the states. But a network that was trained without noise, on more
history than its plant needs, amplifies any change in its history that the data never showed, a
hundredfold or more. Errors in those *sensitive* directions are put on the controls as far as those
can explain them, and otherwise on the readings. The history then stays one that the network knows.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from idaes_tnn.control.signals import Signals
from idaes_tnn.graph import Array, Graph, GraphBuilder, inline, select_outputs
from idaes_tnn.tape import linearise

# The surrogate's assumed error in one step: this share of the noise, or at least of the span.
_OF_NOISE, _OF_SPAN = 0.25, 1e-3
_SENSITIVE = 5.0  # the amplification of a change in the states, in spans, that no plant has
_WEAKEST = 0.01  # a control with less effect than this in a step, in spans, explains no error
_MOST_DOUBT = 1e3  # spans: an unstable state that is not measured would overflow the covariance
_STEEPEST = 1e30  # past this, the powers of a slope overflow
_LONGEST_STEP = 0.25  # spans, in Newton's method


class Estimator:
    """``history`` is a record up to step 0 as the network is to see it, and ``now`` is the plant.

    Both are ``None`` before the first sample. The filter's state is the history's states and
    controls, row by row, and then the bias: on the states, the controls and the readings.
    """

    def __init__(self, signals: Signals, span: Array, noise: Array, gain: float) -> None:
        self.signals, self.span, self._noise, self._gain = signals, span, noise, gain
        count, width = signals.y.stop, signals.u.stop
        self._error = np.maximum(_OF_NOISE * noise, _OF_SPAN * span[:count])
        self._first = select_outputs(signals.surrogate.graph, signals.outputs(1))
        linearise(self._first, np.zeros(self._first.n_inputs))  # so that no sample waits for a tape
        self.first_at_rest = at_rest(self._first, signals, range(count))
        self._fed = np.flatnonzero(signals.columns < width)
        rows = np.minimum(signals.steps[self._fed], 1) + signals.history - 1
        self._places = rows * width + signals.columns[self._fed]
        self._size = signals.history * width  # of the history, in the filter's state
        self._newest = self._size - width + np.arange(count)
        self._read = np.zeros((count, self._size + width + count))
        self._read[:, self._newest] = self._read[:, -count:] = np.eye(count)
        self.reset()

    def reset(self) -> None:
        """Forget every sample."""
        self.history: Array | None = None
        self.now: Array | None = None
        self._bias = np.zeros(self.signals.u.stop + self.signals.y.stop)
        self._control_slopes = np.zeros((self.signals.y.stop, len(self.signals.controls)))

    @property
    def on_states(self) -> Array:
        return self._bias[self.signals.y]

    @property
    def shift(self) -> Array:
        """What the network sees of the states and the controls, less the plant's own values."""
        return self._shift(self._bias)

    @property
    def bias(self) -> Array:
        """All that the bias adds to a prediction of one step."""
        y, u = self.signals.y, self.signals.u
        return self.on_states + self._control_slopes @ self._bias[u] - self.shift[y]

    def _shift(self, bias: Array) -> Array:
        return np.concatenate([-bias[self.signals.u.stop :], bias[self.signals.u]])

    def update(self, sample: Array) -> tuple[Array, Array]:
        """Take in a sample of every signal, and return ``history`` and ``now``.

        NaN is a missing reading. The first sample must be whole, and fills the history.
        """
        now = sample.copy() if self.now is None else np.where(np.isnan(sample), self.now, sample)
        history = None
        with np.errstate(all="ignore"):
            with suppress(np.linalg.LinAlgError):  # A wild reading has overflowed the network.
                history = None if self.history is None else self._filter(self.history, sample, now)
            if history is None:  # There is no past, or none that the network can go on from.
                history = self._begin(now)
        self.history, self.now = history, now
        return history, now

    def _begin(self, now: Array) -> Array:
        """A history at rest, with the bias that brings it to where the network is not sensitive."""
        signals, y, span = self.signals, self.signals.y, self.span[self.signals.y]
        moved, rest = np.arange(signals.u.stop), now.copy()
        self._bias = np.zeros(len(self._bias))
        self._covariance = np.zeros((self._read.shape[1],) * 2)
        if abs(slopes := self.slopes(now[None])).max() < _STEEPEST:
            ways, sensitive = self._ways(slopes)
            shifts = self._shift(ways) * span
            for _ in range(4 * bool(shifts.any() and self._gain)):
                at = linearise(self.first_at_rest, rest, moved)
                changes = (np.eye(y.stop, len(moved)) - at.jacobian) @ shifts / span[:, None]
                step = damped_step(changes, (at.value - rest[y]) / span, 1.0)
                self._bias[y.stop :] += (ways * span @ step)[y.stop :]
                rest[moved] = now[moved] + self.shift
            spread, ways = sensitive * self._error, ways * self._error
            doubt = np.diag(self._noise**2) + spread @ spread.T
            past = [doubt, np.zeros((len(signals.controls),) * 2)] * signals.history
            self._covariance = block_diag(*past, self._gain * (1 - self._gain) * ways @ ways.T)
        return np.tile(rest, (signals.history, 1))

    def _filter(self, history: Array, sample: Array, now: Array) -> Array | None:
        """The next history. It sets the states of ``now``, unless the prediction fails."""
        signals, y, u, gain = self.signals, self.signals.y, self.signals.u, self._gain
        record = np.vstack([history, now])
        record[-1, u] += self._bias[u]
        at = linearise(self._first, signals.inputs(record), self._fed)
        record[-1, y] = at.value + self.on_states
        if not (np.isfinite(at.value).all() and np.isfinite(at.jacobian).all()):
            return None
        seen = np.flatnonzero(~np.isnan(sample[y]))
        # With these variances and no noise, the bias takes up `gain` of each error.
        ways = self._ways(at.jacobian)[0] * self._error
        covariance = self._covariance.copy()
        covariance[self._size :, self._size :] += gain**2 * ways[:, seen] @ ways[:, seen].T
        covariance = self._advance(at.jacobian, self._advance(at.jacobian, covariance).T)
        ways *= np.sqrt(1 - gain + 1e-9)
        passing = self._advance(at.jacobian, np.vstack([np.zeros((self._size, y.stop)), ways]))
        passing[self._size :] = 0.0
        covariance += passing @ passing.T
        if not (covariance.diagonal()[self._newest] < (_MOST_DOUBT * self.span[y]) ** 2).all():
            return None
        noise = np.diag(self._noise**2) + ways[u.stop :] @ ways[u.stop :].T
        shared = self._read[seen] @ covariance
        gains = np.linalg.solve(shared @ self._read[seen].T + noise[np.ix_(seen, seen)], shared).T
        change = gains @ (sample[y] - record[-1, y] + self.shift[y])[seen]
        record[1:, : u.stop] += change[: self._size].reshape(-1, u.stop)
        self._bias = self._bias + change[self._size :]
        covariance -= gains @ shared
        self._covariance = (covariance + covariance.T) / 2
        now[y] = record[-1, y] - self.shift[y]
        return record[1:]

    def _ways(self, slopes: Array) -> tuple[Array, Array]:
        """The bias that stands for a unit error in each state, and the error's sensitive part."""
        signals, y, span = self.signals, self.signals.y, self.span[self.signals.y]
        changes = np.zeros((len(self._covariance), y.stop))
        changes[self._newest] = np.diag(span)
        responses = []
        for _ in range(min(signals.history, 4)):
            changes = self._advance(slopes, changes)
            responses.append(changes[self._newest] / span[:, None])
        _, sizes, axes = np.linalg.svd(np.vstack(responses), full_matrices=False)
        sizes = sizes / (_SENSITIVE * np.sqrt(len(responses)))
        # With one step of history, no value is redundant: a large slope is the plant's own.
        lost = (1 - np.maximum(sizes, 1.0) ** -2) * (signals.history > 1)
        sensitive = (axes.T * lost) @ axes
        newest = self._places - self._size == np.arange(signals.u.start, signals.u.stop)[:, None]
        self._control_slopes = slopes @ newest.T
        effect = sensitive @ (self._control_slopes * self.span[signals.u] / span[:, None])
        square = effect.T @ effect + _WEAKEST**2 * np.eye(len(newest))
        controls = np.linalg.solve(square, effect.T @ sensitive)
        ways = np.vstack([np.eye(y.stop) - sensitive, controls, sensitive - effect @ controls])
        spans = np.r_[self.span[: signals.u.stop], span]
        return ways * spans[:, None] / span, sensitive * span[:, None] / span

    def _advance(self, slopes: Array, changes: Array) -> Array:
        """Columns of changes in the filter's state, one sample later."""
        # The bias follows the history, so its states and controls stand where step 1's would.
        y, size, width = self.signals.y, self._size, self.signals.u.stop
        later = np.vstack([changes[width : size + width], changes[size:]])
        later[self._newest] = slopes @ changes[self._places] + changes[size:][y]
        return later

    def slopes(self, record: Array) -> Array:
        """Those of the first step, by the inputs that are states or controls."""
        return linearise(self._first, self.signals.inputs(record), self._fed).jacobian

    def build_up(self, rest: Array, on_states: Array) -> Array:
        """What a further bias adds to each step of a forecast from ``rest``, to first order."""
        slopes, change, found = self.slopes(rest[None]), np.zeros((len(self._covariance), 1)), []
        change[self._size : self._size + len(on_states), 0] = on_states
        for _ in range(self.signals.horizon):
            change = self._advance(slopes, change)
            found.append(change[self._newest, 0])
        return np.array(found)


def at_rest(graph: Graph, signals: Signals, outputs: ArrayLike) -> Graph:
    """Outputs as a function of one value for each signal, which it has at every step."""
    builder = GraphBuilder(len(signals.names))
    inside = inline(builder, graph, builder.gather(builder.input, signals.columns))
    found = builder.build(builder.gather(inside, outputs))
    linearise(found, np.zeros(found.n_inputs))  # so that no sample waits for its tape
    return found


def damped_step(slopes: Array, target: Array, damping: float) -> Array:
    """A short step for which ``slopes @ step`` is near ``target``; none if either is not finite."""
    count = slopes.shape[1]
    if not (np.isfinite(slopes).all() and np.isfinite(target).all()):
        return np.zeros(count)
    stacked = np.vstack([slopes, damping * np.eye(count)])
    step = np.linalg.lstsq(stacked, np.r_[target, np.zeros(count)], rcond=None)[0]
    return step / max(1.0, abs(step).max() / _LONGEST_STEP)
