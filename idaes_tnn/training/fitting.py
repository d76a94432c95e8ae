"""The training loop: teacher forcing first, then the error of the network's own forecast."""

from __future__ import annotations

import copy
import math
import time

import numpy as np
import pandas as pd
import torch
from pyomo.common.config import ConfigDict
from torch import Tensor
from tqdm.auto import tqdm

from idaes_tnn.graph import Array
from idaes_tnn.training.layout import ABSENT
from idaes_tnn.training.network import Batch, ForecastNetwork
from idaes_tnn.training.scaling import Examples, Scaling
from idaes_tnn.training.soap import Soap

_STEPS, _LEAST_EPOCHS = 1500, 10  # The default length of a run.
_WARM_UP = 20  # steps
_FORCED, _DECAY = 0.25, 0.6  # The first and the last share of a run.
_MIXUP = 0.6  # The first share of a run on a log.
_LONGEST = 4000  # Steps. A longer run has the same opening.
_CHUNK = 2048  # Rows that are forecast at once.


def fit(
    network: ForecastNetwork, fitted: Examples[Array], unseen: Examples[Array], settings: ConfigDict
) -> pd.DataFrame:
    """Leave in ``network`` the weights that forecast ``unseen`` best. Returns the history."""
    scaling, device = network.scaling, _device(settings.device)
    network.to(device)
    training, held_out = (
        Examples(*(torch.tensor(part, dtype=torch.float32, device=device) for part in examples))
        for examples in (fitted, unseen)
    )
    known = torch.tensor(scaling.layout.targets != ABSENT, device=device)
    count = len(training.past)
    batches = math.ceil(count / settings.batch_size)
    epochs = settings.epochs or max(math.ceil(_STEPS / batches), _LEAST_EPOCHS)
    patience = settings.patience or max(epochs // 4, 3)
    rng = np.random.default_rng(settings.seed)
    started, optimiser = time.perf_counter(), None
    step, done, brake = 0, 0.0, 1.0
    best: dict[str, Tensor] = {}
    least, best_epoch, opening, history = torch.tensor(math.inf), 0, 0, []
    hidden = None if settings.progress is None else not settings.progress
    with tqdm(range(1, epochs + 1), "Training", unit="epoch", disable=hidden) as bar:
        for epoch in bar:
            losses: list[float] = []
            for rows in np.array_split(rng.permutation(count), batches):
                batch = _rows(training, torch.as_tensor(rows, device=device))
                age = max(done, step / _LONGEST)
                forced, mixup = age < _FORCED, scaling.centred and age < _MIXUP
                if mixup:
                    batch = _mixup(batch, training, 1 - age / _MIXUP, rng)
                network.zero_grad()
                with torch.enable_grad():
                    forecast, transport = network(batch, forced)
                    loss = (forecast - batch.targets)[:, known].square().mean()
                    (loss + settings.ot_penalty * transport).backward()
                size = torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                step += 1
                if not (loss + size).isfinite():
                    raise ValueError(
                        f"Training met NaN or infinity in epoch {epoch}, batch {len(losses) + 1}, "
                        f"in {_first_fault(forecast, scaling)}. Lower learning_rate."
                    )
                optimiser = optimiser or Soap(network.parameters())
                share = min(step / _WARM_UP, (1 - done) / _DECAY, brake)
                optimiser.step(settings.learning_rate * share)
                losses.append(loss.item())
                seconds = time.perf_counter() - started
                done = step / (epochs * batches)
                # The clock takes over only once it is ahead and matters, so short runs repeat.
                if (spent := seconds / (settings.time_limit or math.inf)) > _FORCED:
                    done = max(done, spent)
                if done >= 1:
                    break
            squares = _mean_squares(network, held_out)
            if not (error := squares[known].mean().item() ** 0.5) < math.inf:
                raise ValueError(
                    f"The held-out error is NaN or infinite after epoch {epoch}, in "
                    f"{_first_fault(squares[None], scaling)}. Lower learning_rate, and look for "
                    "held-out values far outside the training data."
                )
            history.append((epoch, float(np.mean(losses)) ** 0.5, error, seconds))
            if not best or error < history[best_epoch - 1][2]:
                best, least, best_epoch = copy.deepcopy(network.state_dict()), squares, epoch
            bar.set_postfix_str(f"held-out error {history[best_epoch - 1][2]:.2e}", refresh=False)
            if forced or mixup:
                opening = epoch
            # A stalled run may only be noisy, so the rate fades before the run is given up.
            brake = min(brake, 2 * (1 - (epoch - max(best_epoch, opening)) / patience))
            if done >= 1 or brake <= 0:
                break
    network.load_state_dict(best)
    network.finalise(((least * known).sum(0) / known.sum(0)).sqrt())
    names = ["epoch", "training_error", "validation_error", "seconds"]
    return pd.DataFrame(history, columns=names).set_index("epoch")


def _rows(examples: Batch, which: Tensor | slice) -> Batch:
    return Examples(*(part[which] for part in examples))


def _mixup(batch: Batch, pool: Batch, amount: float, rng: np.random.Generator) -> Batch:
    """Add differences of random rows, which only a linear model fits.

    A log visits few operating points, and a free network memorises them. As ``amount`` fades the
    network may bend more, and the held-out error decides how much of that is kept.
    """
    picks = rng.integers(len(pool.past), size=(2, len(batch.past)))
    plus, minus = (_rows(pool, torch.as_tensor(k, device=pool.past.device)) for k in picks)
    return Examples(*(x + amount * (a - b) for x, a, b in zip(batch, plus, minus)))


@torch.no_grad()
def _mean_squares(network: ForecastNetwork, examples: Batch) -> Tensor:
    """Of the forecast's error, ``(steps, channels)``."""
    count = len(examples.past)
    chunks = (_rows(examples, slice(k, k + _CHUNK)) for k in range(0, count, _CHUNK))
    sums = [(network(chunk)[0] - chunk.targets).square().sum(0) for chunk in chunks]
    return torch.stack(sums).sum(0) / count


def _first_fault(forecast: Tensor, scaling: Scaling) -> str:
    faulty = ~forecast.square().isfinite().all(0).cpu().numpy()
    columns = scaling.layout.targets[faulty & (scaling.layout.targets != ABSENT)]
    return repr(scaling.layout.labels[columns[0]]) if len(columns) else "the gradient"


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"The device {name!r} cannot be used: {reason}. Try 'cpu'.") from None
    return device
