"""The settings of a training run, which the trainer and ``distil`` both take."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import NamedTuple

import numpy as np
from pyomo.common.config import (
    Bool,
    ConfigDict,
    ConfigValue,
    In,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from idaes_tnn.common.labels import named_outputs

_UNITS_A_STAGE = 10


class NetworkShape(NamedTuple):
    """The settings that fix a network's weights."""

    architecture: str
    width: int
    layers: int
    heads: int
    feed_forward: int
    activation: str
    ot_steps: int


def _weight(given: object) -> bool | float:
    if isinstance(given, bool | np.bool_):
        return bool(given)
    if not isinstance(given, Real) or not 0 <= float(given) < math.inf:
        raise ValueError("Give True, False, or a weight of 0 or more")
    return float(given)


def _names(given: bool | str | Iterable[str]) -> bool | list[str]:
    if isinstance(given, bool | np.bool_):
        return bool(given)
    return [given] if isinstance(given, str) else list(given)


_SETTINGS: dict[str, tuple[object, Callable[..., object], str]] = {
    "architecture": (None, In(["transformer", "mlp"]), "None: a transformer, unless certifiable"),
    "certifiable": (None, _weight, "Train to be cheap to bound. A number sets the weight"),
    "nonnegative": (None, _names, "Channels or outputs that are never negative. True: all"),
    "width": (24, PositiveInt, "Of each token"),
    "layers": (None, PositiveInt, "In the encoder and in the decoder, or hidden in a perceptron"),
    "heads": (2, PositiveInt, "Of attention. They must divide the width"),
    "feed_forward": (None, PositiveInt, "The width of each hidden layer"),
    "activation": ("silu", In(["silu", "tanh", "gelu", "relu"]), "Of the hidden layers"),
    "epochs": (None, PositiveInt, "Passes over the table. None: by the number of batches"),
    "time_limit": (None, PositiveFloat, "Seconds. The schedule is shortened to fit"),
    "patience": (None, PositiveInt, "Epochs without gain before stopping. None: a quarter"),
    "batch_size": (128, PositiveInt, "Rows in each step of the optimiser"),
    "learning_rate": (None, PositiveFloat, "At its peak"),
    "weight_decay": (0.0, NonNegativeFloat, "Shrinks the weights, for a smoother fit to few rows"),
    "validation_share": (0.15, PositiveFloat, "Rows held out, without a validation_dataframe"),
    "seed": (0, NonNegativeInt, "Of the split, the first weights and the batches"),
    "progress": (None, Bool, "Show a progress bar. None: on a terminal or in a notebook"),
    "device": (None, str, "A torch device. None: a CUDA GPU if there is one"),
    "ot_steps": (0, NonNegativeInt, "Euler steps of an OT-Transformer. 0: the stock model"),
    "ot_penalty": (0.01, NonNegativeFloat, "The weight of its transport cost"),
}


def declare(config: ConfigDict) -> ConfigDict:
    """Add every setting to ``config``."""
    for name, setting in _SETTINGS.items():
        config.declare(name, ConfigValue(*setting))
    return config


def check(config: ConfigDict) -> None:
    """Raise ``ValueError`` for what a setting's own domain lets through."""
    for name, (default, _, _) in _SETTINGS.items():
        value = config[name]
        if (value is None and default is not None) or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            raise ValueError(f"{name} cannot be {value}. Leave it out for the default.")
    if config.certifiable and config.ot_steps:
        raise ValueError(
            "An OT-Transformer's layer norms cannot be trained to be cheap to bound. Leave out "
            "ot_steps, or set certifiable=False."
        )
    if config.validation_share >= 1:
        raise ValueError(f"validation_share must be below 1, not {config.validation_share}.")


def shape_of(config: ConfigDict, certifiable: bool, stages: int) -> NetworkShape:
    """The network that the settings ask for, where controls enter at so many ``stages``."""
    shape = NetworkShape(*(config[name] for name in NetworkShape._fields))
    # One hidden layer leaves a hundredth of the remainder that a step fed by a step does.
    if shape.architecture == "mlp" or (certifiable and not shape.architecture):
        if shape.ot_steps:
            raise ValueError("ot_steps is for a transformer. Leave it out for architecture='mlp'.")
        layers = shape.layers or (1 if certifiable else 2)
        hidden = max(4 * shape.width // min(layers, 2), _UNITS_A_STAGE * stages)
        return shape._replace(
            architecture="mlp", layers=layers, feed_forward=shape.feed_forward or hidden
        )
    if shape.width % shape.heads or shape.width < 3:
        raise ValueError(
            f"width must be 3 or more and a multiple of heads, but they are {shape.width} "
            f"and {shape.heads}."
        )
    hidden = shape.feed_forward or 2 * shape.width
    return shape._replace(architecture="transformer", layers=shape.layers or 1, feed_forward=hidden)


def lacked_by_huggingface(shape: NetworkShape, nonnegative: bool) -> tuple[str, str, object] | None:
    """What has no stock form, and the setting and value that avoid it."""
    if shape.architecture == "mlp":
        return "perceptron", "architecture", "transformer"
    if shape.ot_steps:
        return "OT-Transformer", "ot_steps", 0
    return ("non-negative outputs", "nonnegative", False) if nonnegative else None


def nonnegative_outputs(
    config: ConfigDict, outputs: list[str], default: Iterable[str]
) -> list[str]:
    """The labels that ``nonnegative`` names."""
    given = list(default) if config.nonnegative is None else config.nonnegative
    return named_outputs(given, outputs, "nonnegative")


def hides_bar(config: ConfigDict) -> bool | None:
    """tqdm's ``disable``."""
    return None if config.progress is None else not config.progress


def copied(config: ConfigDict) -> ConfigDict:
    """These settings alone, to be changed freely."""
    return declare(ConfigDict())({name: config[name] for name in _SETTINGS})
