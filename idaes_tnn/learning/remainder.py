"""A differentiable estimate of the remainder that the Taylor models will leave.

Probe rows ride along in a batch. For each of a few boxes they are its centre, the centres of its
faces, and copies of the centre. The faces show how far each activation's argument moves. The
error that a cubic makes over that range is added to the copies, with random signs, and how far
their outputs then stray is the estimate. So each site counts as much as the outputs feel it.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from idaes_tnn.graph import Array
from idaes_tnn.learning.backend import TorchBackend

_BOXES, _COPIES = 2, 8
_MOST_FACES = 16  # Past this, inputs move in groups.
SHARE = 0.5  # Of each input's range, in the boxes whose remainder counts.


def random_boxes(
    lower: Array, upper: Array, share: float, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The centres of boxes that have a ``share`` of each input's range, and their radius."""
    radius = share * (upper - lower) / 2
    offsets = rng.uniform(size=(count, len(lower))) * (1 - share) * (upper - lower)
    return lower + radius + offsets, radius


class ProbedBackend(TorchBackend):
    """One pass of a batch that ends in the rows of ``points``. Attention must be level."""

    def __init__(self, lower: Array, upper: Array, rng: np.random.Generator) -> None:
        super().__init__()
        centres, radius = random_boxes(lower, upper, SHARE, _BOXES, rng)
        free = rng.permutation(np.flatnonzero(radius))
        self._faces, self._rng = min(len(free), _MOST_FACES), rng
        moves = np.zeros((self._faces, len(radius)))
        moves[np.arange(len(free)) % self._faces, free] = rng.choice((-1, 1), len(free))
        moves *= radius * (len(free) / self._faces) ** 0.5
        offsets = np.vstack([np.zeros((1, len(radius))), moves, -moves, 0 * moves[[0] * _COPIES]])
        self.points = np.concatenate(centres[:, None] + offsets)

    def linear(self, parent: nn.Module, name: str, x: Tensor) -> Tensor:
        return x if name in ("q_proj", "k_proj") else super().linear(parent, name, x)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
        return value.mean(2, keepdim=True)

    def activate(self, parent: nn.Module, name: str, x: Tensor) -> Tensor:
        centre, slope, bend, strayed = self._ranges(x)
        if isinstance(parent.get_submodule(name), nn.ReLU):
            error = (slope + bend + strayed - centre.abs()).relu() / 4
        else:
            error = _truncation(slope, bend, strayed)
        return self._disturbed(super().activate(parent, name, x), error)

    def remainder(self, forecast: Tensor) -> Tensor:
        """The square of the estimate, for each output."""
        centre, _, _, copies = self._probes(forecast)
        return (copies - centre).square().mean((0, 1))

    def _probes(self, x: Tensor) -> tuple[Tensor, ...]:
        rows = x[-len(self.points) :].unflatten(0, (_BOXES, -1))
        return rows.split([1, self._faces, self._faces, _COPIES], 1)

    def _ranges(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The centre, and the radii of the linear terms, the quadratic terms and the remainder."""
        centre, high, low, copies = self._probes(x)
        slope = (high - low).abs().sum(1, keepdim=True) / 2
        # The faces show only the squares. The mixed terms are taken to be twice as much again.
        bend = 1.5 * (high + low - 2 * centre).abs().sum(1, keepdim=True)
        return centre, slope, bend, (copies - centre).norm(dim=1, keepdim=True) / _COPIES**0.5

    def _disturbed(self, y: Tensor, error: Tensor) -> Tensor:
        # Errors are bounded all at once, which the root of their count turns random signs into.
        size = y.shape[-1] ** 0.5
        signs = np.zeros((_BOXES, len(self.points) // _BOXES, *y.shape[1:]), np.float32)
        signs[:, -_COPIES:] = np.where(
            self._rng.random(signs[:, -_COPIES:].shape) < 0.5, -size, size
        )
        noise = (error * torch.as_tensor(signs, device=y.device)).flatten(0, 1)
        return y + nn.functional.pad(noise, (0, 0, 0, 0, len(y) - len(noise), 0))


def _truncation(slope: Tensor, bend: Tensor, strayed: Tensor) -> Tensor:
    """What a cubic Taylor model of a smooth activation drops. Far out, it grows only linearly.

    The factors are near SiLU's derivatives. The real bound sets the penalty's overall weight.
    """
    radius = slope + bend
    fade = 1 + radius / 3
    own = (slope.square() / fade).square() / 100 + 0.03 * slope.square() * bend / fade
    return (own + 0.06 * bend.square() + 0.25 * radius * strayed) / fade
