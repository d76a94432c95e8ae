"""The training loop: teacher forcing first, then the error of the network's own forecast."""

from __future__ import annotations

import copy
import math
import time
from typing import NamedTuple

import numpy as np
import torch
from pyomo.common.config import ConfigDict
from torch import Tensor
from tqdm.auto import tqdm

from idaes_tnn.graph import Array
from idaes_tnn.learning.backend import TorchBackend
from idaes_tnn.learning.layout import ABSENT
from idaes_tnn.learning.network import Batch, Network
from idaes_tnn.learning.remainder import ProbedBackend
from idaes_tnn.learning.scaling import Examples, Scaling, reciprocal
from idaes_tnn.learning.settings import hides_bar
from idaes_tnn.learning.soap import Soap

_LEAST_EPOCHS = 10
_WARM_UP = 20  # steps
_PLATEAU = 200  # Steps that a network may need to get away from its linear path.
_FORCED, _DECAY = 0.25, 0.6  # The first and the last share of a run.
_LONGEST = 4000  # Steps. A longer run has the same opening.
_CHUNK = 2048  # Rows that are forecast at once.
_FLOOR = 0.01  # The least that a spread or an error counts as, in parts of the next larger one.


class Schedule(NamedTuple):
    """One run. Its ``length`` and its peak ``rate`` are shares of those that the settings give."""

    title: str = "Training"
    length: float = 1.0
    rate: float = 1.0
    forced: bool = True  # Whether it opens with teacher forcing.
    penalty: float = 0.0  # The weight of the estimated remainder.
    seconds: float = math.inf
    choose: bool = True  # Whether the best epoch is kept, and not the last.
    resumed: bool = False  # If so, the fitted rows choose it too, and it must beat the start.


class Epoch(NamedTuple):
    training_error: float
    validation_error: float
    clock: float


