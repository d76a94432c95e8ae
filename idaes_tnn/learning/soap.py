"""Adam in the eigenbasis of each matrix's gradients.

From Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam".
On small regression networks it needs far fewer steps than Adam, and torch does not have it.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.95, 0.99
_REFRESH = 10  # Steps between updates of the bases.


class Soap:
    """Steps the parameters that have a gradient when it is made."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        alike: dict[torch.Size, list[Tensor]] = {}
        for parameter in parameters:
            if parameter.grad is not None:
                alike.setdefault(parameter.shape, []).append(parameter)
        self._groups = [_Group(members) for members in alike.values()]
        self._steps = 0

    @torch.no_grad()
    def step(self, rate: float, decay: float = 0.0) -> None:
        """Each matrix also shrinks by ``rate * decay`` of itself, as in AdamW."""
        self._steps += 1
        kept = max(1 - rate * decay, 0.0)
        rate *= (1 - _MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for group in self._groups:
            moves = group.direction(self._steps % _REFRESH == 1 or self._steps < _REFRESH)
            for parameter, move in zip(group.members, moves):
                if decay and parameter.ndim > 1:
                    parameter.mul_(kept)
                parameter.sub_(move, alpha=rate)


class _Group:
    """Parameters of one shape, stacked so that each operation is called once for them all."""

    def __init__(self, members: list[Tensor]) -> None:
        self.members = members
        self.mean = members[0].new_zeros(len(members), *members[0].shape)
        self.square = torch.zeros_like(self.mean)
        self.moments = [self.mean.new_zeros(len(members), n, n) for n in members[0].shape]
        self.bases: list[Tensor] = []

    def direction(self, refresh: bool) -> Tensor:
        gradient = torch.stack([p.grad for p in self.members if p.grad is not None])
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        if gradient.ndim == 2:
            return self._adam(gradient, self.mean)
        for moment, side in zip(self.moments, (gradient, gradient.mT)):
            moment.lerp_(side @ side.mT, 1 - _MEMORY)
        if refresh:
            self.bases = [torch.linalg.eigh(m.double())[1].to(m.dtype) for m in self.moments]
        left, right = self.bases
        return left @ self._adam(left.mT @ gradient @ right, left.mT @ self.mean @ right) @ right.mT

    def _adam(self, gradient: Tensor, mean: Tensor) -> Tensor:
        self.square.lerp_(gradient.square(), 1 - _MEMORY)
        return mean / (self.square.sqrt() + 1e-8)
