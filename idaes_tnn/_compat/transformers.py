"""What the project assumes of transformers beyond its public interface.

The importers also read a model's layers by the names in its checkpoints, and compare every import
with the model itself.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING

from torch import nn

if TYPE_CHECKING:
    from torch.distributions import Distribution
    from transformers import TimeSeriesTransformerForPrediction


def generate_means(model: TimeSeriesTransformerForPrediction) -> list[Distribution]:
    """Make this model's ``generate()`` take each step's mean in place of a sample.

    The list that is returned collects each step's distribution.
    """
    steps: list[Distribution] = []

    def certain(*args: object, **kwargs: object) -> SimpleNamespace:
        distribution = type(model).output_distribution(model, *args, **kwargs)
        steps.append(distribution)
        return SimpleNamespace(sample=lambda: distribution.mean)

    vars(model)["output_distribution"] = certain
    return steps


def skip_distribution(model: nn.Module) -> None:
    """Make ``forward`` give a head's parameters without torch's checks, which defy proof."""
    vars(model)["distribution_output"] = SimpleNamespace(distribution=lambda *_, **__: None)


def parameter_layers(head: nn.Module) -> dict[str, str]:
    """For each parameter of a distribution, the name of its linear layer in the head."""
    return {name: f"proj.{position}" for position, name in enumerate(vars(head)["args_dim"])}
