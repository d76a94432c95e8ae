"""What the trained networks share: a linear path, which their layers only correct."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from idaes_tnn.learning.backend import TorchBackend
from idaes_tnn.learning.linear import LinearPath, root
from idaes_tnn.learning.scaling import Examples, Scaling, reciprocal
from idaes_tnn.learning.settings import NetworkShape

Batch = Examples[Tensor]
ACTIVATIONS = {"silu": nn.SiLU, "tanh": nn.Tanh, "gelu": nn.GELU, "relu": nn.ReLU}
KNEE = 0.05  # The width of a non-negative output's bend at zero, as a share of its spread.


class Network(nn.Module, ABC):
    """It starts as its linear path, with ``head`` at zero. ``floored`` outputs stay >= 0."""

    STEPS: ClassVar[int]  # The default length of a run,
    RATE: ClassVar[float]  # and its learning rate.

    weight: Tensor
    bias: Tensor
    residual: Tensor
    floored: Tensor
    head: nn.Linear

    def __init__(
        self, scaling: Scaling, path: LinearPath, shape: NetworkShape, seed: int = 0
    ) -> None:
        super().__init__()
        self.scaling, self.shape = scaling, shape
        for name, value in path._asdict().items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))
        self.register_buffer("floored", torch.zeros(scaling.layout.targets.shape, dtype=torch.bool))
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            self._build(*path.weight.shape)
        for parameter in self.parameters():  # whatever torch's default is
            parameter.data = parameter.data.float()

    @abstractmethod
    def _build(self, reads: int, channels: int) -> None: ...

    @abstractmethod
    def _forecast(self, examples: Batch, ops: TorchBackend, forced: bool) -> Tensor: ...

    def forward(self, examples: Batch, ops: TorchBackend, forced: bool = False) -> Tensor:
        """The forecast. If ``forced``, each step is fed the true states."""
        forecast = self._forecast(examples, ops, forced)
        if not self.floored.any():
            return forecast
        mean, spread = self.scaling.of_names(self.scaling.layout.targets)
        zero = torch.tensor(-mean * reciprocal(spread)).to(forecast)
        return torch.where(self.floored, zero + softplus(forecast - zero, 1 / KNEE, 40), forecast)

    def level_attention(self) -> None:
        """Make each token attend to all before it alike, which is linear."""

    def correction(self) -> tuple[Tensor, Tensor]:
        """The linear path is corrected by ``what the head reads @ weight + shift``."""
        residual = self.residual.to(self.head.weight)
        return self.head.weight.T @ residual, self.head.bias @ residual

    @property
    def size(self) -> int:
        """The number of weights that were fitted."""
        trained = (p for p in self.parameters() if p.grad is not None)
        return sum(int(x.count_nonzero()) for x in (self.weight, self.bias, *trained))

    @property
    def path(self) -> LinearPath:
        return LinearPath(*(getattr(self, name).cpu().numpy() for name in LinearPath._fields))

    @torch.no_grad()
    def blend(self, path: LinearPath, share: float) -> None:
        """Keep a ``share`` of each step's forecast, and take the rest from a linear model."""
        for name in ("weight", "bias"):
            own = getattr(self, name)
            own.lerp_(torch.tensor(getattr(path, name)).to(own), 1 - share)
        for parameter in self.head.parameters():
            parameter.mul_(share)

    @torch.no_grad()
    def widen(self, path: LinearPath) -> None:
        """Let corrections take the directions of ``path``'s residuals too. No forecast changes."""
        old, new = self.path.residual, np.zeros(path.residual.shape)
        change, stages = np.zeros(old.shape), self.scaling.layout.reach.sum(axis=0)
        for stage in np.unique(stages):
            block = np.ix_(stages == stage, stages == stage)
            new[block] = root(np.vstack([old[block], path.residual[block]]) / 2**0.5)
            change[block] = np.linalg.pinv(new[block], 1e-12, hermitian=True) @ old[block]
        self.residual.copy_(torch.tensor(new))
        for parameter in self.head.parameters():
            parameter.copy_(torch.tensor(change).to(parameter) @ parameter)