class Fitting:
    """Runs schedules on one network and one split of the rows."""

    def __init__(
        self,
        network: Network,
        fitted: Examples[Array],
        unseen: Examples[Array],
        settings: ConfigDict,
        box: tuple[Array, Array],
    ) -> None:
        self.network, self.settings, self.box = network, settings, box
        self.device = device_named(settings.device)
        self.history: list[Epoch] = []
        self.rng = np.random.default_rng(settings.seed)
        self.fitted, self.unseen = self._tensors(fitted), self._tensors(unseen)
        self.spread, emphasis = _scales(network, fitted)
        self._emphasis = torch.tensor(emphasis).to(self.fitted.past)
        self._relative = torch.tensor(reciprocal(self.spread) ** 2).to(self.fitted.past)
        self._relative /= int(np.count_nonzero(self.spread)) or 1

    def run(self, schedule: Schedule) -> None:
        """Leave in the network the epoch with the least loss on the unseen rows."""
        network, settings, count = self.network, self.settings, len(self.fitted.past)
        network.to(self.device)
        batches = math.ceil(count / settings.batch_size)
        full = settings.epochs or max(network.STEPS / batches, _LEAST_EPOCHS)
        epochs = math.ceil(full * schedule.length)
        patience = settings.patience or max(epochs // 4, 3, _PLATEAU // batches)
        started, optimiser = time.perf_counter(), None
        step, done, brake = 0, 0.0, 1.0
        best: dict[str, Tensor] = {}
        least, best_epoch, opening = math.inf, 0, 0
        if schedule.resumed:
            best, least = copy.deepcopy(network.state_dict()), self._score(schedule, math.nan)
        with tqdm(
            range(1, epochs + 1), schedule.title, unit="epoch", disable=hides_bar(settings)
        ) as bar:
            for epoch in bar:
                losses: list[float] = []
                for rows in np.array_split(self.rng.permutation(count), batches):
                    batch = _rows(self.fitted, torch.as_tensor(rows, device=self.device))
                    forced = schedule.forced and max(done, step / _LONGEST) < _FORCED
                    where = f"epoch {epoch}, batch {len(losses) + 1}"
                    losses.append(self._gradient(batch, forced, schedule.penalty, where))
                    step += 1
                    optimiser = optimiser or Soap(network.parameters())
                    share = min(step / _WARM_UP, (1 - done) / _DECAY, brake)
                    rate = (settings.learning_rate or network.RATE) * schedule.rate * share
                    optimiser.step(rate, settings.weight_decay)
                    done = step / (epochs * batches)
                    # The clock takes over only once it is ahead and matters, so short runs repeat.
                    spent = (time.perf_counter() - started) / max(schedule.seconds, 1e-9)
                    done = max(done, spent) if spent > _FORCED else done
                    if done >= 1:
                        break
                error = self.error(self.unseen, schedule.choose)
                self.history.append(
                    Epoch(float(np.mean(losses)) ** 0.5, error, time.perf_counter())
                )
                score = self._score(schedule, error)
                if score < least or not schedule.choose:
                    best, least, best_epoch = copy.deepcopy(network.state_dict()), score, epoch
                    bar.set_postfix_str(f"held-out error {error:.2e}", refresh=False)
                opening = epoch if forced else opening
                # A stalled run may only be noisy, so the rate fades before the run is given up.
                brake = min(brake, 2 * (1 - (epoch - max(best_epoch, opening)) / patience))
                if done >= 1 or brake <= 0:
                    break
        network.load_state_dict(best)

    def record(self) -> None:
        """Add the network as it is now to the history."""
        errors = self.error(self.fitted), self.error(self.unseen)
        self.history.append(Epoch(*errors, time.perf_counter()))

    def error(self, examples: Batch, finite: bool = True) -> float:
        """The forecast's weighted RMS error, where each output's mean as a guess scores 1."""
        squares = self.mean_squares(examples)
        if not (error := (squares * self._emphasis).sum().item() ** 0.5) < math.inf and finite:
            raise ValueError(
                "The held-out error is NaN or infinite, in "
                f"{_first_fault(squares[None], self.network.scaling)}. Lower learning_rate, and "
                "look for held-out values far outside the training data."
            )
        return error

    @torch.no_grad()
    def mean_squares(self, examples: Batch) -> Tensor:
        """Of the forecast's error, ``(steps, channels)``."""
        sums = []
        for first in range(0, len(examples.past), _CHUNK):
            chunk = _rows(examples, slice(first, first + _CHUNK))
            errors = self.network.to(self.device)(chunk, TorchBackend()) - chunk.targets
            sums.append(torch.tensordot(chunk.weights, errors.square(), 1))
        return torch.stack(sums).sum(0) / examples.weights.sum()

    def _score(self, schedule: Schedule, error: float) -> float:
        if schedule.resumed:
            error = self.error(Examples(*map(torch.cat, zip(self.fitted, self.unseen))))
        return error**2 + (schedule.penalty and schedule.penalty * self._estimate())

    @torch.enable_grad()
    def _gradient(self, batch: Batch, forced: bool, penalty: float, where: str) -> float:
        """Leave the loss's gradient on the network. Returns the batch's mean square error."""
        network, ops, rows = self.network, TorchBackend(), batch
        if penalty:
            ops = ProbedBackend(*self.box, self.rng)
            rows, forced = Examples(*map(torch.cat, zip(batch, self._probes(ops)))), False
        network.zero_grad()
        forecast = network(rows, ops, forced)
        errors = forecast[: len(batch.past)] - batch.targets
        square = (errors.square() * self._emphasis).sum((1, 2)) @ batch.weights / len(errors)
        loss = square + self.settings.ot_penalty * ops.transport_cost()
        if isinstance(ops, ProbedBackend):
            loss = loss + penalty * self._penalty(ops, forecast)
        loss.backward()
        if not (loss + torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)).isfinite():
            raise ValueError(
                f"Training met NaN or infinity in {where}, in "
                f"{_first_fault(forecast, network.scaling)}. Lower learning_rate."
            )
        return square.item()

    @torch.no_grad()
    def _estimate(self) -> float:
        """The penalty, on the same boxes each time."""
        ops = ProbedBackend(*self.box, np.random.default_rng(0))
        return self._penalty(ops, self.network(self._probes(ops), ops)).item()

    def _penalty(self, ops: ProbedBackend, forecast: Tensor) -> Tensor:
        return (ops.remainder(forecast) * self._relative).sum().log1p()

    def _probes(self, ops: ProbedBackend) -> Batch:
        return self._tensors(self.network.scaling.examples(ops.points))

    def _tensors(self, examples: Examples[Array]) -> Batch:
        return Examples(
            *(torch.tensor(x, dtype=torch.float32, device=self.device) for x in examples)
        )


def _scales(network: Network, examples: Examples[Array]) -> tuple[Array, Array]:
    """Each output's own standardised spread, or 0 if it has none, and its weight in the loss.

    An output's error is measured against the geometric mean of its spread and of the linear path's
    error, so that one which is nearly linear is still improved.
    """
    layout = network.scaling.layout
    varies = (layout.targets != ABSENT) & (network.scaling.of_names(layout.targets)[1] > 0)
    spread = np.maximum(examples.targets.std(axis=0), _FLOOR)
    with np.errstate(all="ignore"):
        missed = np.square(network.path.forecast(examples) - examples.targets).mean(axis=0) ** 0.5
    emphasis = varies / (np.fmax(np.fmin(missed, spread), _FLOOR * spread) * spread)
    return varies * spread, emphasis / ((emphasis * spread**2).sum() or 1.0)


def _rows(examples: Batch, which: Tensor | slice) -> Batch:
    return Examples(*(part[which] for part in examples))


def _first_fault(forecast: Tensor, scaling: Scaling) -> str:
    faulty = ~forecast.square().isfinite().all(0).cpu().numpy()
    columns = scaling.layout.targets[faulty & (scaling.layout.targets != ABSENT)]
    return repr(scaling.layout.labels[columns[0]]) if len(columns) else "the gradient"


def device_named(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"The device {name!r} cannot be used: {reason}. Try 'cpu'.") from None
    return device
